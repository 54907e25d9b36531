"""The one module that makes RPC calls.

It speaks through web3's provider without the middleware, so no contract can make it fetch a URL (CCIP-Read), and
nothing is sent again unless this module says so.
"""

import bisect
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from web3 import HTTPProvider

from marketplace.ethereum import refusals
from marketplace.ethereum.abi import MALFORMED, Call
from marketplace.ethereum.log_range import LogRange
from marketplace.home.profile import Profile, home
from marketplace.protocol.addresses import proxies
from marketplace.protocol.errors import Refused, Unavailable
from trainer.base.errors import InputError

TIMEOUT = 30
PAUSES = (0.1, 0.3, 1.0, 3.0)  # before each new try of a node that is busy, lags or lost the reply
# Codes alone do not tell these apart: -32005 is both Infura's rate limit and its limit on logs, and -32016 is both
# proxyd's rate limit and Nethermind's time-out.
RATE_LIMIT_CODES = (429, -32005, -32007, -32012, -32016, -32017)
RATE_LIMIT_WORDS = re.compile("rate.?limit|request rate|too many requests|per second", re.IGNORECASE)
TOO_MUCH_WORDS = re.compile("range|results|blocks|too many logs|time.?out|timed out|response size", re.IGNORECASE)
LAG_WORDS = re.compile("header not found|unknown block|block is out of range|beyond current head", re.IGNORECASE)
PRUNED_CODE = 4444  # named after EIP-4444
BATCH = 10  # requests; hosted nodes cap a batch's size
DEVELOPMENT_CHAINS = (1337, 31337)  # Ganache, Anvil


class Block(NamedTuple):
    """The parts of a block's header that the client uses."""

    number: int
    hash: str
    timestamp: int
    base_fee: int
    gas_limit: int = 0
    l1_number: int | None = None  # on Arbitrum, what contracts see as `block.number`


class NodeError(Unavailable):
    """The node answered with an error other than a contract's revert."""


class Pruned(NodeError):
    """The node has dropped the old blocks, receipts or logs that were asked for."""


