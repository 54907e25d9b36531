"""Nodes that prune their history or leave logs out, and caches that are damaged."""

import gc
import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from marketplace.client import event_index, task_reader
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.higas import claims, split
from marketplace.protocol.errors import MissingHistory
from marketplace.protocol.terms import ZERO_ADDRESS
from marketplace.roles.daemon import NEVER, Daemon
from tests.promises.bare import FILE, BareTask, attempt_as, market_of, run_as, truncate_cache
from tests.promises.proxy import Provider
from tests.trading import MEMBERS, TOKEN

PAY = 305 * TOKEN  # a third of the budget, and the stake
SELLER = "seller-1"


@pytest.fixture
def rig(make_rig):
    return make_rig(proxy=Provider)


def prune(rig, pruning):
    """The node drops every log so far, and the seller its cache."""
    rig.chain.rpc("anvil_mine", 2)
    rig.proxy.pruned_before, rig.proxy.pruning = rig.chain.block().number, pruning
    shutil.rmtree(rig.machine(SELLER) / "cache", ignore_errors=True)


def claimed(rig, *numbers):
    return [(each["task"], each["amount"]) for each in run_as(rig, SELLER, "claim", *numbers)]


@pytest.mark.parametrize("pruning", ["geth", "silent"])
@pytest.mark.parametrize("since", ["nothing", "one claim", "all other claims"])
def test_a_seller_claims_from_its_records_when_the_node_has_pruned_the_task(rig, pruning, since):
    bare = BareTask(rig).finish()
    run_as(rig, SELLER, "earnings")
    if since != "nothing":
        bare.settle()
        for name in ["seller-2"] if since == "one claim" else rig.address.keys() - {SELLER}:
            bare.claim(name)
    prune(rig, pruning)
    assert claimed(rig) == [(bare.number, PAY)]
    assert claimed(rig) == [] and rig.gain(SELLER) == 300 * TOKEN
    assert [each["claimed"] for each in run_as(rig, SELLER, "earnings")] == [PAY]
    assert len(market_of(rig, SELLER).committee_keys(bare.task)) == 3


@pytest.mark.parametrize("pruning", ["geth", "silent"])
def test_a_party_that_missed_the_last_decision_is_told_so_and_claims_with_another_partys_export(rig, pruning):
    bare, export = BareTask(rig).enrol(), rig.folder / "export.json"
    market_of(rig, SELLER).task(bare.number)
    bare.decide().post().decide().settle()
    assert run_as(rig, MEMBERS[0], "records", "export", export)["tasks"] == [bare.number]
    prune(rig, pruning)
    status, _, err = attempt_as(rig, SELLER, "claim")
    assert status == 1 and f"lacks logs of task {bare.number}" in err and "records import" in err
    assert run_as(rig, SELLER, "task", "list") == []
    assert (
        "records import"
        in next(
            each for each in json.loads(attempt_as(rig, SELLER, "doctor", "--json")[1]) if each["check"] == "history"
        )["detail"]
    )
    assert run_as(rig, SELLER, "records", "import", export)["tasks"] == [bare.number]
    assert claimed(rig, bare.number) == [(bare.number, PAY)]


@pytest.mark.parametrize("pruning", ["geth", "silent"])
def test_a_company_and_its_station_claim_through_their_split_on_a_pruned_node(make_rig, pruning):
    rig = make_rig(proxy=Provider, sellers=4)
    station, bare = rig.sellers.pop(), BareTask(rig)
    company, served = (
        Session(TaskFiles(market_of(rig, name)), rig.session(name).account) for name in (SELLER, station)
    )
    address = split.deploy(company, bare.task, SimpleNamespace(stations_part=0.5), [served.address])
    bare.enrol(address).decide().post().decide().settle()
    served.market.sync()
    company.send(split.StationSplit.of(served.market, served.market.task(bare.number), 0).allotting({0: 1}, bytes(32)))
    market_of(rig, SELLER).task(bare.number)
    prune(rig, pruning)
    shutil.rmtree(rig.machine(station) / "cache")
    for name in (station, SELLER):
        session = Session(TaskFiles(market_of(rig, name)), rig.session(name).account)
        claims.claim(session, session.market.task(bare.number), session.address)
        assert rig.gain(name) == 150 * TOKEN


