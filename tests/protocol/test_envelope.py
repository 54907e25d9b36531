import random

import pytest
from nacl.public import PrivateKey

from marketplace.protocol import envelope
from marketplace.protocol.envelope import HEAD, READER, digest, seal, unseal
from trainer.base.errors import InputError

LABEL, PAYLOAD = "update 7 of seat 2", b"weights\nand more weights " * 8
DIGEST = digest(LABEL, PAYLOAD)
ALICE, BOB, EVE = (PrivateKey(bytes([number]) * 32) for number in (1, 2, 3))


def public(*keys):
    return [bytes(key.public_key) for key in keys]


@pytest.mark.parametrize("payload", [b"", b"\n", PAYLOAD])
def test_each_reader_gets_the_payload(payload):
    sealed = seal(LABEL, payload, public(ALICE, BOB))
    assert [unseal(LABEL, sealed, key, digest(LABEL, payload)) for key in (ALICE, BOB)] == [payload, payload]


def test_the_file_shows_nothing_and_never_repeats():
    sealed = seal(LABEL, PAYLOAD, public(ALICE))
    assert b"weights" not in sealed
    assert LABEL.encode() not in sealed
    assert sealed[-64:] != seal(LABEL, PAYLOAD, public(ALICE))[-64:]


@pytest.mark.parametrize(
    ("label", "key", "expected", "reason"),
    [
        (LABEL, EVE, DIGEST, "not encrypted to this reader"),
        ("update 7 of seat 3", ALICE, DIGEST, "another task, round or sender"),
        (LABEL, ALICE, digest(LABEL, b"other"), "does not match its digest"),
    ],
)
def test_a_stranger_a_copy_and_other_content_are_refused(label, key, expected, reason):
    with pytest.raises(InputError, match=reason):
        unseal(label, seal(LABEL, PAYLOAD, public(ALICE, BOB)), key, expected)


def test_a_later_format_is_named():
    sealed = seal(LABEL, PAYLOAD, public(ALICE))
    with pytest.raises(InputError, match="format 2"):
        unseal(LABEL, HEAD.pack(envelope.MAGIC, 2, 1) + sealed[HEAD.size :], ALICE, DIGEST)


def test_bad_and_lookalike_keys_lock_out_nobody_else():
    lookalike = public(ALICE)[0][:8] + public(EVE)[0][8:]
    sealed = seal(LABEL, PAYLOAD, [bytes(32), b"\1" + bytes(31), b"short", lookalike, *public(ALICE)])
    assert unseal(LABEL, sealed, ALICE, DIGEST) == PAYLOAD


def test_the_most_readers_fit_the_stated_overhead():
    others = [random.Random(number).randbytes(32) for number in range(envelope.MAX_READERS - 1)]
    sealed = seal(LABEL, PAYLOAD, [*others, *public(ALICE, ALICE)])
    assert len(sealed) <= len(PAYLOAD) + envelope.OVERHEAD
    assert unseal(LABEL, sealed, ALICE, DIGEST) == PAYLOAD


def test_every_cut_and_every_changed_byte_is_refused():
    sealed = seal(LABEL, PAYLOAD, public(ALICE))
    for place in range(len(sealed)):
        for damaged in (sealed[:place], sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :]):
            with pytest.raises(InputError):
                unseal(LABEL, damaged, ALICE, DIGEST)


def test_fuzzed_files_give_the_payload_or_a_refusal():
    rng, sealed = random.Random(0), seal(LABEL, PAYLOAD, public(BOB, ALICE))
    outcomes = set()
    for _ in range(5000):
        fuzzed = bytearray(sealed)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(rng.choice([HEAD.size, HEAD.size + 2 * READER.size, len(sealed)]))
            size = rng.choice([1, 2, 32, READER.size, len(sealed)])
            fuzzed[start : start + size] = rng.choice([b"", bytes(size), b"\xff" * size, rng.randbytes(size)])
        try:
            assert unseal(LABEL, bytes(fuzzed), ALICE, DIGEST) == PAYLOAD  # only Bob's entry was hit
            outcomes.add("read")
        except InputError as refusal:
            outcomes.add(str(refusal).partition(" format ")[0])
    assert len(outcomes) == 5, outcomes  # the fuzz got past each check that needs no key
