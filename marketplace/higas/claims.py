"""Taking what a Hi-GAS task owes an account, with the chain and its key alone."""

from typing import Any

from marketplace.client.session import Session, check_recipient
from marketplace.higas.split import StationSplit
from marketplace.higas.station.vouchers import VoucherStore
from marketplace.higas.station_link import StationLink, state_folder
from marketplace.protocol.task_state import Task
from marketplace.roles.daemon import log

KINDS = ("reward", "vouchers", "deposits")


def claim(session: Session, task: Task, to: str, *, close: bool = False) -> dict[str, Any]:
    """Send the account's reward, vouchers and returnable deposits to `to`. Report them, and what must still wait.

    With `close`, a company also gives notice on its channels, so that a later claim returns what is left in them.
    """
    market, found = session.market, dict.fromkeys(KINDS, 0)
    check_recipient(market, task.terms.token, to)
    task = session.close_and_confirm(task) if task.closable_since is not None else task
    found["reward"], waiting = session.claim(task, to), []
    for seat in range(len(task.seats) if task.lines else 0):
        split = StationSplit.of(market, task, seat)
        if split is None and _is_contract(session, payee := task.seats[seat].payee):
            log.warning(
                "seat %d is paid through %s, of which the node has no log; if that owes you, use another --rpc",
                seat,
                payee,
            )
        if split is None or session.address not in (split.company, *split.stations):
            continue
        if session.address != split.company:
            if not split.genuine:  # a seller's fake contract could name this station, to burn its gas
                continue
            link = StationLink(market, task.id, task.terms.token, split.company, session.address)
            found["vouchers"] += VoucherStore(link, state_folder(session, task.id)).cash(session, to)
        for station in split.stations if session.address == split.company else ():
            amount, ends_at = _reclaim(
                session, StationLink(market, task.id, task.terms.token, session.address, station), to, close
            )
            found["deposits"] += amount
            waiting += [{"what": f"the deposit for {station}", "until": until} for until in ends_at]
        split.collect(session)
        found["reward"] += split.withdraw(session, to)
        if until := split.locked_until():
            waiting.append({"what": "the reward, unless the company allots the stations' part sooner", "until": until})
    return {"task": task.id, "token": market.token(task)._asdict(), "to": to, **found, "waiting": waiting}


def _is_contract(session: Session, address: str) -> bool:
    return bool(session.market.chain.rpc("eth_getCode", address, "latest") != "0x")


def _reclaim(session: Session, link: StationLink, to: str, close: bool) -> tuple[int, list[int]]:
    """Reclaim a company's deposits for one station. Return the amount, and the ends of the notices that still run."""
    returned, running = 0, []
    for channel in map(link.channel, range(link.open_turn() + 1)):
        balance = channel.balance()
        if close and not balance.ends_at and balance.deposited > balance.paid:
            session.send(channel.giving_notice())
            balance = channel.balance()
        if balance.ends_at and (rest := balance.deposited - balance.paid):
            if session.market.chain.block().timestamp > balance.ends_at:
                session.send(channel.reclaiming(to))
                returned += rest
            else:
                running.append(balance.ends_at)
    return returned, running
