"""A seller's policy: what it declines, and what it does for the tasks that it takes."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import tomlkit

from marketplace.client.ipfs import Storage
from marketplace.devnet import Kubo
from marketplace.home import profile as profiles
from marketplace.protocol import settlement
from marketplace.roles.daemon import Declined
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
        np.savez(trade.folder / "wide.npz", x=np.zeros((9, 20)), y=np.arange(9) % 3)
        yield trade


SLOW = {"training": {"epochs": 100, "batch_size": 1}}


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
    trade.start("seller-1", "--policy", path)
    number = trade.publish(rounds=2)
    trade.until(lambda: "round 2 is skipped" in trade.log("seller-1"))
    task, seat = trade.task(number), trade.task(number).seat_of(trade.address["seller-1"])
    assert seat in task.rounds[1].posts and seat not in task.rounds[2].posts
    assert PrivacyLedger(trade.home).budget(Policy.from_file(path).data[0]).spent(noisy.delta) == pytest.approx(
        limit, 0.002
    )
    trade.publish()
    trade.until(lambda: "declined: seller-1.npz: its privacy budget is spent" in trade.log("seller-1"))
