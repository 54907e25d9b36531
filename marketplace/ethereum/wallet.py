"""Signs transactions locally and gets each one mined exactly once, under the fee cap, even across a crash.

A transaction is written to a journal before it is sent. The next process to use the key in the same home first lands
what the journal holds. To land a transaction is to send it and wait, raising its fee if need be, until it is mined.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from eth_utils import keccak
from filelock import FileLock

from marketplace.ethereum.abi import Call, erc20
from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Chain, NodeError
from marketplace.ethereum.tokens import Token, approvals
from marketplace.home.atomic_files import write_private
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Refused, Unavailable
from trainer.base.errors import InputError
from trainer.base.schema import Schema

GWEI = 10**9
MAX_GAS = 2**24  # EIP-7825
SPARE_GAS = 45_000  # an endorsement that turns out to be the deciding one does more than was estimated
REMEMBERED = 8  # landed transactions kept, to send again should a reorganisation drop them
RAISE_AFTER_BLOCKS = 3
PATIENCE = 300  # seconds to wait for a receipt
INSTANT_MINING = 0.2  # seconds in which only the receipt is polled, as a development chain mines at once
RECEIPT_LAG, DEVNET_RECEIPT_LAG = 60, 1  # seconds by which a node may show a receipt later than the nonce that it used
# Refusals that come before a deposit is pulled, and that no approval would change.
TOO_LATE = ("AlreadyEnrolled", "AlreadyPublished", "BudgetNotRaised", "DepositNotRaised", "NoSeatLeft", "WrongPhase")


class JournalEntry(Schema):
    """One nonce's transaction, in every form in which it was signed."""

    name: str
    fields: dict[str, Any]  # the unsigned transaction, with its latest fees
    signed: list[str]  # one for each fee that was offered, since any of them may be the one that is mined
    block: int | None = None  # where it was mined; 0 if another transaction took its nonce


class Journal(Schema):
    """An account's latest transactions, oldest first."""

    version: Literal[1] = 1
    entries: list[JournalEntry]


@dataclass
class _Pending:
    """What is known of a transaction while the wallet waits for its receipt."""

    problem: str  # the error of the last broadcast, if it had one
    sent_in: int | None = None  # the chain's height when it was last sent again
    priced_in: int | None = None  # the chain's height when its fees were last set
    nonce_used_after: float | None = None  # seconds into the wait at which its nonce was first seen to be used


