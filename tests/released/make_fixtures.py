"""Makes workspace.tar.xz and answers.json. It runs against commit 117663e, the first release, and no other, so the
modules that it imports are that commit's.

    git worktree add ../first-release 117663e
    PYTHONPATH=../first-release python tests/released/make_fixtures.py

The two files stand for what users hold, so never make them again to get a test to pass. All data are simulated, and
the keys guard nothing but this devnet's test token.

The chain is dated in the year 2200. A devnet that is ahead of the clock goes on from its last block, so its deadlines
stay where they were on whichever day the tests run. Three quarters of the archive are Hi-GAS's keys and ciphertexts,
whose size is fixed.
"""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import tomlkit
from workspace import ANSWERS, ARCHIVE, BUILT_IN, ENROLLING, FOLDER_MARK, HIGAS, MID_ROUND, TRACED, Workspace

import marketplace

COMMIT = "117663e"
CHAIN_DATE = datetime(2200, 1, 1, tzinfo=UTC)
COMMITTEE = ["aggregator-1", "aggregator-2", "aggregator-3"]
COMPANIES = ["company-1", "company-2", "company-3"]
# Of the two settled tasks. A password guards the key of `guarded`, and the updates of `careless` are left out.
SELLERS = ["seller-1", "seller-2", "guarded", "careless"]
INTERRUPTED = ["posted", "signed", "private"]  # of the task left in mid-round; see `interrupt_round`
ETHER = hex(1000 * 10**18)

OWN_MODEL = """\
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.embed = nn.Linear(inputs, 12)
        self.norm = nn.LayerNorm(12)
        self.conv = nn.Conv1d(3, 3, 3, padding=1)
        self.gru = nn.GRU(4, 4, batch_first=True)
        self.drop = nn.Dropout(0.05)
        self.head = nn.Linear(16, outputs)

    def forward(self, x):
        x = self.embed(x)
        steps = nn.functional.gelu(self.conv(self.norm(x).view(len(x), 3, 4)))
        states, _ = self.gru(steps)
        return self.head(self.drop(torch.cat([x + steps.flatten(1), states[:, -1]], 1)))


def build(inputs, outputs):
    return Residual(inputs, outputs)
"""

POLICY = """\
version = 1
buyers = ["buyer"]
aggregators = ["aggregator-1", "aggregator-2", "aggregator-3"]
least_pay = 1
least_sellers = 3
max_stake = 5
max_fee_gwei = 90
max_parameters = 1_000_000
max_round_time = "10min"

[[data]]
path = "private.csv"
name = "homes"
decimal = "."
privacy = { epsilon = 50, delta = 1e-5, noise = 1.5, clip = 2 }
"""

HIGAS_TASK = """\
version = 1
title = "Gas use, simulated"
metric = "wape"

[data]
validation = "reference-site.csv"
since = 2024-01-16
time = ["time"]
step = "1h"
horizon = 1
target = "gas"
reference = "gas"
numbers = ["temperature", "gas"]
lags = { gas = [1, 2, 23] }
calendar = ["hour"]
impute = "last"
bounds = { min = 0 }

[model]
hidden = [8]

[training]
optimizer = "adam"
learning_rate = 0.01
min_steps = 100

[higas]
rule = "shapley"
data_part = 0.5
stations_part = 0.3
forecast_price = 0.01

[market]
budget = 700
target = 0
least_gain = 0.06
"""