class Chain:
    """A connection to one JSON-RPC node. Its errors never quote the secrets in the node's URL."""

    def __init__(self, profile: Profile, folder: Path | None = None) -> None:
        self.profile = profile
        self.folder = folder or home()
        url = profile.require("rpc")
        try:
            parts = urlsplit(url)
            self.name = f"{parts.scheme}://{parts.hostname}" + (f":{parts.port}" if parts.port else "")
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("the RPC URL is not an http:// or https:// URL; correct --rpc or FEDMARKET_RPC")
        pieces = (parts.username, parts.password, *re.split("[/&=]", f"{parts.path}/{parts.query}"))
        self._secrets = [piece for piece in pieces if piece and len(piece) > 7]
        options = {"timeout": TIMEOUT, "proxies": proxies(parts.hostname)}
        self._provider = HTTPProvider(url, options, exception_retry_configuration=None)
        self._answered = False
        self._log_range = LogRange()
        self.pruned_before = 0  # the first block whose logs the node has, once it has refused an earlier one

    @cached_property
    def id(self) -> int:
        """The node's chain id. Raises InputError if the profile names another."""
        found = int(self.rpc("eth_chainId"), 16)
        if self.profile.chain_id not in (None, found):
            raise InputError(
                f"{self.name} serves chain {found}, not chain {self.profile.chain_id}; correct --rpc or --chain-id"
            )
        return found

    @cached_property
    def instant(self) -> bool:
        """Whether this is a development chain whose blocks count at once. Such a chain is polled briskly."""
        return self.id in DEVELOPMENT_CHAINS and not self.profile.confirmations

    @cached_property
    def identity(self) -> str:
        """The chain's name in file names. Development chains share ids, so the first block tells them apart."""
        return f"{self.id}-{self.block(0).hash[2:14]}"

    def rpc(self, method: str, *params: Any, retry: bool = True) -> Any:
        """Call a JSON-RPC method. Raises Refused for a revert, and Unavailable if the node fails."""
        return self._ask([(method, params)], retry)[0]

    def each(self, method: str, arguments: Sequence[Any], *shared: Any) -> list[Any]:
        """Call a method with each of `arguments` and then `shared`, in batches, and return the results in order."""
        calls = [(method, (argument, *shared)) for argument in arguments]
        return [result for first in range(0, len(calls), BATCH) for result in self._ask(calls[first : first + BATCH])]

    def block(self, number: int | str = "latest") -> Block:
        """The header of a block, given by number or by a tag such as "latest"."""
        return _block(self.rpc("eth_getBlockByNumber", _tag(number), False))

    def has_block(self, number: int, known_hash: str) -> bool:
        """Whether no reorganisation has replaced a block. One that is old enough to be pruned is final."""
        try:
            return self.block(number).hash == known_hash
        except Pruned:
            return True

    def height_of(self, contract_block: int) -> int:
        """The first block in which contracts saw `block.number` at this value or higher.

        That is the block of this number, except on Arbitrum, whose contracts see the first layer's numbers.
        """
        if (head := self.block()).l1_number is None:
            return contract_block

        def reached(number: int) -> bool:
            try:
                return (self.block(number).l1_number or 0) >= contract_block
            except Pruned:
                return False

        return bisect.bisect_left(range(head.number), True, key=reached)

    def receipt(self, transaction: str) -> dict[str, Any] | None:
        """The receipt of the transaction with this hash, or None if it is not mined or the node has dropped it."""
        try:
            return self.rpc("eth_getTransactionReceipt", transaction)
        except Pruned:
            return None

    def call(self, call: Call, block: int | str = "latest") -> Any:
        """Run a read-only call at a block, and decode its result."""
        return self.calls([call], block)[0]

    def calls(self, calls: Sequence[Call], block: int | str = "latest") -> list[Any]:
        """Run read-only calls at one block, in batches, and decode their results."""
        replies = self.each(
            "eth_call", [{"to": call.to, "data": "0x" + call.data.hex()} for call in calls], _tag(block)
        )
        return [self._decoded(call, reply) for call, reply in zip(calls, replies, strict=True)]

    def _decoded(self, call: Call, reply: str) -> Any:
        try:
            return call.decode(bytes.fromhex(reply[2:]))
        except MALFORMED:
            raise Refused(f"{call.to} does not answer {call.name} on chain {self.id}; check the address") from None

    def estimate(self, sender: str, call: Call, block: int | str = "latest") -> int:
        """The gas that a call would use. Raises Refused, with the contract's reason, if it would revert."""
        request = {"from": sender, "to": call.to, "data": "0x" + call.data.hex(), "value": hex(call.value)}
        return int(self.rpc("eth_estimateGas", {k: v for k, v in request.items() if v}, _tag(block)), 16)

    def ether(self, address: str) -> int:
        """An address's balance in wei."""
        return int(self.rpc("eth_getBalance", address, "latest"), 16)

    def tip(self) -> int:
        """The priority fee that the node suggests, in wei for a unit of gas."""
        return int(self.rpc("eth_maxPriorityFeePerGas"), 16)

    def logs(
        self, match: Mapping[str, Any], first: int, last: int, *, backwards: bool = False, skip_pruned: bool = False
    ) -> Iterator[tuple[Block, list[dict[str, Any]]]]:
        """Yield the logs of blocks `first` to `last` in pages as wide as the node allows, each with its last block.

        `backwards` gives the newest page first. Blocks that the node says it has pruned raise Pruned, unless
        `skip_pruned` leaves them out.
        """
        while (first := max(first, self.pruned_before if skip_pruned else 0)) <= last:
            width = min(self._log_range.width, last - first + 1)
            start, end = (last - width + 1, last) if backwards else (first, first + width - 1)
            try:
                page = self._page(match, start, end)
            except Pruned:
                if not skip_pruned:
                    raise
                later = range(start + 1, last + 1)
                self.pruned_before = later.start + bisect.bisect_left(later, True, key=lambda n: self._keeps(match, n))
            except NodeError:
                if width == 1:
                    self._log_range = LogRange()  # the width was not the trouble
                    raise
                self._log_range.refused(width)
            else:
                self._log_range.served(width)
                yield page
                first, last = (first, start - 1) if backwards else (end + 1, last)

    def _page(self, match: Mapping[str, Any], start: int, end: int) -> tuple[Block, list[dict[str, Any]]]:
        """One page of logs, with its last block.

        A lagging server behind a load balancer silently leaves out the logs of blocks that it lacks. So both are asked
        for in one batch, and a missing block gives such a server away.
        """
        query = {**match, "fromBlock": hex(start), "toBlock": hex(end)}
        calls = [("eth_getBlockByNumber", (hex(end), False)), ("eth_getLogs", (query,))]
        header, found = self._ask(calls, divisible=start < end)
        return _block(header), [log for log in found or () if not log.get("removed")]

    def _keeps(self, match: Mapping[str, Any], number: int) -> bool:
        try:
            self._page(match, number, number)
        except Pruned:
            return False
        return True

    def _ask(
        self, calls: Sequence[tuple[str, Sequence[Any]]], retry: bool = True, *, divisible: bool = False
    ) -> list[Any]:
        """Send the calls as one request, trying again after a pause while the node's trouble may pass.

        A `divisible` request that times out raises NodeError at once, so that the caller asks for less.
        """
        for pause in (*(PAUSES if retry else ()), None):
            try:
                replies = self._exchange(calls)
                self._answered = True
                if any(_rate_limited(reply) for reply in replies):
                    problem = "limits the rate of requests"
                elif any(_lags(method, reply) for (method, _), reply in zip(calls, replies, strict=False)):
                    problem = "lags behind"
                else:
                    return [self._result(reply) for reply in replies]
            except requests.HTTPError as error:
                status = error.response.status_code
                if status in (400, 413) or (divisible and status in (408, 500, 504, 524)):
                    kind = Pruned if "pruned" in error.response.text else NodeError
                    raise kind(f"{self.name} answered HTTP {status}; check --rpc") from None
                problem = f"answered HTTP {status}"
                pause = pause if status in (408, 429) or status >= 500 else None
            except requests.RequestException as error:
                if divisible and isinstance(error, requests.ReadTimeout):
                    raise NodeError(f"{self.name} took over {TIMEOUT} s to find logs; check --rpc") from None
                problem = "does not answer"
                if pause and pause >= 1 and not self._answered:  # give up early on a node that never answered
                    pause = None
            except (ValueError, TypeError, AttributeError, KeyError):
                problem, pause = "does not speak JSON-RPC", None
            if pause is None:
                break
            time.sleep(pause)
        cure = "run `fedmarket devnet up`" if self.profile.devnet else "check --rpc or FEDMARKET_RPC"
        raise Unavailable(f"the chain's node at {self.name} {problem}; {cure}")

    def _exchange(self, calls: Any) -> list[Any]:
        if len(calls) == 1:
            return [self._provider.make_request(*calls[0])]
        replies = self._provider.make_batch_request(calls)
        return replies if isinstance(replies, list) else [replies]

    def _result(self, reply: Mapping[str, Any]) -> Any:
        if not (error := reply.get("error")):
            return reply["result"]
        message, data = str(error.get("message")), error.get("data")
        if isinstance(data, dict):  # Ganache
            data = data.get("result")
        if "revert" in message.lower() or error.get("code") == 3:
            raise refusals.explain(bytes.fromhex(data[2:]) if isinstance(data, str) and data[:2] == "0x" else b"")
        for secret in self._secrets:
            message = message.replace(secret, "...")
        kind = Pruned if error.get("code") == PRUNED_CODE or "pruned" in message else NodeError
        raise kind(f"the chain's node at {self.name} said: {message[:200]}")


