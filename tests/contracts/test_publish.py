import pytest

from marketplace.protocol.terms import ZERO_ADDRESS, Phase, StoredStage, Terms
from tests.contracts.support.checks import balances_change, emitted, plain, refused
from tests.contracts.support.trade import by


def committee(size):
    return tuple(f"0x{number + 1:040}" for number in range(size))


def test_escrows_the_budget_and_every_rounds_fee(trade, market, token, buyer):
    escrow = trade.terms.budget + 3 * trade.terms.fee
    with balances_change(token, {buyer: -escrow, market.address: escrow}):
        receipt = market.publish(trade.terms, by(buyer))
    assert emitted(receipt, "Published") == {"task": 1, "terms": trade.terms}
    closes_at = receipt.timestamp + trade.terms.enrol_time
    assert plain(market.progressOf(1)) == (
        StoredStage.SHORT,
        0,
        closes_at,
        trade.terms.decide_time,
        0,
        3,
        0,
        0,
        0,
        2,
        bytes(11),
    )
    assert (market.phaseOf(1), market.budgetOf(trade.terms)) == (Phase.ENROLLING, trade.terms.budget)


def test_numbers_tasks_from_one(new_trade, market):
    assert [new_trade(salt=salt).publish().id for salt in (7, 0)] == [1, 2]
    assert (market.nextTask(), market.phaseOf(0), market.phaseOf(3)) == (3, Phase.ABSENT, Phase.ABSENT)


def test_a_salt_works_once_for_each_buyer(trade, market, buyer, stranger):
    trade.publish()
    for terms in (trade.terms, trade.terms._replace(budget=1)):
        with refused("AlreadyPublished", 1):
            market.publish(terms, by(buyer))
    assert market.publish(trade.terms._replace(buyer=stranger), by(stranger)).events["Published"]["task"] == 2


def test_nobody_publishes_with_anothers_allowance(trade, market, buyer, stranger):
    with refused("NotBuyer", buyer):
        market.publish(trade.terms, by(stranger))


def test_every_field_of_the_terms_is_binding(trade, market, stranger):
    terms = trade.publish().terms
    other = {int: lambda value: value + 1, bytes: lambda value: value[:-1] + b"\xff", str: lambda value: stranger}
    changes = [{name: other[type(getattr(terms, name))](getattr(terms, name))} for name in Terms._fields[:-1]]
    changes += [{"committee": (*terms.committee[:size], stranger)} for size in (0, 2, 3)]
    for change in changes:
        with refused("UnknownTerms"):
            market.taskOf(terms._replace(**change))


@pytest.mark.parametrize(
    ("error", "changes"),
    [
        ("InvalidPrice", {"budget": 0}),
        ("InvalidPrice", {"least_gain": 0}),
        ("InvalidPrice", {"guaranteed": 10_001}),
        ("InvalidSchedule", {"rounds": 0}),
        ("InvalidSchedule", {"rounds": 65_535}),
        ("InvalidSchedule", {"enrol_time": 0}),
        ("InvalidSchedule", {"round_time": 0}),
        ("InvalidSchedule", {"decide_time": 0}),
        ("InvalidSeats", {"min_sellers": 0}),
        ("InvalidSeats", {"min_sellers": 4}),
        ("InvalidSeats", {"max_sellers": 1001}),
        ("InvalidSeats", {"per_round": 0}),
        ("InvalidSeats", {"per_round": 4}),
        ("InvalidCommittee", {"committee": (), "quorum": 0}),
        ("InvalidCommittee", {"committee": committee(17), "quorum": 9}),
        ("InvalidCommittee", {"committee": committee(4), "quorum": 2}),
        ("InvalidCommittee", {"quorum": 4}),
        ("InvalidCommittee", {"committee": committee(3)[::-1]}),
        ("InvalidCommittee", {"committee": committee(1) * 3}),
        ("InvalidCommittee", {"committee": (ZERO_ADDRESS, *committee(2))}),
    ],
)
def test_refuses_terms_that_cannot_work(trade, market, buyer, error, changes):
    with refused(error):
        market.publish(trade.terms._replace(**changes), by(buyer))


def test_takes_terms_at_every_limit(trade, market, buyer):
    limits = {"guaranteed": 10_000, "rounds": 65_534, "min_sellers": 1000, "max_sellers": 1000, "per_round": 1000}
    market.publish(trade.terms._replace(committee=committee(16), quorum=16, **limits), by(buyer))
    assert market.phaseOf(1) == Phase.ENROLLING


def test_refuses_a_buyer_that_allowed_too_little(trade, market, token, buyer):
    token.approve(market, 1, by(buyer))
    with refused("ERC20InsufficientAllowance", market.address, 1, trade.terms.escrow):
        trade.publish()


def test_refuses_a_token_that_is_no_contract(trade, market, web3, buyer, stranger):
    """Asked without brownie, which cannot trace a revert that has no reason on Ganache."""
    data = market.publish.encode_input(trade.terms._replace(token=stranger))
    reply = web3.provider.make_request("eth_call", [{"from": buyer, "to": market.address, "data": data}, "latest"])
    assert "revert" in reply["error"]["message"]
