"""Whole trades, by daemons in processes of their own."""

import csv
import io

import pytest

from marketplace.roles.buyer import quote
from tests.trading import MEMBERS, TOKEN, Trade
from trainer.task.checkpoint import Checkpoint


@pytest.fixture(scope="module", params=["anvil", "ganache"])
def settled(request, tmp_path_factory):
    with Trade(request.getfixturevalue(request.param), tmp_path_factory.mktemp("trade")) as trade:
        first_block = trade.chain.block().number + 1
        trade.start_all()
        number = trade.publish()
        trade.finish(number)
        trade.run("claim", "--account", "buyer")
        for name in list(trade.processes):
            trade.kill(name)
        yield trade, trade.task(number), range(first_block, trade.chain.block().number + 1)


def test_everyone_holds_what_the_last_decision_gave(settled):
    trade, task, _ = settled
    report = trade.run("report", "payouts", task.id, "--json")
    paid = {trade.address[name]: trade.gain(name) for name in trade.sellers}
    assert paid == {seller["address"]: seller["tokens"] for seller in report["sellers"]}
    assert 500 * TOKEN < sum(paid.values()) == task.earned < 1000 * TOKEN
    assert [trade.gain(name) for name in MEMBERS] == [2 * TOKEN] * 3
    assert trade.gain("buyer") == -task.earned - 6 * TOKEN


def test_the_buyer_fetches_a_model_that_predicts(settled):
    trade, task, _ = settled
    fetched = trade.run("task", "fetch", task.id, "--account", "buyer", "--json")
    assert fetched["score"] > 0.85
    assert Checkpoint.loads((trade.folder / "model.safetensors").read_bytes()).spec.metric == "accuracy"
    trade.run("task", "fetch", task.id, "--account", "buyer")  # the same bytes again
    assert "exists" in trade.refusal("task", "fetch", task.id, "--account", "buyer", "--out", "validation.npz")


def test_the_gas_report_counts_every_transaction(settled):
    trade, task, blocks = settled
    report = trade.run("report", "gas", task.id, "--gas-price", 10, "--ether-price", 2000, "--json")
    mined = sum(int(trade.chain.rpc("eth_getBlockByNumber", hex(n), False)["gasUsed"], 16) for n in blocks)
    functions = {row["function"]: row for row in report["by_function"]}
    assert report["total"] - functions["register"]["gas"] == mined
    assert {name: row["transactions"] for name, row in functions.items()} == {
        **{"register": 3, "publish": 1, "approve": 4, "accept": 3, "join": 3},
        **{"propose": 3, "endorse": 3, "post": 6, "settle": 1, "claim": 7},
    }
    assert report["cost"] == pytest.approx(report["total"] * 10e-9 * 2000)
    assert quote.gas_of(task.terms)["total"] == pytest.approx(mined, rel=0.1)
    senders = csv.DictReader(io.StringIO(trade.run("report", "gas", task.id, "--by", "sender", "--csv")))
    assert sum(int(row["gas"]) for row in senders) == report["total"]


def test_show_list_watch_and_earnings_tell_the_same_story(settled):
    trade, task, _ = settled
    shown = trade.run("task", "show", task.id, "--json")
    assert (shown["state"], shown["earned"], shown["waiting_for"]) == ("settled", task.earned, "nothing")
    assert [played["posted"] for played in shown["history"]] == [[], [0, 1, 2], [0, 1, 2]]
    assert trade.run("task", "watch", task.id, "--json") == shown
    listed = trade.run("task", "list", "--state", "settled", "--before", task.id + 1, "--limit", 1, "--json")
    assert listed[0].items() <= shown.items()
    (earning,) = trade.run("earnings", "--account", trade.address["seller-1"], "--json")
    assert (earning["earned"], earning["claimable"]) == (trade.gain("seller-1"), 0)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("task show {}", "round 2 "),
        ("task list", "Simulated blobs"),
        ("report gas {} --ether-price 2000 --currency EUR", "3,460,277"),
        ("report payouts {}", "seller-3"),
        ("report payouts {} --csv", "seat,address,value"),
        ("earnings --account aggregator-1", "aggregator"),
        ("aggregator list", "aggregator-2"),
        ("claim --account seller-1", "Nothing to claim"),
    ],
)
def test_tables(settled, command, words):
    trade, task, _ = settled
    assert words in trade.run(*command.format(task.id).split())
