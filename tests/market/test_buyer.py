"""The buyer's commands, with no daemon running."""

import json
import tomllib

import pytest
from safetensors.torch import save_file

from marketplace.home import profile as profiles
from tests.trading import MEMBERS, TOKEN, Trade, blobs
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import AFS_REPLACED

BUYER = ("--account", "buyer")


@pytest.fixture(scope="module")
def trade(anvil, tmp_path_factory):
    with Trade(anvil, tmp_path_factory.mktemp("buyer")) as opened:
        yield opened


def sent(trade):
    return trade.chain.rpc("eth_getTransactionCount", trade.address["buyer"], "latest")


def test_init_writes_a_task_that_can_be_quoted_and_published(trade):
    made = trade.run("task", "init", "--data", "validation.npz", "--out", "new.toml", "--budget", "12.5", "--json")
    written = tomllib.loads((trade.folder / "new.toml").read_text())["market"]
    assert (written["committee"], written["least_gain"], written["keep_time"]) == (MEMBERS, made["least_gain"], "30d")
    quote = trade.run("task", "quote", "new.toml", "--json")
    prices = [row["price"] for row in quote["prices"]]
    assert prices == sorted(prices) and prices[0] == 0 and prices[1] > 6.25 * TOKEN and prices[-1] == 12.5 * TOKEN
    assert quote["baseline"] == made["baseline"] and "MB a seller" in trade.run("task", "quote", "new.toml")
    before = trade.balance("buyer")
    trade.publish("new.toml")
    assert before - trade.balance("buyer") == quote["escrow"] == 42.5 * TOKEN
    assert "exists" in trade.refusal("task", "init", "--data", "validation.npz", "--out", "new.toml")


def test_a_goal_that_cannot_be_published_is_quoted_with_its_baseline_and_no_prices(trade):
    status, out, err = trade.attempt("task", "quote", trade.task_file(target=0.01), "--json")
    assert not status and "would refuse" in err and "no better than the baseline" in err
    assert json.loads(out)["prices"] == [] and json.loads(out)["baseline"] > 0.3


def test_repeating_publish_and_top_up_moves_no_money_and_cancel_returns_all(trade):
    before, path = trade.balance("buyer"), trade.task_file(budget=77)
    first, second = (trade.run("task", "publish", path, *BUYER, "--json") for _ in range(2))
    assert (second["task"], first["new"], second["new"]) == (first["task"], True, False)
    number = first["task"]
    for _ in range(2):
        trade.run("task", "top-up", number, 100, *BUYER)
    assert before - trade.balance("buyer") == 106 * TOKEN
    assert "new total" in trade.refusal("task", "top-up", number, 50, *BUYER)
    assert "only its buyer" in trade.refusal("task", "top-up", number, 500, "--account", "seller-1")
    assert "only the buyer" in trade.refusal("task", "cancel", number, "--account", "seller-1")
    assert "waiting for sellers" in trade.refusal("task", "settle", number, *BUYER)
    assert "least gain" in trade.refusal("task", "fetch", number, *BUYER)
    assert "still enrolling" in trade.attempt("task", "watch", number, "--timeout", 0)[2]
    assert [trade.run("task", "cancel", number, *BUYER, "--json")["claimed"] for _ in range(2)] == [106 * TOKEN, 0]
    assert trade.balance("buyer") == before
    assert "final" in trade.refusal("task", "top-up", number, 500, *BUYER)
    assert (
        len({number, *(trade.run("task", "publish", path, "--copy", 2, *BUYER, "--json")["task"] for _ in "ab")}) == 2
    )


def test_mended_rows_or_weights_make_a_new_task_and_unchanged_ones_do_not(trade):
    model = {"architecture": "mlp", "hidden": [16], "weights": "start.safetensors"}
    path = trade.task_file("mended.toml", top={"data": {"validation": "mended.npz"}, "model": model})
    weights = ValidationBundle.from_file(trade.task_file()).checkpoint.weights

    def publish(rows_seed, scale):
        blobs(trade.folder / "mended.npz", 600, rows_seed)
        save_file({name: scale * each for name, each in weights.items()}, trade.folder / "start.safetensors")
        published = trade.run("task", "publish", path, *BUYER, "--json")
        return published["task"], published["new"]

    first, _ = publish(0, 1)
    later = [publish(1, 1), publish(1, 0.5), publish(1, 0.5), publish(0, 1)]
    assert later == [(first + 1, True), (first + 2, True), (first + 2, False), (first, False)]


@pytest.mark.parametrize(
    ("version", "valuation", "method", "noted"),
    [
        (1, {"method": "afs", "guards": True}, "aumann-shapley", True),
        (1, {}, "aumann-shapley", True),
        (1, {"method": "tmc"}, "tmc", False),
        (2, {"method": "afs"}, "afs", False),
    ],
)
def test_a_version_1_file_gets_the_new_default_for_afs_and_is_told(trade, version, valuation, method, noted):
    path = trade.task_file(top={"version": version, "valuation": valuation})
    status, out, err = trade.attempt("task", "publish", path, *BUYER, "--json")
    assert not status and (AFS_REPLACED in err) == noted
    assert trade.task_files.manifest(trade.task(json.loads(out)["task"])).spec.rule.name == method


