"""What the market's benchmarks share: a timed trade in a sandbox whose daemons already run."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

from marketplace.client.session import Session
from marketplace.demo.sandbox import Sandbox
from marketplace.protocol.task_state import Task
from marketplace.roles.buyer import publishing

# For trades that must end in pay, however few rows or rounds they have. At this learning rate the buyer's own training
# gets nowhere and sets a low baseline, while the committee stretches the sellers' steps.
TINY_RATE = 0.0002


class Timed(NamedTuple):
    """A finished trade and where its time went."""

    task: Task
    seconds: float  # from sending the task to the last claim
    phases: Counter[str]  # seconds spent in each state
    cpu: Counter[str]  # CPU seconds, by kind of process


class Usage(NamedTuple):
    """A command's time on the clock and its peak memory."""

    seconds: float
    peak_mb: int


def command(sandbox: Sandbox, line: str) -> Usage:
    """Time `fedmarket LINE` as a user runs it: in a new interpreter, in the sandbox's home."""
    arguments, started = [sys.executable, "-m", "marketplace", *line.split()], time.monotonic()
    env = os.environ | {"FEDMARKET_HOME": str(sandbox.home)}
    process = subprocess.Popen(arguments, cwd=sandbox.home, env=env, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, peak_mb(process.pid))
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"`fedmarket {line}` failed")
    return Usage(round(time.monotonic() - started, 2), peak)


def peak_mb(pid: int) -> int:
    """Linux's high-water mark of resident memory."""
    _, _, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) // 1024 if rest else 0


def processes(sandbox: Sandbox) -> dict[str, psutil.Process]:
    """The sandbox's daemons, chain and IPFS node, by name."""
    pids = {name: process.pid for name, process in sandbox.processes.items()}
    pids |= {"chain": sandbox.devnet.chain.pid, "ipfs": sandbox.devnet.ipfs.pid}
    return {name: psutil.Process(pid) for name, pid in pids.items()}


def cpu_seconds(sandbox: Sandbox) -> Counter[str]:
    """CPU seconds so far, by kind of process."""
    used: Counter[str] = Counter()
    for name, process in processes(sandbox).items():
        used[name.partition("-")[0]] += sum(process.cpu_times()[:2])
    return used


def await_daemons(sandbox: Sandbox) -> None:
    """Wait until every daemon has started to watch the chain."""
    while not all(
        sandbox.log(name).exists() and "watching" in sandbox.log(name).read_text() for name in sandbox.processes
    ):
        sandbox.check()
        time.sleep(0.2)


def timed_trade(sandbox: Sandbox, buyer: Session, path: Path) -> Timed:
    """Publish the task file at `path`, and time the trade until the sellers and members have claimed."""
    file, phases = publishing.Publication.read(path), Counter[str]()
    before, started = cpu_seconds(sandbox), time.monotonic()
    number, _ = publishing.publish(buyer, file, copy=buyer.market.index.count() + 1)
    state, since = "publishing", started
    while True:
        task = buyer.market.task(number)
        phases[state] += time.monotonic() - since
        state, since = task.state, time.monotonic()
        if task.lines and all(line.claimed_to or not line.amount for line in task.lines[:-1]):
            return Timed(task, since - started, phases, cpu_seconds(sandbox) - before)
        sandbox.check()
        time.sleep(0.1)  # the daemons keep the shared index fresh, so looking costs the chain nothing
