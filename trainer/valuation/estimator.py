"""Shapley values and their covariance from pairs of coalitions that were scored on slices of the rows.

Additive games have known values. One is fitted to all slices and another to what is left in each, and only the rest is
averaged. A pair's residual comes from fits that left it out, so a poor fit costs precision but adds no bias.
"""

from dataclasses import dataclass

import numpy as np

from trainer.valuation.design import Stratum

_CHUNK = 1 << 20  # memberships handled at once
_PENALTIES = np.array([1e-3, 0.03, 0.3, 1, 3, 10, 30, 100, 1e4])  # in pairs' worth of evidence
_POWERS = (1, 0, 2)  # a seller's effect is a sum of these powers of 1 / size + 1 / (n - size)


@dataclass(frozen=True)
class Estimate:
    """Values less their mean, which is known exactly."""

    values: np.ndarray
    covariance: np.ndarray


def _ridge(features: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and leverages of a batch of weighted fits, under the penalty that predicts left-out pairs best."""
    root = np.sqrt(weight)
    features, target = features * root[:, None], (target * root)[..., None]
    spectrum, axes = np.linalg.eigh(features.mT @ features)
    turned = features @ axes
    shrink = 1 / (spectrum[..., None] + _PENALTIES * spectrum.mean() / len(weight))
    coefficients = shrink * (turned.mT @ target)
    leverage = np.square(turned) @ shrink
    best = np.square((target - turned @ coefficients) / (1 - leverage)).sum((0, 1)).argmin()
    return (axes @ coefficients[..., best, None])[..., 0], leverage[..., best]


class Analysis:
    """For slices that each hold `counts` pairs of each stratum, in that order."""

    def __init__(self, strata: list[Stratum], counts: np.ndarray, members: np.ndarray) -> None:
        self.members, self.n = members, members.shape[-1]
        self.stratum = np.repeat(np.arange(len(strata)), counts)
        self.share = np.array([stratum.weight for stratum in strata])[self.stratum] / counts[self.stratum]
        self.unseen = 1 - (counts / np.array([stratum.pairs for stratum in strata]))[self.stratum]
        weight = self.share * (self.unseen + 0.05)
        self.weight = weight / weight.mean()
        self.step = max(1, _CHUNK // members[0].size)
        pairs = min(len(members), self.step) * members.shape[1]
        self.powers = _POWERS[: 1 if self.n > 128 else max(1, pairs // (8 * self.n))]
        # The middle stratum lists each pair from one side only, so a constant there is not worth nothing.
        self.levels = np.eye(len(strata))[self.stratum] * [2 * stratum.sizes[0] < self.n for stratum in strata]
        sizes = np.arange(1, self.n)
        self.worth = np.array([self._effect(sizes, power).mean() / 2 for power in self.powers])

    def _effect(self, sizes: np.ndarray, power: int) -> np.ndarray:
        typical = self.n**0.5
        return (typical * (self.n - typical) / (sizes * (self.n - sizes))) ** power

    def _features(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centred memberships, and the features of the fit to all slices."""
        sizes = members.sum(-1, keepdims=True)
        centred = members - sizes / self.n
        levels = np.broadcast_to(self.levels, (len(members), *self.levels.shape))
        return centred, np.concatenate([*(centred * self._effect(sizes, power) for power in self.powers), levels], -1)

    def _fit_all(self, features: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = features.reshape(1, gaps.size, -1)
        coefficients, leverage = _ridge(flat, gaps.reshape(1, -1), np.tile(self.weight, len(gaps)))
        return coefficients[0], leverage.reshape(gaps.shape)

    def estimate(self, gaps: np.ndarray, slices: int) -> Estimate:
        """`gaps` holds v(smaller) - v(larger) for each pair of the slices that were drawn, out of `slices`."""
        n, drawn = self.n, len(gaps)
        values, within = np.zeros((drawn, n)), np.zeros((n, n))
        for first in range(0, drawn, self.step):
            chunk = slice(first, first + self.step)
            centred, features = self._features(self.members[chunk])
            kept = np.ones(centred.shape[:2])
            if first == 0:  # later chunks are left out of this fit altogether
                common, leverage = self._fit_all(features, gaps[chunk])
                kept -= leverage
            residual = gaps[chunk] - features @ common
            values[chunk] = self.worth @ common[: len(self.powers) * n].reshape(-1, n)
            if drawn > 1 and 2 * gaps.shape[1] >= n:
                own, leverage = _ridge(features[..., :n], residual, self.weight)
                residual -= (features[..., :n] @ own[..., None])[..., 0]
                values[chunk] += self.worth[0] * own
                kept *= 1 - leverage
            left_out = residual / kept
            mixed = self.share * (self.unseen * left_out + (1 - self.unseen) * residual)
            values[chunk] += (mixed[:, None] @ centred)[:, 0]
            terms = ((self.share * np.sqrt(self.unseen) * left_out)[..., None] * centred).reshape(-1, n)
            within += terms.T @ terms
        values -= values.mean(1, keepdims=True)
        covariance = within / (drawn * slices)
        if drawn < slices:  # the factor on the right is about Student's widening for a variance from few slices
            covariance += (1 / drawn - 1 / slices) * np.cov(values.T) * (1 + 2 / (drawn - 1))
        return Estimate(values.mean(0), covariance)
