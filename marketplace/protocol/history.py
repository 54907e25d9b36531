"""The hashes by which the contracts' state vouches for a task's events, as `Digests.sol` computes them."""

import eth_abi
from eth_utils import keccak

from marketplace.protocol import merkle
from marketplace.protocol.task_state import Task

HISTORY_BYTES, OUTCOME_BYTES = 11, 27
LINES_PER_WORD = 256
UNCLAIMED_SLOT = 4  # of the mapping `_unclaimed` in PayChannel's storage


def history_of(task: Task) -> bytes:
    """`Progress.history` as the task's events give it: a running hash of every enrolment, post and decision."""
    history, decisions = bytes(HISTORY_BYTES), iter(task.decisions)
    for name, args, _, _ in task.events:
        if name == "Joined":
            step = [_word(args["seller"]), args["key"], task.terms.manifest]
        elif name == "Accepted":
            step = [_word(args["member"]), bytes(32), task.terms.manifest]
        elif name == "Posted":
            step = [_word(task.seats[args["seat"]].seller), args["file"], args["digest"]]
        elif name == "Decided":
            report, best, points = next(decisions).proposal
            step = [report, keccak(best.to_bytes(9, signed=True) + points)[:OUTCOME_BYTES].ljust(32, b"\0")]
        else:
            continue
        history = keccak(history.ljust(32, b"\0") + b"".join(step))[:HISTORY_BYTES]
    return history


def unclaimed_slots(market: str, task: Task) -> list[int]:
    """The slots of PayChannel's storage that hold a bit for each unclaimed line of a closed task, in order.

    Their addresses hash all of the lines, so a slot that is not zero proves that the lines are right.
    """
    root = merkle.root([merkle.line_leaf(line.place, line.payee, line.amount) for line in task.lines])
    pool = eth_abi.encode(["address", "uint256", "address", "bytes32"], [market, task.id, task.terms.token, root])
    keys = (
        keccak(pool + (first // LINES_PER_WORD).to_bytes(32)) for first in range(0, len(task.lines), LINES_PER_WORD)
    )
    return [int.from_bytes(keccak(key + UNCLAIMED_SLOT.to_bytes(32))) for key in keys]


def _word(address: str) -> bytes:
    return int(address, 16).to_bytes(32)
