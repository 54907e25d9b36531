"""Taking what a Hi-GAS task owes an account, with the chain and its key alone."""

from typing import Any

from marketplace.client.session import Party, check_recipient
from marketplace.higas.deal import Deal, folder_of
from marketplace.higas.split import Split
from marketplace.higas.station.vouchers import Till
from marketplace.protocol.task_state import Task

KINDS = ("reward", "vouchers", "deposits")


def claim(party: Party, task: Task, to: str, *, close: bool = False) -> dict[str, Any]:
    """With `close`, a company also gives notice on its channels. What is left in them returns once that is over."""
    market, found = party.market, dict.fromkeys(KINDS, 0)
    check_recipient(market, task.terms.token, to)
    task = party.close_and_confirm(task) if task.closable_since is not None else task
    found["reward"], waiting = party.claim(task, to), []
    for seat in range(len(task.seats) if task.lines else 0):
        split = Split.of(market, task, seat)
        if split is None or party.address not in (split.company, *split.stations):
            continue
        if party.address != split.company:
            if not split.genuine:  # any seller can name a contract that names this station and burns its gas
                continue
            deal = Deal(market, task.id, task.terms.token, split.company, party.address)
            found["vouchers"] += Till(deal, folder_of(party, task.id)).cash(party, to)
        for station in split.stations if party.address == split.company else ():
            amount, ends_at = _reclaim(
                party, Deal(market, task.id, task.terms.token, party.address, station), to, close
            )
            found["deposits"] += amount
            waiting += [{"what": f"the deposit for {station}", "until": until} for until in ends_at]
        split.collect(party)
        found["reward"] += split.withdraw(party, to)
        if until := split.locked_until():
            waiting.append({"what": "the reward, unless the company allots the stations' part sooner", "until": until})
    return {"task": task.id, "token": market.token(task)._asdict(), "to": to, **found, "waiting": waiting}


def _reclaim(party: Party, deal: Deal, to: str, close: bool) -> tuple[int, list[int]]:
    """What came back, and when each notice that still runs is over."""
    returned, running = 0, []
    for channel in map(deal.channel, range(deal.open_turn() + 1)):
        balance = channel.balance()
        if close and not balance.ends_at and balance.deposited > balance.paid:
            party.send(channel.giving_notice())
            balance = channel.balance()
        if balance.ends_at and (rest := balance.deposited - balance.paid):
            if party.market.chain.block().timestamp > balance.ends_at:
                party.send(channel.reclaiming(to))
                returned += rest
            else:
                running.append(balance.ends_at)
    return returned, running
