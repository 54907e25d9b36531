"""A whole task on one machine, with the market's own round code and no chain."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.round.averaging import averaged, sample_weights
from trainer.round.transitions import State, advance, decide, opening, start
from trainer.round.verdict import MAX_SEATS, WHOLE, Statement, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update, train
from trainer.valuation import exact_shapley, to_shares

MOST_RETRAINED = 10

Seller = Callable[[Checkpoint, int], Update]
"""Makes a round's update from the current model and a seed, or raises InputError."""


def honest(examples: Examples, device: str = "cpu") -> Seller:
    return lambda checkpoint, seed: train(checkpoint, examples, seed=seed, device=device)


def opened(job: ValidationBundle, device: str = "cpu", scheduler: str | None = None) -> State:
    state = start(job, device, scheduler)
    return advance(state, {}, opening(state))


def play(
    state: State,
    sellers: Sequence[Seller],
    rounds: int,
    seed: int = 0,
    per_round: int | None = None,
    decide: Callable[..., Verdict] = decide,
) -> Iterator[tuple[State, Verdict]]:
    """The state after each round, and its verdict. Seats are drawn in rotation, as the contract draws them."""
    if len(sellers) > MAX_SEATS:
        raise InputError(f"a task has {MAX_SEATS:,} seats and there are {len(sellers):,} sellers; name fewer")
    drawn = min(per_round or len(sellers), len(sellers))
    for number in range(rounds):
        updates, refused = {}, {}
        for seat in ((number * drawn + place) % len(sellers) for place in range(drawn)):
            try:
                updates[seat] = sellers[seat](state.current, _seed(seed, number, seat))
            except InputError as error:
                refused[seat] = str(error)
        verdict = decide(state, updates, _seed(seed, number, -1), drawn=drawn, refused=refused)
        state = advance(state, updates, verdict)
        yield state, verdict


def retrained_statements(state: State, sellers: Sequence[Seller], rounds: int, seed: int = 0) -> dict[int, Statement]:
    """Exact Shapley values of the game in which each coalition trains its own model by plain FedAvg."""
    if len(sellers) > MOST_RETRAINED:
        raise InputError(f"exact retraining takes 2^{len(sellers)} runs; name {MOST_RETRAINED} sellers, or use afs")
    first = {seat: seller(state.initial, _seed(seed, 0, seat)) for seat, seller in enumerate(sellers)}
    for update in first.values():
        update.check(state.spec)

    def utility(seats: tuple[int, ...]) -> float:
        model = state.initial
        for number in range(rounds if seats else 0):
            updates = {s: sellers[s](model, _seed(seed, number, s)) if number else first[s] for s in seats}
            weights = sample_weights(updates, {})
            model = averaged(model, updates, {seat: round(WHOLE * weight) for seat, weight in weights.items()})
        if (score := state.scorer.score(model)) is None:
            raise InputError("a coalition's training blew up; lower learning_rate, or check the sellers' rows")
        return state.scorer.metric.signed(score.value)

    values = exact_shapley(len(sellers), utility)
    pairs = zip(values.tolist(), to_shares(values).tolist(), strict=True)
    return {seat: Statement(value=value, share=share) for seat, (value, share) in enumerate(pairs)}


def _seed(*parts: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])
