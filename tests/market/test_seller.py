"""A seller's policy: what it declines, and what it does for the tasks that it takes."""

import io
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import tomlkit

from marketplace.client.ipfs import Storage
from marketplace.devnet import Kubo
from marketplace.home import profile as profiles
from marketplace.protocol import settlement
from marketplace.roles.daemon import Declined, DeclinedForNow, log
from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import Policy
from marketplace.roles.seller.privacy_ledger import PrivacyLedger
from tests.trading import MEMBERS, TOKEN, Trade, blobs
from trainer.base.errors import InputError
from trainer.training.privacy import Budget, Privacy
from trainer.training.settings import TrainingSettings

ELSEWHERE = "0x" + "12" * 20


def policy_file(trade, name="policy.toml", **settings):
    (trade.folder / name).write_text(tomlkit.dumps({"version": 1, "data": [{"path": "seller-1.npz"}]} | settings))
    return trade.folder / name


@pytest.fixture(scope="module")
def idle(anvil, tmp_path_factory):
    with Trade(anvil, tmp_path_factory.mktemp("seller")) as trade:
        trade.session("buyer").register()
        blobs(trade.folder / "few.npz", 49, 1)
        np.savez(trade.folder / "wide.npz", x=np.zeros((9, 20)), y=np.arange(9) % 3)
        yield trade


SLOW = {"training": {"epochs": 100, "batch_size": 2, "learning_rate": 1e-7}}


@pytest.mark.parametrize(
    ("policy", "market", "words"),
    [
        ({"buyers": ["seller-2"]}, {}, "its buyer"),
        ({"aggregators": MEMBERS[:2]}, {}, "its member"),
        ({}, {"committee": ["buyer"]}, "sits in its committee"),
        ({}, {"per_round": 2}, "least_sellers"),
        ({}, {"min_sellers": 2}, "least_sellers"),
        ({}, {"stake": 1}, "max_stake"),
        ({"tokens": [ELSEWHERE]}, {}, "not in tokens"),
        ({"least_pay": 167}, {}, "least_pay"),
        ({"max_parameters": 100}, {}, "max_parameters"),
        ({"max_round_time": 0}, {}, "max_round_time"),
        ({}, {"round_time": 1, "top": SLOW}, "too long"),
        ({}, {"top": {"min_samples": 301}}, "300 usable rows"),
        ({}, {"allow": ["seller-2", "seller-3", ELSEWHERE]}, "allow-list"),
        ({"data": [{"path": "few.npz"}]}, {}, "49 different rows would show"),
        ({}, {"top": {"training": {"epochs": 0.001, "min_steps": 1, "batch_size": 2}}}, "only 2 rows a round"),
        ({"data": [{"path": "wide.npz"}]}, {}, "wide.npz"),
        ({"data": [{"path": "seller-1.npz", "privacy": {"epsilon": 0.01}}]}, {}, "budget is spent"),
    ],
)
def test_it_declines_and_says_why(idle, policy, market, words):
    task = idle.task(idle.publish(**market))
    with pytest.raises(Declined, match=words):
        Seller(idle.session("seller-1"), Policy.from_file(policy_file(idle, **policy))).enrol(task)
    assert not idle.task(task.id).seats


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "no data"),
        ("--data lost.csv", "lost.csv"),
        ("--data seller-1.npz --trust 0x12", "nor an address"),
        ("--data seller-1.npz --device tpu", "device"),
        ("--policy task.toml", "not a setting"),
        ("--policy policy.toml --where consent=yes", "--where applies"),
        ("--policy uploading.toml", "IPFS does not answer"),
    ],
)
def test_it_does_not_start_on_bad_settings(idle, dead_port, options, words):
    idle.task_file()
    policy_file(idle, "uploading.toml", upload_to=f"http://127.0.0.1:{dead_port}")
    assert words in idle.refusal("trainer", "run", "--account", "seller-1", *options.split())


@pytest.mark.parametrize("daemon", ["trainer run --data seller-1.npz --account seller-1", "aggregator run"])
def test_off_a_devnet_nobody_is_trusted_by_default(idle, daemon):
    options = ["--rpc", idle.devnet.profile.rpc + "/", "--account", "aggregator-1"]
    assert "--trust" in idle.refusal(*daemon.split(), *options)


