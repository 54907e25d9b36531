from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import emitted, refused
from tests.contracts.support.trade import COPY, HALFWAY, REPORT, TARGET


def test_publishes_the_points_and_decides_nothing_alone(trade, members):
    receipt = trade.open().train().propose(members[1], trade.proposal(-5, [1, 2, 2**24 - 1]))
    files = {"copy": COPY, "report": REPORT}
    proposed = {"task": 1, "member": members[1], "best": -5, "points": bytes.fromhex("000001 000002 ffffff")}
    assert emitted(receipt, "Proposed") == proposed | files
    assert "Decided" not in receipt.events
    assert (trade.phase, trade.progress.round) == (Phase.DECIDING, 1)


def test_decides_at_once_in_a_committee_of_one(new_trade, members):
    trade = new_trade(members=members[:1]).publish().enrol()
    assert "Decided" in trade.propose(members[0], trade.proposal()).events
    assert trade.phase == Phase.TRAINING


def test_a_new_proposal_replaces_the_old_and_keeps_none_of_its_votes(new_trade, members):
    trade = new_trade(quorum=3).publish().enrol()
    old, new = trade.proposal(1), trade.proposal(2)
    trade.propose(members[0], old)
    trade.endorse(members[1], old, members[0])
    trade.propose(members[0], new)
    with refused("NoSuchProposal"):
        trade.endorse(members[2], old, members[0])
    assert "Decided" not in trade.endorse(members[2], new, members[0]).events
    assert "Decided" in trade.endorse(members[1], new, members[0]).events


def test_refuses_a_repeat(trade, members):
    trade.publish().enrol().propose(members[0], trade.proposal())
    with refused("AlreadyVoted"):
        trade.propose(members[0], trade.proposal())


def test_refuses_whoever_has_not_accepted(trade, members, stranger):
    trade.publish().enrol(members=members[:2]).close()
    for sender in (members[2], stranger):
        with refused("NotMember"):
            trade.propose(sender, trade.proposal())


def test_refuses_points_that_do_not_fit_the_seats(trade, members):
    trade.publish().enrol()
    for length in (3, 9):
        with refused("WrongPointsLength", 0):
            trade.propose(members[0], (*trade.proposal()[:3], bytes(length)))
    trade.decide().train()
    for length in (0, 8, 10, 15):
        with refused("WrongPointsLength", 9):
            trade.propose(members[0], (*trade.proposal()[:3], bytes(length)))


def test_refuses_a_member_that_missed_a_post(trade, members, sellers):
    trade.open().post(sellers[0])
    early = trade.proposal()
    trade.train(sellers[1:])
    with refused("HistoryChanged", bytes(trade.progress.history)):
        trade.propose(members[0], early)


def test_refuses_a_task_that_is_not_deciding(new_trade, members):
    def check(trade, phase):
        with refused("WrongPhase", phase):
            trade.propose(members[0], trade.proposal(HALFWAY))

    check(new_trade(salt=1).publish().enrol(sellers=[]).close(), Phase.FAILED)
    check(trade := new_trade(salt=2).open(), Phase.TRAINING)
    check(trade.play(TARGET).close(), Phase.FINISHED)
    check(new_trade(salt=3).publish().enrol().miss_decision(), Phase.OVERDUE)
