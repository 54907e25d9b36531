"""What a browser's wallet may do to a task, and the unsigned transactions that do it. No key comes near this."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from marketplace.client.market import Market
from marketplace.client.session import claiming, closing, owed, topping_up
from marketplace.ethereum.abi import Call, erc20
from marketplace.protocol.addresses import Address
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from trainer.base.errors import InputError
from trainer.base.schema import Schema

Action = Literal["claim", "top-up", "cancel", "settle"]
UNDER_WAY = (Phase.ENROLLING, Phase.TRAINING, Phase.DECIDING)


class Order(Schema):
    action: Action
    task: int = Field(ge=1)
    account: Address
    chain: int
    total: str = Field("", max_length=400)  # a top-up's new budget in whole tokens, as it was typed


def offered(task: Task, account: str | None) -> list[Action]:
    """What the account may do now. With None, what some account may."""
    buyer, closable = account in (None, task.terms.buyer), task.closable_since is not None
    payees = [account] if account else {line.payee for line in task.lines}
    possible: dict[Action, bool] = {
        "claim": any(owed(task, payee) for payee in payees),
        "settle": bool(task.decisions) and closable,
        "top-up": buyer and task.phase in UNDER_WAY,
        "cancel": not task.decisions and (closable or (buyer and task.phase in UNDER_WAY)),
    }
    return [action for action, allowed in possible.items() if allowed]


def transactions(market: Market, order: Order) -> list[dict[str, Any]]:
    """To be sent in this order, each once the one before it is mined."""
    if order.chain != market.chain.id:
        raise InputError(f"the wallet is on chain {order.chain}; switch it to chain {market.chain.id}")
    market.sync()
    task = market.pass_deadline(market.task(order.task))
    if order.action not in offered(task, order.account):
        raise InputError(_obstacle(task, order))
    if order.action == "claim":
        calls = [claiming(market, task, line, order.account) for line in owed(task, order.account)]
    else:
        calls = _top_up(market, task, order) if order.action == "top-up" else [closing(market, task)]
    market.chain.estimate(order.account, calls[0])  # so a refusal comes in words, and costs no gas
    common = {"from": order.account, "chainId": hex(market.chain.id)}
    return [{"name": call.name, "fields": common | {"to": call.to, "data": "0x" + call.data.hex()}} for call in calls]


def _obstacle(task: Task, order: Order) -> str:
    if order.action == "claim" and task.lines:
        return f"task {task.id} owes {order.account} nothing; switch the wallet to an account that it owes"
    if order.action in offered(task, None):
        return f"only the buyer, {task.terms.buyer}, may do that now; switch the wallet to that account"
    return f"that cannot be done now that task {task.id} is {task.state}"


def _top_up(market: Market, task: Task, order: Order) -> list[Call]:
    """The approval is for the increase and no more."""
    chain, token = market.chain, market.token(task)
    whole, point, fraction = order.total.strip().partition(".")
    if not (whole + fraction).isdecimal():  # a comma means a thousand to some and a fraction to others
        raise InputError("write the new total in digits, such as 1500 or 1500.25")
    budget = token.units(Decimal(whole + point + fraction), "the total")
    current = chain.call(market.contract("budgetOf", task.terms))  # with top-ups that are not confirmed yet
    if budget <= current:
        raise InputError(f"the budget is already {token.text(current)}; give the new total, not the increase")
    contract, increase = erc20(token.address), budget - current
    if (held := chain.call(contract("balanceOf", order.account))) < increase:
        raise InputError(f"this account holds {token.text(held)} and needs {token.text(increase)}; send it more")
    allowed = chain.call(contract("allowance", order.account, market.address))
    amounts = [] if allowed >= increase else [0, increase] if allowed else [increase]  # some tokens need a reset first
    return [*(contract("approve", market.address, amount) for amount in amounts), topping_up(market, task, budget)]
