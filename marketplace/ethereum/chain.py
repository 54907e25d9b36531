"""The one module that makes RPC calls.

It speaks through web3's provider without the middleware, so no contract can make it fetch a URL (CCIP-Read), and
nothing is sent again unless this module says so.
"""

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
from marketplace.home.profile import Profile, home
from marketplace.protocol.addresses import proxies
from marketplace.protocol.errors import Refused, Unavailable
from trainer.base.errors import InputError

TIMEOUT = 30
PAUSES = (0.1, 0.3, 1.0, 3.0)  # before each new try of a node that is busy, lags or lost the reply
RATE_LIMITED = (429, -32005, -32007)
WIDEST_LOG_RANGE = 1_000_000
BATCH = 10  # requests; hosted nodes cap a batch's size
DEVELOPMENT_CHAINS = (1337, 31337)  # Ganache, Anvil


class Block(NamedTuple):
    """The parts of a block's header that the client uses."""

    number: int
    hash: str
    timestamp: int
    base_fee: int


class NodeError(Unavailable):
    """The node answered with an error other than a contract's revert."""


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

    @cached_property
    def id(self) -> int:
        """The node's chain id. Raises InputError if the profile names another."""
        found = int(self.rpc("eth_chainId"), 16)
        if self.profile.chain_id not in (None, found):
            raise InputError(
                f"{self.name} serves chain {found}, not chain {self.profile.chain_id}; correct --rpc or --chain-id"
            )
        return found

    def rpc(self, method: str, *params: Any, retry: bool = True) -> Any:
        """Call a JSON-RPC method. Raises Refused for a revert, and Unavailable if the node fails."""
        return self._ask([(method, params)], retry)[0]

    def each(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        """Call a one-argument method for each of `arguments`, in batches, and return the results in order."""
        batches = (arguments[first : first + BATCH] for first in range(0, len(arguments), BATCH))
        return [result for batch in batches for result in self._ask([(method, (argument,)) for argument in batch])]

    def block(self, number: int | str = "latest") -> Block:
        """The header of a block, given by number or by a tag such as "latest"."""
        return _block(self.rpc("eth_getBlockByNumber", _tag(number), False))

    def receipt(self, transaction: str) -> dict[str, Any] | None:
        """The receipt of the transaction with this hash, or None if it is not mined."""
        return self.rpc("eth_getTransactionReceipt", transaction)

    def call(self, call: Call, block: int | str = "latest") -> Any:
        """Run a read-only call at a block, and decode its result."""
        reply = self.rpc("eth_call", {"to": call.to, "data": "0x" + call.data.hex()}, _tag(block))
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

    def logs(self, match: Mapping[str, Any], first: int, last: int) -> Iterator[tuple[Block, list[dict[str, Any]]]]:
        """Yield the logs of blocks `first` to `last` in pages, each with its last block. A refused range is halved.

        A lagging server behind a load balancer silently leaves out the logs of blocks that it lacks. So each page is
        asked for in one batch with its last block, and a missing block gives such a server away.
        """
        width = WIDEST_LOG_RANGE
        while first <= last:
            end = min(first + width - 1, last)
            query = {**match, "fromBlock": hex(first), "toBlock": hex(end)}
            try:
                header, found = self._ask([("eth_getBlockByNumber", (hex(end), False)), ("eth_getLogs", (query,))])
            except NodeError:
                if end == first:
                    raise
                width = (end - first + 1) // 2
                continue
            yield _block(header), [log for log in found if not log.get("removed")]
            first = end + 1

    def _ask(self, calls: Sequence[tuple[str, Sequence[Any]]], retry: bool = True) -> list[Any]:
        """Send the calls as one request, trying again after a pause while the node's trouble may pass."""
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
                if status in (400, 413):  # how some hosted nodes refuse a wide range of logs
                    raise NodeError(f"{self.name} answered HTTP {status}; check --rpc") from None
                problem = f"answered HTTP {status}"
                pause = pause if status == 429 or status >= 500 else None
            except requests.RequestException:
                problem = "does not answer"
                pause = (
                    pause if pause and (pause < 1 or self._answered) else None
                )  # give up early on a node that never answered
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
        raise NodeError(f"the chain's node at {self.name} said: {message[:200]}")


def _rate_limited(reply: Mapping[str, Any]) -> bool:
    """Whether a reply says to slow down. Some nodes use the same codes for too wide a range of logs."""
    error = reply.get("error") or {}
    words = str(error.get("message")).lower()
    return error.get("code") in RATE_LIMITED and not any(word in words for word in ("range", "results", "block"))


def _lags(method: str, reply: Mapping[str, Any]) -> bool:
    """Whether the server lacks the block that was named. The next one behind a load balancer may have it."""
    if error := reply.get("error"):
        return any(words in str(error.get("message")).lower() for words in ("header not found", "unknown block"))
    return method == "eth_getBlockByNumber" and reply["result"] is None


def _tag(block: int | str) -> str:
    return hex(block) if isinstance(block, int) else block


def _block(header: Mapping[str, Any]) -> Block:
    base_fee = int(header.get("baseFeePerGas") or "0x0", 16)
    return Block(int(header["number"], 16), header["hash"], int(header["timestamp"], 16), base_fee)
