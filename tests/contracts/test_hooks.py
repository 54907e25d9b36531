"""A token that calls back into the contracts in the middle of a transfer. It is also the party that would gain."""

import pytest

from tests.contracts.support import vouchers
from tests.contracts.support.checks import balances_change, refused
from tests.contracts.support.trade import TARGET, UNIT, Pool, by

REENTERED = "ReentrancyGuardReentrantCall"
either_side = pytest.mark.parametrize("after_move", [False, True])


@pytest.fixture
def hook(odd_token, stranger):
    def hook(function, *arguments, after_move=False, from_constructor=False):
        call = function.encode_input(*arguments)
        odd_token.setHook((function._address, call, after_move, from_constructor), by(stranger))

    return hook


@pytest.fixture
def act(odd_token, market, stranger):
    def act(function, *arguments):
        return odd_token.act(function._address, function.encode_input(*arguments), by(stranger))

    odd_token.mint(odd_token, 10**6 * UNIT, by(stranger))
    act(odd_token.approve, market, 2**256 - 1)
    return act


@pytest.fixture
def own_line(channel, odd_token, payer, buyer):
    """The arguments with which the token claims a line of a pool that holds more than that line."""
    pool = Pool.opened_in(channel.openPool(9, odd_token, [odd_token, buyer], [10, 90], by(payer)))
    return (*pool.claim(0), odd_token)


@either_side
def test_one_arrival_cannot_count_for_two_deposits(new_trade, odd_token, market, hook, act, after_move):
    trade = new_trade(odd_token)
    hook(market.publish, trade.terms._replace(buyer=odd_token.address), after_move=after_move)
    with refused(REENTERED):
        trade.publish()


@either_side
def test_a_task_cannot_close_before_its_escrow_has_arrived(new_trade, odd_token, market, hook, act, after_move):
    terms = new_trade(odd_token).publish().terms._replace(buyer=odd_token.address)
    hook(market.cancel, terms, [], after_move=after_move)
    with refused(REENTERED):
        act(market.publish, terms)


def test_a_caller_without_code_cannot_close_a_task_during_a_deposit(new_trade, odd_token, market, hook):
    failed = new_trade(odd_token, salt=1).publish().close()
    hook(market.cancel, failed.terms, [], from_constructor=True)
    with refused(REENTERED):
        new_trade(odd_token, salt=2).publish()


@either_side
def test_a_task_cannot_be_settled_again_while_it_pays_out(new_trade, odd_token, market, hook, after_move):
    new_trade(odd_token, salt=1).publish()
    trade = new_trade(odd_token, salt=2).open().play(TARGET)
    hook(market.settle, trade.terms, trade.joined, *trade.last, after_move=after_move)
    with refused("WrongPhase", 7):
        trade.settle()


@either_side
def test_a_claim_cannot_make_a_pool_seem_to_arrive_short(
    new_trade, odd_token, channel, own_line, hook, buyer, after_move
):
    trade = new_trade(odd_token).publish()
    hook(channel.claim, *own_line, after_move=after_move)
    with refused(REENTERED):
        trade.cancel(buyer)


def test_nor_can_one_by_the_transactions_own_sender(new_trade, odd_token, channel, own_line, hook, web3, market):
    """As from an account that has code by EIP-7702."""
    trade = new_trade(odd_token).publish().close()
    hook(channel.claim, *own_line)
    call = {"from": odd_token.address, "to": market.address, "data": market.cancel.encode_input(trade.terms, [])}
    reply = web3.provider.make_request("eth_call", [call, "latest"])
    assert web3.keccak(text=f"{REENTERED}()")[:4].hex() in reply["error"]["data"]


@either_side
def test_a_line_cannot_be_claimed_again_while_it_is_paid(channel, own_line, hook, act, after_move):
    hook(channel.claim, *own_line, after_move=after_move)
    with refused("NothingToClaim"):
        act(channel.claim, *own_line)


def test_a_contract_can_claim_when_no_deposit_is_under_way(channel, odd_token, own_line, act):
    with balances_change(odd_token, {odd_token.address: 10}):
        act(channel.claim, *own_line)


def test_a_voucher_is_cashed_neither_before_its_deposit_nor_twice(
    channel, odd_token, own_line, voucher, payer, hook, act
):
    direct = vouchers.Channel(payer.address, odd_token.address, odd_token.address)
    hook(channel.execute, *voucher(direct, 30), odd_token)
    with refused(REENTERED):
        channel.fund(direct, 100, by(payer))
    hook(channel.idOf, direct)
    channel.fund(direct, 100, by(payer))
    hook(channel.execute, *voucher(direct, 30), odd_token)
    with refused("NothingToClaim"):
        act(channel.execute, *voucher(direct, 30), odd_token)