def test_an_export_with_any_log_altered_or_from_another_market_changes_no_claim(rig):
    bare, path = BareTask(rig).finish().settle(), rig.folder / "export.json"
    run_as(rig, MEMBERS[0], "records", "export", path, bare.number)
    prune(rig, "geth")
    honest = path.read_text()
    payee, amount = rig.address[SELLER][2:].lower(), f"{PAY:064x}"
    stake = f"{5 * TOKEN:064x}"
    for old, new in [
        (payee, "12" * 20),
        (amount, f"{1:064x}"),
        (stake, f"{1:064x}"),
        ("Market", "../x"),
        ("31337", "1"),
    ]:
        assert old in honest
        path.write_text(honest.replace(old, new))
        status, _, err = attempt_as(rig, SELLER, "records", "import", path)
        assert status == 1 and "error: " in err
        assert market_of(rig, SELLER).reader.records.numbers() == []


def test_one_task_is_read_without_the_rest_of_the_history(rig):
    rig.chain.rpc("anvil_mine", 300)
    bare = BareTask(rig).finish().settle()
    rig.chain.rpc("anvil_mine", 300)
    rig.proxy.log_range = 10
    task = market_of(rig, SELLER).task(bare.number)
    assert (task.events, task.lines) == (bare.task.events, bare.task.lines)
    asked = [int(query[end], 16) for query in rig.proxy.log_queries for end in ("fromBlock", "toBlock")]
    assert task.events[0].block - 10 <= min(asked) and max(asked) <= task.closed_in + 10
    assert claimed(rig, bare.number) == [(bare.number, PAY)]
    assert all("topics" in query for query in rig.proxy.log_queries if int(query["fromBlock"], 16) < task.closed_in)


def test_votes_cast_during_a_long_absence_are_found(rig, monkeypatch):
    monkeypatch.setattr(event_index, "LONG_ABSENCE_SECONDS", -1)
    bare = BareTask(rig).enrol()
    market_of(rig, SELLER).task(bare.number)
    bare.propose()
    rig.chain.rpc("anvil_mine", 20)
    market = market_of(rig, SELLER)
    assert market.index.has_gap_after(bare.task.events[-1].block)
    assert market.task(bare.number).events == bare.task.events


def test_an_empty_page_at_any_step_is_noticed_and_mended(rig, monkeypatch):
    monkeypatch.setattr(task_reader, "RECHECK_AFTER", 0)
    market, bare = market_of(rig, SELLER), BareTask(rig)
    steps = [
        lambda: None,
        lambda: bare.send("buyer", "topUp", bare.terms, 1200 * TOKEN, deposit=300 * TOKEN),
        *(bare.enrol, bare.decide, bare.post, bare.decide, bare.settle),
        lambda: bare.claim("buyer").claim(MEMBERS[0]),
    ]
    for count, step in enumerate(steps, 1):
        step()
        rig.proxy.empty_pages = 1
        market.sync()
        assert rig.proxy.faults["empty page"] == count
        assert market.task(bare.number) == bare.task


def test_lists_notice_a_publication_and_a_settlement_that_an_empty_page_left_out(rig):
    first = BareTask(rig).finish()
    assert run_as(rig, SELLER, "task", "list", "--limit", 1)[0]["state"] == "finished"
    first.settle()
    second = BareTask(rig)
    rig.proxy.empty_pages = 1
    market_of(rig, SELLER)
    assert [each["claimable"] for each in run_as(rig, SELLER, "earnings")] == [PAY]
    listed = run_as(rig, SELLER, "task", "list", "--limit", 2)
    assert [(each["id"], each["state"]) for each in listed] == [(second.number, "enrolling"), (first.number, "settled")]


def test_a_daemon_claims_though_an_empty_page_hid_the_settlement(rig):
    bare = BareTask(rig).finish()
    rig.start(SELLER)
    rig.until(lambda: market_of(rig, SELLER).reader.records.numbers() == [bare.number])
    rig.proxy.empty_pages = 1
    bare.settle()
    rig.until(lambda: rig.gain(SELLER) > 0)
    assert rig.proxy.faults["empty page"] == 1


