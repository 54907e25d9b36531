"""A private devnet with daemons on it, which leaves no process behind."""

import shutil
import signal
import tempfile
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Protocol, Self

from marketplace.devnet import Devnet
from trainer.base.errors import InputError

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Launcher(Protocol):
    """Starts `fedmarket ARGUMENTS` as a process with this home, appending its output to `log`."""

    def __call__(self, home: Path, log: Path, *arguments: object) -> BaseProcess: ...


class Sandbox:
    """A context manager that runs a devnet in a temporary home, and on exit ends its processes and deletes it."""

    def __init__(self, chain: str, sellers: int, launch: Launcher) -> None:
        self._chain, self._sellers, self._launch = chain, sellers, launch
        self.processes: dict[str, BaseProcess] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            for request in INTERRUPTS:
                cleanup.callback(signal.signal, request, signal.signal(request, _interrupt))
            self.home = Path(tempfile.mkdtemp(prefix="fedmarket-"))
            cleanup.callback(shutil.rmtree, self.home, ignore_errors=True)
            self.devnet = Devnet(self.home)
            cleanup.callback(self._stop)
            self.profile = self.devnet.up(self._chain, self._sellers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, account: str, *arguments: object) -> None:
        """Start `fedmarket ARGUMENTS` in the background, as `account`."""
        self.processes[account] = self._launch(self.home, self.log(account), *arguments, "--account", account)

    def log(self, account: str) -> Path:
        """The file that takes the output of an account's process."""
        return self.home / f"{account}.log"

    def check(self) -> None:
        """Raise an error, with the last line of its log, if any party's process has failed."""
        for account, process in self.processes.items():
            if process.exitcode:
                said = self.log(account).read_text().strip().rpartition("\n")[2]
                raise InputError(f"the process of {account} ended with status {process.exitcode}: {said}")

    def _stop(self) -> None:
        _ignore_interrupts()
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.join()
        for server in (self.devnet.chain, self.devnet.ipfs):
            server.stop(kill=True)  # their state is deleted, so they need no clean shutdown


def _interrupt(*_: object) -> None:
    _ignore_interrupts()  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    for request in INTERRUPTS:
        signal.signal(request, signal.SIG_IGN)
