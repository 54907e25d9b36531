"""Shapley values and their covariance from pairs of coalitions that were scored on slices of the rows.

Additive games have known values. One is fitted to all slices and another to what is left in each, and only the rest is
averaged. A pair's residual comes from fits that left it out, so a poor fit costs precision, not correctness.

Gaps come as (slices, pairs, 2): v(smaller) - v(larger) on the slice, and half the difference between that gap on the
slice's two halves. The second has the noise that the choice of rows puts in the first, and nothing else.
"""

from dataclasses import dataclass

import numpy as np

from trainer.valuation.design import Stratum

_CHUNK = 1 << 20  # memberships handled at once
_PENALTIES = np.array([1e-3, 0.1, 1, 5, 20, 100, 1e4])  # in pairs' worth of evidence
_POWERS = (1, 0, 2)  # a seller's effect is a sum of these powers of 1 / size + 1 / (n - size)


@dataclass(frozen=True)
class Estimate:
    """Values less their mean, which is known exactly."""

    values: np.ndarray
    covariance: np.ndarray


def _ridge(features: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and leverages of a batch of weighted fits: (batch, pairs, features) to (batch, pairs, targets).

    Penalties are blended by how well they predict the first target of left-out pairs. Choosing one outright would let
    a rounding error on another machine change the result by a step.
    """
    root = np.sqrt(weight)[:, None]
    features, targets = features * root, targets * root
    spectrum, axes = np.linalg.eigh(features.mT @ features)
    turned = features @ axes
    moments, squares = turned.mT @ targets, np.square(turned)
    shrink = 1 / (spectrum[..., None] + _PENALTIES * spectrum.mean() / len(weight))
    misses = (targets[..., :1] - turned @ (shrink * moments[..., :1])) / (1 - squares @ shrink)
    errors = np.square(misses).sum((0, 1)) + np.finfo(float).tiny
    votes = (errors.min() / errors) ** min(targets[..., 0].size / 2, 200)
    shrink = shrink @ (votes / votes.sum())[:, None]
    return axes @ (shrink * moments), squares @ shrink


def _widening(concentration: float) -> float:
    """About Student's factor for a variance that rests, in effect, on 1 / `concentration` terms."""
    return 1 + 2.5 * concentration


class Analysis:
    """For slices that each hold `counts` pairs of each stratum, in that order, out of `slices` in all."""

    def __init__(self, strata: list[Stratum], counts: np.ndarray, members: np.ndarray, slices: int) -> None:
        self.members, self.n, self.slices = members, members.shape[-1], slices
        self.stratum = np.repeat(np.arange(len(strata)), counts)
        self.share = (np.array([stratum.weight for stratum in strata]) / counts)[self.stratum]
        self.unseen = (1 - counts / np.array([stratum.pairs for stratum in strata]))[self.stratum]
        self.uneven = np.array([s.unevenness(len(members), k) for s, k in zip(strata, counts, strict=True)])
        weight = self.share * (self.unseen + 0.05)
        self.weight = weight / weight.mean()
        self.step = max(1, _CHUNK // members[0].size)
        pairs = min(len(members), self.step) * members.shape[1]
        self.powers = _POWERS[: 1 if self.n > 128 else max(1, pairs // (8 * self.n))]
        # With one slice no other draws cancel what sellers do in twos, so that is fitted too once there is evidence.
        self.twos = np.triu_indices(self.n if slices == 1 and self.n <= 24 and pairs >= self.n**2 * 0.75 else 0, 1)
        self.of_stratum = np.eye(len(strata))[self.stratum]
        # The middle stratum lists each pair from one side only, so a constant there is not worth nothing.
        self.levels = self.of_stratum * [2 * stratum.sizes[0] < self.n for stratum in strata]
        self.worth = np.array([self._effect(np.arange(1, self.n), power).mean() / 2 for power in self.powers])

    def _effect(self, sizes: np.ndarray, power: int) -> np.ndarray:
        typical = self.n**0.5
        return (typical * (self.n - typical) / (sizes * (self.n - sizes))) ** power

    def _features(self, chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        """Centred memberships, and the features of the fit to all slices."""
        members = self.members[chunk].astype(float)
        sizes = members @ np.ones((self.n, 1))
        centred = members - sizes / self.n
        levels = np.broadcast_to(self.levels, (len(members), *self.levels.shape))
        first, second = self.twos
        inside, outside = members / sizes, (1 - members) / (self.n - sizes)
        twos = self.n * (inside[..., first] * inside[..., second] - outside[..., first] * outside[..., second])
        ones = (centred * self._effect(sizes, power) for power in self.powers)
        return centred, np.concatenate([*ones, twos, levels], -1)

    def _values(self, coefficients: np.ndarray) -> np.ndarray:
        """Shapley values, up to a constant, of the game with these coefficients on the features."""
        n, sizes = self.n, np.arange(1, self.n)
        ones, twos, _ = np.split(coefficients[:, 0], np.cumsum([len(self.powers) * n, len(self.twos[0])]))
        worth_of_two = n * ((sizes - 1) / sizes**2).sum() / ((n - 1) * (n - 2))
        return self.worth @ ones.reshape(-1, n) + worth_of_two * sum(np.bincount(side, twos, n) for side in self.twos)

    def _fit_all(self, features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = (array.reshape(1, -1, array.shape[-1]) for array in (features, targets))
        coefficients, leverage = _ridge(*flat, np.tile(self.weight, len(targets)))  # type: ignore[call-arg]
        return coefficients[0], leverage.reshape(len(targets), -1, 1)

    def slope(self, gaps: np.ndarray, others: np.ndarray) -> float:
        """The multiple of another game that best explains what no additive game does."""
        _, features = self._features(slice(self.step))
        both = np.stack([gaps[: self.step, :, 0], others[: self.step, :, 0]], -1)
        residuals = (both - features @ self._fit_all(features, both)[0]) * np.sqrt(self.weight)[:, None]
        products = (residuals * residuals[..., 1:]).sum((0, 1))
        return float(np.clip(products[0] / (products[1] or 1), 0, 1.2))

    def estimate(self, gaps: np.ndarray) -> Estimate:
        n, drawn = self.n, len(gaps)
        values, covariance, sizes = np.zeros((drawn, 2, n)), np.zeros((n, n)), np.zeros(gaps.shape[:2])
        for first in range(0, drawn, self.step):
            chunk = slice(first, first + self.step)
            centred, features = self._features(chunk)
            residuals = gaps[chunk].copy()
            kept, own_leverage = np.ones_like(residuals[..., :1]), 0.0
            if first == 0:  # later chunks are left out of this fit altogether
                common, leverage = self._fit_all(features, residuals[..., :1])
                kept -= leverage
            residuals[..., :1] -= features @ common
            values[chunk, 0] = self._values(common)
            if drawn > 1 and 2 * gaps.shape[1] >= n:
                own, leverage = _ridge(features[..., :n], residuals, self.weight)
                residuals -= features[..., :n] @ own
                values[chunk] += self.worth[0] * own.mT
                kept, own_leverage = kept * (1 - leverage), leverage.mean()
            left_out = residuals / kept
            blend = residuals + self.unseen[:, None] * (left_out - residuals)  # pairs that were seen need no guess
            values[chunk] += (self.share[:, None] * blend).mT @ centred
            scale = self.share * np.sqrt(self._variance_left(left_out, own_leverage))
            terms = (scale[:, None] * left_out[..., :1] * centred).reshape(-1, n)
            covariance += terms.T @ terms / drawn**2
            sizes[chunk] = np.square(scale * left_out[..., 0])
        covariance *= _widening(np.square(sizes).sum() / (sizes.sum() ** 2 or 1))
        values -= values.mean(-1, keepdims=True)
        between_slices = values[:, 1].T @ values[:, 1] / drawn * _widening(1 / drawn)
        covariance += (1 / drawn - 1 / self.slices) * between_slices
        return Estimate(values[:, 0].mean(0), covariance)

    def _variance_left(self, left_out: np.ndarray, own_leverage: float) -> np.ndarray:
        """For each pair, the part of its squared residual that is error in the values.

        What the rows add to a residual averages out over a slice's pairs. What belongs to the coalition itself
        cancels as far as the slices between them draw every pair equally often.
        """
        whole, of_rows = (self.of_stratum.T @ np.square(left_out).sum(0)).T
        noise = np.minimum(of_rows / (whole + np.finfo(float).tiny + of_rows * 1e-9), 1)
        shared = (1 - noise) * (1 - own_leverage)
        counted_between_slices = noise * (1 - len(self.members) / self.slices)
        alone = np.maximum(1 - shared - counted_between_slices, 0)
        return alone[self.stratum] * self.unseen + (shared * self.uneven)[self.stratum]
