"""The demo: a buyer, three aggregators and some sellers train a classifier of digits."""

import itertools
import time
from pathlib import Path
from typing import Any

import click

from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.demo import digits
from marketplace.demo.sandbox import Sandbox
from marketplace.devnet.network import account_names
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from marketplace.home.atomic_files import write_private
from marketplace.protocol.task_state import Task
from marketplace.reports import gas, payouts, tasks
from marketplace.reports.progress import follow
from trainer.base.errors import InputError

USUAL_LEAST_SELLERS = 3
CLAIM_SECONDS = 120
TASK = """\
version = 2
title = "Handwritten digits"
metric = "accuracy"

[data]
validation = "validation.npz"

[model]
architecture = "mlp"

[training]
epochs = {epochs}

[market]
budget = 1000
target = 0.98
least_gain = 0.01
rounds = {rounds}
committee = ["aggregator-1", "aggregator-2", "aggregator-3"]
fee = 3
bond = 10
min_sellers = {sellers}
max_sellers = {sellers}
enrol_time = "30min"
round_time = "30min"
decide_time = "30min"
"""


def write_inputs(out: Path, rounds: int, sellers: int) -> dict[str, int]:
    """Write the parties' data files and task.toml into `out`, and return each data file's number of rows."""
    rows = digits.split(out, sellers)
    epochs = 3 if rounds == 1 else 1  # one epoch in all does not clearly beat the buyer's own training
    (out / "task.toml").write_text(TASK.format(rounds=rounds, sellers=sellers, epochs=epochs))
    return rows


def session(sandbox: Sandbox, name: str) -> Session:
    """A session for one of the sandbox's accounts."""
    return Session(TaskFiles(Market(Chain(sandbox.profile, sandbox.home))), keystore.load(name, sandbox.home))


def run(sandbox: Sandbox, out: Path, rounds: int, sellers: int) -> dict[str, Any]:
    """Publish the task, wait until everyone is paid, fetch the model into `out`, and return the report.

    Progress goes to standard error.
    """
    rows, names = write_inputs(out, rounds, sellers), account_names(sellers)[1:]
    buyer = session(sandbox, "buyer")
    market, addresses = buyer.market, {name: keystore.address_of(name, sandbox.home) for name in ("buyer", *names)}
    first_block, before = market.sync().number + 1, _balances(market, addresses)
    start_daemons(sandbox, out, names)

    from marketplace.roles.buyer import delivery, publishing

    file = publishing.Publication.read(out / "task.toml")
    while not all(market.key_of(addresses[name]) for name in file.offer.committee):
        _pause(sandbox, market)
    number, _ = publishing.publish(buyer, file)
    click.echo(f"published task {number}: {file.offer.budget} tokens for {rounds} rounds", err=True)
    task, seconds = _follow(sandbox, buyer, number)

    model = delivery.fetch(buyer, task)
    write_private(out / "model.safetensors", model.dumps())
    record, report = tasks.detail(buyer.task_files, task), payouts.payouts(buyer.task_files, task)
    gains = {name: balance - before[name] for name, balance in _balances(market, addresses).items()}
    by_address = {seller["address"]: seller for seller in report["sellers"]}
    return report | {
        "rounds": record["rounds_decided"],
        "baseline": record["baseline"],
        "score": record["score"],
        "test_score": _test_score(model, out / "test.npz"),
        "scores": [played["score"] for played in record["history"][1:]],
        "seconds": seconds,
        "refund": task.budget + gains["buyer"] + sum(gains[name] for name in file.offer.committee),
        "sellers": [
            by_address[addresses[name]] | {"name": name, "samples": rows[name], "paid": gains[name]}
            for name in names
            if name in rows
        ],
        "gas": gas.gas_report(market, task) | {"total": _gas_since(market.chain, first_block)},
        "model": str(out / "model.safetensors"),
    }


def start_daemons(sandbox: Sandbox, out: Path, names: list[str]) -> None:
    """Start a daemon for each named aggregator and seller. A seller trains on the file of its name in `out`."""
    sellers = [name for name in names if name.startswith("seller")]
    policy = sandbox.home / "policy.toml"
    policy.write_text(f"version = 1\nleast_sellers = {min(len(sellers), USUAL_LEAST_SELLERS)}\n")
    for name in names:
        if name in sellers:
            sandbox.start(name, "trainer", "run", "--policy", policy, "--data", (out / f"{name}.npz").resolve())
        else:
            sandbox.start(name, "aggregator", "run")
    click.echo(f"started {len(names) - len(sellers)} aggregators and {len(sellers)} sellers", err=True)


def _follow(sandbox: Sandbox, buyer: Session, number: int) -> tuple[Task, list[float]]:
    """Wait until everyone has claimed. Return the task, and the seconds that each round took."""
    decided: list[float] = []
    for task in follow(buyer.task_files, number, err=True):
        sandbox.check()
        decided += [time.monotonic()] * (len(task.decisions) - len(decided))
    buyer.claim(task)
    until = time.monotonic() + CLAIM_SECONDS
    while task.unclaimed:
        if time.monotonic() > until:
            raise InputError(f"the daemons did not claim within {CLAIM_SECONDS} s; run the demo again")
        _pause(sandbox, buyer.market)
        task = buyer.market.task(number)
    return task, [round(end - start, 2) for start, end in itertools.pairwise(decided)]


def _pause(sandbox: Sandbox, market: Market) -> None:
    sandbox.check()
    time.sleep(0.1)
    market.sync()


def _balances(market: Market, addresses: dict[str, str]) -> dict[str, int]:
    token = erc20(market.chain.profile.require("token"))
    return {name: market.chain.call(token("balanceOf", address)) for name, address in addresses.items()}


def _gas_since(chain: Chain, first: int) -> int:
    """The gas of all blocks from `first` on, which counts failed transactions too."""
    numbers = range(first, chain.block().number + 1)
    return sum(int(chain.rpc("eth_getBlockByNumber", hex(number), False)["gasUsed"], 16) for number in numbers)


def _test_score(model: Any, path: Path) -> float:
    from trainer import data, valuation
    from trainer.data.source import Source

    rows = data.load(Source(path=path), model.spec.recipe, model.statistics)
    return valuation.score(model.module(), rows.x, rows.y, model.spec.metric).value