def test_a_seat_keeps_the_rows_and_the_privacy_that_it_joined_with(idle):
    private, bare = {"path": "seller-1.npz", "privacy": {"epsilon": 100}}, {"path": "seller-1.npz"}

    def seller(*data):
        return Seller(idle.session("seller-1"), Policy.from_file(policy_file(idle, data=list(data))))

    task = idle.task(idle.publish())
    seller(private).enrol(task)
    assert seller(bare, private)._chosen(task).privacy.epsilon == 100
    with pytest.raises(InputError, match="other settings than when"):
        seller(bare)._chosen(task)


def test_data_check_refuses_what_the_daemon_does_and_privacy_or_a_setting_lifts_it(idle):
    number = idle.publish()
    for task in (number, "task.toml"):
        status, _, error = idle.attempt("data", "check", "few.npz", "--task", task)
        assert status == 1 and "49 different rows would show" in error
    for policy in (
        {"data": [{"path": "few.npz"}], "least_rows": 49},
        {"data": [{"path": "few.npz", "privacy": {"epsilon": 100}}]},
    ):
        Seller(idle.session("seller-1"), Policy.from_file(policy_file(idle, **policy))).enrol(idle.task(number))
        assert idle.task(number).seats
        number = idle.publish()


def test_a_seat_knows_its_data_by_content(idle, tmp_path):
    link, first = tmp_path / "link.npz", blobs(tmp_path / "first.npz", 300, 1)
    link.symlink_to(first)
    with np.load(first) as saved:
        x, y = saved["x"], saved["y"]

    def chosen(path=link):
        with mock.patch.object(log, "warning") as warning:
            found = Seller(idle.session("seller-1"), Policy(data=[{"path": path}]))._chosen(task)
        return found.path, str(warning.call_args or "")

    task = idle.task(idle.publish())
    Seller(idle.session("seller-1"), Policy(data=[{"path": link}])).enrol(task)
    moved = first.rename(tmp_path / "moved.npz")
    link.unlink()
    link.symlink_to(moved)
    assert (chosen(), chosen(moved)) == ((link, ""), (moved, ""))
    np.savez(moved, x=np.vstack([x + 1, x]), y=np.tile(y, 2))
    assert "has 600 rows, with 100% of the 300" in chosen()[1]
    for other, words in ((x[:2], "has 2 rows"), (x + 1, "with 0% of the 300")):
        np.savez(moved, x=other, y=y[: len(other)])
        with pytest.raises(InputError, match=words):
            chosen()


def test_low_memory_declines_only_for_now(idle):
    seller, task = Seller(idle.session("seller-1"), Policy.from_file(policy_file(idle))), idle.task(idle.publish())
    with mock.patch("numpy.load", side_effect=MemoryError), pytest.raises(DeclinedForNow):
        seller.enrol(task)
    with mock.patch("psutil.virtual_memory") as memory, pytest.raises(DeclinedForNow, match="more than is free"):
        memory().available = 0
        seller.enrol(task)
    seller.enrol(task)
    assert idle.task(task.id).seats


def test_a_daemon_waits_for_a_file_that_is_missing_or_cut_and_then_takes_part(trade):
    path = trade.folder / "seller-1.npz"
    whole = path.read_bytes()
    trade.start_all(*MEMBERS, "seller-1", "seller-2")
    trade.until(lambda: "watching" in trade.log("seller-1"))
    path.unlink()
    number = trade.publish(rounds=1)
    trade.until(lambda: f"task {number}: declined: seller-1.npz: cannot read" in trade.log("seller-1"))
    path.write_bytes(whole)
    trade.until(lambda: f"task {number}: joined" in trade.log("seller-1"))
    with np.load(io.BytesIO(whole)) as rows:
        np.savez(path, x=rows["x"][:2], y=rows["y"][:2])
    trade.start("seller-3")
    trade.until(lambda: "has 2 rows" in trade.log("seller-1"))
    assert "posted" not in trade.log("seller-1")
    path.write_bytes(whole)
    assert len(trade.finish(number).rounds[1].posts) == 3


@pytest.fixture
def nodes(trade):
    """A node that the trade's parties use, and one that only dials out to it."""
    reachable, hidden = (Kubo(trade.folder / name, swarm=True) for name in ("reachable", "hidden"))
    with ExitStack() as cleanup:
        for node in (reachable, hidden):
            cleanup.callback(node.stop)
            node.start()
        hidden.connect(reachable)
        profiles.save(trade.devnet.profile.model_copy(update={"ipfs": reachable.url}), trade.home)
        yield reachable, hidden