def test_a_short_allow_list_is_all_the_seats(trade):
    terms = trade.task(trade.publish(max_sellers=9, per_round=5, allow=trade.sellers)).terms
    assert (terms.max_sellers, terms.per_round) == (3, 3)


def test_claim_leaves_alone_a_task_in_which_a_stranger_named_the_account(trade):
    task, stranger = trade.task(trade.publish(stake=1)), trade.session("seller-1")
    joining = ("join", task.terms, stranger.key, trade.address["seller-2"], [])
    stranger.send(trade.market.contract(*joining, deposit=(task.terms.token, TOKEN)))
    trade.run("task", "cancel", task.id, *BUYER)
    assert trade.run("claim", "--account", "seller-2", "--json") == []
    assert trade.run("claim", task.id, "--account", "seller-2", "--json")[0]["amount"] == TOKEN


def test_claim_ends_a_failed_task_and_pays_another_address(trade):
    number, before = trade.publish(enrol_time=30), trade.balance("seller-3")
    trade.skip(31)
    assert [task["id"] for task in trade.run("task", "list", "--state", "failed", "--limit", 1, "--json")] == [number]
    assert "could never" in trade.refusal("claim", number, "--to", trade.market.address, *BUYER)
    trade.run("claim", number, "--to", "seller-3", *BUYER)
    assert trade.balance("seller-3") - before == 1006 * TOKEN


@pytest.mark.parametrize(
    ("market", "words"),
    [
        ({"budget": 10**7}, "holds"),
        ({"budget": 0}, "budget"),
        ({"budget": "1,000"}, "budget"),
        ({"fee": "0.0000000000000000001"}, "18 decimals"),
        ({"budgett": 5}, "budgett"),
        ({"least_gain": 0.001}, "noise"),
        ({"least_gain": 2}, "perfect model"),
        ({"target": 0.01}, "no better than the baseline"),
        ({"target": 98}, "0.98"),
        ({"committee": []}, "committee is empty"),
        ({"committee": ["seller-1"]}, "aggregator register"),
        ({"committee": ["aggregator-1"] * 2}, "twice"),
        ({"committee": ["0x1234"]}, "nor an address"),
        ({"quorum": 1}, "majority"),
        ({"min_sellers": 9}, "max_sellers"),
        ({"allow": ["seller-1"]}, "fewer sellers"),
        ({"round_time": "soon"}, '"10min"'),
        ({"token": "seller-1"}, "no ERC-20"),
        ({"top": {"data": {"validation": "lost.npz"}}}, "lost.npz"),
        ({"top": {"version": 3}}, "version"),
    ],
)
def test_a_bad_task_file_is_refused_before_anything_is_sent(trade, market, words):
    before = sent(trade)
    assert words in trade.refusal("task", "publish", trade.task_file(**market), *BUYER)
    assert sent(trade) == before


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("task publish task.toml", "--account"),
        ("task publish lost.toml --account buyer", "lost.toml"),
        ("task publish task.toml --account nobody", "no account nobody"),
        ("task publish task.toml --account buyer --rpc {dead}", "does not answer"),
        ("task publish task.toml --account buyer --ipfs {dead}", "IPFS does not answer"),
        ("task publish task.toml --account buyer --chain-id 5", "not chain 5"),
        ("task publish task.toml --account buyer --market {token}", "is not a market"),
        ("task show 999999", "no task 999999"),
        ("task show 99999999999999999999999", "no task"),
        ("task show one", "TASK"),
        ("task top-up 1 lots --account buyer", "not an amount"),
        ("task top-up 1 nan --account buyer", "not an amount"),
        ("claim --to 0xabc --account buyer", "nor an address"),
    ],
)
def test_a_bad_command_gets_one_line(trade, dead_port, command, words):
    trade.task_file()
    before, values = sent(trade), {"dead": f"http://127.0.0.1:{dead_port}", "token": trade.devnet.profile.token}
    assert words in trade.refusal(*command.format(**values).split())
    assert sent(trade) == before


def test_the_chain_is_read_without_ipfs(trade, dead_port):
    number = trade.publish(budget=5, top={"title": "Never cached"})
    shown = trade.run("task", "show", number, "--ipfs", f"http://127.0.0.1:{dead_port}", "--json")
    assert (shown["title"], shown["budget"]) == (None, 5 * TOKEN)


def test_deploy_points_an_empty_profile_at_the_new_market(anvil, tmp_path):
    with Trade(anvil, tmp_path, sellers=0) as trade:
        assert "keeps its market" in trade.attempt("deploy", *BUYER)[2]
        profiles.save(anvil.profile.model_copy(update={"market": None, "token": None}), trade.home)
        deployed, stored = trade.run("deploy", "--test-token", *BUYER, "--json"), profiles.stored(trade.home)
        assert (stored.market, stored.token) == (deployed["market"], deployed["token"]) != anvil.profile.market
        assert trade.run("task", "list", "--json") == []
