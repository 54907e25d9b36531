import pytest

from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import by


def test_takes_the_sum_and_lists_the_lines(channel, token, payer, sellers):
    with balances_change(token, {payer.address: -6, channel.address: 6}):
        receipt = channel.openPool(9, token, sellers, [1, 0, 5], by(payer))
    lines = {"payees": tuple(sellers), "amounts": (1, 0, 5)}
    assert emitted(receipt, "PoolOpened") == {"pool": 9, "opener": payer.address, "token": token.address} | lines


@pytest.mark.parametrize(("size", "amounts"), [(0, []), (2, [0, 0]), (2, [1]), (1, [1, 1])])
def test_refuses_an_empty_or_ragged_pool(channel, token, payer, sellers, size, amounts):
    with refused("InvalidPool"):
        channel.openPool(9, token, sellers[:size], amounts, by(payer))


def test_refuses_the_same_pool_while_it_is_open(channel, token, payer, sellers):
    channel.openPool(9, token, sellers, [1, 2, 3], by(payer))
    with refused("PoolExists"):
        channel.openPool(9, token, sellers, [1, 2, 3], by(payer))


def test_nobody_can_block_a_task_by_opening_its_pool_first(trade, channel, token, payer, buyer, members):
    trade.publish()
    channel.openPool(trade.id, token, [*members, buyer], [0, 0, 0, trade.terms.escrow], by(payer))
    trade.cancel(buyer)
    with balances_change(token, {buyer: trade.terms.escrow}):
        trade.collect()