def test_a_buyer_learns_its_tasks_number_and_keeps_its_terms_though_an_empty_page_hid_the_publication(rig):
    publish, number = ("task", "publish", rig.task_file()), rig.market.count(confirmed=False) + 1
    market_of(rig, "buyer").survey()

    def hide_its_logs(name, signed, deliver):
        rig.proxy.empty_pages = 1

    rig.proxy.intercept = hide_its_logs
    assert run_as(rig, "buyer", *publish)["task"] == number and rig.proxy.faults["empty page"] == 1
    spent = rig.gain("buyer")
    rig.proxy.pruned_before = rig.chain.block().number + 1
    shutil.rmtree(rig.machine("buyer") / "cache")
    assert run_as(rig, "buyer", *publish)["task"] == number and rig.gain("buyer") == spent


class Joiner(Daemon):
    """Takes a seat, and does nothing else."""

    enrolment = "Joined"

    def takes_part(self, task):
        return task.seat_of(self.address) is not None

    def enrol(self, task):
        stake = task.terms.token, task.terms.stake
        self.session.send(self.market.contract("join", task.terms, FILE, ZERO_ADDRESS, [], deposit=stake))

    work = rank = forget = lambda self, task: NEVER


@pytest.mark.parametrize("then", ["a step", "the opening", "the opening and a restart"])
def test_a_daemon_keeps_its_seat_though_an_empty_page_hid_its_joining(rig, then):
    def started():
        return Joiner(Session(TaskFiles(market_of(rig, SELLER)), rig.session(SELLER).account))

    def step():
        daemon.market.sync()
        daemon._dispatch(
            SimpleNamespace(submit=lambda run, number, watch: number == bare.number and run(number, watch))
        )

    bare = BareTask(rig)
    rig.sellers.remove(SELLER)
    bare.enrol()
    daemon = started()
    step()
    rig.proxy.empty_pages = 1
    daemon.market.sync()
    assert rig.proxy.faults["empty page"] == 1
    if then != "a step":
        bare.decide()
    if "restart" in then:
        daemon = started()
    step()
    assert [watch.joined.id for watch in daemon.watches() if watch.joined] == [bare.number]


def test_a_node_that_lags_does_not_shorten_a_record(rig):
    bare = BareTask(rig).finish()
    market_of(rig, SELLER).task(bare.number)
    rig.settings[SELLER] = {"confirmations": 1}  # it sees the task as it was before the last decision
    assert len(market_of(rig, SELLER).task(bare.number).decisions) == 1
    rig.settings[SELLER] = {}
    prune(rig, "geth")
    assert claimed(rig) == [(bare.number, PAY)]


def test_an_import_does_not_replace_the_homes_own_logs(rig):
    bare, path = BareTask(rig).finish(), rig.folder / "export.json"
    run_as(rig, SELLER, "records", "export", path, bare.number)
    path.write_text(path.read_text().replace(bare.task.events[-1].transaction, "0x" + "12" * 32))
    run_as(rig, SELLER, "records", "import", path)
    assert market_of(rig, SELLER).task(bare.number).events == bare.task.events


def test_nobody_stakes_on_a_task_whose_committee_keys_are_pruned(rig):
    prune(rig, "geth")
    market, number = market_of(rig, SELLER), rig.publish(stake=5)
    market.sync()
    with pytest.raises(MissingHistory, match="keys"):
        market.committee_keys(market.task(number))
    rig.start(SELLER)
    rig.until(lambda: "no logs of the keys" in rig.log(SELLER))
    assert rig.gain(SELLER) == 0


def test_a_truncated_cache_rebuilds_itself(rig):
    bare = BareTask(rig).finish()
    listing = ("task", "list", "--limit", 1)
    before = run_as(rig, SELLER, *listing)
    for keep in (0.9, 0.5, 0.001, 0):
        gc.collect()  # which closes the earlier commands' connections
        truncate_cache(rig, SELLER, keep)
        assert run_as(rig, SELLER, *listing) == before and before[0]["id"] == bare.number
        gc.collect()
        truncate_cache(rig, SELLER, keep)
        assert "runs this release's code" in attempt_as(rig, SELLER, "doctor")[1]


def test_the_first_releases_cache_still_serves_a_claim_on_a_pruned_node(rig):
    bare = BareTask(rig).finish().settle()
    market_of(rig, SELLER).survey()
    gc.collect()
    (path,) = (rig.machine(SELLER) / "cache").glob("*.v2.sqlite")
    with closing(sqlite3.connect(path)) as db:
        db.executescript("DROP TABLE gaps; DELETE FROM facts;")
    path.rename(str(path).replace(".v2.", ".v1."))
    rig.proxy.pruned_before = rig.chain.block().number + 1
    assert claimed(rig) == [(bare.number, PAY)]
