"""Running `fedmarket` commands as child processes, as the demos do for each party."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from pathlib import Path

from marketplace import cli
from marketplace.demo.sandbox import Sandbox

# Loading torch and web3 takes seconds. Each process is forked from one that has done so.
PRELOADED = ["marketplace.roles.aggregator.daemon", "marketplace.roles.seller.daemon", "marketplace.cli", "eth_account"]


def prepare_processes(preloaded: Sequence[str] = PRELOADED) -> None:
    """Start the fork server, which imports `preloaded`. The children share the cores, so each gets one thread."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    multiprocessing.set_forkserver_preload(list(preloaded))
    forkserver.ensure_running()


def start_command(home: Path, log: Path, *arguments: object) -> BaseProcess:
    """Start `fedmarket ARGUMENTS` in `home` as a child process, which ends when this one does."""
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=_command, args=(home, log, [str(argument) for argument in arguments]))
    process.start()
    return process


def new_sandbox(chain: str, sellers: int) -> Sandbox:
    """A sandbox that runs its parties with `start_command`. Enter it to start its chain and IPFS node."""
    prepare_processes()
    return Sandbox(chain, sellers, start_command)


def _command(home: Path, log: Path, arguments: list[str]) -> None:
    """The child process: run the command with its output in `log`, and no FEDMARKET_ setting but `home`."""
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
