"""Shapley values and their covariance from pairs of coalitions that were scored on slices of the rows.

The Shapley values of an additive game are known in closed form. So one is fitted to all slices, another to each slice's
residuals, and only what remains is estimated by averaging. A pair's residual comes from fits that left it out, so a
poor fit costs precision, not correctness.

A pair's gap is v(smaller) - v(larger). `gaps` has shape (slices, pairs, 2): the gap on the slice, and half the
difference between the gaps on the slice's two halves. The second measures the noise that the choice of rows puts in the
first.
"""

from dataclasses import dataclass

import numpy as np

from trainer.valuation.design import Stratum

_CHUNK = 1 << 20  # memberships handled at once
_PENALTIES = np.array([1e-3, 0.1, 1, 5, 20, 100, 1e4])  # ridge penalties, as a number of observations
_POWERS = (1, 0, 2)  # a seller's effect is a sum of these powers of 1 / size + 1 / (n - size)


@dataclass(frozen=True)
class ShapleyEstimate:
    """Estimated Shapley values less their mean, which is known exactly, and the covariance of their errors."""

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
    rotated = features @ axes
    moments, squares = rotated.mT @ targets, np.square(rotated)
    shrink = 1 / (spectrum[..., None] + _PENALTIES * spectrum.mean() / len(weight))
    held_out_errors = (targets[..., :1] - rotated @ (shrink * moments[..., :1])) / (1 - squares @ shrink)
    errors = np.square(held_out_errors).sum((0, 1)) + np.finfo(float).tiny
    penalty_weights = (errors.min() / errors) ** min(targets[..., 0].size / 2, 200)
    shrink = shrink @ (penalty_weights / penalty_weights.sum())[:, None]
    return axes @ (shrink * moments), squares @ shrink


def _student_factor(concentration: float) -> float:
    """Roughly Student's t correction for a variance that is estimated from 1 / `concentration` terms."""
    return 1 + 2.5 * concentration


