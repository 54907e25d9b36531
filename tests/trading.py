"""Parties with a home of their own on a shared devnet. Commands run in this process, and daemons as real ones."""

import contextlib
import io
import json
import os
import time
from unittest import mock

import numpy as np
import pytest
import tomlkit

from marketplace import cli
from marketplace.cli.processes import prepare_processes, start_command
from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.devnet import genesis
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from marketplace.home import profile as profiles

TOKEN = 10**18
MEMBERS = ["aggregator-1", "aggregator-2", "aggregator-3"]
PATIENCE = 180


def blobs(path, rows, seed):
    """Simulated rows of three classes that a small model tells apart."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    np.savez(path, x=(2.5 * np.eye(3, 8)[y] + rng.normal(size=(rows, 8))).astype(np.float32), y=y)
    return path


class Trade:
    def __init__(self, devnet, folder, sellers=3):
        prepare_processes()
        self.devnet, self.folder, self.home = devnet, folder, folder / "home"
        self.sellers = [f"seller-{number + 1}" for number in range(sellers)]
        self.processes = {}
        names = ["buyer", *MEMBERS, *self.sellers]
        genesis.create_accounts(self.home, names)
        profiles.save(genesis.provision(devnet.chain, devnet.profile, self.home, [devnet.profile]), self.home)
        self.address = {name: keystore.address_of(name, self.home) for name in names}
        self.market = Market(Chain(devnet.profile, self.home))
        self.chain, self.task_files = self.market.chain, TaskFiles(self.market)
        self.opening_balances = {name: self.balance(name) for name in names}
        blobs(folder / "validation.npz", 600, 0)
        for seed, name in enumerate(self.sellers, 1):
            blobs(folder / f"{name}.npz", 300, seed)
        for name in MEMBERS:
            self.session(name).register()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()}")  # pytest shows it when the test fails

    def session(self, name):
        return Session(self.task_files, keystore.load(name, self.home))

    def attempt(self, *arguments):
        """The exit status, standard output and standard error of `fedmarket ARGUMENTS`."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, FEDMARKET_HOME=str(self.home)),
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            cli.main([str(argument) for argument in arguments])
        return ended.value.code or 0, out.getvalue(), err.getvalue()

    def run(self, *arguments):
        status, out, err = self.attempt(*arguments)
        assert status == 0, err
        return json.loads(out) if "--json" in arguments else out

    def refusal(self, *arguments):
        """The one line of a command that must fail."""
        status, _, err = self.attempt(*arguments)
        assert status != 0 and err.startswith("error: ") and err.count("\n") == 1, err
        return err

    def task_file(self, name="task.toml", *, top=None, **market):
        offer = {"budget": 1000, "target": 0.999, "least_gain": 0.1, "rounds": 2, "committee": MEMBERS}
        offer |= {"fee": 3, "bond": 10, "min_sellers": len(self.sellers), "max_sellers": len(self.sellers)}
        document = {"version": 2, "title": "Simulated blobs", "metric": "accuracy"}
        document |= {"data": {"validation": "validation.npz"}, "model": {"architecture": "mlp", "hidden": [16]}}
        # At this rate the buyer's own training gets nowhere, and sets a low baseline. The committee stretches a step.
        document |= {"training": {"learning_rate": 0.0002}}
        (self.folder / name).write_text(tomlkit.dumps(document | (top or {}) | {"market": offer | market}))
        return self.folder / name

    def publish(self, path=None, **market):
        path = path or self.task_file(**market)
        copy = self.market.index.count() + 2  # one that this file has not had
        return self.run("task", "publish", path, "--copy", copy, "--account", "buyer", "--json")["task"]

    def start(self, name, *options):
        """A member's daemon, or a seller's on its own simulated rows unless the options name data or a policy."""
        if name in MEMBERS:
            command = ["aggregator", "run"]
        else:
            own = [] if {"--data", "--policy"} & set(options) else ["--data", self.folder / f"{name}.npz"]
            command = ["trainer", "run", *own]
        self.processes[name] = start_command(
            self.home, self.folder / f"{name}.log", *command, *options, "--account", name
        )

    def start_all(self, *names):
        for name in names or (*MEMBERS, *self.sellers):
            self.start(name)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.join()

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def task(self, number):
        self.market.sync()
        return self.market.task(number)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            assert not [name for name, process in self.processes.items() if process.exitcode], "a daemon failed"
            assert not [name for name in self.processes if "Traceback" in self.log(name)], "a daemon hit a bug"
            time.sleep(0.1)
        return result

    def finish(self, number):
        """The task once it is closed and every running daemon has claimed."""

        def collected():
            task, running = self.task(number), {self.address[name] for name in self.processes}
            waiting = [line for line in task.lines if line.payee in running and line.amount and not line.claimed_to]
            return task if task.lines and not waiting else None

        return self.until(collected)

    def skip(self, seconds):
        self.chain.rpc("evm_increaseTime", seconds)
        self.chain.rpc("evm_mine")

    def balance(self, name):
        return self.chain.call(erc20(self.devnet.profile.token)("balanceOf", self.address.get(name, name)))

    def gain(self, name):
        return self.balance(name) - self.opening_balances[name]