def _rate_limited(reply: Mapping[str, Any]) -> bool:
    """Whether a reply says to slow down. Some nodes use the same codes for too wide a range of logs."""
    error = reply.get("error") or {}
    words = str(error.get("message"))
    if "revert" in words.lower():  # a contract chooses these words
        return False
    return bool(RATE_LIMIT_WORDS.search(words)) or (
        error.get("code") in RATE_LIMIT_CODES and not TOO_MUCH_WORDS.search(words)
    )


def _lags(method: str, reply: Mapping[str, Any]) -> bool:
    """Whether the server lacks the block that was named. The next one behind a load balancer may have it."""
    if error := reply.get("error"):
        return bool(LAG_WORDS.search(str(error.get("message"))))
    return method == "eth_getBlockByNumber" and reply["result"] is None


def _tag(block: int | str) -> str:
    return hex(block) if isinstance(block, int) else block


def _block(header: Mapping[str, Any]) -> Block:
    number, timestamp, base_fee, gas_limit = (
        int(header.get(name) or "0x0", 16) for name in ("number", "timestamp", "baseFeePerGas", "gasLimit")
    )
    l1_number = int(header["l1BlockNumber"], 16) if header.get("l1BlockNumber") else None
    return Block(number, header["hash"], timestamp, base_fee, gas_limit, l1_number)
