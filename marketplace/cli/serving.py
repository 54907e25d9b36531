"""Running a daemon in the foreground."""

import logging
import os
import signal
from types import FrameType
from typing import TYPE_CHECKING

from marketplace.cli.output import printable

if TYPE_CHECKING:
    from marketplace.home.profile import Profile
    from marketplace.roles.daemon import Daemon


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def share_cores(profile: "Profile") -> None:
    """On a devnet, whose daemons share one machine, give this process one thread. Call it before torch loads."""
    if profile.devnet:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def serve(daemon: "Daemon") -> None:
    """Run a daemon, logging to standard error. A signal ends it at once, since daemons survive being killed."""
    from marketplace.roles.daemon import log

    def leave(_signal: int, _frame: FrameType | None) -> None:
        os._exit(0)

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, leave)
    daemon.task_files.storage.version()  # report an unreachable IPFS node now, not in the first task
    daemon.run()
