"""The dashboard's pages on a small and a large market, and on small and large tasks.

A script plays the parties on Anvil, so nothing trains. Each figure is the server's CPU time in milliseconds, until no
part of the page is still loading: `new` with nothing known but the events, `first` after a restart, `start` for that
restart and its first page together, and `again` for each later request, with a new block before each.
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
import psutil
import requests

from marketplace.cli.output import print_table
from marketplace.devnet import Devnet
from marketplace.protocol.task_state import Task
from tests.dashboard.script import Script, strangers

REPEATS = 20
SIZES = ((5, 10), (5, 100), (200, 10), (1000, 3))  # sellers, rounds


@contextmanager
def server(home: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Run the dashboard, and yield its URL and its process."""
    command = [sys.executable, "-m", "marketplace", "dashboard", "--port", "0", "--json"]
    with subprocess.Popen(command, env=os.environ | {"FEDMARKET_HOME": str(home)}, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"], psutil.Process(process.pid)
        finally:
            process.terminate()


def used(process: psutil.Process) -> float:
    """A process's CPU time so far, in milliseconds."""
    return 1000 * sum(process.cpu_times()[:2])


def load(address: str, process: psutil.Process) -> float:
    """Request a page until it is complete, and return the server's CPU milliseconds."""
    before = used(process)
    while True:
        (reply := requests.get(address, proxies={"no_proxy": "127.0.0.1"})).raise_for_status()
        if not re.search("aria-busy|<strong>…|IPFS has not", reply.text):
            return used(process) - before
        time.sleep(1.5)  # as the page does


def measure(script: Script, name: str, path: str) -> dict[str, object]:
    """The four timings of one page, as a row of the table."""
    script.market.sync()
    (index,) = (script.home / "cache").glob(f"{script.market.name}*.sqlite")
    with closing(sqlite3.connect(index, isolation_level=None)) as cache:
        cache.execute("DELETE FROM facts")
    with server(script.home) as (url, process):
        new = load(url + path, process)
    with server(script.home) as (url, process):
        first, start, again = load(url + path, process), used(process), 0.0
        for _ in range(REPEATS):
            script.chain.rpc("evm_mine")
            again += load(url + path, process) / REPEATS
    times = {"new": new, "first": first, "start": start, "again": again}
    return {"page": name} | {column: round(milliseconds) for column, milliseconds in times.items()}


def grow(script: Script, like: Task, total: int) -> None:
    """Publish tasks until there are `total`. Each has a title of its own, and every other one stays open."""
    manifest = script.task_files.manifest(like)
    script.market.sync()
    for number in range(script.market.index.count() + 1, total + 1):
        file = script.task_files.put(like.terms, manifest.model_copy(update={"title": f"Task {number}"}).encode())
        script.offer(like, manifest=file)
        if number % 2:
            script.close(number)


@click.command(help=__doc__)
@click.option("--tasks", default=1000)
def main(tasks: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        devnet, rows = Devnet(Path(scratch) / "devnet"), []
        devnet.up("anvil", 0)
        try:
            script = Script(devnet, Path(scratch))
            like = script.task(script.publish())
            for total in (10, tasks):
                grow(script, like, total)
                rows.append(measure(script, f"market, {total:,} tasks", "/"))
                rows.append(measure(script, f"account, {total:,} tasks", f"/account/{like.terms.buyer}"))
            for sellers, rounds in SIZES:
                number = script.offer(like, rounds=rounds + 1, max_sellers=sellers, per_round=sellers)
                script.open(number, strangers(sellers))
                script.play(number, *(0.95 - 0.3 / played for played in range(1, rounds + 1)))
                rows.append(measure(script, f"task, {sellers:,} sellers, {rounds} rounds", f"/task/{number}"))
        finally:
            devnet.down()
            print_table(rows)


if __name__ == "__main__":
    main()
