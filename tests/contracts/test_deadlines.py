"""Each deadline to the second, on a chain whose clock stands still."""

import pytest

from marketplace.protocol.terms import Phase
from tests.contracts.support import vouchers
from tests.contracts.support.node import Reverted, funded_trade
from tests.contracts.support.trade import BASELINE, by


@pytest.fixture
def trade(node):
    return funded_trade(node, sellers=3, members=3)


def test_enrolment_ends_at_its_deadline(trade):
    trade.publish().close(late=-1).enrol(trade.sellers[:1], trade.members[:1])
    with pytest.raises(Reverted, match="NotBuyer"):
        trade.cancel(trade.sellers[0])
    assert trade.close().phase == Phase.FAILED
    for late in (lambda: trade.join(trade.sellers[1]), lambda: trade.accept(trade.members[1])):
        with pytest.raises(Reverted, match="WrongPhase"):
            late()
    trade.cancel(trade.sellers[0])


def test_posts_end_in_the_second_when_votes_begin(trade):
    trade.open().close(late=-1).post(trade.sellers[0])
    with pytest.raises(Reverted, match="WrongPhase"):
        trade.decide()
    trade.close()
    with pytest.raises(Reverted, match="WrongPhase"):
        trade.post(trade.sellers[1])
    assert trade.decide().progress.round == 2


def test_votes_end_in_the_second_when_anyone_may_settle(trade):
    proposal = trade.open().train().close(late=trade.terms.decide_time).proposal()
    trade.propose(trade.members[0], proposal)
    with pytest.raises(Reverted, match="WrongPhase"):
        trade.settle()
    trade.miss_decision()
    with pytest.raises(Reverted, match="WrongPhase"):
        trade.endorse(trade.members[1], proposal, trade.members[0])
    trade.settle()
    assert trade.last == (BASELINE, b"")


@pytest.mark.parametrize("notice", [vouchers.HOUR, 2**32 - 1])
def test_a_payee_can_always_execute_before_the_payer_can_reclaim(trade, node, payer, notice):
    channel, token, payee, sender = trade.channel, trade.token, trade.buyer, by(payer.address)
    direct = vouchers.Channel(payer.address, payee, token.address, notice)
    token.mint(payer.address, 100, sender)
    token.approve(channel.address, 100, sender)
    channel.fund(direct, 100, sender)
    given_at = node.now
    channel.giveNotice(direct, sender)
    for total, waited in ((10, 0), (20, notice - 1), (30, notice)):
        node.mine_at(given_at + waited)
        with pytest.raises(Reverted, match="NoticeNotOver"):
            channel.reclaim(direct, payer.address, sender)
        signature = vouchers.sign(payer.private_key, direct, total, contract=channel.address, chain_id=node.chain_id)
        channel.execute(direct, total, signature, payee, by(payee))
    node.mine_at(given_at + notice + 1)
    channel.reclaim(direct, payer.address, sender)
    assert token.balanceOf(payer.address) == 70