def write_table(path, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_data(folder):
    rng = np.random.default_rng(0)
    for name, rows in {"validation": 300, "new-rows": 8, **dict.fromkeys(SELLERS + INTERRUPTED, 150)}.items():
        area, age, district = rng.uniform(30, 150, rows), rng.uniform(0, 80, rows), rng.integers(3, size=rows)
        price = 2 * area - age + 40 * district + rng.normal(0, 8, rows)
        columns = {"area": area.round(), "age": age.round(), "district": np.array(["east", "north", "west"])[district]}
        columns |= {"price": price.round(), "band": np.array(["low", "middle", "high"])[np.digitize(price, [140, 220])]}
        if name == "careless":
            columns = {column: rng.permutation(cells) for column, cells in columns.items()}
        write_table(folder / f"{name}.csv", columns)

    hours = np.arange(22 * 24)
    times = (np.datetime64("2024-01-01T00") + hours).astype("M8[s]")
    for name, size in {"company-1": 40, "company-2": 15, "company-3": 5, "reference-site": 10}.items():
        weather = 4 * np.sin(2 * np.pi * hours / 24) + rng.normal(0, 1, len(hours))
        set_point = 46 - 2 * weather - 12 * (hours % 24 < 7) + rng.normal(0, 1.5, len(hours))
        gas = size * (np.roll(set_point, 1) - 20 + rng.normal(0, 0.3, len(hours)))
        write_table(folder / f"{name}.csv", {"time": times, "temperature": weather.round(1), "gas": gas.round()})
        if name == "company-1":
            write_table(folder / "station.csv", {"time": times, "set_point": set_point.round(1)})


def write_tasks(user):
    """Returns the task files, in the order of their numbers."""
    (user.folder / "own_model.py").write_text(OWN_MODEL)
    (user.folder / "policy.toml").write_text(POLICY)
    (user.folder / "higas.toml").write_text(HIGAS_TASK)
    drafts = {
        "built-in.toml": "--target band",
        "traced.toml": "--target price --model own_model.py:build",
        "mid-round.toml": "--target price --model linear",
        "enrolling.toml": "--target price --model linear",
    }
    for name, options in drafts.items():
        user.run(f"task init --data validation.csv --out {name} {options}")
    markets = {
        "built-in.toml": {"budget": 1000, "target": 1, "max_sellers": 4},
        "traced.toml": {"budget": 500, "target": 0, "max_sellers": 4},
        "mid-round.toml": {"budget": 300, "target": 0, "rounds": 3, "allow": INTERRUPTED},
        "higas.toml": {"allow": COMPANIES, "stake": 0},
        "enrolling.toml": {"budget": 100, "allow": ["seller-1", "posted", "company-3"]},
    }
    common = {"committee": COMMITTEE, "rounds": 2, "min_sellers": 3, "max_sellers": 3, "fee": 3, "bond": 7, "stake": 5}
    common |= dict.fromkeys(("enrol_time", "round_time", "decide_time"), "7d")
    for name, market in markets.items():
        document = tomlkit.parse((user.folder / name).read_text())
        document["market"].update(common | market)
        if name == "built-in.toml":
            document["model"]["hidden"] = [8]
        if name != "higas.toml":
            document["training"].update({"optimizer": "adam", "learning_rate": 0.02, "min_steps": 40})
        (user.folder / name).write_text(tomlkit.dumps(document))
    return list(markets)


def create_accounts(user):
    from marketplace import keys

    for name in ["seller-1", "seller-2", "careless", *INTERRUPTED, *COMPANIES, "station"]:
        keys.create(name, user.home, devnet=True)
    user.run("account new guarded")


def start_sellers(user, names):
    for name in names:
        data = "--policy policy.toml" if name == "private" else f"--data {name}.csv --max-stake 5"
        user.start(name, f"trainer run {data}")


def start_companies(user, names):
    station = user.start_station()
    for name in names:
        user.start(name, f"higas company {HIGAS} --data {name}.csv {station if name == 'company-1' else ''}")
    return station


def events(user, name):
    """How many events of this name each task has."""
    from marketplace.profile import stored

    from marketplace.cli.options import open_library

    os.environ["FEDMARKET_HOME"] = str(user.home)
    index = open_library(stored(user.home)).market.index
    return [sum(event.name == name for event in index.events(task)) for task in range(1, 6)]


def run_until(user, name, counts):
    """Daemons claim by themselves, so each runs only until its step is done."""
    user.wait_for(lambda: events(user, name) == counts)
    user.kill_daemons()
    print(name, counts, flush=True)


def decide(user, name, counts):
    """Without aggregator-3, whose lines so stay unclaimed. The clock is moved past its turns."""
    for member in COMMITTEE[:2]:
        user.start(member, "aggregator run")
    user.wait_for(lambda: events(user, name) == counts or user.pass_time(120) or time.sleep(2))
    run_until(user, name, counts)


def trade(user, task_files):
    for member in COMMITTEE:
        user.run(f"aggregator register --account {member}")
    for name in task_files:
        user.run(f"task publish {name} --account buyer")
    user.run(f"task top-up {TRACED} 550 --account buyer")
    for member in COMMITTEE:
        user.start(member, "aggregator run")
    run_until(user, "Accepted", [3, 3, 3, 3, 3])
    start_sellers(user, SELLERS)
    run_until(user, "Joined", [4, 4, 0, 0, 1])
    start_sellers(user, INTERRUPTED)
    start_companies(user, COMPANIES)
    run_until(user, "Joined", [4, 4, 3, 3, 2])
    decide(user, "Decided", [1, 1, 1, 1, 0])

    start_sellers(user, SELLERS + INTERRUPTED)
    start_companies(user, COMPANIES)
    run_until(user, "Posted", [4, 4, 3, 3, 0])
    decide(user, "Decided", [2, 2, 2, 2, 0])

    start_sellers(user, [*SELLERS[:-1], "posted"])
    start_companies(user, COMPANIES)
    run_until(user, "Posted", [7, 7, 4, 6, 0])
    (update,) = user.home.glob(f"state/seats/*{user.addresses['seller-1']}/{TRACED}/*.update")
    (seat,) = user.home.glob(f"state/seats/*{user.addresses['careless']}/{TRACED}")
    shutil.copy(update, seat)  # another seller's file, so that a report holds a refusal
    start_sellers(user, ["careless"])
    run_until(user, "Posted", [8, 8, 4, 6, 0])
    decide(user, "Claimed", [2, 2, 0, 2, 0])


def open_channel(user):
    """The station is killed while it holds vouchers. It has had no ether to take its reward with."""
    station = start_companies(user, [])
    log = user.start("company-1", f"higas company {HIGAS} --data company-1.csv {station}")
    user.wait_for(lambda: "The joint model" in log.read_text())
    bought = user.run(f"higas forecast {HIGAS} --rows 3 {station} --account company-1")
    assert bought["paid"] and not bought["fallback"]
    user.kill_daemons()


def interrupt_round(user):
    """`posted` has posted. `private` has saved its update, and `signed` has also put its post in its journal."""
    user.rpc("evm_setAccountBalance", user.addresses["private"], "0x0")
    log = user.start("private", "trainer run --policy policy.toml")
    user.wait_for(lambda: "send ether" in log.read_text())
    user.kill_daemons()
    for name in ("private", "station"):
        user.rpc("evm_setAccountBalance", user.addresses[name], ETHER)
    user.rpc("miner_stop")  # the chain forgets a waiting transaction when it stops
    start_sellers(user, ["signed"])
    user.wait_for(lambda: user.rpc("txpool_content")["pending"])
    (waiting,) = user.rpc("txpool_content")["pending"][user.addresses["signed"].lower()].values()
    return waiting["hash"]


def pack(folder):
    left_out = ("*.log", "log", "LOG", "LOG.old", "*.pyc", "pid")
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            is_database = "devnet" in name.parts and path.suffix == ".log"  # LevelDB's latest writes
            if path.is_file() and (is_database or not any(map(path.match, left_out))):
                content = path.read_bytes()
                if name.is_relative_to("home/state") and path.suffix == ".json":
                    content = content.replace(bytes(folder), FOLDER_MARK)
                assert bytes(folder) not in content and bytes(Path.home()) + b"/" not in content, name
                entry = tarfile.TarInfo(str(name))
                entry.size, entry.mode = len(content), path.stat().st_mode
                archive.addfile(entry, io.BytesIO(content))


def record_answers(user, task_files):
    """What the release says of the archive, and what it pays."""
    from trainer.training.privacy import Budget

    commands = ["account list", "task list", f"higas report {HIGAS}", "earnings"]
    commands += [f"task show {task}" for task in (BUILT_IN, TRACED, MID_ROUND, HIGAS, ENROLLING)]
    for task in (BUILT_IN, TRACED, MID_ROUND, HIGAS):
        commands += [f"report payouts {task}", f"audit {task}", f"audit {task} --account aggregator-3"]
    commands += [f"task quote {name}" for name in task_files]
    commands += [f"predict {name}.safetensors new-rows.csv" for name in ("built-in", "traced")]
    commands += ["predict higas.safetensors company-1.csv --since 2024-01-22T12:00"]
    answers = {command: user.run(command) for command in commands}
    (ledger,) = json.loads((user.home / "state" / "privacy.json").read_text())["budgets"].values()
    answers["epsilon"] = Budget(**ledger).spent(1e-5)
    answers["balances"] = user.claim_everything()
    return answers


def main():
    release = Path(marketplace.__file__).parents[1]
    head = subprocess.check_output(["git", "-C", release, "rev-parse", "HEAD"], text=True)
    assert head.startswith(COMMIT), f"put a checkout of {COMMIT} on PYTHONPATH"
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        user = Workspace(Path(scratch, "made"))
        user.folder.mkdir()
        write_data(user.folder)
        create_accounts(user)
        with user.devnet("--chain ganache"):
            profile = user.home / "profile.toml"
            preferences = {"account": "seller-2", "max_fee_gwei": 80}
            profile.write_text(tomlkit.dumps(tomlkit.parse(profile.read_text()).unwrap() | preferences))
            user.pass_time(int(CHAIN_DATE.timestamp() - time.time()))
            user.rpc("evm_setAccountBalance", user.addresses["station"], "0x0")
            task_files = write_tasks(user)
            trade(user, task_files)
            open_channel(user)
            for task, name in ((BUILT_IN, "built-in"), (TRACED, "traced"), (HIGAS, "higas")):
                user.run(f"task fetch {task} --out {name}.safetensors --account buyer")
            waiting = interrupt_round(user)
        pack(user.folder)

        with Workspace.unpack(Path(scratch, "read")).devnet() as user:
            answers = record_answers(user, task_files) | {"waiting transaction": waiting}
        with Workspace.unpack(Path(scratch, "forecast")).devnet() as user:
            answers["forecast"] = user.run(
                f"higas forecast {HIGAS} --rows 5 {user.start_station()} --account company-1"
            )
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
