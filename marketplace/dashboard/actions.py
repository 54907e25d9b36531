"""What a browser's wallet may do to a task, and the unsigned transactions that do it. No key comes near this."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from marketplace.client.market import Market
from marketplace.client.session import claim_call, close_call, top_up_call, unclaimed_lines
from marketplace.ethereum.abi import Call, erc20
from marketplace.ethereum.tokens import approvals
from marketplace.protocol.addresses import Address
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from trainer.base.errors import InputError
from trainer.base.schema import Schema

Action = Literal["claim", "top-up", "cancel", "settle"]
UNDER_WAY = (Phase.ENROLLING, Phase.TRAINING, Phase.DECIDING)


class ActionRequest(Schema):
    """What a page asks for when a button is pressed, with the wallet's account and chain."""

    action: Action
    task: int = Field(ge=1)
    account: Address
    chain: int
    total: str = Field("", max_length=400)  # a top-up's new budget in whole tokens, as it was typed


def offered(task: Task, account: str | None) -> list[Action]:
    """The actions that an account may take on a task now. With None, those that some account may take."""
    buyer, closable = account in (None, task.terms.buyer), task.closable_since is not None
    payees = [account] if account else {line.payee for line in task.lines}
    possible: dict[Action, bool] = {
        "claim": any(unclaimed_lines(task, payee) for payee in payees),
        "settle": bool(task.decisions) and closable,
        "top-up": buyer and task.phase in UNDER_WAY,
        "cancel": not task.decisions and (closable or (buyer and task.phase in UNDER_WAY)),
    }
    return [action for action, allowed in possible.items() if allowed]


def transactions(market: Market, asked: ActionRequest) -> list[dict[str, Any]]:
    """The unsigned transactions for an action. The wallet must send each once the one before it is mined."""
    if asked.chain != market.chain.id:
        raise InputError(f"the wallet is on chain {asked.chain}; switch it to chain {market.chain.id}")
    market.sync()
    task = market.pass_deadline(market.task(asked.task))
    if asked.action not in offered(task, asked.account):
        raise InputError(_obstacle(task, asked))
    if asked.action == "claim":
        calls = [claim_call(market, task, line, asked.account) for line in unclaimed_lines(task, asked.account)]
    else:
        calls = _top_up(market, task, asked) if asked.action == "top-up" else [close_call(market, task)]
    market.chain.estimate(asked.account, calls[0])  # so a refusal comes in words, and costs no gas
    common = {"from": asked.account, "chainId": hex(market.chain.id)}
    return [{"name": call.name, "fields": common | {"to": call.to, "data": "0x" + call.data.hex()}} for call in calls]


def _obstacle(task: Task, asked: ActionRequest) -> str:
    """Why an action is not on offer, in words for the user."""
    if asked.action == "claim" and task.lines:
        return f"task {task.id} owes {asked.account} nothing; switch the wallet to an account that it owes"
    if asked.action in offered(task, None):
        return f"only the buyer, {task.terms.buyer}, may do that now; switch the wallet to that account"
    return f"that cannot be done now that task {task.id} is {task.state}"


def _top_up(market: Market, task: Task, asked: ActionRequest) -> list[Call]:
    """The calls that raise the budget to the total that was typed, approving only the increase."""
    chain, token = market.chain, market.token(task)
    whole, point, fraction = asked.total.strip().partition(".")
    if not (whole + fraction).isdecimal():  # a comma means a thousand to some and a fraction to others
        raise InputError("write the new total in digits, such as 1500 or 1500.25")
    budget = token.units(Decimal(whole + point + fraction), "the total")
    current = chain.call(market.contract("budgetOf", task.terms))  # with top-ups that are not confirmed yet
    if budget <= current:
        raise InputError(f"the budget is already {token.text(current)}; give the new total, not the increase")
    increase = budget - current
    if (held := chain.call(erc20(token.address)("balanceOf", asked.account))) < increase:
        raise InputError(f"this account holds {token.text(held)} and needs {token.text(increase)}; send it more")
    approving = approvals(chain, token.address, asked.account, market.address, increase)
    return [*approving, top_up_call(market, task, budget)]
