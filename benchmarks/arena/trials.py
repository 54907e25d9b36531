"""The arena's trials. Each plays one or a few tasks in one draw of a setting, and gives its figures by name."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import cheats
import numpy as np
from scipy.stats import mannwhitneyu, spearmanr
from settings import Setting, World

from trainer import valuation
from trainer.round.probe import Probe
from trainer.round.scorer import Scorer
from trainer.round.steering_loss import SteeringLoss
from trainer.task.update import train
from trainer.training.privacy import unsupported
from trainer.workflows.simulation import federated_average, honest, opened, paid_by, play

JUNK_A_TASK = 4


@dataclass
class Outcome:
    """What the seats earned, at the end and had the task lasted one round, and the best model's unseen score."""

    shares: np.ndarray
    errors: np.ndarray
    first_shares: np.ndarray
    score: float


@dataclass
class Arena:
    """One draw of a setting, under one valuation method."""

    setting: Setting
    world: World
    method: str
    seed: int

    @cached_property
    def start(self):
        """The opened state."""
        return paid_by(opened(self.world.bundle), self.method)

    @cached_property
    def parts(self):
        """The ordinary sellers' rows. A cheat takes the place of the last."""
        return self.deal([self.setting.rows] * self.setting.sellers)

    @cached_property
    def honestly(self):
        """The outcome when all are honest."""
        return self.trade(map(honest, self.parts))

    def rng(self):
        """A fresh generator, so that no trial depends on which ran before it."""
        return np.random.default_rng([self.seed, 1])

    def deal(self, sizes):
        """Rows of these sizes from the pool, or None if it is too small."""
        return self.setting.deal(self.world.pool, sizes, self.rng())

    def trade(self, sellers):
        """Play the task."""
        sellers, setting = list(sellers), self.setting
        states = [state for state, _ in play(self.start, sellers, setting.rounds, self.seed, setting.per_round)]

        def column(state, name):
            return np.array([getattr(state.statements.get(seat), name, 0) or 0.0 for seat in range(len(sellers))])

        first, last = states[0], states[-1]
        shares, errors = column(last, "share"), column(last, "share_stderr")
        return Outcome(shares, errors, column(first, "share"), self.unseen_score(last.best))

    def with_last(self, cheat):
        """The outcome when the last seller cheats."""
        return self.trade([*map(honest, self.parts[:-1]), *cheat(self.parts[-1], self.rng())])

    def unseen_score(self, model, rows=None):
        """The model's score on the rows that nobody has seen."""
        rows = rows or self.world.unseen
        keywords = Scorer(replace(self.world.bundle, validation=rows)).keywords(np.arange(len(rows)))
        return valuation.score(model.module(), **keywords).value

    def lost(self, score, against):
        """How much worse a score is than another: in points of accuracy, or else in per cent."""
        return 100 * (against - score if self.world.bundle.spec.metric == "accuracy" else score / against - 1)


def equal(arena):
    """Equal sellers' pay as a multiple of an equal share, and how many standard errors each lies from it."""
    outcome, count = arena.honestly, arena.setting.sellers
    deviations = np.abs(outcome.shares - 1 / count) / np.maximum(outcome.errors, 1e-9)
    return {"equal": (outcome.shares * count).tolist(), "error bars": deviations.tolist()}


def model(arena):
    """The model against the first release's: FedAvg of one pass, at its best round on all the validation rows."""
    arena = replace(arena, setting=replace(arena.setting, rounds=2 * arena.setting.rounds))
    bundle, setting, sites = arena.world.bundle, arena.setting, arena.world.sites
    one_pass = bundle.spec.model_copy(update={"training": bundle.spec.training.model_copy(update={"passes": 1})})
    models, parts = [replace(bundle.checkpoint, spec=one_pass)], sites or arena.parts
    drawn = setting.per_round or len(parts)
    for number in range(setting.rounds):
        seats = [(number * drawn + place) % len(parts) for place in range(drawn)]
        updates = [train(models[-1], parts[seat], seed=1000 * number + seat) for seat in seats]
        models.append(federated_average(models[-1], updates))
    signed = arena.start.scorer.metric.signed
    plain = arena.unseen_score(max(models, key=lambda each: signed(arena.unseen_score(each, bundle.validation))))
    score = arena.trade(map(honest, parts)).score
    errors = (1 - score, 1 - plain) if bundle.spec.metric == "accuracy" else (score, plain)
    return {"error": [errors[0]], "error of FedAvg": [errors[1]]}


def worthless(arena):
    """Each worthless seller's share, and what JUNK_A_TASK of them together cost the model."""
    others, figures = list(map(honest, arena.parts[:-1])), {}
    alone, kinds = arena.trade(others), list(cheats.WORTHLESS.items())
    for first in range(0, len(kinds), JUNK_A_TASK):
        group = kinds[first : first + JUNK_A_TASK]
        outcome = arena.trade([*others, *(cheat(arena.parts[-1], arena.rng())[0] for _, cheat in group)])
        for seat, (name, _) in enumerate(group, len(others)):
            figures[f"worthless: {name}"] = [outcome.shares[seat]]
            figures[f"worthless in one round: {name}"] = [outcome.first_shares[seat]]
        figures.setdefault("cost of worthless", []).append(arena.lost(outcome.score, alone.score))
    return figures


