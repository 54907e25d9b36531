"""Tasks: the list, and one in detail. What only IPFS knows is left out when IPFS cannot give it."""

import itertools
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from marketplace.client.task_files import TaskFiles
from marketplace.ethereum.chain import Chain, NodeError
from marketplace.ethereum.tokens import Token
from marketplace.protocol import settlement
from marketplace.protocol.messages import Manifest
from marketplace.protocol.priced_score import may_be_adjusted
from marketplace.protocol.task_state import RoundEvents, Task
from marketplace.protocol.terms import NO_ALLOW_LIST, SCORE_SCALE, Phase, from_chain_score
from marketplace.reports.state_counts import CLOSING_EVENTS
from trainer.base.errors import InputError
from trainer.data.recipe import Recipe
from trainer.higas.rule import settings_of
from trainer.round.verdict import Verdict

T = TypeVar("T")


def listing(
    task_files: TaskFiles, *, state: str | None = None, limit: int = 20, before: int | None = None
) -> list[Any]:
    """Summaries of up to `limit` tasks, newest first. `before` keeps only those with a lower number."""
    market = task_files.market
    market.survey()
    known = list(market.index.publications())
    if state:
        market.reader.recheck(market.index.unclosed())
        known = market.index.tasks_with(CLOSING_EVENTS[state]) if state in CLOSING_EVENTS else market.index.unclosed()
    numbers = (number for number in reversed(known) if number < (before or 2**63))
    tasks = (task for task in market.readable(numbers) if state in (None, task.state))
    return summaries(task_files, itertools.islice(tasks, limit))


