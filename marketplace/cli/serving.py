"""Running a daemon in the foreground, with its logs and monitoring."""

import functools
import json
import logging
import os
import re
import signal
from collections.abc import Callable
from datetime import UTC, datetime
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from marketplace.cli.options import Command
from marketplace.cli.output import printable

if TYPE_CHECKING:
    from marketplace.home.profile import Profile
    from marketplace.roles.daemon import Daemon


class Monitoring(NamedTuple):
    """How an operator watches a daemon: the port of its health check and metrics, if any, and its logs' format."""

    port: int | None
    log_format: str


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _JsonLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        line: dict[str, object] = {"time": time.isoformat(), "level": record.levelname.lower(), "message": message}
        if task := re.match(r"task (\d+):", message):
            line["task"] = int(task[1])
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def monitoring_options(command: Command) -> Command:
    """A decorator that adds --monitor-port and --log-format to a daemon's command, and passes it `monitoring`."""

    @click.option(
        "--monitor-port",
        type=click.IntRange(0, 65_535),
        metavar="PORT",
        help="Serve /health and Prometheus's /metrics on this port of 127.0.0.1.",
    )
    @click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="How to write the log.")
    @functools.wraps(command)
    def with_monitoring(*args: Any, monitor_port: int | None, log_format: str, **given: Any) -> Any:
        return command(*args, monitoring=Monitoring(monitor_port, log_format), **given)

    return with_monitoring


def share_cores(profile: "Profile") -> None:
    """On a devnet, whose daemons share one machine, give this process one thread. Call it before torch loads."""
    if profile.devnet:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def serve(daemon: "Daemon", monitoring: Monitoring, first: Callable[[], None] = lambda: None) -> None:
    """Run a daemon, logging to standard error. A signal ends it at once, since daemons survive being killed.

    `first` is called once IPFS and the monitoring port have proved usable, before the daemon's loop starts.
    """
    from marketplace.client.peers import PeerKeeper
    from marketplace.roles.daemon import log

    def leave(_signal: int, _frame: FrameType | None) -> None:
        os._exit(0)

    daemon.task_files.storage.version()  # report an unreachable IPFS node now, not in the first task
    node, url = PeerKeeper(daemon.task_files.storage), None
    node.start()
    if monitoring.port is not None:
        from marketplace.roles.monitoring import DaemonMonitor

        url = DaemonMonitor(daemon, node).serve(monitoring.port)
    first()
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLine() if monitoring.log_format == "json" else _OneLine("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if url:
        log.info("serving /health and /metrics at %s", url)
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, leave)
    daemon.run()
