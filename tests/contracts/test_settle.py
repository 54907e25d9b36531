import pytest

from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import BASELINE, HALFWAY, LEAST_GAIN, TARGET, by

SMALL = {"budget": 1000, "fee": 10, "stake": 5, "bond": 21}  # amounts that can be followed by eye


@pytest.fixture
def trade(new_trade):
    return new_trade(**SMALL)


def test_pays_by_points_and_gives_the_buyer_the_rest(trade, market, channel, token, buyer, members, sellers, stranger):
    trade.open().play().play().play(HALFWAY, [4, 2, 1])
    with balances_change(token, {market.address: -1108, channel.address: 1108, stranger: 0}):
        receipt = trade.settle(stranger)
    assert emitted(receipt, "Settled") == {"task": 1, "earned": 749}  # of a price of 750
    assert trade.owed == ([5 + 428, 5 + 214, 5 + 107], [21 + 10] * 3, 251)
    assert (trade.pool.payees, trade.phase) == ([*sellers, *members, buyer], Phase.CLOSED)


@pytest.mark.parametrize(("best", "points"), [(BASELINE + LEAST_GAIN - 1, [1, 1, 1]), (TARGET, [0, 0, 0])])
def test_no_budget_is_spent_without_a_clear_gain_and_points(new_trade, best, points):
    trade = new_trade(rounds=1, **SMALL).open().play(best, points)
    assert trade.settle().events["Settled"]["earned"] == 0
    assert trade.owed == ([5] * 3, [21 + 3] * 3, 1000 + 1)


def test_the_buyer_keeps_the_pay_of_points_that_nobody_earned(trade):
    assert trade.open().play(TARGET, [1, 2, 0, 7]).settle().events["Settled"]["earned"] == 300
    assert trade.owed == ([105, 205, 5], [21 + 3] * 3, 700 + 21)


def test_fees_go_to_those_who_accepted_and_unspent_ones_return(trade, members):
    trade.publish().enrol(members=members[:2]).close().decide(BASELINE).play(TARGET, [1, 0, 0]).settle()
    assert trade.owed == ([1005, 5, 5], [21 + 5, 21 + 5, 0], 20)


def test_a_seats_pay_and_stake_go_to_its_payee(trade, sellers, stranger):
    trade.publish().join(sellers[0], payee=stranger)
    trade.enrol(sellers[1:]).decide(BASELINE).play(TARGET, [1, 0, 0]).settle()
    assert (trade.pool.payees[0], trade.pool.amounts[0]) == (stranger, 1005)


def test_the_last_decision_stands_when_buyer_and_committee_vanish(trade, token, sellers):
    trade.open().play(HALFWAY, [2, 1, 0]).close().miss_decision().settle(sellers[0])
    assert trade.owed == ([505, 255, 5], [21 + 3] * 3, 250 + 21)  # nobody posted, so the bonds are kept
    with balances_change(token, {sellers[0]: 505}):
        trade.claim(0)


def test_members_that_cast_no_vote_lose_their_bond_to_those_who_posted(trade, members, sellers):
    trade.open().play(BASELINE).train(sellers[1:]).propose(members[2], trade.proposal(TARGET))
    trade.miss_decision().settle()
    assert trade.owed == ([5, 5 + 21, 5 + 21], [3, 3, 21 + 3], 1000 + 21)


def test_no_vote_is_slashed_even_if_its_proposal_was_replaced(new_trade, members):
    trade = new_trade(quorum=3, **SMALL).open().train()
    trade.propose(members[0], trade.proposal(1))
    trade.endorse(members[1], trade.proposal(1), members[0])
    trade.propose(members[0], trade.proposal(2))
    trade.miss_decision().settle()
    assert trade.owed == ([5 + 7] * 3, [21, 21, 0], 1030)


def test_a_stake_is_lost_only_by_a_seller_that_never_posted(trade, sellers):
    trade.open().play(sellers=sellers[:1]).play(sellers=sellers[1:2]).play(BASELINE, sellers=[]).settle()
    assert trade.owed == ([5, 5, 0], [31] * 3, 1005)


@pytest.mark.parametrize("overdue", [False, True])
def test_a_seller_that_was_never_drawn_keeps_its_stake(new_trade, sellers, overdue):
    trade = new_trade(per_round=1, rounds=2, **SMALL).open()
    silent = trade.drawn + trade.play(BASELINE, sellers=[]).drawn
    trade.miss_decision() if overdue else trade.play(BASELINE, sellers=[])
    trade.settle()
    assert trade.owed[0] == [0 if seller in silent else 5 for seller in sellers]


def test_refuses_any_other_score_points_sellers_or_terms(trade, market, sellers, stranger):
    earlier = trade.open().play(HALFWAY, [1, 0, 0]).last
    best, points = trade.play(TARGET, [1, 2, 3]).last
    for decision in (earlier, (best + 1, points), (best, points[::-1]), (best, points + bytes(3))):
        with refused("NotTheLastDecision"):
            market.settle(trade.terms, sellers, *decision, by(stranger))
    for wrong in (sellers[::-1], sellers[:2], sellers[:1] * 3, [stranger, *sellers[1:]], [*sellers, stranger]):
        with refused("WrongSellers"):
            market.settle(trade.terms, wrong, best, points, by(stranger))
    with refused("UnknownTerms"):
        market.settle(trade.terms._replace(budget=2000), sellers, best, points, by(stranger))


def test_refuses_a_task_that_is_under_way_or_closed(trade):
    for step, phase in ((trade.open, Phase.TRAINING), (trade.train, Phase.DECIDING)):
        with refused("WrongPhase", phase):
            step().settle()
    trade.decide(TARGET).settle()
    with refused("WrongPhase", Phase.CLOSED):
        trade.settle()


def test_refuses_a_task_that_never_opened(trade):
    with refused("WrongPhase", Phase.OVERDUE):
        trade.publish().enrol().miss_decision().settle()
