"""Which updates enter the average, and with what coefficient. docs/valuation.md gives each guard's rule.

A guard measures an update against its peers, and does nothing where they show no clear signal. Each comparison gives a
margin in units of what rounding could change: above 1 it holds on every machine, below -1 on none, and in between a
member follows the proposer. `min` of margins is "and", `max` is "or".
"""

import math
from collections.abc import Mapping
from functools import cached_property
from statistics import median

import numpy as np

from trainer.base.tensors import Weights
from trainer.round.averaging import MOST_OVER_MEDIAN, norm, sample_weights
from trainer.round.probe import BLOWN_UP, Look, Probe, advantage
from trainer.round.sketch import SHORTEST_PIECE, beyond, directions, kinship, sketch
from trainer.round.state import Record, State
from trainer.round.verdict import WHOLE, Finding, Verdict
from trainer.task.update import Update

OVERSIZED = 10_000  # times the median length
CLIPPED_TO = math.sqrt(2)  # the length that twice the median's steps would give
FAR_BELOW = 0.25  # of the median seller's figure
NEWCOMER_NOVELTY = 0.5  # of the median seller's, until one of a seller's updates has been used
LIKE_NOISE, LIKE_PERTURBED = 1.6, 2.5  # kinship of an update, and of its difference from one that is near
NEAR = 0.2  # radians between two updates' effects on the predictions
NEAR_OF_USUAL = 0.4  # of that angle between other sellers
TINY = 0.015  # of an update's length
MOST_ALIKE, MOST_PEERS = 4, 16  # compared with one suspected copy
CLEARLY = 3  # standard errors
CONFIDENT = 0.9
HARM = 0.15  # of the model's skill

Findings = dict[int, tuple[Finding, ...]]


def screen(
    state: State, updates: Mapping[int, Update], seed: int, proposed: Verdict | None
) -> tuple[dict[int, int], Findings]:
    """The coefficients of the updates that are kept, and what was found of each update."""
    if not (updates and state.spec.valuation.guards):
        weights = sample_weights(updates, {})
        return {seat: max(1, round(WHOLE * weight)) for seat, weight in weights.items()}, {}
    screening = _Screening(state, updates, seed, proposed)
    for guard in (
        screening.drop_by_length,
        screening.drop_stale,
        screening.clip,
        screening.drop_copies,
        screening.drop_unproven,
        screening.drop_harmful,
        screening.cap,
    ):
        if screening.kept:
            guard()
    factors = screening.factors()
    return {seat: max(1, round(WHOLE * factor)) for seat, factor in factors.items()}, screening.findings


def _over(value: float, threshold: float, rounding: float = 0.0) -> float:
    return (value - threshold) / (rounding or 1e-3 * abs(threshold) + 1e-12)


