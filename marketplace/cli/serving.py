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
    """Call before torch loads. A devnet's daemons all run on one machine, where more threads only get in the way."""
    if profile.devnet:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def serve(daemon: "Daemon") -> None:
    """Until it is signalled. It then ends at once: a daemon may die at any moment and lose nothing."""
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
    daemon.task_files.storage.version()  # a dead IPFS is reported now, not in the first task
    daemon.run()