class PairRegression:
    """The regression of gaps on the sellers' memberships, for the pairs drawn so far.

    `members` is (slices drawn, pairs, sellers), with each slice's pairs ordered by stratum, `counts` of each. `slices`
    is the number of slices that the validation set has in all.
    """

    def __init__(self, strata: list[Stratum], counts: np.ndarray, members: np.ndarray, slices: int) -> None:
        self.members, self.n, self.slices = members, members.shape[-1], slices
        self.stratum = np.repeat(np.arange(len(strata)), counts)
        self.pair_weight = (np.array([stratum.weight for stratum in strata]) / counts)[self.stratum]
        self.unseen = (1 - counts / np.array([stratum.pairs for stratum in strata]))[self.stratum]
        self.uneven = np.array([s.unevenness(len(members), k) for s, k in zip(strata, counts, strict=True)])
        weight = self.pair_weight * (self.unseen + 0.05)
        self.weight = weight / weight.mean()
        self.step = max(1, _CHUNK // members[0].size)
        pairs = min(len(members), self.step) * members.shape[1]
        self.powers = _POWERS[: 1 if self.n > 128 else max(1, pairs // (8 * self.n))]
        # Across many slices, the effects of interactions between two sellers average out. With one slice they do not,
        # so they are fitted too, if there are enough draws.
        fits_interactions = slices == 1 and self.n <= 24 and pairs >= self.n**2 * 0.75
        self.interactions = np.triu_indices(self.n if fits_interactions else 0, 1)
        self.of_stratum = np.eye(len(strata))[self.stratum]
        # Each stratum gets an intercept, which adds nothing to any value. The stratum of size n / 2 gets none: it lists
        # each pair from one side only, so an intercept there would shift the values.
        self.levels = self.of_stratum * [2 * stratum.sizes[0] < self.n for stratum in strata]
        self.value_per_effect = np.array(
            [self._effect(np.arange(1, self.n), power).mean() / 2 for power in self.powers]
        )

    def _effect(self, sizes: np.ndarray, power: int) -> np.ndarray:
        """How a seller's effect scales with the coalition's size, relative to a coalition of size sqrt(n)."""
        typical = self.n**0.5
        return (typical * (self.n - typical) / (sizes * (self.n - sizes))) ** power

    def _features(self, chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        """Centred memberships, and the features of the fit to all slices."""
        members = self.members[chunk].astype(float)
        sizes = members @ np.ones((self.n, 1))
        centred = members - sizes / self.n
        levels = np.broadcast_to(self.levels, (len(members), *self.levels.shape))
        first, second = self.interactions
        inside, outside = members / sizes, (1 - members) / (self.n - sizes)
        interactions = self.n * (inside[..., first] * inside[..., second] - outside[..., first] * outside[..., second])
        main_effects = (centred * self._effect(sizes, power) for power in self.powers)
        return centred, np.concatenate([*main_effects, interactions, levels], -1)

    def _values(self, coefficients: np.ndarray) -> np.ndarray:
        """Shapley values, up to a constant, of the game with these coefficients on the features."""
        n, sizes = self.n, np.arange(1, self.n)
        main_effects, interactions, _ = np.split(
            coefficients[:, 0], np.cumsum([len(self.powers) * n, len(self.interactions[0])])
        )
        value_per_interaction = n * ((sizes - 1) / sizes**2).sum() / ((n - 1) * (n - 2))
        by_seller = sum(np.bincount(side, interactions, n) for side in self.interactions)
        return self.value_per_effect @ main_effects.reshape(-1, n) + value_per_interaction * by_seller

    def _fit_all(self, features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = (array.reshape(1, -1, array.shape[-1]) for array in (features, targets))
        coefficients, leverage = _ridge(*flat, np.tile(self.weight, len(targets)))  # type: ignore[call-arg]
        return coefficients[0], leverage.reshape(len(targets), -1, 1)

    def slope(self, gaps: np.ndarray, others: np.ndarray) -> float:
        """The control variate's coefficient: the slope of the residuals of `gaps` on those of `others`."""
        _, features = self._features(slice(self.step))
        both = np.stack([gaps[: self.step, :, 0], others[: self.step, :, 0]], -1)
        residuals = (both - features @ self._fit_all(features, both)[0]) * np.sqrt(self.weight)[:, None]
        products = (residuals * residuals[..., 1:]).sum((0, 1))
        return float(np.clip(products[0] / (products[1] or 1), 0, 1.2))

    def estimate(self, gaps: np.ndarray) -> ShapleyEstimate:
        """The Shapley values and their covariance, from the gaps of the drawn pairs."""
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
                values[chunk] += self.value_per_effect[0] * own.mT
                kept, own_leverage = kept * (1 - leverage), leverage.mean()
            left_out = residuals / kept
            blend = residuals + self.unseen[:, None] * (left_out - residuals)  # extrapolate only to undrawn pairs
            values[chunk] += (self.pair_weight[:, None] * blend).mT @ centred
            scale = self.pair_weight * np.sqrt(self._variance_left(left_out, own_leverage))
            terms = (scale[:, None] * left_out[..., :1] * centred).reshape(-1, n)
            covariance += terms.T @ terms / drawn**2
            sizes[chunk] = np.square(scale * left_out[..., 0])
        covariance *= _student_factor(np.square(sizes).sum() / (sizes.sum() ** 2 or 1))
        values -= values.mean(-1, keepdims=True)
        between_slices = values[:, 1].T @ values[:, 1] / drawn * _student_factor(1 / drawn)
        covariance += (1 / drawn - 1 / self.slices) * between_slices
        return ShapleyEstimate(values[:, 0].mean(0), covariance)

    def _variance_left(self, left_out: np.ndarray, own_leverage: float) -> np.ndarray:
        """For each pair, the fraction of its squared residual that counts as error in the values.

        A residual has two sources. Noise from the rows averages out over a slice's pairs. The coalition's own deviation
        from the fit cancels to the extent that the slices together draw every pair equally often.
        """
        whole, of_rows = (self.of_stratum.T @ np.square(left_out).sum(0)).T
        noise = np.minimum(of_rows / (whole + np.finfo(float).tiny + of_rows * 1e-9), 1)
        shared = (1 - noise) * (1 - own_leverage)
        counted_between_slices = noise * (1 - len(self.members) / self.slices)
        alone = np.maximum(1 - shared - counted_between_slices, 0)
        return alone[self.stratum] * self.unseen + (shared * self.uneven)[self.stratum]
