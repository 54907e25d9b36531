"""How the committee moves the model: which updates it mixes, in what parts, and how far it steps."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from trainer.base.tensors import Weights
from trainer.pay.standing import Evidence, Standing, merit, relative_usefulness
from trainer.round.averaging import gram, stepped
from trainer.round.evidence import weigh
from trainer.round.measurement import Measurement, measure
from trainer.round.probe import Probe
from trainer.round.state import State
from trainer.round.steering_loss import SteeringLoss
from trainer.round.verdict import Step, Term
from trainer.task.update import Update

ROUND_FLOPS = 5 * 10**10  # of the forward passes; past this, a round steers on a sample of the steering rows
MOST_OUTPUTS = 2**21  # rows times outputs, likewise
FEWEST_ROWS = 500
CLEARLY_UPHILL = -4.0  # standard errors. An update fades out of the step from half of this on
LEAST_PART = 0.02  # of the largest part
COVER = 2 / 3  # beside its two largest terms, a step holds at least this much of the largest one's size
MOST_MOMENTUM = 0.6
RUNG, MOST_RUNGS = 1.5, 12
LEEWAY = 0.5  # standard errors


def steer(state: State, updates: Mapping[int, Update], seed: int, drawn: int) -> tuple[Evidence, Step]:
    """Measure the updates, and choose the step that the model takes. `drawn` counts the seats that were drawn."""
    if not updates:
        return Evidence(), Step()
    seats, scorer = sorted(updates), state.scorer
    rows = scorer.bundle.validation.take(_sample(state, len(seats), seed))
    probe, loss = Probe(state.current, rows.x, scorer.device), SteeringLoss(state.spec, rows)
    deltas, earlier = [updates[seat].delta for seat in seats], state.earlier_steps()
    measured = measure(state.current, deltas, earlier, probe, loss, scorer.scheduler)
    before = {seat: state.standings.get(seat, Standing()) for seat in seats}
    evidence = weigh(measured, before)
    standings = {seat: standing.after(evidence, seat, None, used=False) for seat, standing in before.items()}
    parts = dict(zip(seats, _parts(measured, standings), strict=True))
    direction = _covered(state, _terms(measured, parts), drawn)
    if not direction.updates:
        return evidence, direction
    return evidence, _search(state, updates, direction, earlier[:1], probe, loss)


def _sample(state: State, sellers: int, seed: int) -> np.ndarray:
    steering = state.scorer.bundle.steering
    graph = state.spec.graph
    count = max(FEWEST_ROWS, min(ROUND_FLOPS // (graph.flops * (sellers + 10)), MOST_OUTPUTS // graph.outputs))
    return np.sort(steering[np.argsort(np.random.PCG64(seed).random_raw(len(steering)), kind="stable")[:count]])


def _parts(measured: Measurement, standings: Mapping[int, Standing]) -> np.ndarray:
    """Each update's part of the step: its seller's merit so far, plus any clear lead now, unless it harms."""
    so_far = np.array([merit(usefulness) for usefulness in relative_usefulness(standings).values()])
    clear = (measured.slopes - 2).clip(min=0) ** 2 * measured.novelties
    now = (clear / (clear.mean() + 1) - 1).clip(min=0)
    # Early rounds can take honest sellers for copies. That must not hand the model to the odd one out.
    copies = [(each.copied + 0.5) / (each.distinctness + 0.5) for each in standings.values()]
    parts = (so_far + now) * measured.potencies / np.sqrt(copies)
    parts *= (2 - 2 * np.maximum(measured.slopes, measured.raw_slopes) / CLEARLY_UPHILL).clip(0, 1)
    return np.maximum(parts - LEAST_PART * parts.max(), 0)


def _terms(measured: Measurement, parts: Mapping[int, float]) -> dict[int, Term]:
    """Terms whose sizes add up to the nudge's length.

    A term is shorter where the outputs are more sensitive to it, so that no update can swamp the others that way.
    """
    sizes = np.array([*parts.values()]) / np.hypot(1, measured.sensitivities)
    sizes *= measured.nudge / (sizes.sum() or 1)
    columns = zip(parts, sizes.tolist(), measured.lengths.tolist(), strict=True)
    return {seat: Term(size=size, length=length) for seat, size, length in columns if size}


def _covered(state: State, terms: dict[int, Term], drawn: int) -> Step:
    """A step with these terms from which no seller can work out another's update, or else no step.

    A lone term is never covered, since its seller could take it out and be left with the buyer's own update.
    """
    own = state.cover()  # a version 1 task has none
    if len(terms) < min(2 if own else 3, drawn):
        return Step()
    if len(terms) == 1 or not own:
        return Step(updates=terms)
    largest, _, *rest = sorted((term.size for term in terms.values()), reverse=True)
    lacking = math.sqrt(max((COVER * largest) ** 2 - math.fsum(size**2 for size in rest), 0))
    cover = Term(size=lacking, length=_length(own, state.spec.graph.learned)) if lacking else None
    return Step(updates=terms, cover=cover)


def _search(
    state: State,
    updates: Mapping[int, Update],
    direction: Step,
    previous: list[Weights],
    probe: Probe,
    loss: SteeringLoss,
) -> Step:
    """The direction, stretched to the length that suits the steering rows, with a part of the previous step."""
    learned, running = state.terms(updates, direction)
    statistics = stepped(state.current, (), running).weights
    statistics = {name: statistics[name] for name in state.spec.graph.statistics}
    whole: dict[str, Any] = {
        name: sum(each[name] * factor for each, factor in learned) for name in state.spec.graph.learned
    }

    start = probe.outputs()
    moves = [(whole, 1.0), *((each, 0.1) for each in previous)]
    changes = [probe.outputs([move]) - start for move in moves]
    if not all(change.isfinite().all() for change in changes):
        return Step()
    guess, *carried = loss.fit(start, changes, bias=False)[1]
    momentum = [
        (each, min(max(0.1 * factor, 0), MOST_MOMENTUM)) for each, factor in zip(previous, carried, strict=True)
    ]

    def losses_at(stretch: float) -> Tensor:
        return loss.rows(probe.outputs([(whole, stretch), *momentum], statistics))

    unmoved = probe.outputs((), {name: state.current.weights[name] for name in statistics}) if statistics else start
    stretch = _longest_good(losses_at, loss.rows(unmoved), max(guess, 1.0))
    if not stretch:
        return Step()

    def stretched(term: Term) -> Term:
        return Term(size=term.size * stretch, length=term.length)

    carry = [(_length(each, state.spec.graph.learned), factor) for each, factor in momentum if factor]
    return Step(
        updates={seat: stretched(term) for seat, term in direction.updates.items()},
        momentum=next((Term(size=factor * length, length=length) for length, factor in carry), None),
        cover=direction.cover and stretched(direction.cover),
    )


def _longest_good(losses_at: Callable[[float], Tensor], before: Tensor, guess: float) -> float:
    """The longest stretch whose loss is within LEEWAY standard errors of the best one's, or 0 if all clearly harm.

    A few rows cannot show a small gain, and a search for their very best step would stall. The result is interpolated
    between the rungs of a ladder, so that it moves continuously with the losses.
    """

    @cache
    def at(rung: int) -> tuple[float, float]:
        changes = losses_at(guess * RUNG**rung) - before
        mean, error = changes.mean().item(), changes.std().item() / math.sqrt(len(changes))
        return (mean, error) if math.isfinite(mean + error) else (math.inf, 0.0)

    best, way = 0, 1 if at(1)[0] < at(0)[0] else -1
    while abs(best) < MOST_RUNGS and (at(best + way)[0] < at(best)[0] or math.isinf(at(best)[0])):
        best += way
    if at(best)[0] > -CLEARLY_UPHILL * at(best)[1]:
        return 0.0

    def excess(rung: int) -> float:
        return at(rung)[0] - at(best)[0] - LEEWAY * at(rung)[1]

    last = best
    while last < MOST_RUNGS and excess(last + 1) <= 0:
        last += 1
    between = excess(last) / (excess(last) - excess(last + 1)) if last < MOST_RUNGS else 0.0
    return guess * RUNG ** (last + between)


def _length(vector: Weights, names: tuple[str, ...]) -> float:
    return max(math.sqrt(gram([vector], names)[0, 0]), 1e-30)