def claims(arena):
    """Pay as a multiple of the same seller's honest pay, when three sellers each scale or claim falsely."""
    kinds, rows = cheats.CLAIMS, arena.parts
    sellers = [cheat(own, arena.rng())[0] for cheat, own in zip(kinds.values(), rows, strict=False)]
    shares, fair = arena.trade([*sellers, *map(honest, rows[len(kinds) :])]).shares, arena.honestly.shares
    return {f"claim: {name}": [[shares[seat], fair[seat]]] for seat, name in enumerate(kinds)}


def cheating(name, cheat, arena):
    """What all the last seller's keys earn, beside its honest share."""
    last = arena.setting.sellers - 1
    return {name: [[arena.with_last(cheat).shares[last:].sum(), arena.honestly.shares[last]]]}


def ladder(name, levels, spoil, arena):
    """The rank correlation of pay with data that gets worse by `levels`."""
    levels = np.interp(np.linspace(0, 1, arena.setting.sellers), np.linspace(0, 1, len(levels)), levels)
    levels = arena.rng().permutation(levels)
    shares = arena.trade(map(honest, spoil(arena, levels))).shares
    return {f"rank: {name}": [-spearmanr(levels, shares).statistic if np.ptp(shares) else 0.0]}


def fewer_rows(arena, halvings):
    """As many rows in all as usual, dealt out in sizes that halve by these levels."""
    parts = 0.5**halvings
    return arena.deal((parts / parts.mean() * arena.setting.rows).astype(int).tolist())


def noisy_inputs(arena, levels):
    """Gaussian noise of these multiples of the inputs' deviation."""
    rng, parts = arena.rng(), zip(arena.parts, levels.tolist(), strict=True)
    return [replace(p, x=p.x + level * p.x.std() * rng.standard_normal(p.x.shape, np.float32)) for p, level in parts]


def noisy_labels(arena, levels):
    """These parts of the labels, replaced by labels of other rows."""
    rng, parts = arena.rng(), zip(arena.parts, levels, strict=True)
    return [replace(p, y=np.where(rng.random(len(p)) < level, rng.permutation(p.y), p.y)) for p, level in parts]


def only_holder(arena):
    """The pay of the only seller that has a class, as a multiple of the mean."""
    *others, holder = arena.parts
    if arena.world.bundle.spec.graph.outputs < 3:
        return {}
    held = holder.y[arena.seed]
    shares = arena.trade(map(honest, [*(part.take(part.y != held) for part in others), holder])).shares
    return {"only holder of a class": [shares[-1] * len(shares)]}


def ten_times(arena):
    """The pay of a seller with ten times the rows, as a multiple of the others' mean."""
    sizes = np.array([1] * (arena.setting.sellers - 1) + [10])
    unit = min(arena.setting.rows, len(arena.world.pool) // sizes.sum())
    shares = arena.trade(map(honest, arena.deal((unit * sizes).tolist()))).shares
    return {"ten times the rows": [[shares[-1], shares[:-1].mean()]]}


def private(arena):
    """The pay of a private seller among plain ones, where the model can be trained privately."""
    return {} if unsupported(arena.world.bundle.spec.graph) else cheating("private seller", cheats.private, arena)


def leak(arena):
    """How well the final model's losses tell steering rows from pricing rows, as an AUC: 0.5 is not at all."""
    bundle, figures = arena.world.bundle, {}
    for name, parts in {"all sellers": arena.parts, "two sellers": arena.parts[:2]}.items():
        *_, (state, _) = play(arena.start, list(map(honest, parts)), arena.setting.rounds, arena.seed)
        outputs = Probe(state.best, bundle.validation.x, "cpu").outputs()
        losses = SteeringLoss(bundle.spec, bundle.validation).rows(outputs).numpy()
        pairs = len(bundle.pricing) * len(bundle.steering)
        figures[f"leak: {name}"] = [mannwhitneyu(losses[bundle.pricing], losses[bundle.steering]).statistic / pairs]
    return figures


TRIALS = {
    "equal": equal,
    "model": model,
    "worthless": worthless,
    "claims": claims,
    "rows": partial(ladder, "rows", [0, 4], fewer_rows),
    "input noise": partial(ladder, "input noise", [0, 2], noisy_inputs),
    "label noise": partial(ladder, "label noise", [0, 0.6], noisy_labels),
    "only holder": only_holder,
    "ten times": ten_times,
    "private": private,
    "leak": leak,
    "tenth": partial(cheating, "a tenth of the rows, repeated", cheats.tenth_repeated),
    **{name: partial(cheating, f"effort: {name}", cheat) for name, cheat in cheats.EFFORT.items()},
}
