"""A user's folder, driven through the `fedmarket` command: its home under `home/`, and its own files beside that."""

import contextlib
import io
import json
import multiprocessing
import os
import shlex
import tarfile
import time
from pathlib import Path
from unittest import mock

import requests

from marketplace import cli

ARCHIVE = Path(__file__).with_name("workspace.tar.xz")
ANSWERS = Path(__file__).with_name("answers.json")
FOLDER_MARK = b"@WORKSPACE@"  # stands for the folder in the archive's JSON files, since seats hold absolute paths
PASSWORD = "a password for simulated money"
DAY = 86_400
PATIENCE = 180

BUILT_IN, TRACED, MID_ROUND, HIGAS, ENROLLING = 1, 2, 3, 4, 5  # the tasks


class Workspace:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self._daemons = []

    @classmethod
    def unpack(cls, folder):
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(folder, filter="data")
        for path in (folder / "home" / "state").rglob("*.json"):
            path.write_bytes(path.read_bytes().replace(FOLDER_MARK, bytes(folder)))
        return cls(folder)

    def run(self, command):
        """What `fedmarket COMMAND --json` prints. It runs in this process, where torch and web3 load only once."""
        output = io.StringIO()
        with _inside(self.folder), contextlib.redirect_stdout(output):
            try:
                cli.main([*shlex.split(command), "--json"])
            except SystemExit as end:
                assert not end.code, f"`fedmarket {command}` failed"
        return json.loads(output.getvalue())

    def start(self, account, command):
        """Run a daemon until `kill_daemons`, and return its log file."""
        log = self.folder / f"{account}.log"
        log.write_text("")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "web3", "eth_account", "marketplace.cli"])
        daemon = context.Process(target=_serve, args=(self.folder, log, f"{command} --account {account}"))
        daemon.start()
        self._daemons.append((daemon, log))
        return log

    def kill_daemons(self):
        while self._daemons:
            daemon, _ = self._daemons.pop()
            daemon.kill()
            daemon.join()

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            if time.monotonic() > deadline or any(daemon.exitcode for daemon, _ in self._daemons):
                logs = "\n".join(f"{log.name}:\n{log.read_text()}" for _, log in self._daemons)
                raise AssertionError(f"a daemon failed, or {PATIENCE} s passed\n{logs}")
            time.sleep(0.3)
        return found

    def start_station(self):
        """Returns the option that tells the company where its station listens."""
        log = self.start(
            "station", f"higas station {HIGAS} --data station.csv --company company-1 --listen 127.0.0.1:0"
        )
        self.wait_for(lambda: "listening on" in log.read_text())
        return f"--station station@{log.read_text().partition('listening on')[2].split()[0]}"

    @contextlib.contextmanager
    def devnet(self, options=""):
        try:
            self.network = self.run(f"devnet up --sellers 0 {options}")
            self.addresses = {account["name"]: account["address"] for account in self.run("account list")}
            yield self
        finally:
            self.kill_daemons()
            self.run("devnet down")

    def rpc(self, method, *params):
        with requests.Session() as session:
            session.trust_env = False
            request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
            return session.post(self.network["rpc"], json=request, timeout=60).json()["result"]

    def pass_time(self, seconds):
        self.rpc("evm_increaseTime", seconds)
        self.rpc("evm_mine")

    def tokens_of(self, address):
        balance_of = "0x70a08231" + address[2:].zfill(64)
        return int(self.rpc("eth_call", {"to": self.network["token"], "data": balance_of}, "latest"), 16)

    def balances(self):
        return {name: self.tokens_of(address) for name, address in self.addresses.items()}

    def claim_everything(self):
        """End the open tasks, and let each account take all that it is owed. Returns the balances after each step."""
        steps = {}

        def claim(step, commands):
            for command in commands:
                self.run(command)
            steps[step] = self.balances()

        unpaid = ["buyer", "aggregator-3", "seller-1", "seller-2", "guarded", "careless", "company-2", "company-3"]
        claim("at first", [])
        claim("settled tasks", [f"claim {BUILT_IN} {TRACED} {HIGAS} --account {name}" for name in unpaid])
        claim("station's reward and vouchers", [f"higas claim {HIGAS} --account station"])
        claim("notice on the channel", [f"higas claim {HIGAS} --close --account company-1"])
        claim("cancelling", [f"task cancel {ENROLLING} --account buyer"])
        self.pass_time(31 * DAY)  # past the round's deadlines and the channel's notice
        claim("settling the unfinished task", [f"task settle {MID_ROUND} --account buyer"])
        claim("channel's deposit", [f"higas claim {HIGAS} --account company-1"])
        rest = ["aggregator-1", "aggregator-2", "aggregator-3", "seller-1", "posted", "signed", "private"]
        claim("at last", [f"claim --account {name}" for name in rest])
        return steps


@contextlib.contextmanager
def _inside(folder):
    settings = {"FEDMARKET_HOME": str(folder / "home"), "FEDMARKET_PASSWORD": PASSWORD}
    with mock.patch.dict(os.environ, settings), contextlib.chdir(folder):
        yield


def _serve(folder, log, command):
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    with _inside(folder):
        cli.main(shlex.split(command))
