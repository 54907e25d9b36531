"""A whole task on one machine, with the market's own round code and no chain."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from trainer import pay_rule
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.pay.statement import Statement
from trainer.round.averaging import stepped
from trainer.round.state import State
from trainer.round.transitions import advance, appraise, opening, reward, start
from trainer.round.verdict import MAX_SEATS, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.refusal import Refusal, RefusedUpdate
from trainer.task.update import Update, train
from trainer.valuation import exact_shapley, score, to_shares

MOST_RETRAINED = 10

Seller = Callable[[Checkpoint, int], Update]
"""Makes a round's update from the current model and a seed. It raises InputError to post nothing."""


def honest(examples: Examples, device: str = "cpu") -> Seller:
    """A seller that trains on `examples` as the daemon does."""
    return lambda checkpoint, seed: train(checkpoint, examples, seed=seed, device=device)


def opened(bundle: ValidationBundle, device: str = "cpu", scheduler: str | None = None) -> State:
    """The state in which the first round is trained."""
    state = start(bundle, device, scheduler)
    return advance(state, {}, opening(state))


def paid_by(state: State, method: str) -> State:
    """An opened state under another valuation method."""
    spec = state.spec.model_copy(update={"valuation": state.spec.valuation.model_copy(update={"method": method})})
    return replace(state, rule=(type(state.rule) if spec.rule.settings else pay_rule(method))(spec))


def play(
    state: State, sellers: Sequence[Seller], rounds: int, seed: int = 0, per_round: int | None = None
) -> Iterator[tuple[State, Verdict]]:
    """The state after each round, and its verdict. Seats are drawn in rotation, as the contract draws them."""
    return (outcomes[0] for outcomes in play_together([state], sellers, rounds, seed, per_round))


def play_together(
    states: Sequence[State], sellers: Sequence[Seller], rounds: int, seed: int = 0, per_round: int | None = None
) -> Iterator[list[tuple[State, Verdict]]]:
    """`play` for states that differ only in their pay rules. They share the training and the steps."""
    if len(sellers) > MAX_SEATS:
        raise InputError(f"a task has {MAX_SEATS:,} seats and there are {len(sellers):,} sellers; name fewer")
    count = min(per_round or len(sellers), len(sellers))
    for number in range(rounds):
        drawn = {seat: sellers[seat] for seat in ((number * count + place) % len(sellers) for place in range(count))}
        updates, refused = _collect(drawn, states[0].current, seed, number)
        round_seed = _seed(seed, number, -1)
        appraised = appraise(states[0], updates, round_seed, refused=refused)
        verdicts = [reward(state, updates, appraised, round_seed) for state in states]
        states = [advance(state, updates, verdict) for state, verdict in zip(states, verdicts, strict=True)]
        yield list(zip(states, verdicts, strict=True))


def retrained_statements(state: State, sellers: Sequence[Seller], rounds: int, seed: int = 0) -> dict[int, Statement]:
    """Exact Shapley values of the game in which each coalition trains its own model by plain FedAvg."""
    if len(sellers) > MOST_RETRAINED:
        raise InputError(
            f"exact retraining takes 2^{len(sellers)} runs; name at most {MOST_RETRAINED} sellers, or another method"
        )
    first = {seat: seller(state.initial, _seed(seed, 0, seat)) for seat, seller in enumerate(sellers)}
    for update in first.values():
        update.check(state.spec)
    rows = state.scorer.keywords(state.scorer.bundle.steering)

    def utility(seats: tuple[int, ...]) -> float:
        model = state.initial
        for number in range(rounds if seats else 0):
            model = federated_average(
                model, [sellers[s](model, _seed(seed, number, s)) if number else first[s] for s in seats]
            )
        return state.scorer.metric.signed(score(model.module(), **rows).value)

    values = exact_shapley(len(sellers), utility)
    if not all(map(math.isfinite, values)):
        raise InputError("a coalition's training blew up; lower learning_rate, or check the sellers' rows")
    pairs = zip(values.tolist(), to_shares(values).tolist(), strict=True)
    return {seat: Statement(value=value, share=share) for seat, (value, share) in enumerate(pairs)}


def federated_average(model: Checkpoint, updates: Sequence[Update]) -> Checkpoint:
    """Plain FedAvg, which trusts each update's length and rows. The market itself does not."""
    rows = sum(update.samples for update in updates)
    terms = [(update.delta, update.samples / rows) for update in updates]
    return stepped(model, terms, terms)


def _collect(
    drawn: Mapping[int, Seller], model: Checkpoint, seed: int, number: int
) -> tuple[dict[int, Update], dict[int, Refusal]]:
    updates, refused = {}, {}
    for seat, seller in drawn.items():
        try:
            updates[seat] = seller(model, _seed(seed, number, seat))
        except InputError as error:
            refused[seat] = error.code if isinstance(error, RefusedUpdate) else Refusal.ABSENT
    return updates, refused


def _seed(*parts: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])
