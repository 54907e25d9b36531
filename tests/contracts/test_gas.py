import json

from marketplace.protocol.terms import MAX_SELLERS
from tests.contracts.support import gas
from tests.contracts.support.node import GAS_CAP, private_anvil

COMMITTED = json.loads(gas.SNAPSHOT.read_text())


def test_gas_is_what_the_snapshot_says(compiled):
    with private_anvil(compiled=compiled) as node:
        measured = gas.measure(node)
    assert measured == COMMITTED, "if that is meant, run `python benchmarks/contracts/gas.py --write` and commit"


def test_the_snapshot_meets_the_targets():
    assert max(trade["dearest round"] for trade in COMMITTED.values()) <= 260_000
    assert COMMITTED["one round"]["total"] <= 2_000_000
    assert COMMITTED["ten rounds"]["total"] <= 4_450_000


def test_the_dearest_transaction_grows_slowly_enough_for_the_most_sellers(node):
    """benchmarks/contracts/sellers.py goes all the way."""
    few, many = (max(r.gas_used for r in gas.hardest_trade(node, sellers=size, claims=1)) for size in (10, 60))
    assert few < many < few + (GAS_CAP / 2 - few) * 50 / MAX_SELLERS
