"""Tokens that are not the plain kind."""

import pytest

from tests.contracts.support import vouchers
from tests.contracts.support.checks import balances_change, refused
from tests.contracts.support.trade import HALFWAY, TARGET, by

DOLLAR = 10**6
DOLLARS = {"budget": 1000 * DOLLAR, "fee": 6 * DOLLAR, "stake": 5 * DOLLAR, "bond": 20 * DOLLAR}


@pytest.fixture(scope="session")
def silent_token(issue, SilentToken):
    return issue(SilentToken)


@pytest.fixture
def trade(new_trade, odd_token):
    return new_trade(odd_token, **DOLLARS)


def test_six_decimals_lose_under_a_base_unit_a_seller(trade, odd_token, market, channel, buyer, sellers):
    assert odd_token.decimals() == 6
    changes = dict.fromkeys(sellers, 333_333_333) | {buyer: -999_999_999 - 6 * DOLLAR}
    with balances_change(odd_token, changes | {market.address: 0, channel.address: 0}):
        trade.open().play(TARGET).settle()
        trade.collect()


def test_a_token_that_returns_nothing_pays_task_after_task(new_trade, silent_token, buyer, sellers):
    with balances_change(silent_token, {sellers[0]: 750 * DOLLAR, buyer: -756 * DOLLAR}):
        first = new_trade(silent_token, rounds=1, salt=1, **DOLLARS).open().play(HALFWAY, [1, 0, 0])
        second = new_trade(silent_token, salt=2, **DOLLARS).publish()
        first.settle()
        second.cancel(buyer)
        first.collect()
        second.collect()


def test_a_token_that_returns_nothing_works_in_a_direct_channel(silent_token, voucher, channel, payer, stranger):
    direct = vouchers.Channel(payer.address, stranger, silent_token.address)
    with balances_change(silent_token, {payer.address: -100, stranger: 30}):
        channel.fund(direct, 100, by(payer))
        channel.execute(*voucher(direct, 30), stranger, by(stranger))


def test_every_deposit_that_arrives_short_is_refused(trade, odd_token, market, channel, buyer, members, sellers, payer):
    terms = trade.publish().terms
    odd_token.setFee(100, by(buyer))
    direct = vouchers.Channel(payer.address, buyer, odd_token.address)
    for amount, deposit in (
        (terms.escrow, lambda: market.publish(terms._replace(salt=1), by(buyer))),
        (500, lambda: market.topUp(terms, terms.budget + 500, by(buyer))),
        (terms.stake, lambda: trade.join(sellers[0])),
        (terms.bond, lambda: trade.accept(members[0])),
        (500, lambda: channel.fund(direct, 500, by(payer))),
    ):
        with refused("DepositArrivedShort", amount, amount * 99 // 100):
            deposit()


def test_a_fee_that_begins_later_locks_nothing_and_costs_no_other_task(
    trade, new_trade, odd_token, market, channel, buyer
):
    other = new_trade(odd_token, salt=1, **DOLLARS).publish()
    trade.open().play(TARGET, [1, 1, 0])
    odd_token.setFee(1000, by(buyer))
    trade.settle()
    assert trade.owed == ([454_500_000, 454_500_000, 4_500_000], [19_800_000] * 3, 10_800_000)
    trade.collect()
    assert (odd_token.balanceOf(market), odd_token.balanceOf(channel)) == (other.terms.escrow, 0)


def test_blocked_parties_stop_nobody_and_can_claim_elsewhere(trade, odd_token, buyer, members, sellers, stranger):
    trade.open().play(TARGET, [1, 1, 0])
    for party in (buyer, members[0], sellers[0]):
        odd_token.setBlocked(party, True, by(stranger))
    trade.settle(stranger)
    with refused("Blocked"):
        trade.claim(0)
    with balances_change(odd_token, {stranger: 505 * DOLLAR, sellers[1]: 505 * DOLLAR}):
        trade.claim(1)
        trade.claim(0, to=stranger)


def test_a_blocked_market_only_delays_settlement(trade, odd_token, market, stranger):
    trade.open().play(TARGET, [1, 0, 0])
    odd_token.setBlocked(market, True, by(stranger))
    with refused("Blocked"):
        trade.settle()
    odd_token.setBlocked(market, False, by(stranger))
    assert trade.miss_decision().settle().events["Settled"]["earned"] == 1000 * DOLLAR
