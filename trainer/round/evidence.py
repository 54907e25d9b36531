"""From one round's measurement to each seller's credit. docs/valuation.md explains the method and its constants.

Two witnesses speak for an update: the steering rows, and the other sellers' updates. Each counts by its precision.
Every function here is continuous, so members whose arithmetic differs a little get credits that differ a little.
"""

from collections.abc import Sequence

import numpy as np

from trainer.pay.standing import Credit, Evidence, middle
from trainer.round.measurement import Measurement

PEER_PRECISION = 30  # a cosine between two updates is known to about one part in this
UNRELATED, SAME_ROWS = 0.2, 0.7  # correlations of two updates' own noise: by chance, and for one data set trained twice
ALIKE = 0.05  # directions whose cosine is within this of 1 are as good as equal


def weigh(measured: Measurement, seats: Sequence[int]) -> Evidence:
    """The evidence of a round whose measured updates came from `seats`."""
    cost = costs(measured)
    slopes, errors = measured.slopes / cost, measured.slope_errors / cost
    hopeful = np.maximum(slopes + errors, 0) + 1e-30  # junk has no say in what is typical
    cosines = _cosines(measured.products)
    usual_cosine, kinship = _kinship(cosines, hopeful)
    copies = kinship.sum(1)
    say = hopeful / copies

    by_rows, rows_precision, clear = _from_rows(slopes, errors, say)
    agreement = _agreement(cosines, say * (1 - kinship))
    usual_agreement = max(_mean(agreement, say), 0)
    by_peers, peers_precision = (clear * PEER_PRECISION**2 * usual_agreement * x for x in (agreement, usual_agreement))
    discount = _noise_discount(agreement, usual_agreement) * _novelty_discount(measured.novelties, say)

    # Where all updates point alike, as from random weights, a poor one does nearly as well as a good one.
    distinctness = 1 - usual_cosine
    telling = (distinctness + ALIKE) ** 2
    usefulness = telling * discount * (by_rows * slopes + by_peers)
    error = telling * discount * np.hypot(by_rows * errors, np.sqrt(peers_precision))
    columns = zip(seats, usefulness.tolist(), error.tolist(), (distinctness * copies).tolist(), strict=True)
    return Evidence(
        weight=telling * (rows_precision + peers_precision),
        distinctness=distinctness,
        credits={seat: Credit(usefulness=own, error=error, copies=copies) for seat, own, error, copies in columns},
    )


def costs(measured: Measurement) -> np.ndarray:
    """What it takes to move along each direction: its change of the outputs and of the weights, in equal parts.

    By the outputs alone, longer training would always look better, and by the weights alone, shorter.
    """
    beyond = measured.products.diagonal().clip(min=1e-4)
    return np.sqrt(measured.curvatures / np.median(measured.curvatures / beyond) + beyond)


def _cosines(products: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(products.diagonal().clip(min=1e-4))  # of a replay, only rounding is left
    cosines = products / lengths / lengths[:, None]
    np.fill_diagonal(cosines, 1)
    return cosines


def _kinship(cosines: np.ndarray, say: np.ndarray) -> tuple[float, np.ndarray]:
    """The usual cosine of two updates, and for each pair how far it seems to come from the same rows, from 0 to 1."""
    pairs = np.triu_indices(len(say), 1)
    usual = min(max(middle(cosines[pairs].tolist(), np.outer(say, say)[pairs].tolist()), 0), 1 - 1e-4)
    correlations = (cosines - usual) / (1 - usual)
    return usual, ((correlations - UNRELATED) / (SAME_ROWS - UNRELATED)).clip(0, 1)


def _from_rows(slopes: np.ndarray, errors: np.ndarray, say: np.ndarray) -> tuple[float, float, float]:
    """What a slope is multiplied by, the precision of the slopes, and whether the typical one is above chance (0 to 1).

    The noise counts the scatter between sellers, as the order of their batches moves a slope more than the rows do.
    """
    typical, error = max(_mean(slopes, say), 1e-30), _mean(errors, say)
    scatter = 1.5 * middle(np.abs(slopes - typical).tolist(), say.tolist())  # as a standard deviation
    precision = max(typical / float(np.hypot(error, scatter)) - 1, 0) ** 2
    return precision / typical, precision, min(max(typical / error - 1, 0), 1)


def _agreement(cosines: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
    """Each update's mean cosine with those of other data sets. `witnesses` has a row of weights for each update."""
    return (cosines * witnesses).sum(1) / (witnesses.sum(1) + 1e-3 * witnesses.max() + 1e-300)


def _noise_discount(agreement: np.ndarray, usual: float) -> np.ndarray:
    """An update that strays further from the others than they do from each other is noisier, as from fewer rows."""
    own_variance = np.maximum(1 + usual - 2 * agreement, 1 - usual)
    return np.sqrt((1 - usual + ALIKE) / (own_variance + ALIKE))


def _novelty_discount(novelties: np.ndarray, say: np.ndarray) -> np.ndarray:
    """An update that mostly repeats or undoes what the model has learnt, as replays and wrong labels do."""
    return np.sqrt(np.minimum((novelties + 1e-3) / (_mean(novelties, say) + 1e-3), 1))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))
