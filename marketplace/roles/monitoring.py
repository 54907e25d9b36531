"""A daemon's health check and Prometheus metrics, served to this machine alone.

Any user of the machine can read them. So they never quote an error, which could quote a cell of private data.
"""

import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from flask import Flask, Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from werkzeug.serving import make_server

from marketplace.client.peers import PeerKeeper
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.tokens import Token
from marketplace.roles.daemon import Daemon, log
from trainer.base.errors import InputError

HOST = "127.0.0.1"
CHAIN_SILENCE = 120  # seconds without an answer from the chain, after which the daemon is unhealthy
FAILURES = 3  # of a task's step in a row, likewise
BALANCE_AGE = 120  # seconds for which balances are reused, so that scraping costs few RPC calls


class DaemonMonitor(Collector):
    """Reports on a running daemon and its IPFS node."""

    def __init__(self, daemon: Daemon, node: PeerKeeper) -> None:
        self._daemon, self._node, self._errors = daemon, node, 0
        self._balances = lru_cache(maxsize=1)(self._read_balances)
        log.addFilter(self._count_error)

    def problems(self) -> list[str]:
        """What keeps the daemon from doing its work. The list is empty if it is healthy."""
        found = [
            f"task {watch.joined.id} keeps failing"
            for watch in self._daemon.watches()
            if watch.joined and watch.failures >= FAILURES
        ]
        if not self._chain_answers():
            found.append("the chain does not answer")
        if self._node.peers is None:
            found.append("IPFS does not answer")
        return found

    def collect(self) -> Iterator[Metric]:
        """The metrics as they are now. Prometheus's client calls this for each scrape."""
        watches = self._daemon.watches()
        joined = [(watch.joined, watch.failures) for watch in watches if watch.joined]
        yield GaugeMetricFamily("fedmarket_healthy", "1 if the health check passes.", not self.problems())
        yield CounterMetricFamily("fedmarket_errors", "Warnings and errors logged.", self._errors)
        yield _gauge("tasks", "Tasks that it takes part in.", "state", Counter(task.state for task, _ in joined))
        deadlines = {task.id: due for task, _ in joined if (due := task.progress.deadline(task.now))}
        yield _gauge("task_deadline_timestamp_seconds", "When the task's present phase ends.", "task", deadlines)
        yield _gauge("task_failures", "Steps that failed in a row.", "task", {task.id: n for task, n in joined})
        if (peers := self._node.peers) is not None:
            yield GaugeMetricFamily("fedmarket_ipfs_peers", "Peers of its IPFS node.", peers)
        if self._chain_answers():
            balances = self._balances(time.monotonic() // BALANCE_AGE)
            yield _gauge("balance", "The account's whole ether, and whole tokens by address.", "asset", balances)

    def serve(self, port: int) -> str:
        """Serve /health and /metrics for as long as the process lives, and return the URL. Port 0 picks a free one."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        application = Flask(__name__)
        application.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # or a site could point its own name here

        @application.get("/health")
        def health() -> tuple[dict[str, object], int]:
            problems = self.problems()
            return {"healthy": not problems, "problems": problems}, 503 if problems else 200

        @application.get("/metrics")
        def metrics() -> Response:
            return Response(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")

        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        try:
            listener = socket.create_server((HOST, port))
        except OSError:
            raise InputError(f"port {port} is taken or not allowed; pass another --monitor-port") from None
        with listener:
            server = make_server(HOST, port, application, threaded=True, fd=listener.fileno())
            threading.Thread(target=server.serve_forever, daemon=True).start()
            return f"http://{HOST}:{listener.getsockname()[1]}"

    def _chain_answers(self) -> bool:
        return time.monotonic() - self._daemon.polled_at < CHAIN_SILENCE

    def _count_error(self, record: logging.LogRecord) -> bool:
        self._errors += record.levelno >= logging.WARNING
        return True

    def _read_balances(self, _period: float) -> dict[str, float]:
        """The ether and the profile's token that the account holds, as far as the node tells."""
        chain, address, found = self._daemon.market.chain, self._daemon.address, {}
        with suppress(InputError):
            found["ether"] = chain.ether(address) / 1e18
            if token := chain.profile.token:
                found[token] = float(Token.at(chain, token).whole(chain.call(erc20(token)("balanceOf", address))))
        return found


def _gauge(name: str, meaning: str, label: str, values: dict) -> Metric:
    gauge = GaugeMetricFamily(f"fedmarket_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([str(key)], value)
    return gauge