def summaries(task_files: TaskFiles, tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """The `summary` of each task, with their manifests fetched in parallel."""
    with ThreadPoolExecutor(16) as threads:  # a manifest that nobody hosts costs a wait
        return list(threads.map(lambda task: summary(task_files, task), tasks))


def summary(task_files: TaskFiles, task: Task) -> dict[str, Any]:
    """A task's row in a list. The fields that come from its manifest are None if that cannot be read."""
    terms, decisions, manifest = task.terms, task.decisions, manifest_of(task_files, task)
    return {
        "id": task.id,
        "title": manifest and manifest.title,
        "state": task.state,
        "buyer": terms.buyer,
        "token": token_record(task_files.market.chain, terms.token),
        "budget": task.budget,
        "guaranteed": settlement.guaranteed_pay(task),
        "rounds_decided": task.rounds_decided,
        "rounds": terms.rounds,
        "seats": len(task.seats),
        "max_sellers": terms.max_sellers,
        "allow_list": terms.allow_list != NO_ALLOW_LIST,
        "seats_left": terms.max_sellers - len(task.seats) if task.phase == Phase.ENROLLING else 0,
        "wants": manifest and _wants(manifest.spec.recipe, manifest.spec.min_samples),
        "metric": manifest and manifest.spec.metric,
        "baseline": from_chain_score(decisions[0].proposal.best) if decisions else None,
        "score": best_score(task_files, task, task.rounds[len(decisions) - 1]) if decisions else None,
        "target": from_chain_score(terms.target),
    }


def detail(task_files: TaskFiles, task: Task) -> dict[str, Any]:
    """A task's summary, with its terms, its parties and a record of each round."""
    terms, manifest = task.terms, manifest_of(task_files, task)
    spec = manifest.spec if manifest else None
    under_way = task.phase in (Phase.TRAINING, Phase.DECIDING, Phase.OVERDUE)
    played = [each for each in task.rounds if each.decision or each.posts or each.candidates or under_way]
    with ThreadPoolExecutor(16) as threads:
        history = list(threads.map(lambda each: round_record(task_files, task, each), played))
    return summary(task_files, task) | {
        "waiting_for": waiting_for(task),
        "awaited": _awaited(task),
        "deadline": task.progress.deadline(task.now),
        "least_gain": terms.least_gain / SCORE_SCALE,
        "pays_from": from_chain_score(task.decisions[0].proposal.best + terms.least_gain) if task.decisions else None,
        "times": {name: getattr(terms, f"{name}_time") for name in ("enrol", "round", "decide", "keep")},
        "files_kept_until": _if_readable(lambda: task_files.market.kept_until(task)),
        "files_expired": _if_readable(lambda: task_files.expired(task)),
        "per_round": terms.per_round,
        "parameters": spec and spec.graph.parameters,
        "method": spec and spec.valuation.method,
        "higas": bool(spec and settings_of(spec)),
        "columns": [*spec.recipe.numbers, *spec.recipe.categories] if spec else [],
        "classes": list(spec.recipe.classes) if spec else [],
        "fee": terms.fee,
        "stake": terms.stake,
        "bond": terms.bond,
        "earned": settlement.earned(task),
        "refund": task.lines[-1].amount if task.lines else None,
        "quorum": terms.quorum,
        "committee": [{"address": member, "accepted": member in task.members} for member in terms.committee],
        "sellers": [seat.seller for seat in task.seats],
        "history": history,
    }


def round_record(task_files: TaskFiles, task: Task, played: RoundEvents) -> dict[str, Any]:
    """One round's scores, draw, posts and votes."""
    (score, _, left_out), decision = _outcome(task_files, task, played), played.decision
    return {
        "round": played.number,
        "decided": decision is not None,
        "score": score,
        "best_score": decision and best_score(task_files, task, played),
        "drawn": task.drawn(played.number),
        "posted": sorted(played.posts),
        "left_out": dict(left_out),
        "votes": [
            {"proposer": candidate.proposer, "voters": list(candidate.copies), "stands": candidate is decision}
            for candidate in played.candidates
        ],
        "faulty": sorted(played.faulty),
    }


def best_score(task_files: TaskFiles, task: Task, played: RoundEvents) -> float:
    """The best model's score after a decided round. If its report is needed and lost, the score that set the price."""
    assert played.decision is not None
    priced = played.decision.proposal.best
    reported = _outcome(task_files, task, played)[1] if played.number and may_be_adjusted(task, priced) else None
    return from_chain_score(priced) if reported is None else reported


def waiting_for(task: Task) -> str:
    """What must happen next for the task to move on, in words that follow "waiting for"."""
    terms, progress, number = task.terms, task.progress, task.round.number
    match task.phase:
        case Phase.ENROLLING:
            return (
                f"sellers ({progress.seats} joined; {terms.min_sellers} needed, {terms.max_sellers} seats) "
                f"and members ({progress.members} of {len(terms.committee)} accepted; {terms.quorum} needed)"
            )
        case Phase.TRAINING:
            return f"updates in round {number} ({progress.posted} of {progress.per_round} posted)"
        case Phase.DECIDING:
            votes = max((len(candidate.copies) for candidate in task.round.open_candidates), default=0)
            return f"the decision {f'of round {number}' if number else 'to open'} ({votes} of {terms.quorum} votes)"
        case Phase.CLOSED:
            unclaimed = len(task.unclaimed)
            return f"claims ({unclaimed} left)" if unclaimed else "nothing"
    return f"anyone to {'settle' if task.decisions else 'cancel'} it"


def token_record(chain: Chain, address: str) -> dict[str, Any]:
    """A token's address, symbol and decimals.

    Anyone may publish with a token whose code fails when asked for these. It is shown in base units, so that it cannot
    break the list of tasks.
    """
    try:
        return Token.at(chain, address)._asdict()
    except NodeError:
        return Token(address, "base units", 0)._asdict()


def manifest_of(task_files: TaskFiles, task: Task) -> Manifest | None:
    """A task's manifest, or None if it cannot be read."""
    return _if_readable(lambda: task_files.manifest(task))


def verdict_of(task_files: TaskFiles, task: Task, played: RoundEvents) -> Verdict | None:
    """The verdict that decided a round, or None if there is none or it cannot be read."""
    decision = played.decision
    return _if_readable(lambda: task_files.report(task, decision).verdict) if decision else None


def _if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except InputError:
        return None


def _outcome(task_files: TaskFiles, task: Task, played: RoundEvents) -> tuple[float | None, float | None, list[Any]]:
    """A round's score, the best so far, and why seats were left out. Cached, as a report can be megabytes."""
    if played.decision is None:
        return None, None, []
    index, name = task_files.market.index, f"outcome/2/{played.decision.proposal.report.hex()}"
    if (stored := index.recall(name)) is None:
        if (verdict := verdict_of(task_files, task, played)) is None:
            return None, None, []
        outcome = verdict.score, verdict.best_score, list(verdict.left_out.items())
        stored = index.remember(name, json.dumps(outcome).encode())
    score, best, left_out = json.loads(stored)
    return score, best, left_out


def _awaited(task: Task) -> list[str]:
    """The parties, where they are known, whose transactions would move the task on."""
    match task.phase:
        case Phase.ENROLLING:
            return [member for member in task.terms.committee if member not in task.members]
        case Phase.TRAINING:
            return [task.seats[seat].seller for seat in task.drawn(task.round.number) if seat not in task.round.posts]
        case Phase.DECIDING:
            return [member for member in task.voting_order() if member not in task.round.voters]
    return list(dict.fromkeys(line.payee for line in task.unclaimed))


def _wants(recipe: Recipe, least: int) -> str:
    rows = f"{least:,} or more rows" if least > 1 else "rows"
    if recipe.inputs == "table":
        return f"{rows} of {recipe.target} and {len(recipe.numbers) + len(recipe.categories)} input columns"
    labels = f"in {len(recipe.classes)} classes" if recipe.classifies else "with a number each"
    return f"{rows} of {' x '.join(map(str, recipe.shape))} {recipe.inputs} {labels}"
