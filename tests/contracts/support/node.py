"""Bare JSON-RPC to a development chain, for work that sends far too many transactions for brownie."""

import contextlib
import http.client
import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import eth_abi
from eth_utils import keccak

from marketplace.devnet import Anvil
from marketplace.ethereum import abi
from marketplace.ethereum.deployment import plan
from tests.contracts.support.trade import Stack, Trade, by

GAS_CAP = 2**24  # EIP-7825


class Reverted(Exception):
    """Its argument is the name of the contract's error."""


class Node:
    def __init__(self, url, compiled=(), gas=GAS_CAP):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self._compiled, self._gas = compiled, hex(gas)

    def batch(self, *requests):
        body = [{"jsonrpc": "2.0", "id": i, "method": r[0], "params": r[1:]} for i, r in enumerate(requests)]
        self._connection.request("POST", "/", json.dumps(body).encode(), {"Content-Type": "application/json"})
        return [_result(reply) for reply in json.load(self._connection.getresponse())]

    def rpc(self, *request):
        return self.batch(request)[0]

    def read(self, *calls, sender=None):
        replies = self.batch(*(("eth_call", _request(sender, call), "latest") for call in calls))
        return [call.decode(_bytes(reply)) for call, reply in zip(calls, replies, strict=True)]

    def send(self, sender, call):
        receipt = self.rpc("eth_sendTransactionSync", _request(sender, call) | {"gas": self._gas, "gasPrice": "0x0"})
        if receipt["status"] != "0x1":
            self.read(call, sender=sender)  # raises with the error's name
            raise Reverted("out of gas")
        return Receipt(call.name, int(receipt["gasUsed"], 16), receipt["logs"], receipt["contractAddress"])

    def deploy(self, name, *addresses):
        call = abi.interface(name).create(*addresses)
        if name in self._compiled:
            arguments = eth_abi.encode(["address"] * len(addresses), addresses)
            call = replace(call, data=bytes.fromhex(self._compiled[name]) + arguments)
        return abi.checksummed(self.send(address("deployer"), call).created)

    def deploy_all(self):
        """A new market, channel and token."""
        names = ("Market", "PayChannel", "TestToken")
        return [Bound(self, *pair) for pair in zip(names, plan(self.deploy, test_token=True), strict=True)]

    @property
    def now(self):
        return int(self.rpc("eth_getBlockByNumber", "latest", False)["timestamp"], 16)

    @property
    def chain_id(self):
        return int(self.rpc("eth_chainId"), 16)

    def mine_at(self, timestamp):
        self.rpc("evm_mine", timestamp)


class Receipt(NamedTuple):
    fn_name: str
    gas_used: int
    logs: list
    created: str | None

    def decoded(self, contract, event):
        interface = abi.interface(contract)
        found = (log for log in self.logs if log["topics"][0] == interface.topic(event))
        return [interface.event([_bytes(topic) for topic in log["topics"]], _bytes(log["data"])) for log in found]

    @property
    def events(self):
        """The pool that this transaction opened, as brownie would give it."""
        return {"PoolOpened": self.decoded("PayChannel", "PoolOpened")[0]}


class Bound:
    """A shipped contract, called as brownie's are: a last argument of {"from": ...} makes a transaction."""

    def __init__(self, node, name, address):
        self.node, self.address, self.encode = node, address, abi.Contract(name, address)

    def __getattr__(self, function):
        return partial(self._invoke, function)

    def _invoke(self, function, *arguments):
        if arguments and isinstance(arguments[-1], dict):
            return self.node.send(arguments[-1]["from"], self.encode(function, *arguments[:-1]))
        return self.node.read(self.encode(function, *arguments))[0]


@contextlib.contextmanager
def private_anvil(*arguments, compiled=()):
    """A chain on which any address can send for free, and whose clock stands still between calls of `mine_at`.

    It deploys the shipped bytecode, but for the contracts that `compiled` maps to their own.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = ["--auto-impersonate", "--base-fee=0", "--timestamp=1800000000", "--prune-history"]
        anvil = Anvil(Path(folder), arguments=[*options, *arguments])
        anvil.start()
        try:
            node = Node(anvil.url, compiled)
            node.rpc("anvil_setBlockTimestampInterval", 0)
            yield node
        finally:
            anvil.stop()


def funded_trade(node, *, sellers, members, **changes):
    """A trade on new contracts. Each party has approved exactly its deposit, in the trade's first receipts."""
    parties = (
        [address(f"{role} {i}") for i in range(size)] for role, size in (("member", members), ("seller", sellers))
    )
    trade = Trade(Stack(*node.deploy_all(), node.mine_at), address("buyer"), *parties, **changes)
    deposits = {trade.buyer: trade.terms.escrow} | dict.fromkeys(trade.members, trade.terms.bond)
    for party, amount in (deposits | dict.fromkeys(trade.sellers, trade.terms.stake)).items():
        if amount:
            trade.token.mint(party, amount + 1, by(party))
            trade.send(trade.token.approve, trade.market.address, amount, sender=party)
    return trade


def address(name):
    return abi.checksummed(keccak(text=name)[:20])


def _request(sender, call):
    return {"from": sender, "to": call.to, "data": "0x" + call.data.hex()}


def _bytes(text):
    return bytes.fromhex(text[2:])


def _result(reply):
    if "error" not in reply:
        return reply["result"]
    if reply["error"]["code"] != 3:
        raise RuntimeError(reply["error"])
    raise Reverted(abi.decode_error(_bytes(reply["error"]["data"]))[0])
