"""The paper's game, in which a coalition's model is a starting model plus its members' weighted mean update."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trainer import valuation
from trainer.base.tensors import Weights
from trainer.pay.rule import Round, Value

if TYPE_CHECKING:
    from trainer.task.checkpoint import Checkpoint

MOST_ENUMERATED = 16


def play(
    played: Round,
    start: Checkpoint,
    weights: Mapping[int, float],
    update: Callable[[int], Weights],
    *,
    method: str,
    seed: int,
    strictness: float,
) -> dict[int, Value]:
    """Shapley values on the steering rows, for the seats in `weights`. `strictness` scales the task's tolerance.

    The method "exact" gives way to "afs" past MOST_ENUMERATED sellers. Where a coalition's model has no finite score,
    its longest update is worth nothing and the others play again.
    """
    seats = sorted(weights)
    while seats:
        try:
            found = valuation.value_sellers(
                start.module(),
                _Lazy(seats, update),
                [weights[seat] for seat in seats],
                **played.rows(),
                tolerance=strictness * min(start.spec.valuation.tolerance, 0.2 / len(seats)),
                seed=seed,
                method="afs" if method == "exact" and len(seats) > MOST_ENUMERATED else method,
            )
        except valuation.NotFinite as error:
            suspects = [seats[place] for place in error.sellers] or seats
            seats.remove(max(suspects, key=lambda seat: sum(each.square().sum() for each in update(seat).values())))
            continue
        return dict(zip(seats, map(Value, found.values.tolist(), found.stderr.tolist()), strict=True))
    return {}


def deviations(played: Round) -> Callable[[int], Weights]:
    """For a seat that the step uses: its term in the step, less its part of all the sellers' terms.

    These add up to zero. Divided by the seat's part, one is how its update differs from the mean when all have the
    same length. Running statistics do not differ, as the step takes their median.
    """
    learned = played.before.spec.graph.learned
    terms = [(played.updates[seat].delta, factor) for seat, factor in played.coefficients.items()]
    whole: dict[str, Any] = {name: sum(delta[name] * factor for delta, factor in terms) for name in learned}

    def of_seat(seat: int) -> Weights:
        delta, factor = played.updates[seat].delta, played.coefficients[seat]
        return {name: (delta[name] * factor).sub_(whole[name], alpha=played.parts[seat]) for name in learned}

    return of_seat


def deviating(mean: Weights, deviation: Weights, weight: float) -> Weights:
    """The update of a seller that has this deviation from the `mean` update, and this weight in it."""
    return mean | {name: mean[name] + each / weight for name, each in deviation.items()}


class _Lazy(Sequence[Weights]):
    """Updates that are made when asked for, so that no second copy of them all is held."""

    def __init__(self, seats: list[int], update: Callable[[int], Weights]) -> None:
        self._seats, self._update = seats, update

    def __len__(self) -> int:
        return len(self._seats)

    def __getitem__(self, index: Any) -> Any:
        return self._update(self._seats[index])
