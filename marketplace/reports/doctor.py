"""The checks of `fedmarket doctor`."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from marketplace.client.ipfs import Storage
from marketplace.client.market import Market
from marketplace.ethereum import op_stack
from marketplace.ethereum.abi import Contract, erc20, interface
from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Chain
from marketplace.ethereum.fees import GWEI
from marketplace.ethereum.journal import Journal
from marketplace.ethereum.tokens import Token
from marketplace.home import keystore
from marketplace.home.profile import Profile
from marketplace.protocol.errors import Refused
from trainer.base.errors import InputError

OK, FAILED, SKIPPED = "ok", "failed", "skipped"
CLOCK_SLACK = 120  # seconds; a few empty slots in a row are usual
ENOUGH_GAS = 1_000_000  # any role's part of a short trade
SHORT_TRADE = 12  # transactions, of about TYPICAL_BYTES each
TYPICAL_BYTES = 400
STUCK_AFTER = 60  # seconds
IMMUTABLE = b"\x7f" + bytes(32)  # PUSH32 of a word that the constructor fills in


class Diagnosis(NamedTuple):
    """The result of one check: ok, failed or skipped, and what it found."""

    check: str
    result: str
    detail: str


def examine(profile: Profile) -> list[Diagnosis]:
    """Run every check, skipping those that depend on one that did not pass."""
    doctor = Doctor(profile)
    plan: dict[str, tuple[Callable[[], str], tuple[str, ...]]] = {
        "rpc": (doctor.rpc, ()),
        "chain id": (doctor.chain_id, ("rpc",)),
        "clock": (doctor.clock, ("chain id",)),
        "gas price": (doctor.gas_price, ("chain id",)),
        "contracts": (doctor.contracts, ("chain id",)),
        "history": (doctor.history, ("contracts",)),
        "token": (doctor.token, ("chain id",)),
        "ipfs": (doctor.ipfs, ()),
        "keys": (doctor.keystores, ()),
        "balances": (doctor.balances, ("token", "keys")),
        "transactions": (doctor.transactions, ("chain id", "keys")),
    }
    found: dict[str, Diagnosis] = {}
    for name, (check, needs) in plan.items():
        if unmet := [need for need in needs if found[need].result != OK]:
            found[name] = Diagnosis(name, SKIPPED, f"needs {unmet[0]}")
            continue
        try:
            found[name] = Diagnosis(name, OK, check())
        except (InputError, OSError) as error:
            found[name] = Diagnosis(name, FAILED, str(error))
    return list(found.values())


class Doctor:
    """One method a check. Each returns what it found, or raises an InputError with the cause and the cure."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self._profile)

    @cached_property
    def _market(self) -> Market:
        return Market(self._chain)

    def _addresses(self) -> list[str]:
        """The profile's account, or else every stored one."""
        return [keystore.address_of(self._profile.account)] if self._profile.account else list(keystore.names())

    def rpc(self) -> str:
        """Check that the chain's node answers."""
        return f"{self._chain.name} is at block {self._chain.block().number:,}"

    def chain_id(self) -> str:
        """Check that the node serves the profile's chain."""
        unset = "" if self._profile.chain_id else "; set --chain-id to refuse a node of any other chain"
        return f"{self._chain.id}{unset}"

    def clock(self) -> str:
        """Check that the last block's time agrees with this machine's clock."""
        age = round(time.time() - self._chain.block().timestamp)
        if self._chain.id in DEVELOPMENT_CHAINS:
            return "a development chain keeps its own time"
        if age < -CLOCK_SLACK:
            raise InputError(f"the last block is {-age:,} s ahead of this machine's clock; set the clock by NTP")
        if age > CLOCK_SLACK:
            raise InputError(
                f"the last block is {age:,} s old, so deadlines would be missed; "
                "set this machine's clock by NTP, or use a node that is in sync"
            )
        return f"within {abs(age)} s of the last block"

    def gas_price(self) -> str:
        """Check that the base fee is under the profile's cap."""
        gwei, cap = self._chain.block().base_fee / GWEI, self._profile.max_fee_gwei
        if gwei > cap:
            raise InputError(f"gas costs {gwei:g} gwei, over the cap of {cap:g}; wait, or raise --max-fee-gwei")
        return f"{gwei:.3g} gwei, under the cap of {cap:g}"

    def contracts(self) -> str:
        """Check that the market and its PayChannel run this release's bytecode."""
        market = self._market
        for contract, arguments in ((market.contract, [market.channel.address]), (market.channel, [])):
            if not self._runs_shipped_code(contract, arguments):
                raise InputError(
                    f"the code at {contract.address} is not this release's {contract.name}; "
                    "check --market, and put no money in until you know who deployed it"
                )
        return f"{market.address} runs this release's code and has {market.count():,} tasks"

    def history(self) -> str:
        """Check that the logs of every task are at hand, from the node, the cache or the home's records."""
        if lost := self._market.survey():
            raise InputError(
                f"{self._chain.name} lacks the logs of {len(lost):,} tasks, up to task {lost[-1]}, as a node that "
                "prunes its history does; use one that keeps logs, or `fedmarket records import` for those that owe you"
            )
        return (
            f"every task's logs are at hand; this home keeps a record of {len(self._market.reader.records.numbers()):,}"
        )

    def token(self) -> str:
        """Check that the profile's token, if it has one, answers as an ERC-20."""
        if (address := self._profile.token) is None:
            return "none is set, so each task file must name its own"
        try:
            self._chain.call(erc20(address)("totalSupply"))
        except Refused:
            raise InputError(f"{address} is not an ERC-20 on chain {self._chain.id}; correct FEDMARKET_TOKEN") from None
        return f"{Token.at(self._chain, address).symbol} at {address}"

    def ipfs(self) -> str:
        """Check that IPFS stores and returns a file and, off a devnet, has peers."""
        storage, pin, content = Storage(self._profile.require("ipfs")), "fedmarket/doctor", b"fedmarket doctor\n"
        version = storage.version()  # first, since it gives up soonest on a node that hangs
        returned = storage.get(storage.put(content, pin), len(content))
        storage.release(pin)
        if returned != content:
            raise InputError(f"{storage.name} gave back another file than it was given; use another node")
        if not self._profile.devnet and not storage.peers():
            raise InputError(
                f"{storage.name} has no peers, so only parties that share it can trade; "
                "run it without --offline, and open its swarm port"
            )
        return f"{storage.name} (version {version}) stores and returns a file"

    def keystores(self) -> str:
        """Check that accounts exist, that other users cannot read them, and that the profile's account unlocks."""
        if not (stored := keystore.list_accounts()):
            raise InputError("there is no account; run `fedmarket account new NAME`")
        if exposed := [entry.path for entry in stored if entry.path.stat().st_mode & 0o077]:
            raise InputError(f"other users can read {exposed[0]}; run `chmod 600` on it")
        if self._profile.account is None:
            return f"{len(stored)} stored; pass --account to check an account's password"
        account = keystore.load(self._profile.account)
        return f"{account.name} ({account.address}) unlocks"

    def balances(self) -> str:
        """Check that the profile's account, or else every stored one, has the ether for a short trade."""
        chain, names, token = self._chain, keystore.names(), self._profile.token
        addresses = self._addresses()
        needed = ENOUGH_GAS * (chain.block().base_fee + chain.tip())
        needed += SHORT_TRADE * op_stack.l1_fee(chain, TYPICAL_BYTES, ENOUGH_GAS // SHORT_TRADE)
        ether, poorest = min((chain.ether(address), address) for address in addresses)
        holds = f"{names[poorest]} holds {ether / 1e18:.6f} ether"
        if ether < max(needed, 1):
            raise InputError(f"{holds}, and a short trade takes {needed / 1e18:.6f}; send ether to {poorest}")
        if token:
            holds += f" and {Token.at(chain, token).text(chain.call(erc20(token)('balanceOf', poorest)))}"
        return holds + ("; no account has less ether" if len(addresses) > 1 else "")

    def transactions(self) -> str:
        """Check that no signed transaction has long been waiting, since it holds up all that its account sends."""
        waiting = [
            (address, entry) for address in self._addresses() for entry in Journal(self._chain, address).waiting()
        ]
        for address, entry in waiting:
            if time.time() > (entry.since or 0) + STUCK_AFTER:
                raise InputError(
                    f"{keystore.names()[address]}'s {entry.name} is signed and not mined, offering "
                    f"{entry.offer.max_fee / GWEI:.3g} gwei, and holds up all that it sends; run its command again, "
                    "or `fedmarket transaction withdraw`"
                )
        return f"{len(waiting)} just sent" if waiting else "none is waiting"

    def _runs_shipped_code(self, contract: Contract, arguments: list[str]) -> bool:
        """Compare the code on chain with the runtime code inside the shipped creation code, ignoring immutables."""
        running = bytes.fromhex(self._chain.rpc("eth_getCode", contract.address, "latest")[2:])
        deploying = interface(contract.name).create(*arguments).data
        start = deploying.rfind(running.partition(IMMUTABLE[:1])[0])
        shipped, masked = deploying[start : start + len(running)], bytearray(running)
        place = 0
        while (place := shipped.find(IMMUTABLE, place) + 1) > 0:
            masked[place : place + 32] = bytes(32)
        return bool(running) and masked == shipped
