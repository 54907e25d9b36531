"""A devnet: a chain with the contracts and funded accounts, an IPFS node, and a profile that points at both."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import Field

from marketplace.devnet.nodes import CHAINS, ChainNode, Kubo
from marketplace.devnet.processes import HOST
from marketplace.home import profile as profiles
from marketplace.home.atomic_files import write_private
from marketplace.home.profile import Profile
from trainer.base.errors import InputError
from trainer.base.schema import Schema

AGGREGATORS = ("aggregator-1", "aggregator-2", "aggregator-3")
# The [market] settings of a task file that is drafted on a devnet: its own committee, and short waits.
MARKET_DEFAULTS = {
    "committee": AGGREGATORS,
    "fee": 3,
    "bond": 10,
    "enrol_time": "5min",
    "round_time": "5min",
    "decide_time": "5min",
}


class ChainSettings(Schema):
    """How the chain was last started."""

    version: Literal[1] = 1
    chain: Literal["ganache", "anvil"] = "ganache"
    block_time: float = Field(0, ge=0)
    arguments: tuple[str, ...] = ()


class Devnet:
    """The devnet of one FEDMARKET_HOME. Ganache and Anvil each keep their own state, and one runs at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._root = self.folder / "devnet"
        self._settings_file = self._root / "settings.json"
        self.ipfs = Kubo(self._root / "ipfs")

    @property
    def chain(self) -> ChainNode:
        """The chain's server, as last configured. Like `ipfs`, it can be stopped and started alone."""
        settings = self._settings()
        return CHAINS[settings.chain](self._root / settings.chain, settings.block_time, settings.arguments)

    @property
    def profile(self) -> Profile:
        """The home's stored profile, without FEDMARKET_* variables."""
        return profiles.stored(self.folder)

    def up(
        self,
        chain: str | None = None,
        sellers: int = 5,
        *,
        block_time: float | None = None,
        arguments: Sequence[str] = (),
    ) -> Profile:
        """Start, deploy and fund whatever is missing. Given no setting of the chain, it starts as it last did."""
        with self._lock(), contextlib.ExitStack() as undo:
            self._refuse_foreign_profile()
            if chain or arguments or block_time is not None:
                wanted = {"chain": chain or self.chain.name, "block_time": block_time or 0, "arguments": arguments}
                self._choose(ChainSettings.parse(wanted, "devnet"))
            node = self.chain
            stopped = [server for server in (node, self.ipfs) if not server.running]
            for server in stopped:
                undo.callback(server.stop)
                server.launch()
            self._provision(node, sellers, restarted=node in stopped)
            undo.pop_all()
        return self.profile

    def down(self, *, erase: bool = False) -> None:
        """Stop both servers. `erase` also deletes the chains and IPFS's files; the accounts always stay."""
        if not self._root.exists():
            return
        with self._lock():
            chains = [kind(self._root / name) for name, kind in CHAINS.items()]
            with contextlib.ExitStack() as stops:  # each is stopped even if another's stop is interrupted
                for server in (self.ipfs, *chains):
                    stops.callback(server.stop)
            if erase:
                shutil.rmtree(self._root)
                if not self._foreign_profile():
                    self._point_profile(Profile.parse({}, "devnet"))

    def status(self) -> dict[str, Any]:
        """Whether the servers run, their endpoints, and the contracts' addresses."""
        chain, ipfs, deployed = self.chain, self.ipfs, profiles.stored(self.chain.folder)
        return {
            "running": chain.running and ipfs.running,
            "chain": chain.name,
            "chain_pid": chain.pid,
            "ipfs_pid": ipfs.pid,
            "rpc": chain.url if chain.running else None,
            "ipfs": ipfs.url if ipfs.running else None,
            "chain_id": deployed.chain_id,
            "market": deployed.market,
            "token": deployed.token,
            "home": str(self.folder),
        }

    def _provision(self, node: ChainNode, sellers: int, *, restarted: bool) -> None:
        from marketplace.devnet import genesis  # web3 loads while the servers start

        genesis.create_accounts(self.folder, account_names(sellers))
        node.wait()
        self.ipfs.wait()
        endpoints = Profile.parse(
            {"rpc": node.url, "ipfs": self.ipfs.url, "devnet": True, "confirmations": 0}, "devnet"
        )
        if restarted:
            genesis.resume_clock(endpoints)
        ready = genesis.provision(node, endpoints, self.folder, known=[self.profile, profiles.stored(node.folder)])
        profiles.save(ready, node.folder)
        self._point_profile(ready)

    def _point_profile(self, network: Profile) -> None:
        preferences = self.profile.model_dump(include={"account", "max_fee_gwei"})
        profiles.save(network.model_copy(update=preferences), self.folder)

    def _settings(self) -> ChainSettings:
        path = self._settings_file
        return ChainSettings.parse(path.read_bytes(), str(path)) if path.exists() else ChainSettings()

    def _choose(self, settings: ChainSettings) -> None:
        if not self.chain.running:
            write_private(self._settings_file, settings.encode())
        elif settings != self._settings():
            raise InputError(f"{self.chain.name} is running with other settings; run `fedmarket devnet down` first")

    def _foreign_profile(self) -> bool:
        """Whether the home's profile points at a network other than this devnet."""
        stored = self.profile
        if stored.devnet:
            return not (stored.rpc or "").startswith(f"http://{HOST}:")
        return any((stored.rpc, stored.ipfs, stored.market, stored.token))

    def _refuse_foreign_profile(self) -> None:
        # Swapping profiles would let one forgotten `up` or `down` send a command to the wrong chain.
        if self._foreign_profile():
            path = self.folder / "profile.toml"
            raise InputError(f"{path} points at another network; set FEDMARKET_HOME to a new folder for the devnet")

    def _lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return FileLock(self.folder / "devnet.lock")


def account_names(sellers: int) -> list[str]:
    """The names of a devnet's accounts: the buyer, the aggregators and this many sellers."""
    return ["buyer", *AGGREGATORS, *(f"seller-{number + 1}" for number in range(sellers))]