class _Screening:
    def __init__(self, state: State, updates: Mapping[int, Update], seed: int, proposed: Verdict | None) -> None:
        self.state, self.updates, self.seed, self.proposed = state, updates, seed, proposed
        self.kept = sorted(updates)
        self.findings: Findings = {}
        self.lengths = {seat: norm(self._learned(seat)) for seat in self.kept}
        self.new: dict[int, np.ndarray] = {}  # sketches without the earlier global steps
        self.fresh: dict[int, float] = {}  # the margin by which an update is not noise
        self.clips: dict[int, float] = {}
        self.skills: dict[int, float] = {}  # of the seller's own model

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.state, {seat: self.updates[seat] for seat in self.kept}, self.seed)

    @cached_property
    def now(self) -> Look:
        return next(self.probe.looks([{}]))

    def drop_by_length(self) -> None:
        for seat in list(self.kept):
            self._drop(seat, Finding.EMPTY, -math.inf if self.lengths[seat] else math.inf)
        usual = median([self.lengths[seat] for seat in self.kept] or [0])
        for seat in list(self.kept):
            self._drop(seat, Finding.OVERSIZED, _over(self.lengths[seat] / usual, OVERSIZED))

    def drop_stale(self) -> None:
        """Without the earlier global steps a replay leaves little, and noise leaves nothing that any peer shares."""
        seats, steps = list(self.kept), self.state.steps
        whole = directions(np.stack([sketch(self._learned(seat), self.state.scorer.secret) for seat in seats]))
        # In few dimensions the steps soon span everything, and chance looks like kinship.
        new = beyond(whole, steps) if whole.shape[1] > 8 * len(steps) else whole
        self.new = dict(zip(seats, new, strict=True))
        novelty, kin = np.linalg.norm(new, axis=1).tolist(), kinship(new).tolist()
        usual_novelty, usual_kin = median(novelty), median(kin)
        noise_shows = whole.shape[1] >= 2 * SHORTEST_PIECE and len(seats) > 2
        for seat, own_novelty, own_kin in zip(seats, novelty, kin, strict=True):
            least = (FAR_BELOW if self.state.records.get(seat, Record()).used else NEWCOMER_NOVELTY) * usual_novelty
            replay = min(_over(usual_novelty, FAR_BELOW), _over(least, own_novelty))
            self.fresh[seat] = _over(own_kin, LIKE_NOISE) if noise_shows else math.inf
            noise = min(
                -self.fresh[seat],
                _over(FAR_BELOW * (usual_kin - 1), abs(own_kin - 1)),
                _over(usual_kin, 2 * LIKE_NOISE),
            )
            if not self._drop(seat, Finding.REPLAY, replay):
                self._drop(seat, Finding.NOISE, noise)

    def clip(self) -> None:
        """An update far over the median's length is cut well below the limit, so that going over it does not pay.

        An honest update's length grows with its steps, to a power of 1/4 to 3/4. That checks the samples it claims.
        """
        steps = {seat: self.state.spec.training.steps(self.updates[seat].samples) for seat in self.kept}
        usual, usual_steps = median(self.lengths[seat] for seat in self.kept), median(steps.values())
        for seat in self.kept:
            length, work = self.lengths[seat] / usual, steps[seat] / usual_steps
            scaled = self._note(seat, Finding.SCALED, _over(length, MOST_OVER_MEDIAN * max(work, 1) ** 0.75))
            clipped = scaled or self._note(seat, Finding.CLIPPED, _over(length, MOST_OVER_MEDIAN))
            self.clips[seat] = CLIPPED_TO / length if clipped else 1.0
            if work > MOST_OVER_MEDIAN:
                self._note(seat, Finding.OVERCLAIMED, _over(min(work**0.25, MOST_OVER_MEDIAN), length))

    def drop_copies(self) -> None:
        """A copy changes the predictions as its original does, and what sets it apart is either tiny or noise."""
        seats, effects = list(self.kept), []
        for seat, own in zip(seats, self.probe.looks([{seat: self.clips[seat]} for seat in seats]), strict=True):
            self.skills[seat] = own.skill
            effects.append(sketch({"outputs": own.outputs - self.now.outputs}, self.state.scorer.secret))
        if len(seats) < 2:
            return
        units = directions(np.stack(effects))
        angles = np.sqrt(np.maximum(2 - 2 * units @ units.T, 0))
        pairs = angles[np.triu_indices(len(seats), 1)]
        # With few parameters, two honest updates can lie close together by chance.
        unlikely = (1e-3 / len(pairs)) ** (2 / self.state.spec.graph.parameters)
        near = min(NEAR, min(NEAR_OF_USUAL, unlikely) * float(np.quantile(pairs, 0.75)))
        for index, seat in enumerate(seats):
            alike = {
                other: margin
                for other, angle in zip(seats[:index], angles[index].tolist(), strict=False)
                if (margin := _over(near, angle, 1e-3 * near + 1e-5)) >= -1 and other in self.kept
            }
            margins = (min(alike[other], self._same_but_for_noise(seat, other)) for other in list(alike)[:MOST_ALIKE])
            self._drop(seat, Finding.COPY, max(margins, default=-math.inf))

    def _same_but_for_noise(self, seat: int, other: int) -> float:
        """Honest sellers with data of one kind are alike too, but their difference has kinship with their peers."""
        pair = directions(np.stack([self.new[seat], self.new[other]]))
        differences = pair - (pair[0] @ pair[1]) * pair[::-1]
        tiny = _over(TINY, float(np.linalg.norm(differences[0])))
        peers = [self.new[peer] for peer in self.kept if peer not in (seat, other)][:MOST_PEERS]
        if not peers or pair.shape[1] < 2 * SHORTEST_PIECE:
            return tiny
        return max(tiny, _over(LIKE_PERTURBED, min(kinship(np.stack([each, *peers]))[0] for each in differences)))

    def drop_unproven(self) -> None:
        """A seller whose own model has no skill, or whose record is bad, must show that it helps the others.

        One whose update is too long must at least do no clear harm.
        """
        doubts = self._doubts()
        suspects = [seat for seat in self.kept if self.state.records.get(seat, Record()).suspect]
        scaled = [seat for seat in self.kept if Finding.SCALED in self.findings.get(seat, ())]
        doubted = [seat for seat in self.kept if doubts[seat] >= -1 or seat in suspects or seat in scaled]
        if not doubted:
            return
        factors = self.factors()
        others = {seat: factor for seat, factor in factors.items() if seat not in doubted}
        mixes = [mix for seat in doubted for mix in ({seat: 1.0}, others | {seat: factors[seat]})]
        looks = self.probe.looks([others, *mixes])
        without = next(looks).losses
        for seat in doubted:
            own, gain = next(looks), advantage(next(looks).losses, without)
            helps, harms = _over(gain, CLEARLY, 0.1), _over(-gain, CLEARLY, 0.1)
            informed = _over(advantage(own.losses, self.probe.ignorant), CLEARLY, 0.1)
            # The only seller of a class has no skill alone either, but it is sure of itself, and it helps.
            excused = min(_over(own.confidence, CONFIDENT), max(helps, informed if self.probe.classifies else -2))
            if self._drop(seat, Finding.USELESS, min(doubts[seat], -excused)):
                continue
            if seat in suspects:
                self._drop(seat, Finding.SUSPECT, -min(helps, self.fresh[seat]))
            elif seat in scaled:
                self._drop(seat, Finding.HARMFUL, harms)

    def _doubts(self) -> dict[int, float]:
        """The margin by which each seller's own model has no skill while its peers' have."""
        clipped = [seat for seat in self.kept if self.clips[seat] < 1]  # clipping would hide what they have learnt
        for seat, own in zip(clipped, self.probe.looks([{seat: 1.0} for seat in clipped]), strict=True):
            self.skills[seat] = own.skill
        rounding, usual = self.probe.rounding, median(self.skills[seat] for seat in self.kept)
        telling = _over(usual, self.probe.noise, rounding)
        return {
            seat: math.inf if skill == BLOWN_UP else min(telling, _over(FAR_BELOW * usual, skill, rounding))
            for seat, skill in self.skills.items()
        }

    def drop_harmful(self) -> None:
        """While the average is much worse than the round's model, drop updates whose absence repairs much of that."""
        rounding, much = self.probe.rounding, max(self.probe.noise, HARM * abs(self.now.skill))
        while len(self.kept) > 1:
            factors = self.factors()
            skill = next(self.probe.looks([factors])).skill
            if (damaged := _over(self.now.skill - skill, much, rounding)) < -1:
                return
            rests = [
                {s: f / max(1 - left, 1e-9) for s, f in factors.items() if s != seat} for seat, left in factors.items()
            ]
            repairs = {seat: rest.skill - skill for seat, rest in zip(factors, self.probe.looks(rests), strict=True)}
            best = max(repairs.values())
            margins = {
                seat: min(damaged, _over(repair, max(much, best / 2), rounding)) for seat, repair in repairs.items()
            }
            if not sum(self._drop(seat, Finding.HARMFUL, margin) for seat, margin in margins.items()):
                return

    def cap(self) -> None:
        usual = median(self.updates[seat].samples for seat in self.kept)
        for seat in self.kept:
            if Finding.OVERCLAIMED not in self.findings.get(seat, ()):
                self._note(
                    seat,
                    Finding.CAPPED,
                    math.inf if self.updates[seat].samples > MOST_OVER_MEDIAN * usual else -math.inf,
                )

    def factors(self) -> dict[int, float]:
        caps = {seat: (*self.findings.get(seat, ()), Finding.CAPPED) for seat in self.kept}
        weights = sample_weights({seat: self.updates[seat] for seat in self.kept}, caps)
        return {seat: weight * self.clips[seat] for seat, weight in weights.items()}

    def _learned(self, seat: int) -> Weights:
        return {name: self.updates[seat].delta[name] for name in self.state.spec.graph.learned}

    def _note(self, seat: int, finding: Finding, margin: float) -> bool:
        holds = margin > 0
        if self.proposed is not None and abs(margin) <= 1:
            holds = finding in self.proposed.findings.get(seat, ())
        if holds:
            self.findings[seat] = (*self.findings.get(seat, ()), finding)
        return holds

    def _drop(self, seat: int, finding: Finding, margin: float) -> bool:
        if dropped := self._note(seat, finding, margin):
            self.kept.remove(seat)
        return dropped