def test_one_daemon_serves_two_data_sets_through_another_node_and_pays_elsewhere(trade, nodes):
    reachable, hidden = nodes
    for name in ("validation", *trade.sellers):
        with np.load(trade.folder / f"{name}.npz") as rows:
            np.savez(trade.folder / f"{name}-narrow.npz", x=rows["x"][:, :4], y=rows["y"])
    for name in trade.sellers:
        data = [{"path": f"{name}.npz"}, {"path": f"{name}-narrow.npz"}]
        own = {"pay_to": ELSEWHERE, "upload_to": reachable.url} if name == "seller-1" else {}
        policy = policy_file(trade, f"{name}.toml", data=data, max_stake=5, **own)
        trade.start(name, "--policy", policy, "--ipfs", (hidden if own else reachable).url)
    trade.start_all(*MEMBERS)
    before = trade.balance(ELSEWHERE)
    narrow = {"data": {"validation": "validation-narrow.npz"}}
    numbers = [trade.publish(rounds=1, stake=5, allow=trade.sellers), trade.publish(rounds=1, top=narrow)]
    tasks = [trade.finish(number) for number in numbers]

    log = trade.log("seller-1")
    assert f"task {numbers[0]}: joined with seller-1.npz" in log
    assert f"task {numbers[1]}: joined with seller-1-narrow.npz" in log
    pay = sum(settlement.current_pay(task)[task.seat_of(trade.address["seller-1"])] for task in tasks)
    assert pay > 0 and trade.balance(ELSEWHERE) - before == pay + 5 * TOKEN
    posted = tasks[0].rounds[1].posts[tasks[0].seat_of(trade.address["seller-1"])].file
    assert Storage(reachable.url).holds(posted) and not Storage(hidden.url).holds(posted)


def test_a_round_that_fails_spends_no_privacy(trade):
    policy = Policy.from_file(policy_file(trade, data=[{"path": "seller-1.npz", "privacy": {"epsilon": 100}}]))
    seller, task = Seller(trade.session("seller-1"), policy), trade.task(trade.publish())
    seller.enrol(task)
    trade.start_all(*MEMBERS[:2], "seller-2", "seller-3")
    trade.until(lambda: (now := trade.task(task.id)).progress.seats == 3 and len(now.members) == 2)
    trade.skip(task.terms.enrol_time)
    trade.until(lambda: trade.task(task.id).decisions)
    with mock.patch.object(seller, "train", side_effect=MemoryError), pytest.raises(MemoryError):
        seller.work(trade.task(task.id))
    full_disk = mock.patch("marketplace.roles.seller.daemon.write_private", side_effect=OSError("no space"))
    with full_disk, pytest.raises(OSError, match="no space"):
        seller.work(trade.task(task.id))
    assert PrivacyLedger(trade.home).budget(policy.data[0]) == Budget()
    seller.work(trade.task(task.id))
    assert PrivacyLedger(trade.home).budget(policy.data[0]) != Budget()


def test_a_privacy_budget_holds_across_tasks_and_restarts(trade):
    rows, noisy = 2000, Privacy(epsilon=1000)
    blobs(trade.folder / "seller-1.npz", rows, 1)
    limit = Budget().spend(noisy, TrainingSettings(), rows, 3).spent(noisy.delta) * 1.001
    path = policy_file(trade, data=[{"path": "seller-1.npz", "privacy": {"epsilon": limit}}])
    trade.start_all(*MEMBERS, "seller-2", "seller-3")
    trade.start("seller-1", "--policy", path)
    trade.finish(trade.publish(rounds=2))
    trade.kill("seller-1")
    (trade.folder / "seller-1.npz").rename(trade.folder / "renamed.npz")
    path = policy_file(trade, data=[{"path": "renamed.npz", "privacy": {"epsilon": limit}}])
    trade.start("seller-1", "--policy", path)
    number = trade.publish(rounds=2)
    trade.until(lambda: "round 2 is skipped" in trade.log("seller-1"))
    task, seat = trade.task(number), trade.task(number).seat_of(trade.address["seller-1"])
    assert seat in task.rounds[1].posts and seat not in task.rounds[2].posts
    assert PrivacyLedger(trade.home).budget(Policy.from_file(path).data[0]).spent(noisy.delta) == pytest.approx(
        limit, 0.002
    )
    trade.publish()
    trade.until(lambda: "declined: renamed.npz: its privacy budget is spent" in trade.log("seller-1"))
