"""A voucher or a proof that is good in one place is worthless in any other."""

import pytest

from marketplace.protocol import merkle
from tests.contracts.support import vouchers
from tests.contracts.support.checks import balances_change, refused
from tests.contracts.support.node import Reverted, address, private_anvil
from tests.contracts.support.trade import Pool, by


@pytest.mark.parametrize("field", ["salt", "notice", "token", "payee"])
def test_a_voucher_on_another_channel(direct, voucher, channel, odd_token, payer, buyer, field):
    changes = {"salt": 1, "notice": direct.notice + 1, "token": odd_token.address, "payee": buyer}
    other = direct._replace(**{field: changes[field]})
    channel.fund(other, 100, by(payer))
    with refused("InvalidVoucher"):
        channel.execute(other, *voucher(direct, 30)[1:], buyer, by(other.payee))


def test_a_voucher_after_its_channel_has_ended(direct, voucher, channel, mine_at, payer, stranger):
    ends_at = channel.giveNotice(direct, by(payer)).timestamp + direct.notice
    mine_at(ends_at + 1)
    channel.reclaim(direct, payer, by(payer))
    with refused("ChannelEnding", ends_at):
        channel.fund(direct, 100, by(payer))
    with refused("NothingToClaim"):
        channel.execute(*voucher(direct, 30), stranger, by(stranger))


def test_a_voucher_or_a_proof_at_another_contract(PayChannel, direct, voucher, channel, token, payer, stranger):
    other = PayChannel.deploy(by(stranger))
    token.approve(other, 100, by(payer))
    other.fund(direct, 100, by(payer))
    with refused("InvalidVoucher"):
        other.execute(*voucher(direct, 30), stranger, by(stranger))
    pool = Pool.opened_in(channel.openPool(9, token, [stranger], [10], by(payer)))
    with refused("NothingToClaim"):
        other.claim(*pool.claim(0), stranger, by(stranger))


def test_a_voucher_or_a_proof_on_another_chain_with_the_same_addresses(compiled, payer):
    payee = address("payee")

    def funded(node):
        _, channel, token = node.deploy_all()
        token.mint(payer.address, 110, by(payee))
        token.approve(channel.address, 110, by(payer.address))
        direct = vouchers.Channel(payer.address, payee, token.address)
        channel.fund(direct, 100, by(payer.address))
        return channel, direct

    with private_anvil("--chain-id=1001", compiled=compiled) as node:
        channel, direct = funded(node)
        signature = vouchers.sign(payer.private_key, direct, 30, contract=channel.address, chain_id=1001)
        channel.execute(direct, 30, signature, payee, by(payee))
        pool = Pool.opened_in(channel.openPool(9, direct.token, [payee], [10], by(payer.address)))
    with private_anvil("--chain-id=1002", compiled=compiled) as node:
        twin, same = funded(node)
        assert (twin.address, same) == (channel.address, direct)
        with pytest.raises(Reverted, match="InvalidVoucher"):
            twin.execute(direct, 30, signature, payee, by(payee))
        with pytest.raises(Reverted, match="NothingToClaim"):
            twin.claim(*pool.claim(0), payee, by(payee))


def test_a_proof_in_another_task_or_market(Market, new_trade, channel, token, buyer):
    other_market = Market.deploy(channel, by(buyer))
    token.approve(other_market, 2**255, by(buyer))
    first, *others = new_trade(salt=1), new_trade(salt=2), new_trade(market=other_market)
    for trade in (first, *others):
        trade.publish()
    first.cancel(buyer)
    (*_, index, amount), proof = first.pool.claim(3)
    for trade in others:
        with refused("NothingToClaim"):
            channel.claim((trade.market, trade.id, token, index, amount), proof, buyer, by(buyer))
        trade.cancel(buyer)
    with balances_change(token, {buyer: 3 * amount}):  # three pools with the very same lines each pay once
        for trade in (first, *others):
            trade.claim(3)
            with refused("NothingToClaim"):
                trade.claim(3)


def test_a_pool_in_a_worthless_token_pays_no_other(direct, channel, token, odd_token, payer, stranger):
    (opener, number, _, *rest), proof = Pool.opened_in(
        channel.openPool(9, odd_token, [stranger], [50], by(payer))
    ).claim(0)
    with refused("NothingToClaim"):
        channel.claim((opener, number, token, *rest), proof, stranger, by(stranger))


def test_an_allow_lists_proof_in_another_task(new_trade, sellers):
    leaves = [merkle.seller_leaf(seller) for seller in sellers]
    new_trade(salt=1, allow_list=merkle.root(leaves)).publish().join(sellers[2], proof=merkle.proof(leaves, 2))
    other = new_trade(salt=2, allow_list=merkle.root(leaves[:2])).publish()
    with refused("NotAllowed"):
        other.join(sellers[2], proof=merkle.proof(leaves, 2))
