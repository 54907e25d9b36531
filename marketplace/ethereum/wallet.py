"""Signs transactions locally and gets each one mined exactly once, under the fee cap, even across a crash.

A transaction is written to a journal before it is sent. The next process to use the key in the same home first lands
what the journal holds. To land a transaction is to send it and wait, raising its fee if need be, until it is mined.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from filelock import FileLock, Timeout

from marketplace.ethereum import op_stack
from marketplace.ethereum.abi import Call, erc20
from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Block, Chain, NodeError
from marketplace.ethereum.fees import GWEI, FeeOffer, Prices
from marketplace.ethereum.journal import Journal, JournalEntry
from marketplace.ethereum.tokens import Token, approvals
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Refused, Unavailable
from trainer.base.errors import InputError

MAX_GAS = 2**24  # EIP-7825; EIP-8037 allows more, for what a transaction stores
# An endorsement that turns out to be the deciding one does more than was estimated, and fills a new storage slot.
SPARE_GAS = 145_000
REMEMBERED = 8  # landed transactions kept, to send again should a reorganisation drop them
RAISE_AFTER = 30  # seconds for which a node has held a transaction
CATCH_UP_AFTER = 1  # seconds between looks at whether the going price has passed an offer
LOCK_PATIENCE = 10  # seconds for which `withdraw` waits for another process that is sending
PATIENCE = 300  # seconds to wait for a receipt
INSTANT_MINING = 0.2  # seconds in which only the receipt is polled, as a development chain mines at once
RECEIPT_LAG, DEVNET_RECEIPT_LAG = 60, 1  # seconds by which a node may show a receipt later than the nonce that it used
# Refusals that come before a deposit is pulled, and that no approval would change.
TOO_LATE = ("AlreadyEnrolled", "AlreadyPublished", "BudgetNotRaised", "DepositNotRaised", "NoSeatLeft", "WrongPhase")


@dataclass
class _Pending:
    """What is known of a transaction while the wallet waits for its receipt."""

    problem: str = ""  # the error of the last broadcast, if it had one
    held_since: float | None = None  # when the node accepted its latest form; None while the node has not
    checked_at: float = 0  # when its offer was last compared with the going price
    nonce_used_after: float | None = None  # seconds into the wait at which its nonce was first seen to be used


class Wallet:
    """Sends one account's transactions, one at a time across all the processes of a home."""

    def __init__(self, chain: Chain, account: Account) -> None:
        self.chain, self.account, self.address = chain, account, account.address
        self._cap = round(chain.profile.max_fee_gwei * GWEI)

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.chain, self.address)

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

    def withdraw(self) -> list[tuple[JournalEntry, bool]]:
        """Replace each transaction that waits with an empty one, and return each with whether that came in time.

        Whoever has seen a signed transaction can still get it mined, so only the use of its nonce withdraws it.
        """
        try:
            with self._lock().acquire(LOCK_PATIENCE):
                entries, mined = self._journal.read(), self._journal.mined_count()
                waiting = {place: entry for place, entry in enumerate(entries) if entry.nonce >= mined}
                entries = [self._emptied(entry) if entry.nonce >= mined else entry for entry in entries]
                self._journal.write(entries)
                receipts = {place: self._land(entries, place, fresh=False) or {} for place in waiting}
        except Timeout:
            raise Unavailable(f"another process is sending as {self.account.name}; stop it first") from None
        return [
            (entry, (receipts[place].get("to") or "").lower() == self.address.lower())
            for place, entry in waiting.items()
        ]

    def _emptied(self, entry: JournalEntry) -> JournalEntry:
        """The entry as a transfer of nothing to this account, with an offer that outbids any form the node holds."""
        gas = self.chain.estimate(self.address, Call(self.address, b"", "withdraw"))
        entry = entry.model_copy(
            update={"fields": entry.fields | {"to": self.address, "data": "0x", "value": 0, "gas": gas}}
        )
        least = max((offer.outbid() for offer in self._held_offers(entry)), default=FeeOffer(0, 0))
        prices = self._prices(entry, self.chain.block())
        self._require_means(entry, prices, least.max_fee)
        name = f"withdraw {entry.name.removeprefix('withdraw ')}"
        return self._signed(entry.model_copy(update={"name": name}), prices.first_offer(least))

    def _held_offers(self, entry: JournalEntry) -> list[FeeOffer]:
        """The offers of those of an entry's forms that the node knows."""
        held = filter(None, self.chain.each("eth_getTransactionByHash", entry.hashes))
        return [FeeOffer(int(form["maxFeePerGas"], 16), int(form["maxPriorityFeePerGas"], 16)) for form in held]

    def _lock(self) -> FileLock:
        self._journal.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        return FileLock(self._journal.path.with_suffix(".lock"))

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
        most = MAX_GAS if gas <= MAX_GAS else head.gas_limit  # a node estimates more only if its chain allows more
        fields: dict[str, Any] = {
            "chainId": self.chain.id,
            "nonce": nonce,
            "data": "0x" + call.data.hex(),
            "value": call.value,
            "gas": max(gas, min(gas + gas // 10 + SPARE_GAS, most, head.gas_limit)),
            **({"to": call.to} if call.to else {}),
        }
        entry = JournalEntry(name=call.name, fields=fields, signed=[], since=int(time.time()))
        self._require_means(entry, prices := self._prices(entry, head))
        entries = [*entries[1 - REMEMBERED :], self._signed(entry, prices.first_offer())]
        self._journal.write(entries)
        receipt = self._land(entries, len(entries) - 1, fresh=True)
        if receipt is None:
            raise Unavailable(f"another program used this key before {call.name} landed; try again")
        if not int(receipt["status"], 16):
            self._estimate(call, int(receipt["blockNumber"], 16))  # raises the contract's reason, if it still has one
            raise Refused(f"{call.name} failed in transaction {receipt['transactionHash']}; try again")
        return receipt

    def _estimate(self, call: Call, block: int) -> int:
        """Estimate gas at a given block. A node that lags behind it then fails and is retried, and cannot mislead."""
        for _ in range(10):
            with suppress(NodeError):
                return self.chain.estimate(self.address, call, block)
            time.sleep(0.3)
        return self.chain.estimate(self.address, call, block)

    def _prices(self, entry: JournalEntry, head: Block) -> Prices:
        """Today's prices, limited by the cap and by what the account can pay for this entry's gas."""
        spare = self.chain.ether(self.address) - self._cost_besides_gas(entry)
        return Prices(head.base_fee, self.chain.tip(), min(self._cap, spare // entry.fields["gas"]))

    def _cost_besides_gas(self, entry: JournalEntry) -> int:
        fields = entry.fields
        return int(fields["value"]) + op_stack.l1_fee(self.chain, len(fields["data"]) // 2 - 1, fields["gas"])

    def _require_means(self, entry: JournalEntry, prices: Prices, least_fee: int = 0) -> None:
        """Raise an error unless both the cap and the balance allow the going price, and `least_fee`."""
        if (price := max(prices.base_fee, least_fee)) > self._cap:
            raise Unavailable(
                f"gas costs {price / GWEI:g} gwei, over the cap of {self._cap / GWEI:g}; wait, or raise --max-fee-gwei"
            )
        if prices.limit < (price := min(max(prices.base_fee + prices.tip, least_fee), self._cap)):
            needed = entry.fields["gas"] * price + self._cost_besides_gas(entry)
            raise InputError(
                f"{self.account.name} holds {self.chain.ether(self.address) / 1e18:.6f} ether and needs "
                f"{needed / 1e18:.6f} for the gas to {entry.name}; send ether to {self.address}"
            )

    def _catch_up(self) -> tuple[list[JournalEntry], int]:
        """Land whatever the journal holds, and return its entries and the next nonce."""
        entries, mined = self._journal.read(), self._journal.mined_count()
        if entries and mined < entries[0].nonce and self._out_of_reach(entries):
            entries = []
        for place, entry in enumerate(entries):
            if entry.nonce >= mined or entry.block is None:
                self._land(entries, place, fresh=False)
        return entries, max([mined, *(entry.nonce + 1 for entry in entries)])

    def _out_of_reach(self, entries: list[JournalEntry]) -> bool:
        """Whether the chain was set back to before the journal's first entry, so that none of it can be mined."""
        block = max(self.chain.block().number, 0 if self.chain.profile.devnet else _last_block(entries))
        return bool(self._journal.mined_count(hex(block)) < entries[0].nonce)

    def _land(self, entries: list[JournalEntry], place: int, *, fresh: bool) -> dict[str, Any] | None:
        """See `entries[place]` mined, note its block in the journal, and return its receipt.

        `fresh` says that it has never been sent. None means that another transaction took its nonce.
        """
        receipt = None if fresh else self._receipt(entries[place])
        if receipt is None:
            receipt = self._send_and_wait(entries, place, fresh=fresh)
        entries[place] = entries[place].model_copy(update={"block": int(receipt["blockNumber"], 16) if receipt else 0})
        self._journal.write(entries)
        return receipt

    def _send_and_wait(self, entries: list[JournalEntry], place: int, *, fresh: bool) -> dict[str, Any] | None:
        """Broadcast an entry, and poll until it has a receipt or its nonce has gone to another transaction."""
        name, nonce, started = entries[place].name, entries[place].nonce, time.monotonic()
        pending = _Pending()
        if fresh:
            self._broadcast(entries[place], pending)
        elif self._journal.mined_count() <= nonce:
            self._review(entries, place, pending)
        receipt_lag = DEVNET_RECEIPT_LAG if self.chain.profile.devnet else RECEIPT_LAG
        while (receipt := self._receipt(entries[place])) is None:
            if (waited := time.monotonic() - started) > PATIENCE:
                raise Unavailable(
                    f"{name} is not mined yet{pending.problem}; run the command again to go on waiting, "
                    "or `fedmarket transaction withdraw`"
                )
            time.sleep(min((0.005 if self.chain.instant else 0.5) + waited / 5, 2))
            if waited < INSTANT_MINING:
                continue
            if (mined := self._journal.mined_count()) <= nonce:
                self._land_dropped(entries, place, mined)
                self._review(entries, place, pending)
                continue
            pending.nonce_used_after = pending.nonce_used_after or waited
            if waited - pending.nonce_used_after > receipt_lag:
                return None
        return receipt

    def _land_dropped(self, entries: list[JournalEntry], place: int, mined: int) -> None:
        """Land the entries before `place` that a reorganisation dropped, since nonces are mined in order."""
        for earlier in range(place):
            if entries[earlier].nonce >= mined:
                self._land(entries, earlier, fresh=False)

    def _review(self, entries: list[JournalEntry], place: int, pending: _Pending) -> None:
        """Bring a waiting entry's offer in line with today's prices, and send it unless the node holds it."""
        entry, now = entries[place], time.monotonic()
        if pending.held_since and now < pending.checked_at + CATCH_UP_AFTER:
            return
        # Asking first also keeps Ganache from running a transaction with nonce 0 as often as it is sent.
        held = bool(self.chain.rpc("eth_getTransactionByHash", entry.hashes[0]))
        pending.checked_at, pending.held_since = now, (pending.held_since or now) if held else None
        prices, offer = self._prices(entry, self.chain.block()), entry.offer
        if not held and prices.too_high(offer):
            if self._journal.mined_count() > entry.nonce:  # an earlier form was just mined, and lowered the balance
                return
            if not self._held_offers(entry):
                self._require_means(entry, prices)
                offer = prices.first_offer()
            elif offer.max_fee > prices.limit:  # no lower offer could replace the form that the node holds
                return
        elif prices.too_low(offer) or now - (pending.held_since or now) >= RAISE_AFTER:
            offer = prices.raised(offer)
        if offer != entry.offer:
            entries[place], held = self._signed(entry, offer), False
            self._journal.write(entries)
        if not held:
            self._broadcast(entries[place], pending)

    def _broadcast(self, entry: JournalEntry, pending: _Pending) -> None:
        """Send an entry's latest form.

        An error is noted and not raised, because the node may have taken the transaction all the same.
        """
        try:
            self.chain.rpc("eth_sendRawTransaction", entry.signed[-1], retry=False)
        except (Unavailable, Refused) as error:
            pending.problem, pending.held_since = f" ({error})", None
        else:
            pending.problem, pending.held_since = "", time.monotonic()
        pending.checked_at = time.monotonic()

    def _receipt(self, entry: JournalEntry) -> dict[str, Any] | None:
        return next(filter(None, map(self.chain.receipt, entry.hashes)), None)

    def _signed(self, entry: JournalEntry, offer: FeeOffer) -> JournalEntry:
        """The entry with one more form, which makes this offer."""
        fields = entry.fields | {"maxFeePerGas": offer.max_fee, "maxPriorityFeePerGas": offer.tip}
        form = self.account.signer.sign_transaction(fields).raw_transaction.to_0x_hex()
        signed = [*(earlier for earlier in entry.signed if earlier != form), form]
        return entry.model_copy(update={"fields": fields, "signed": signed, "block": None})


def _last_block(entries: list[JournalEntry]) -> int:
    return max((entry.block or 0 for entry in entries), default=0)
