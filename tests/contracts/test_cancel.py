import pytest

from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import by


def test_returns_everything_to_everyone(trade, market, channel, token, buyer, members, sellers):
    with balances_change(token, dict.fromkeys([market.address, channel.address, buyer, *members, *sellers], 0)):
        trade.publish().enrol(sellers[:2], members[1:])
        market.topUp(trade.terms, trade.terms.budget + 9, by(buyer))
        assert emitted(trade.cancel(buyer), "Cancelled") == {"task": 1}
        trade.collect()
    assert (trade.pool.payees, trade.phase) == ([*sellers[:2], *members, buyer], Phase.CLOSED)


def test_a_task_that_nobody_came_to_is_refunded(trade, buyer):
    trade.publish().cancel(buyer)
    assert trade.owed == ([], [0, 0, 0], trade.terms.escrow)


def test_only_the_buyer_may_while_the_task_can_still_open(trade, buyer, stranger):
    for step in (trade.publish, trade.enrol):
        step()
        with refused("NotBuyer", buyer):
            trade.cancel(stranger)
    trade.cancel(buyer)
    assert trade.phase == Phase.CLOSED


@pytest.mark.parametrize(
    ("joined", "accepted", "phase"), [(1, 3, Phase.FAILED), (3, 1, Phase.FAILED), (2, 2, Phase.OVERDUE)]
)
def test_anyone_may_once_it_has_failed_to_open(new_trade, sellers, members, stranger, joined, accepted, phase):
    trade = new_trade(min_sellers=2).publish().enrol(sellers[:joined], members[:accepted]).miss_decision()
    assert trade.phase == phase
    trade.cancel(stranger)
    terms = trade.terms
    assert trade.owed == ([terms.stake] * joined, [terms.bond] * accepted + [0] * (3 - accepted), terms.escrow)


def test_the_buyer_cannot_take_back_a_task_that_has_opened(trade, buyer):
    with refused("WrongPhase", Phase.TRAINING):
        trade.open().cancel(buyer)
    with refused("WrongPhase", Phase.OVERDUE):
        trade.miss_decision().cancel(buyer)


def test_a_second_cancel_cannot_reach_another_tasks_money(new_trade, buyer):
    trade = new_trade(salt=1).publish()
    new_trade(salt=2).publish()
    trade.cancel(buyer)
    trade.collect()
    with refused("WrongPhase", Phase.CLOSED):
        trade.cancel(buyer)


def test_refuses_unknown_terms_and_a_list_that_leaves_a_seller_out(trade, market, buyer, sellers):
    with refused("UnknownTerms"):
        trade.cancel(buyer)
    trade.publish().enrol()
    for wrong in (sellers[:2], [*sellers[:2], buyer]):
        with refused("WrongSellers"):
            market.cancel(trade.terms, wrong, by(buyer))
