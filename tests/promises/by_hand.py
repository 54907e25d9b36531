"""A whole trade in one process, with every party moved by hand, and what an audit finds in it."""

import json

from tests.promises.actors import HandMember, HandSeller
from tests.promises.rig import DAY
from tests.trading import MEMBERS


def trade(rig, moves, *, silent=(), close=True, **market):
    """Each move makes one round's proposal, and a second member endorses it unseen. None stands for the truth."""
    members, sellers = [HandMember(rig, name) for name in MEMBERS], [HandSeller(rig, name) for name in rig.sellers]
    task = rig.task(number := rig.publish(**({"rounds": len(moves), "stake": 5} | market)))
    for party in members:
        party.accept(task)
    for party in sellers:
        party.join(task)
    for move in (None, *moves):
        task = rig.task(number)
        for seat in set(task.drawn(task.round.number)) - set(silent):
            sellers[seat].post(task)
        if silent and task.round.number:
            rig.skip(10 * DAY)
        (move or HandMember.propose)(members[0], rig.task(number))
        task = rig.task(number)
        candidate = task.round.candidates[-1]
        members[1].endorse(task, candidate, rig.task_files.storage.get(candidate.copies[candidate.proposer], 2**20))
    return rig.session("buyer").close_and_confirm(rig.task(number)) if close else rig.task(number)


def failure(rig, task, *options):
    status, out, err = rig.attempt("audit", task.id, *options, "--json")
    found = json.loads(out)["first_failure"]
    assert bool(status) == bool(found) and (not found or found["reason"] in err)
    return found and (found["round"], found["check"], found["reason"])
