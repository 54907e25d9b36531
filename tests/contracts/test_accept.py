from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import balances_change, emitted, refused


def test_locks_the_bond(trade, market, token, members):
    trade.publish()
    with balances_change(token, {members[2]: -trade.terms.bond, market.address: trade.terms.bond}):
        receipt = trade.accept(members[2])
    assert (emitted(receipt, "Accepted"), trade.progress.members) == ({"task": 1, "member": members[2]}, 1)


def test_a_quorum_cannot_shut_out_the_last_member(trade, members):
    assert trade.publish().enrol(members=members[:2]).phase == Phase.ENROLLING
    trade.accept(members[2])
    assert trade.phase == Phase.DECIDING


def test_refuses_outsiders_and_a_second_bond(trade, members, stranger):
    trade.publish().accept(members[0])
    with refused("NotInCommittee"):
        trade.accept(stranger)
    with refused("AlreadyEnrolled"):
        trade.accept(members[0])


def test_refuses_unknown_terms_and_a_late_member(trade, members, buyer):
    with refused("UnknownTerms"):
        trade.accept(members[0])
    trade.publish().close()
    with refused("WrongPhase", Phase.FAILED):
        trade.accept(members[0])
    trade.cancel(buyer)
    with refused("WrongPhase", Phase.CLOSED):
        trade.accept(members[0])
