"""The logs of a market and its pay channel, in the form in which the index and the records store them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from marketplace.ethereum.abi import Contract, interface
from marketplace.ethereum.chain import Block, Chain
from marketplace.protocol.task_state import Event


class Log(NamedTuple):
    """One log that is not decoded yet."""

    block: int
    transaction: str
    content: str  # JSON: the contract's name, the topics and the data

    @property
    def event(self) -> Event:
        """The log, decoded."""
        return Event(*_decode(self.content), self.block, self.transaction)

    @property
    def task(self) -> int | None:
        """The number of its task. None for an aggregator's registration."""
        args = self.event.args
        return args.get("task", args.get("pool"))

    @property
    def account(self) -> str | None:
        """The buyer, seller, member or aggregator that it names."""
        name, args = _decode(self.content)
        return (
            args["terms"][0]
            if name == "Published"
            else args.get("seller") or args.get("member") or args.get("aggregator")
        )


class LogSource(NamedTuple):
    """Fetches a market's logs from the node in pages, each with its last block. What is pruned is left out."""

    chain: Chain
    market: Contract
    channel: Contract

    def pages(
        self, first: int, last: int, *, about: int | None = None, backwards: bool = False
    ) -> Iterator[tuple[Block, list[Log]]]:
        """All logs, or only those `about` a task's number or an aggregator's address, which is their first argument."""
        names = {contract.address.lower(): contract.name for contract in (self.market, self.channel)}
        match = {"address": list(names)} | ({} if about is None else {"topics": [None, f"0x{about:064x}"]})
        for end, found in self.chain.logs(match, first, last, backwards=backwards, skip_pruned=True):
            logs = (_stored(names[log["address"].lower()], log) for log in found)
            yield end, [log for log in logs if self._belongs(log)]

    def _belongs(self, log: Log) -> bool:
        """Whether a log is the market's business. Anyone can open pools and channels in the pay channel."""
        name, args = _decode(log.content)
        return name == "Registered" or "task" in args or args.get("opener") == self.market.address


def merged(*sources: Iterable[Log]) -> list[Log]:
    """One task's logs from several sources, oldest first. For each block, the last source with the most logs wins."""
    blocks: dict[int, Sequence[Log]] = {}
    for source in sources:
        for block, logs in groupby(source, key=lambda log: log.block):
            blocks[block] = max(list(logs), blocks.get(block, ()), key=len)
    return [log for block in sorted(blocks) for log in blocks[block]]


def _stored(contract: str, log: Mapping[str, Any]) -> Log:
    return Log(int(log["blockNumber"], 16), log["transactionHash"], json.dumps([contract, log["topics"], log["data"]]))


@lru_cache(maxsize=4096)
def _decode(content: str) -> tuple[str, dict[str, Any]]:
    contract, topics, data = json.loads(content)
    if contract not in ("Market", "PayChannel"):
        raise ValueError("a log names an unknown contract")
    words, abi = [bytes.fromhex(topic[2:]) for topic in topics], interface(contract)
    return str(abi.name_of("event", words[0])), abi.event(words, bytes.fromhex(data[2:]))
