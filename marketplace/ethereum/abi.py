"""Calls, events and errors of the shipped contracts, to bytes and back. Nothing here does any network I/O."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import eth_abi
from eth_abi.exceptions import DecodingError
from eth_utils import collapse_if_tuple, keccak, to_checksum_address

MALFORMED = (DecodingError, UnicodeDecodeError, OverflowError)  # what decoding a stranger's bytes can raise

checksummed = lru_cache(maxsize=8192)(to_checksum_address)


@dataclass(frozen=True)
class Call:
    """A transaction or a query. `deposit` is the token and the amount that the contract will pull from the sender."""

    to: str | None
    data: bytes
    name: str
    outputs: Sequence[Any] = ()
    value: int = 0
    deposit: tuple[str, int] | None = None

    def decode(self, reply: bytes) -> Any:
        """Decode the function's return data. A single value is returned bare, and several as a tuple."""
        values = _decode(self.outputs, reply)
        return values[0] if len(values) == 1 else values


class Interface:
    """A shipped contract's ABI and bytecode."""

    def __init__(self, name: str) -> None:
        artifact = json.loads((files("marketplace") / "artifacts" / f"{name}.json").read_bytes())
        self.name, self._bytecode = name, artifact["bytecode"]
        self._entries = {(entry["type"], entry.get("name", "")): entry for entry in artifact["abi"]}
        self._hashes = {key: keccak(text=_signature(entry)) for key, entry in self._entries.items()}
        self._by_selector = {(kind, digest[:4]): self._entries[kind, n] for (kind, n), digest in self._hashes.items()}

    def create(self, *arguments: Any) -> Call:
        """The transaction that deploys this contract with these constructor arguments."""
        inputs = self._entries.get(("constructor", ""), {}).get("inputs", [])
        code = bytes.fromhex(self._bytecode.removeprefix("0x"))
        return Call(None, code + eth_abi.encode(_types(inputs), arguments), f"deploy {self.name}")

    def call(self, address: str, function: str, *arguments: Any, deposit: tuple[str, int] | None = None) -> Call:
        """Encode a call of `function` on the contract at `address`."""
        entry = self._entries["function", function]
        data = self._hashes["function", function][:4] + eth_abi.encode(_types(entry["inputs"]), arguments)
        return Call(address, data, function, entry["outputs"], deposit=deposit)

    def topic(self, event: str) -> str:
        """The first topic of an event's logs, in hex."""
        return "0x" + self._hashes["event", event].hex()

    def name_of(self, kind: str, selector: bytes) -> str | None:
        """The name of the function, event or error that these bytes start with."""
        return self._by_selector.get((kind, selector[:4]), {}).get("name")

    def event(self, topics: Sequence[bytes], data: bytes) -> dict[str, Any]:
        """Decode a log into the event's arguments, by name."""
        inputs = self._by_selector["event", topics[0][:4]]["inputs"]
        indexed, rest = [i for i in inputs if i["indexed"]], [i for i in inputs if not i["indexed"]]
        values = _decode(indexed, b"".join(topics[1:])) + _decode(rest, data)
        return {field["name"]: value for field, value in zip(indexed + rest, values, strict=True)}

    def error(self, data: bytes) -> tuple[str, tuple[Any, ...]] | None:
        """Decode revert data into an error's name and arguments, or None if it is no error of this contract."""
        entry = self._by_selector.get(("error", data[:4]))
        try:
            return (entry["name"], _decode(entry["inputs"], data[4:])) if entry else None
        except MALFORMED:  # a token's own error that happens to share the selector
            return None


interface = cache(Interface)


@dataclass(frozen=True)
class Contract:
    """A shipped contract at an address."""

    name: str
    address: str

    def __call__(self, function: str, *arguments: Any, deposit: tuple[str, int] | None = None) -> Call:
        """Encode a call of one of its functions. This sends nothing."""
        return interface(self.name).call(self.address, function, *arguments, deposit=deposit)


def erc20(address: str) -> Contract:
    """The ERC-20 token at an address. It borrows TestToken's ABI, which is the standard one plus `mint`."""
    return Contract("TestToken", address)


def decode_error(data: bytes) -> tuple[str, tuple[Any, ...]]:
    """The name and arguments of a revert, whichever shipped contract raised it. `require` raises "Error"."""
    if data[:4] == keccak(text="Error(string)")[:4]:
        with suppress(*MALFORMED):
            return "Error", eth_abi.decode(["string"], data[4:])
    for artifact in (files("marketplace") / "artifacts").iterdir():
        if artifact.name.endswith(".json") and (found := interface(artifact.name.removesuffix(".json")).error(data)):
            return found
    return "", ()


def _signature(entry: Mapping[str, Any]) -> str:
    return f"{entry.get('name', '')}({','.join(_types(entry.get('inputs', [])))})"


def _types(fields: Sequence[Any]) -> list[str]:
    return [collapse_if_tuple(field) for field in fields]


def _decode(fields: Sequence[Any], data: bytes) -> tuple[Any, ...]:
    return tuple(map(_with_checksums, eth_abi.decode(_types(fields), data), fields))


def _with_checksums(value: Any, field: Mapping[str, Any]) -> Any:
    if field["type"] == "tuple":
        return tuple(map(_with_checksums, value, field["components"]))
    if field["type"].endswith("]"):
        element = {**field, "type": field["type"].rpartition("[")[0]}
        return tuple(_with_checksums(item, element) for item in value)
    return checksummed(value) if field["type"] == "address" else value
