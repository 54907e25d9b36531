"""A private devnet with daemons on it, which leaves no process behind."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from marketplace.devnet import Devnet
from trainer.base.errors import InputError

# Loading torch and web3 takes seconds. Each process is forked from one that has done so.
PRELOADED = ["marketplace.roles.aggregator.daemon", "marketplace.roles.seller.daemon", "marketplace.cli", "eth_account"]
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def prepare_processes(preloaded: Sequence[str] = PRELOADED) -> None:
    """Begin loading what commands need. Many processes share the cores, so each gets one thread."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    multiprocessing.set_forkserver_preload(list(preloaded))
    forkserver.ensure_running()


def start_command(home: Path, log: Path, *arguments: object) -> BaseProcess:
    """`fedmarket ARGUMENTS` as a process of its own, which ends when this one does."""
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=_command, args=(home, log, [str(argument) for argument in arguments]))
    process.start()
    return process


class Stage:
    def __init__(self, chain: str, sellers: int) -> None:
        self._chain, self._sellers = chain, sellers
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
            prepare_processes()
            self.profile = self.devnet.up(self._chain, self._sellers)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, account: str, *arguments: object) -> None:
        self.processes[account] = start_command(self.home, self.log(account), *arguments, "--account", account)

    def log(self, account: str) -> Path:
        return self.home / f"{account}.log"

    def check(self) -> None:
        """Fail if a process has."""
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
            server.stop(kill=True)  # nothing of theirs is kept


def _interrupt(*_: object) -> None:
    _ignore_interrupts()  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    for request in INTERRUPTS:
        signal.signal(request, signal.SIG_IGN)


def _command(home: Path, log: Path, arguments: list[str]) -> None:
    from marketplace import cli

    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    for name in [name for name in os.environ if name.startswith("FEDMARKET_")]:
        del os.environ[name]
    os.environ["FEDMARKET_HOME"] = str(home)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    cli.main(arguments)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
