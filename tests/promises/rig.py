"""A trade in which each daemon has a machine of its own: a home with only its key, and a proxy to the chain."""

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

import rlp

from marketplace.cli.processes import start_command
from marketplace.ethereum.abi import interface
from marketplace.home import profile as profiles
from marketplace.protocol import settlement
from marketplace.protocol.terms import Phase
from tests.promises.proxy import Proxy
from tests.trading import MEMBERS, PATIENCE, Trade

DAY = 86_400
TURN = 301  # seconds after which the next member's turn has come, and a lost file is given up
SENDS = {
    ("buyer",): ["approve", "publish", "claim"],
    tuple(MEMBERS): ["approve", "accept", "propose", "endorse", "settle", "claim"],
    ("seller-1", "seller-2", "seller-3"): ["approve", "join", "post", "claim"],
}


class Sent(NamedTuple):
    sender: str
    function: str
    succeeded: bool
    max_fee: int
    block: int


class Interpreter(subprocess.Popen):
    """A daemon that loads torch for itself, under other settings."""

    exitcode = property(subprocess.Popen.poll)
    join = subprocess.Popen.wait


def function_of(data):
    names = (interface(name).name_of("function", data) for name in ("Market", "PayChannel", "TestToken"))
    return next(filter(None, names), None)


def _signal(process, request):
    with suppress(ProcessLookupError):  # a trap has just killed it
        if process.exitcode is None:
            os.kill(process.pid, request)


class Rig(Trade):
    quiet_seconds = 0.7  # without an event, after which `reach` takes a task to be waiting for a member's turn

    def __init__(self, devnet, folder, sellers=3, proxy=Proxy):
        super().__init__(devnet, folder, sellers)
        self.names = {address: name for name, address in self.address.items()}
        self.first_block = self.chain.block().number + 1
        self.proxy = proxy(devnet.profile.rpc)
        self.proxy.intercept = self._spring
        self.settings = {name: {} for name in self.address}  # what differs from the devnet's profile
        self.traps = []  # (names, function, delivered): kill the first of these parties to send that
        self.caught = []  # the signed transactions of the parties that traps killed
        self._commands, self._earlier_log = {}, {}
        self._held = self.held()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.proxy.close()

    def task_file(self, name="task.toml", *, top=None, **market):
        """No deadline passes unless the test skips to it."""
        times = {"enrol_time": 30 * DAY, "round_time": 10 * DAY, "decide_time": 20 * DAY}
        committee = [self.address[member] for member in MEMBERS]
        return super().task_file(name, top=top, **(times | {"committee": committee} | market))

    def machine(self, name):
        home = self.folder / "machines" / name
        (home / "accounts").mkdir(parents=True, exist_ok=True)
        shutil.copy(self.home / "accounts" / f"{name}.json", home / "accounts")
        own = {"rpc": f"{self.proxy.url}/{name}", "devnet": False, "account": name} | self.settings[name]
        profiles.save(self.devnet.profile.model_copy(update=own), home)
        return home

    def ipfs_of(self, name):
        return self.devnet.ipfs

    def command(self, name):
        trust = [word for other in ("buyer", *MEMBERS) for word in ("--trust", self.address[other])]
        if name in MEMBERS:
            return ["aggregator", "run", *trust]
        return ["trainer", "run", *trust, "--max-stake", 5, "--data", self.folder / f"{name}.npz"]

    def start(self, name, *command):
        """Start the party's daemon, or another command as that party."""
        self._commands[name] = command = command or self.command(name)
        self._earlier_log[name] = len(self.log(name))
        self.processes[name] = start_command(self.machine(name), self.folder / f"{name}.log", *command)

    def watching(self):
        """Whether every daemon has started. One that finds no chain or IPFS while it starts says so and ends."""
        return all(
            process.exitcode is None and "is watching" in self.log(name)[self._earlier_log[name] :]
            for name, process in self.processes.items()
        )

    def restart(self, name, *, wipe=()):
        """`kill -9`, delete these folders of its home, and run the same command again."""
        self.kill(name)
        for folder in wipe:
            shutil.rmtree(self.machine(name) / folder, ignore_errors=True)
        self.start(name, *self._commands[name])

    def complete(self, name, *command):
        self.start(name, *command)
        self.until(lambda: self.processes[name].exitcode == 0)
        del self.processes[name]

    @contextmanager
    def paused(self, *names):
        processes = [self.processes[name] for name in names]
        for process in processes:
            _signal(process, signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                _signal(process, signal.SIGCONT)

    def until(self, condition):
        """Wait for the condition, restarting any party that a trap kills meanwhile."""
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            for name, process in list(self.processes.items()):
                if (status := process.exitcode) == -signal.SIGKILL:
                    self.restart(name)
                else:
                    assert not status and "Traceback" not in self.log(name), f"{name}: {self.log(name)[-500:]}"
            time.sleep(0.05)
        return result

    def reach(self, number, condition, *, hurry=False):
        """The task once it meets the condition. With `hurry`, time is skipped while it waits for a member."""
        seen = [None, 0.0]

        def reached():
            task = self.task(number)
            waits = task.phase == Phase.DECIDING or task.closable_since
            if seen[0] != len(task.events):
                seen[:] = len(task.events), time.monotonic()
            elif hurry and waits and time.monotonic() > seen[1] + self.quiet_seconds:
                self.skip(TURN)
                seen[1] = time.monotonic()
            return task if condition(task) else None

        return self.until(reached)

    def decided(self, number, round_number, *, hurry=False):
        return self.reach(number, lambda task: len(task.decisions) > round_number, hurry=hurry)

    def sent(self):
        """Every transaction on the chain since the parties were set up."""
        found = []
        for number in range(self.first_block, self.chain.block().number + 1):
            for sent in self.chain.rpc("eth_getBlockByNumber", hex(number), True)["transactions"]:
                sender = next(name for address, name in self.names.items() if address.lower() == sent["from"])
                succeeded = bool(int(self.chain.receipt(sent["hash"])["status"], 16))
                function = function_of(bytes.fromhex(sent["input"][2:10]))
                found.append(Sent(sender, function, succeeded, int(sent["maxFeePerGas"], 16), number))
        return found

    def held(self):
        return self.balance(self.market.address) + self.balance(self.market.channel.address)

    def claim_rest(self, number):
        """Claim for the parties that run no daemon."""
        for name in self.address.keys() - self.processes.keys():
            self.session(name).claim(self.task(number))

    def unaccounted(self, *numbers):
        """Base units left in the contracts, or held by another party than the tasks' events give them to."""
        due = Counter()
        for task in map(self.task, numbers):
            terms = task.terms
            due[terms.buyer] -= task.budget + terms.fee * terms.rounds
            due.subtract({seat.seller: terms.stake for seat in task.seats} | dict.fromkeys(task.members, terms.bond))
            due.update(dict(zip((line.payee for line in task.lines), settlement.amounts_due(task), strict=True)))
        astray = sum(abs(self.gain(name) - due[address]) for name, address in self.address.items())
        return astray + abs(self.held() - self._held)

    def _spring(self, name, signed, deliver):
        """Kill a party that has signed a transaction and awaits the node's reply. The trap says if it arrives."""
        function = function_of(rlp.decode(bytes.fromhex(signed[4:]))[7])
        for trap in list(self.traps):
            names, wanted, delivered = trap
            if name in names and function == wanted and (process := self.processes.get(name)):
                try:
                    self.traps.remove(trap)
                except ValueError:  # another party sprang it just now
                    continue
                process.kill()
                self.caught.append(signed)
                if delivered:
                    deliver()
                return True
        return False
