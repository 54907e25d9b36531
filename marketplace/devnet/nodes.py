"""The servers of a devnet: Ganache, Anvil and Kubo. Each can also run alone, in any folder."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from marketplace.devnet import tools
from marketplace.devnet.processes import HOST, Server
from marketplace.home.atomic_files import write_private
from trainer.base.errors import InputError

ANVIL_SAVE_SECONDS = 5
NEVER = 2_000_000  # seconds; about the longest wait that Node's timers can hold

# Ganache stops answering for good if its own timer mines during an eth_estimateGas. This script mines by RPC instead.
_MINER = """
const body = JSON.stringify({{ jsonrpc: "2.0", id: 0, method: "evm_mine", params: [] }});
const mine = () => fetch("{url}", {{ method: "POST", body }}).then((reply) => reply.text()).then(wait, wait);
const wait = () => void setTimeout(mine, {seconds} * 1000).unref();
wait();
"""


class ChainNode(Server):
    """A chain with no accounts of its own. With `block_time` 0 it mines a block for each transaction."""

    set_balance: str  # names of RPC methods
    set_nonce: str

    def __init__(self, folder: Path, block_time: float = 0, arguments: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self.block_time = block_time
        self.arguments = list(arguments)

    @property
    def url(self) -> str:
        """The JSON-RPC endpoint."""
        return f"http://{HOST}:{self.port}"


class Ganache(ChainNode):
    """A Ganache chain whose blocks are kept on disk."""

    name = "ganache"
    set_balance = "evm_setAccountBalance"
    set_nonce = "evm_setAccountNonce"

    def environment(self) -> dict[str, str]:
        """The base environment, and a setting that stops a false error at start."""
        return super().environment() | tools.GANACHE_ENVIRONMENT

    def prepare(self, port: int) -> list[str]:
        """Return Ganache's command, first writing the mining script if blocks are to come on a timer."""
        command = [str(tools.node())]
        if self.block_time:
            miner = self.folder / "miner.cjs"
            miner.write_text(_MINER.format(url=f"http://{HOST}:{port}", seconds=min(self.block_time, NEVER)))
            command.append(f"--require={miner}")
        return [
            *command,
            str(tools.ganache()),
            f"--server.host={HOST}",
            f"--server.port={port}",
            "--server.ws=false",
            f"--database.dbPath={self.folder / 'data'}",
            "--chain.asyncRequestProcessing=false",  # or eth_estimateGas hangs while other clients send
            "--chain.networkId=1337",
            f"--miner.blockTime={NEVER if self.block_time else 0}",
            "--wallet.totalAccounts=0",
            "--logging.quiet",
            *self.arguments,
        ]


class Anvil(ChainNode):
    """An Anvil chain that saves its state every few seconds."""

    name = "anvil"
    set_balance = "anvil_setBalance"
    set_nonce = "anvil_setNonce"

    def prepare(self, port: int) -> list[str]:
        """Return Anvil's command, set to resume from the last state that was saved whole."""
        # Anvil saves in place, so a crash can cut its file short. Only a whole one replaces the last good state.
        saved, state = self.folder / "saved.json", self.folder / "state.json"
        if _whole(saved):
            saved.replace(state)
        shutil.rmtree(self.folder / "history", ignore_errors=True)  # Anvil reads only what the same run wrote there
        command = [str(tools.anvil()), f"--host={HOST}", f"--port={port}", "--accounts=0", "--no-cors", "--quiet"]
        command += [f"--dump-state={saved}", f"--state-interval={ANVIL_SAVE_SECONDS}"]
        command.append(f"--cache-path={self.folder / 'history'}")
        if state.exists():
            command.append(f"--load-state={state}")
        if self.block_time:
            command.append(f"--block-time={self.block_time}")
        if not any(argument.startswith("--hardfork") for argument in self.arguments):
            command.append("--hardfork=shanghai")  # Ganache's last, so that both chains charge the same gas
        return command + self.arguments


CHAINS: dict[str, type[ChainNode]] = {"ganache": Ganache, "anvil": Anvil}


class Kubo(Server):
    """An IPFS node that dials nobody. With `swarm` it can `connect` to another on this machine."""

    name = "ipfs"

    def __init__(self, folder: Path, *, swarm: bool = False) -> None:
        super().__init__(folder)
        self.repository = self.folder / "repository"
        self.swarm = swarm

    @property
    def url(self) -> str:
        """The API's multiaddr."""
        return f"/ip4/{HOST}/tcp/{self.port}"

    def environment(self) -> dict[str, str]:
        """The base environment, with this node's repository, and telemetry off."""
        return super().environment() | {"IPFS_PATH": str(self.repository), "IPFS_TELEMETRY": "off"}

    def prepare(self, port: int) -> list[str]:
        """Create the repository if it is missing, put its API on loopback, and return the daemon's command."""
        if not self.repository.exists():
            fresh = self.folder / "fresh"
            shutil.rmtree(fresh, ignore_errors=True)
            self.run("init", "--profile=test", f"--repo-dir={fresh}")
            fresh.rename(self.repository)
        path = self.repository / "config"
        config = json.loads(path.read_bytes())
        config["Addresses"] |= {"API": f"/ip4/{HOST}/tcp/{port}", "Gateway": []}
        config["AutoConf"] = {"Enabled": False}
        write_private(path, json.dumps(config, indent=2).encode())
        return [str(tools.kubo()), "daemon", "--routing=none" if self.swarm else "--offline"]

    def connect(self, other: "Kubo") -> None:
        """Connect to another node as a peer. Both must have been made with `swarm`."""
        self.run("swarm", "connect", other.run("id", "--format=<addrs>").split()[0])

    def run(self, *arguments: str) -> str:
        """The output of an `ipfs` command on this node."""
        done = subprocess.run([tools.kubo(), *arguments], env=self.environment(), capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"`ipfs {arguments[0]}` failed: {' '.join(done.stderr.split())}; check {self.folder}")
        return done.stdout


def _whole(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return True
