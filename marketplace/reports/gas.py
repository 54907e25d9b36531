"""What a task cost in gas, from its transactions' receipts."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from marketplace.client.market import Market
from marketplace.ethereum import op_stack
from marketplace.ethereum.abi import checksummed, interface
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Event, Task

FUNCTIONS = {
    "Registered": ("Registry", "register"),
    "Published": ("Registry", "publish"),
    "ToppedUp": ("Registry", "topUp"),
    "Joined": ("AddWorker", "join"),
    "Accepted": ("AddWorker", "accept"),
    "Posted": ("ModelTransmission", "post"),
    "Proposed": ("Aggregation", "propose"),
    "Endorsed": ("Aggregation", "endorse"),
    "Settled": ("Settlement", "settle"),
    "Cancelled": ("Settlement", "cancel"),
    "Claimed": ("PayChannel", "claim"),
}
DEPOSITS = ("publish", "topUp", "join", "accept")
APPROVAL_BLOCKS = 1000  # how long before a task its buyer's approval is looked for

# Table II of the marketplace paper, which has five sellers and one round: the gas of one transaction.
PAPER = {
    "Registry": 1_459_430,
    "AddWorker": 452_500,
    "ModelTransmission": 253_924,
    "Aggregation": 253_924,
    "Settlement": 212_559,
    "PayChannel": 212_538,
}
PAPER_ROUND, PAPER_TRADE = 3_460_277, 6_147_803


class TransactionGas(NamedTuple):
    """What one transaction cost, and which function it called."""

    contract: str
    function: str
    round: int | None  # for posts and votes
    transaction: str
    sender: str
    gas: int
    gas_price: int
    l1_fee: int  # in wei; what a chain of the OP stack charges on top of gas


def task_transactions(market: Market, task: Task) -> list[TransactionGas]:
    """A task's transactions, with its token approvals and its members' registrations.

    Failed transactions are missing, since they emit no events.
    """
    events: dict[str, tuple[Event, int | None]] = {}
    for member in filter(market.key_of, task.members):
        earlier = [
            event
            for event in market.index.events_by(member, "Registered", fill=False)
            if event.block <= task.events[0].block
        ]
        events |= {event.transaction: (event, None) for event in earlier[-1:]}
    number = 0
    for event in task.events:
        if event.name in FUNCTIONS:
            events[event.transaction] = event, number if event.name in ("Posted", "Proposed", "Endorsed") else None
        number += event.name == "Decided"
    receipts = _receipts(market, {transaction: event.block for transaction, (event, _) in events.items()})
    found = [
        TransactionGas(*FUNCTIONS[event.name], number, transaction, *receipts[transaction])
        for transaction, (event, number) in events.items()
    ]
    deposits = [each.transaction for each in found if each.function in DEPOSITS]
    name = f"approvals/1/{hashlib.sha256(''.join(deposits).encode()).hexdigest()}"
    stored = market.index.recall(name) or market.index.remember(
        name, json.dumps(_approvals(market, task, deposits)).encode()
    )
    approvals = _receipts(market, json.loads(stored))
    return found + [TransactionGas("Token", "approve", None, sent, *receipt) for sent, receipt in approvals.items()]


def gas_report(
    market: Market, task: Task, *, gwei: Decimal | None = None, ether_price: Decimal | None = None
) -> dict[str, Any]:
    """A task's gas in total and by round, contract, function and sender, beside the paper's figures.

    Gas is priced at `gwei` if given, or else as it was paid. `ether` includes the L1 fees, which are always as they
    were paid. `cost` is in the currency of `ether_price`.
    """
    spent = task_transactions(market, task)

    def totals(group: Sequence[TransactionGas]) -> dict[str, Any]:
        gas = sum(each.gas for each in group)
        wei = sum(each.gas * each.gas_price for each in group) if gwei is None else gas * gwei * 10**9
        wei += (l1_fees := sum(each.l1_fee for each in group))
        cost = None if ether_price is None else float(wei * ether_price) / 1e18
        return {
            "transactions": len(group),
            "gas": gas,
            "each": gas // len(group),
            "ether": float(wei) / 1e18,
            "cost": cost,
        } | ({"l1_ether": l1_fees / 1e18} if any(each.l1_fee for each in spent) else {})

    def grouped(*fields: str) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for each in spent:
            groups[tuple(getattr(each, name) for name in fields)].append(each)
        return [dict(zip(fields, key, strict=True)) | totals(group) for key, group in groups.items()]

    rounds = [row["gas"] for row in grouped("round") if row["round"] and row["round"] < len(task.decisions)]
    whole = totals(spent)
    return {
        "task": task.id,
        "total": whole["gas"],
        "per_round": sum(rounds) // len(rounds) if rounds else None,
        "by_round": rounds,
        **{name: whole[name] for name in ("transactions", "ether", "cost")},
        "l1_ether": whole.get("l1_ether", 0.0),
        "by_contract": [row | {"paper_each": PAPER.get(row["contract"])} for row in grouped("contract")],
        "by_function": grouped("contract", "function"),
        "by_sender": grouped("sender"),
        "paper": {"per_round": PAPER_ROUND, "one_round_trade": PAPER_TRADE},
    }


def _receipts(market: Market, blocks: dict[str, int]) -> dict[str, Any]:
    """The sender, gas, gas price and L1 fee of transactions, given their blocks. Each is fetched only once."""
    names = {transaction: f"receipt/2/{block}/{transaction}" for transaction, block in blocks.items()}
    stored = {transaction: market.index.recall(name) for transaction, name in names.items()}
    unknown = [transaction for transaction, receipt in stored.items() if receipt is None]
    for transaction, receipt in zip(unknown, _fetch(market, "eth_getTransactionReceipt", unknown), strict=True):
        kept = [checksummed(receipt["from"]), int(receipt["gasUsed"], 16), int(receipt["effectiveGasPrice"], 16)]
        kept.append(op_stack.l1_fee_paid(receipt))
        stored[transaction] = market.index.remember(names[transaction], json.dumps(kept).encode())
    return {transaction: json.loads(receipt) for transaction, receipt in stored.items() if receipt}


def _fetch(market: Market, method: str, transactions: list[str]) -> list[Any]:
    found = market.chain.each(method, transactions)
    if None in found:
        raise Unavailable(
            f"the chain's node at {market.chain.name} lacks some of this task's transactions; try another --rpc"
        )
    return found


def _approvals(market: Market, task: Task, deposits: list[str]) -> dict[str, int]:
    """The approvals that each depositor sent just before its deposit, with their blocks."""
    chain, token = market.chain, task.terms.token
    sent = _fetch(market, "eth_getTransactionByHash", deposits)
    match = {
        "address": token,
        "topics": [interface("TestToken").topic("Approval"), None, f"0x{market.address[2:]:0>64}"],
    }
    blocks = [int(transaction["blockNumber"], 16) for transaction in sent]
    pages = chain.logs(match, max(min(blocks) - APPROVAL_BLOCKS, 0), max(blocks))
    senders = {transaction["from"][2:].lower() for transaction in sent}
    logged = [log["transactionHash"] for _, logs in pages for log in logs if log["topics"][1][-40:] in senders]
    candidates = {
        (transaction["from"], int(transaction["nonce"], 16)): transaction
        for transaction in _fetch(market, "eth_getTransactionByHash", logged)
        if (transaction["to"] or "").lower() == token.lower()
    }
    found = {}
    for transaction in sent:
        nonce = int(transaction["nonce"], 16) - 1
        while approval := candidates.pop((transaction["from"], nonce), None):
            found[approval["hash"]] = int(approval["blockNumber"], 16)
            nonce -= 1
    return found
