import pytest
from eth_utils import keccak

from marketplace.protocol.terms import Phase
from tests.contracts.support.checks import emitted, plain, refused
from tests.contracts.support.trade import BASELINE, COPY, HALFWAY, LEAST_GAIN, TARGET


@pytest.fixture
def proposal(trade, members):
    """The first member's, in the first round."""
    proposal = trade.open().train().proposal()
    trade.propose(members[0], proposal)
    return proposal


def test_a_quorum_decides_and_starts_the_next_round(trade, proposal, market, members):
    receipt = trade.endorse(members[2], proposal, members[0])
    endorsed = {"task": 1, "member": members[2], "copy": COPY, "proposer": members[0]}
    assert (emitted(receipt, "Endorsed"), emitted(receipt, "Decided")) == (endorsed, {"task": 1})
    outcome = keccak(HALFWAY.to_bytes(9) + proposal[3])[:27]
    assert plain(market.decisionOf(1)) == (outcome, receipt.block_number)
    progress = trade.progress
    assert (progress.round, progress.posted, progress.closes_at) == (2, 0, receipt.timestamp + trade.terms.round_time)


def test_one_lying_member_neither_stops_nor_bends_the_decision(trade, proposal, members, sellers):
    honest = trade.proposal(TARGET, [0, 1, 0])
    trade.propose(members[1], honest)
    trade.endorse(members[2], honest, members[1])
    trade.last = honest[2:]
    trade.settle()
    assert [pay - trade.terms.stake for pay in trade.owed[0]] == [0, trade.terms.budget, 0]


def test_a_member_may_endorse_several_but_each_once(new_trade, members):
    trade = new_trade(quorum=3).publish().enrol()
    proposals = {members[0]: trade.proposal(1), members[1]: trade.proposal(2)}
    for proposer, proposal in proposals.items():
        trade.propose(proposer, proposal)
        assert "Decided" not in trade.endorse(members[2], proposal, proposer).events
        for voter in (members[2], proposer):
            with refused("AlreadyVoted"):
                trade.endorse(voter, proposal, proposer)
    assert "Decided" in trade.endorse(members[0], proposals[members[1]], members[1]).events


def test_a_vote_binds_the_whole_proposal(trade, proposal, members):
    for other in (trade.proposal(report=COPY), trade.proposal(best=HALFWAY + 1), trade.proposal(points=[1, 1, 2])):
        with refused("NoSuchProposal"):
            trade.endorse(members[1], other, members[0])
    with refused("NoSuchProposal"):
        trade.endorse(members[1], proposal, members[2])


def test_no_vote_carries_over_into_the_next_round(trade, proposal, members):
    trade.endorse(members[1], proposal, members[0])
    with refused("WrongPhase", Phase.TRAINING):
        trade.endorse(members[2], proposal, members[0])
    trade.close()
    with refused("HistoryChanged", bytes(trade.progress.history)):
        trade.endorse(members[2], proposal, members[0])
    with refused("NoSuchProposal"):
        trade.endorse(members[2], trade.proposal(), members[0])


def test_refuses_outsiders_and_a_late_vote(trade, proposal, members, sellers):
    with refused("NotMember"):
        trade.endorse(sellers[0], proposal, members[0])
    trade.miss_decision()
    with refused("WrongPhase", Phase.OVERDUE):
        trade.endorse(members[1], proposal, members[0])


@pytest.mark.parametrize(("baseline", "enough"), [(BASELINE, TARGET), (TARGET, TARGET + LEAST_GAIN)])
def test_the_task_ends_early_only_at_the_target_and_the_least_gain(trade, baseline, enough):
    assert trade.open(baseline).play(enough - 1).phase == Phase.TRAINING
    assert trade.play(enough).phase == Phase.FINISHED


def test_the_task_ends_with_its_last_round(new_trade):
    trade = new_trade(rounds=2).open()
    assert [trade.play().phase, trade.play().phase] == [Phase.TRAINING, Phase.FINISHED]
