import pytest

from marketplace.protocol.terms import ZERO_ADDRESS
from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import Pool, by


@pytest.fixture
def pool(channel, token, payer, sellers):
    return Pool.opened_in(channel.openPool(9, token, sellers, [10, 20, 30], by(payer)))


def test_pays_any_address_that_the_payee_names_once(pool, channel, token, payer, sellers, stranger):
    with balances_change(token, {stranger: 20, sellers[1]: 0, channel.address: -20}):
        receipt = channel.claim(*pool.claim(1), stranger, by(sellers[1]))
    assert emitted(receipt, "Claimed") == {"pool": 9, "opener": payer.address, "index": 1, "to": stranger}
    with refused("NothingToClaim"):
        channel.claim(*pool.claim(1), stranger, by(sellers[1]))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 6])
def test_every_line_of_any_tree_can_be_claimed(channel, token, payer, stranger, size):
    pool = Pool.opened_in(channel.openPool(9, token, [stranger] * size, [7] * size, by(payer)))
    for index in range(size):
        channel.claim(*pool.claim(index), stranger, by(stranger))
    assert token.balanceOf(channel) == 0


def test_lines_that_share_a_bit_in_different_words_are_apart(channel, token, payer, stranger):
    pool = Pool.opened_in(channel.openPool(9, token, [stranger] * 258, [7] * 258, by(payer)))
    for index in (1, 257, 255, 256):
        with balances_change(token, {stranger: 7}):
            channel.claim(*pool.claim(index), stranger, by(stranger))
        with refused("NothingToClaim"):
            channel.claim(*pool.claim(index), stranger, by(stranger))


def test_refuses_anyone_else_and_any_other_line(pool, channel, odd_token, sellers, stranger):
    line, proof = pool.claim(0)
    with refused("NothingToClaim"):
        channel.claim(line, proof, sellers[0], by(stranger))
    for field, value in ((0, stranger), (1, 8), (2, odd_token), (3, 1), (3, 256), (4, 11)):
        with refused("NothingToClaim"):
            channel.claim((*line[:field], value, *line[field + 1 :]), proof, sellers[0], by(sellers[0]))
    with refused("NothingToClaim"):
        channel.claim(line, proof[:1], sellers[0], by(sellers[0]))


def test_refuses_a_recipient_that_would_lose_the_tokens(pool, channel, sellers):
    for to in (ZERO_ADDRESS, channel.address):
        with refused("InvalidRecipient", to):
            channel.claim(*pool.claim(0), to, by(sellers[0]))
