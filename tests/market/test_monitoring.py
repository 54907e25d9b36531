"""What an operator sees of a daemon: its health check, its metrics and its log."""

import json
import re
import socket

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from marketplace.client.ipfs import Storage
from marketplace.client.peers import PeerKeeper
from marketplace.roles.monitoring import DaemonMonitor
from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import DataSet, Policy
from tests.trading import MEMBERS


def get(url, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, headers=headers, timeout=30)


def metrics(url):
    families = text_string_to_metric_families(get(f"{url}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def listening(process):
    return [each.laddr.ip for each in psutil.net_connections() if (each.pid, each.status) == (process.pid, "LISTEN")]


def test_a_daemon_shows_its_tasks_and_turns_unhealthy_while_one_keeps_failing(trade):
    watched = ("seller-1", MEMBERS[0])
    for name in watched:
        trade.start(name, "--monitor-port", 0, "--log-format", "json")
    trade.start_all(*MEMBERS[1:], "seller-2")
    seller, member = (
        trade.until(lambda name=name: re.search(r"http://127.0.0.1:\d+", trade.log(name)))[0] for name in watched
    )
    number = trade.publish(rounds=1)
    trade.until(lambda: all(metrics(url).get(("fedmarket_tasks", "enrolling")) == 1 for url in (seller, member)))
    found, task = metrics(seller), trade.task(number)
    assert found["fedmarket_task_deadline_timestamp_seconds", str(number)] == task.progress.deadline(task.now)
    assert found["fedmarket_balance", "ether"] == pytest.approx(
        trade.chain.ether(trade.address["seller-1"]) / 1e18, 1e-2
    )
    assert found["fedmarket_balance", task.terms.token] == trade.balance("seller-1") / 1e18
    assert (found["fedmarket_errors_total",], found["fedmarket_healthy",]) == (0, 1)
    assert get(f"{seller}/health").json() == {"healthy": True, "problems": []}
    assert get(f"{seller}/metrics", Host="elsewhere.example").status_code == 400
    assert listening(trade.processes["seller-1"]) == ["127.0.0.1"] and not listening(trade.processes["seller-2"])

    away = (trade.folder / "seller-1.npz").rename(trade.folder / "away.npz")
    trade.start("seller-3")
    trade.until(lambda: get(f"{seller}/health").status_code == 503)
    assert get(f"{seller}/health").json()["problems"] == [f"task {number} keeps failing"]
    assert metrics(seller)["fedmarket_errors_total",] >= 1
    away.rename(trade.folder / "seller-1.npz")
    trade.finish(number)
    assert get(f"{seller}/health").status_code == 200

    lines = [json.loads(line) for line in trade.log("seller-1").splitlines()]
    assert {"info", "warning"} == {line["level"] for line in lines if line.get("task") == number}


def test_silent_nodes_fail_the_health_check(trade, dead_port):
    policy = Policy(data=(DataSet(path=trade.folder / "seller-1.npz"),))
    node = PeerKeeper(Storage(f"http://127.0.0.1:{dead_port}"))
    node.look()
    monitor = DaemonMonitor(Seller(trade.session("seller-1"), policy), node)
    assert monitor.problems() == ["the chain does not answer", "IPFS does not answer"]


def test_a_port_that_is_taken_is_refused(trade):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--monitor-port", taken.getsockname()[1], "--account", MEMBERS[0]]
        assert "--monitor-port" in trade.refusal("aggregator", "run", *options)
