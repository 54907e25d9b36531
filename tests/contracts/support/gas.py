"""Whole trades whose gas is measured. Every transaction counts but deployment."""

from collections import Counter
from pathlib import Path

from tests.contracts.support.node import funded_trade
from tests.contracts.support.trade import BASELINE, HALFWAY, KEY, UNIT

SNAPSHOT = Path(__file__).parent.parent / "gas_snapshot.json"


def measure(node):
    """What the snapshot holds."""
    return {
        f"{length}{', with a stake' if stake else ''}": whole_trade(node, rounds=rounds, stake=stake)
        for stake in (0, 5 * UNIT)
        for length, rounds in (("one round", 1), ("ten rounds", 10))
    }


def whole_trade(node, *, rounds, stake):
    """Gas by step, with five sellers and a quorum of two in three. Sellers without a stake start with no tokens."""
    trade = funded_trade(node, sellers=5, members=3, rounds=rounds, stake=stake)
    for member in trade.members:
        trade.send(trade.market.register, KEY, sender=member)
    trade.publish().enrol()

    gas = Counter()

    def book(step=None):
        for receipt in trade.receipts:
            gas[step or receipt.fn_name] += receipt.gas_used
        trade.receipts.clear()

    book()
    trade.decide(BASELINE)
    book("opening decision")
    by_round = []
    for round in range(rounds):
        trade.play(HALFWAY + round, [0x4C_CCCC, 0x4C_CCCD, 0x33_3333, 0x19_9999, 0x19_999A])
        by_round.append(sum(receipt.gas_used for receipt in trade.receipts))
        book()
    trade.settle()
    trade.collect()
    assert sum(receipt.fn_name == "claim" for receipt in trade.receipts) == 9
    book()
    return {**gas, "total": gas.total(), "dearest round": max(by_round)}


def hardest_trade(node, *, sellers, claims):
    """The receipts of a trade that settles by the dearest path: stakes, a committee of 16, points for every seat, and
    a second round whose decision is overdue, so that bonds are forfeited to every seller."""
    trade = funded_trade(node, sellers=sellers, members=16).open().play(HALFWAY, [2**24 - 1] * sellers)
    trade.train().propose(trade.members[0], trade.proposal())
    trade.miss_decision().settle()
    assert trade.owed[1].count(trade.terms.fee // 16) == 15
    for index in range(claims):
        trade.claim(index)
    return trade.receipts
