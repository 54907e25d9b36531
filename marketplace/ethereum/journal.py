"""An account's latest transactions, as they are stored before they are sent."""

from pathlib import Path
from typing import Any, Literal

from eth_utils import keccak

from marketplace.ethereum.chain import Chain
from marketplace.ethereum.fees import FeeOffer
from marketplace.home.atomic_files import write_private
from trainer.base.schema import Schema


class JournalEntry(Schema):
    """One nonce's transaction, in every form in which it was signed."""

    name: str
    fields: dict[str, Any]  # the unsigned transaction, with its latest fees
    signed: list[str]  # one for each fee that was offered, since any of them may be the one that is mined
    block: int | None = None  # where it was mined; 0 if another transaction took its nonce
    since: int | None = None  # when it was first signed; version 1 does not say

    @property
    def nonce(self) -> int:
        """The nonce that all of its forms share."""
        return int(self.fields["nonce"])

    @property
    def offer(self) -> FeeOffer:
        """The fees of its latest form."""
        return FeeOffer(self.fields["maxFeePerGas"], self.fields["maxPriorityFeePerGas"])

    @property
    def hashes(self) -> list[str]:
        """The transaction hash of each form, the latest first."""
        return ["0x" + keccak(hexstr=signed).hex() for signed in reversed(self.signed)]


class _Stored(Schema):
    version: Literal[1, 2] = 2
    entries: list[JournalEntry]


class Journal:
    """The file of one account's entries on one chain, oldest first. Reading it needs no key."""

    def __init__(self, chain: Chain, address: str) -> None:
        self._chain, self._address = chain, address
        self.path: Path = chain.folder / "state" / "journals" / f"{chain.identity}-{address}.json"

    def read(self) -> list[JournalEntry]:
        """All entries, or none if the account has sent nothing from this home."""
        return list(_Stored.parse(self.path.read_bytes(), str(self.path)).entries) if self.path.exists() else []

    def write(self, entries: list[JournalEntry]) -> None:
        """Replace the entries in one step."""
        write_private(self.path, _Stored(entries=entries).encode())

    def mined_count(self, block: str = "latest") -> int:
        """How many of the account's transactions the chain holds, which is its lowest unused nonce."""
        return int(self._chain.rpc("eth_getTransactionCount", self._address, block), 16)

    def waiting(self) -> list[JournalEntry]:
        """The entries that are not mined."""
        entries = self.read()
        mined = self.mined_count() if entries else 0
        return [entry for entry in entries if entry.nonce >= mined]
