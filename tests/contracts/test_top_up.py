from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import balances_change, emitted, refused
from tests.contracts.support.trade import TARGET, by


def test_takes_the_difference_in_every_live_phase_and_pays_it_out(trade, market, token, buyer):
    budget = trade.terms.budget
    for step in (trade.publish, trade.enrol, lambda: trade.decide(0)):
        step()
        budget += 7
        with balances_change(token, {buyer: -7, market.address: 7}):
            receipt = market.topUp(trade.terms, budget, by(buyer))
        assert emitted(receipt, "ToppedUp") == {"task": 1, "budget": budget}
    assert market.budgetOf(trade.terms) == budget
    assert trade.play(TARGET, [1, 0, 0]).settle().events["Settled"]["earned"] == budget
    assert token.balanceOf(market) == 0


def test_a_repeat_or_a_cut_moves_nothing(trade, market, buyer):
    raised = trade.publish().terms.budget + 5
    market.topUp(trade.terms, raised, by(buyer))
    for budget in (raised, raised - 1):
        with refused("BudgetNotRaised", raised):
            market.topUp(trade.terms, budget, by(buyer))


def test_is_for_the_buyer_alone(trade, market, buyer, stranger):
    with refused("NotBuyer", buyer):
        market.topUp(trade.publish().terms, 2 * trade.terms.budget, by(stranger))


def test_refuses_a_task_that_is_not_under_way(new_trade, market, buyer):
    def check(trade, phase):
        with refused("WrongPhase", phase):
            market.topUp(trade.terms, 2 * trade.terms.budget, by(buyer))

    check(new_trade(salt=1).publish().close(), Phase.FAILED)
    check(new_trade(salt=2).publish().enrol().miss_decision(), Phase.OVERDUE)
    check(finished := new_trade(salt=3).open().play(TARGET), Phase.FINISHED)
    finished.settle()
    check(finished, Phase.CLOSED)


def test_refuses_unknown_terms(trade, market, buyer):
    with refused("UnknownTerms"):
        market.topUp(trade.terms, 2 * trade.terms.budget, by(buyer))
