import numpy as np
import pytest

from trainer.base.errors import InputError
from trainer.higas import cipher, exchange
from trainer.higas.cipher import EncryptedVector, KeyPair


@pytest.fixture(scope="module")
def secret():
    return KeyPair()


@pytest.mark.parametrize(("rows", "columns", "groups"), [(1, 1, 2), (4097, 3, 2), (32, 1500, 1021)])
def test_products_are_exact_and_sizes_are_known_beforehand(secret, rows, columns, groups):
    rng = np.random.default_rng(rows)
    vector, matrix = rng.integers(-2000, 2000, rows), rng.integers(-2000, 2000, (rows, columns))
    matrix[:, 1:2] = 0
    sealed = secret.encrypt(vector, groups)
    reply = EncryptedVector(secret.public, sealed, groups).times(matrix)
    assert (len(sealed), len(reply)) == (cipher.vector_bytes(rows, groups), cipher.reply_bytes(columns, groups))
    assert np.array_equal(KeyPair(secret.dumps()).decrypt(reply, groups)[:columns], vector @ matrix)
    assert not np.array_equal(KeyPair().decrypt(reply, groups)[:columns], vector @ matrix)


def test_a_reply_shows_the_key_holder_the_sum_and_no_single_product(secret):
    column = np.random.default_rng(0).integers(1000, size=(cipher.SLOTS, 1))
    encrypted = EncryptedVector(secret.public, secret.encrypt(np.ones(cipher.SLOTS), 1), 1)
    (first,), (second,) = (secret.slots(encrypted.times(column)) for _ in range(2))
    assert not (first == column[:, 0]).any() and not (first == second).any()
    assert abs(np.corrcoef(first, column[:, 0])[0, 1]) < 0.06
    assert np.histogram(first, 8, (0, 2**cipher.PLAIN_BITS))[0].min() > 800


def test_the_largest_products_do_not_wrap(secret):
    probes = np.full((2, 100), 0.1) * [[1], [-1]]
    reply = exchange.multiply_probes(exchange.seal_probes(secret, probes), np.ones((100, 1)))
    assert exchange.open_products(secret, reply, 1).ravel() == pytest.approx([1, -1], abs=1e-4)
    due, coefficients = (
        np.arange(2).astype("M8[s]"),
        exchange.EncryptedCoefficients(exchange.seal_coefficients(secret, np.ones(1))),
    )
    found = exchange.open_partials(secret, coefficients.apply(due, np.array([[1e9], [-500]])), due)
    assert found == pytest.approx([exchange.LONGEST_ROW, -500])


def test_a_time_meets_the_same_coefficients_however_it_is_asked_for(secret):
    """A company could encrypt other coefficients in each group of slots."""
    due = np.datetime64("2024-01-01T00:00:00") + np.arange(3000) * 3600
    places = exchange._places(due)
    assert len(set(places)) == len(due) and places.max() < 3 * exchange.ROW_GROUPS
    assert np.array_equal(places[1234:] % exchange.ROW_GROUPS, exchange._places(due[1234:]) % exchange.ROW_GROUPS)


@pytest.mark.parametrize("damage", [lambda raw: raw[:-1], lambda raw: b"\xff" * len(raw)])
def test_a_damaged_key_or_ciphertext_is_refused(secret, damage):
    sealed = secret.encrypt(np.ones(1), 1)
    for pair in ((damage(secret.public), sealed), (secret.public, damage(sealed))):
        with pytest.raises(InputError, match="damaged"):
            EncryptedVector(*pair, 1)