class Wallet:
    """Sends one account's transactions, one at a time across all the processes of a home."""

    def __init__(self, chain: Chain, account: Account) -> None:
        self.chain, self.account, self.address = chain, account, account.address
        self._cap = round(chain.profile.max_fee_gwei * GWEI)

    @cached_property
    def _path(self) -> Path:
        # Development chains share ids, so the first block tells them apart.
        folder = self.chain.folder / "state" / "journals"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return folder / f"{self.chain.id}-{self.chain.block(0).hash[2:14]}-{self.address}.json"

    def send(self, call: Call) -> dict[str, Any]:
        """Approve the call's deposit if it has one, send the call, and return its receipt."""
        if self.account.devnet and not (self.chain.profile.devnet or self.chain.id in DEVELOPMENT_CHAINS):
            raise InputError(
                f"{self.account.name} is a devnet's account, which no password guards, and chain {self.chain.id} is "
                "not a devnet; use an account from `fedmarket account new`"
            )
        with self._lock():
            if call.deposit and call.deposit[1]:
                self._approve(call, *call.deposit)
            return self._send(call)

    def flush(self) -> int:
        """Land whatever the journal holds. Returns the block of this key's last known transaction."""
        with self._lock():
            entries, _ = self._catch_up()
        return _last_block(entries)

    def _lock(self) -> FileLock:
        return FileLock(self._path.with_suffix(".lock"))

    def _approve(self, call: Call, address: str, amount: int) -> None:
        """Check that the account holds a call's deposit, and let the contract pull it."""
        block = max(self.chain.block().number, _last_block(self._catch_up()[0]))
        try:
            self.chain.estimate(self.address, call, block)
        except (NodeError, Refused) as error:
            if isinstance(error, Refused) and error.name in TOO_LATE:
                raise
        if (held := self.chain.call(erc20(address)("balanceOf", self.address), block)) < amount:
            units = Token.at(self.chain, address)
            raise InputError(
                f"{self.account.name} holds {units.text(held)} and needs {units.text(amount)} to {call.name}; "
                f"send tokens to {self.address}"
            )
        for approval in approvals(self.chain, address, self.address, str(call.to), amount, block):
            self._send(approval)

    def _send(self, call: Call) -> dict[str, Any]:
        entries, nonce = self._catch_up()
        head = self.chain.block()
        gas = self._estimate(call, max(head.number, _last_block(entries)))
        if gas > MAX_GAS:
            raise InputError(f"{call.name} needs {gas:,} gas and a transaction may use {MAX_GAS:,}; ask for less")
        fields: dict[str, Any] = {
            "chainId": self.chain.id,
            "nonce": nonce,
            "data": "0x" + call.data.hex(),
            "value": call.value,
            "gas": min(gas + gas // 10 + SPARE_GAS, MAX_GAS),
            **({"to": call.to} if call.to else {}),
            **self._fees(head.base_fee),
        }
        if (held := self.chain.ether(self.address)) < (needed := fields["gas"] * fields["maxFeePerGas"] + call.value):
            raise InputError(
                f"{self.account.name} holds {held / 1e18:.6f} ether and needs {needed / 1e18:.6f} for the gas to "
                f"{call.name}; send ether to {self.address}"
            )
        entries = [*entries[1 - REMEMBERED :], JournalEntry(name=call.name, fields=fields, signed=[self._sign(fields)])]
        self._save(entries)
        receipt = self._land(entries, len(entries) - 1, fresh=True)
        if receipt is None:
            raise Unavailable(f"another program used this key before {call.name} landed; try again")
        if not int(receipt["status"], 16):
            self._estimate(
                call, int(receipt["blockNumber"], 16)
            )  # raises with the contract's reason, if the call still reverts
            raise Refused(f"{call.name} failed in transaction {receipt['transactionHash']}; try again")
        return receipt

    def _estimate(self, call: Call, block: int) -> int:
        """Estimate gas at a given block. A node that lags behind it then fails and is retried, and cannot mislead."""
        for _ in range(10):
            with suppress(NodeError):
                return self.chain.estimate(self.address, call, block)
            time.sleep(0.3)
        return self.chain.estimate(self.address, call, block)

    def _fees(self, base_fee: int) -> dict[str, int]:
        if base_fee > self._cap:
            raise Unavailable(
                f"gas costs {base_fee / GWEI:g} gwei, over the cap of {self._cap / GWEI:g}; "
                "wait, or raise --max-fee-gwei"
            )
        tip = min(self.chain.tip(), self._cap)
        return {"maxFeePerGas": self._capped(2 * base_fee + tip), "maxPriorityFeePerGas": tip}

    def _capped(self, fee: int) -> int:
        """Round a fee up to the cap once it is too close to the cap for a later replacement to outbid it."""
        return self._cap if _outbid(fee) > self._cap else fee

    def _catch_up(self) -> tuple[list[JournalEntry], int]:
        """Land whatever the journal holds, and return its entries and the next nonce."""
        stored = self._path.exists()
        entries = list(Journal.parse(self._path.read_bytes(), str(self._path)).entries) if stored else []
        mined = self._mined_count()
        if entries and mined < entries[0].fields["nonce"] and self._out_of_reach(entries):
            entries = []
        for place, entry in enumerate(entries):
            if entry.fields["nonce"] >= mined or entry.block is None:
                self._land(entries, place, fresh=False)
        return entries, max([mined, *(entry.fields["nonce"] + 1 for entry in entries)])

    def _out_of_reach(self, entries: list[JournalEntry]) -> bool:
        """Whether the chain was set back to before the journal's first entry, so that none of it can be mined."""
        block = max(self.chain.block().number, 0 if self.chain.profile.devnet else _last_block(entries))
        return bool(self._mined_count(hex(block)) < entries[0].fields["nonce"])

    def _land(self, entries: list[JournalEntry], place: int, *, fresh: bool) -> dict[str, Any] | None:
        """See `entries[place]` mined, note its block in the journal, and return its receipt.

        `fresh` says that it has never been sent. None means that another transaction took its nonce.
        """
        receipt = None if fresh else self._receipt(entries[place])
        if receipt is None:
            receipt = self._send_and_wait(entries, place, fresh=fresh)
        entries[place] = entries[place].model_copy(update={"block": int(receipt["blockNumber"], 16) if receipt else 0})
        self._save(entries)
        return receipt

    def _send_and_wait(self, entries: list[JournalEntry], place: int, *, fresh: bool) -> dict[str, Any] | None:
        """Broadcast an entry, and poll until it has a receipt or its nonce has gone to another transaction."""
        name, nonce, started = entries[place].name, entries[place].fields["nonce"], time.monotonic()
        pending = _Pending(problem=self._broadcast(entries[place], again=not fresh))
        receipt_lag = DEVNET_RECEIPT_LAG if self.chain.profile.devnet else RECEIPT_LAG
        while (receipt := self._receipt(entries[place])) is None:
            if (waited := time.monotonic() - started) > PATIENCE:
                raise Unavailable(f"{name} is not mined yet{pending.problem}; run the command again to go on waiting")
            time.sleep(min(0.005 + waited / 5, 2))
            if waited < INSTANT_MINING:
                continue
            if (mined := self._mined_count()) <= nonce:
                self._land_dropped(entries, place, mined)
                self._reprice_and_resend(entries, place, pending)
                continue
            pending.nonce_used_after = pending.nonce_used_after or waited
            if waited - pending.nonce_used_after > receipt_lag:
                return None
        return receipt

    def _land_dropped(self, entries: list[JournalEntry], place: int, mined: int) -> None:
        """Land the entries before `place` that a reorganisation dropped, since nonces are mined in order."""
        for earlier in range(place):
            if entries[earlier].fields["nonce"] >= mined:
                self._land(entries, earlier, fresh=False)

    def _reprice_and_resend(self, entries: list[JournalEntry], place: int, pending: _Pending) -> None:
        """Raise a waiting entry's fees every few blocks. Send it again in each new block, and after an error."""
        head = self.chain.block()
        pending.priced_in = pending.priced_in or head.number
        if head.number >= pending.priced_in + RAISE_AFTER_BLOCKS:
            entries[place], pending.priced_in = self._raised(entries[place], head.base_fee), head.number
            self._save(entries)
        if pending.problem or head.number != pending.sent_in:
            pending.sent_in, pending.problem = head.number, self._broadcast(entries[place], again=True)

    def _raised(self, entry: JournalEntry, base_fee: int) -> JournalEntry:
        """The entry signed again with fees high enough to replace it, or unchanged if they would pass the cap."""
        least = {name: _outbid(entry.fields[name]) for name in ("maxFeePerGas", "maxPriorityFeePerGas")}
        if max(least["maxFeePerGas"], base_fee) > self._cap:
            return entry
        fields = entry.fields | {name: max(fee, least[name]) for name, fee in self._fees(base_fee).items()}
        fields["maxFeePerGas"] = self._capped(fields["maxFeePerGas"])
        return JournalEntry(name=entry.name, fields=fields, signed=[*entry.signed, self._sign(fields)])

    def _broadcast(self, entry: JournalEntry, *, again: bool) -> str:
        """Send an entry's latest form. Returns the error as text for a later message, or "".

        An error is not raised, because the node may have taken the transaction all the same. Only a receipt tells.
        """
        try:
            # Ganache runs a transaction with nonce 0 as often as it is sent.
            if not (again and self.chain.rpc("eth_getTransactionByHash", _hash(entry.signed[-1]))):
                self.chain.rpc("eth_sendRawTransaction", entry.signed[-1], retry=False)
        except (Unavailable, Refused) as error:
            return f" ({error})"
        return ""

    def _receipt(self, entry: JournalEntry) -> dict[str, Any] | None:
        receipts = (self.chain.receipt(_hash(signed)) for signed in reversed(entry.signed))
        return next(filter(None, receipts), None)

    def _mined_count(self, block: str = "latest") -> int:
        """How many of this account's transactions are mined, which is the lowest unused nonce."""
        return int(self.chain.rpc("eth_getTransactionCount", self.address, block), 16)

    def _sign(self, fields: dict[str, Any]) -> str:
        return self.account.signer.sign_transaction(fields).raw_transaction.to_0x_hex()

    def _save(self, entries: list[JournalEntry]) -> None:
        write_private(self._path, Journal(entries=entries).encode())


def _outbid(fee: int) -> int:
    """The fee that replaces a waiting transaction's. Nodes ask for a tenth more, and this is an eighth."""
    return fee * 9 // 8 + 1


def _hash(signed: str) -> str:
    return "0x" + keccak(hexstr=signed).hex()


def _last_block(entries: list[JournalEntry]) -> int:
    return max((entry.block or 0 for entry in entries), default=0)
