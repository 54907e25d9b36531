"""From one round's measurement to each seller's credit. docs/valuation.md explains the method and its constants.

Two witnesses speak for an update: the steering rows, and the other sellers' updates. Each counts by its precision.
Credits move continuously with the measurement, so members whose arithmetic differs a little get nearly the same.
"""

import math
from collections.abc import Mapping

import numpy as np

from trainer.pay.standing import LEAST_EVIDENCE, Credit, Evidence, Standing, middle
from trainer.round.measurement import Measurement

PEER_PRECISION = 50  # a cosine between two updates is known to about one part in this
UNRELATED, SAME_ROWS = 0.15, 0.65  # correlations of two updates' own noise: by chance, and for the same rows
ALIKE = 0.05  # directions whose cosine is within this of 1 are as good as equal
ORDER_NOISE, RELATIVE_NOISE = 1.5, 0.1  # of a slope, from the order of batches: in standard errors, and of its size
FEW, CROWD = 13, 18  # data sets in a round
PROVEN = 10  # the weight of evidence from which sellers' past rounds say who is a sound witness


def weigh(measured: Measurement, earlier: Mapping[int, Standing]) -> Evidence:
    """The evidence of a round. `earlier` has each seat's standing before it, in the order of the measured updates."""
    slopes, cosines = measured.slopes, _cosines(measured.products)
    trust, proven = _trust(measured, list(earlier.values()))
    usual_cosine, overlap = _overlap(cosines, trust)
    copies = overlap.sum(1)
    votes = trust / copies  # on what is typical; keys that share rows share one vote

    gains = slopes.clip(min=0)
    typical = middle(gains.tolist(), np.sqrt(trust).tolist())  # by the root, so that one giant does not set it
    rows_weight = max(typical / math.hypot(ORDER_NOISE, RELATIVE_NOISE * typical) - 1, 0) ** 2
    by_peers, peers_weight, noise_discount = _from_peers(cosines, overlap, votes)
    peers_validity = max(proven, min(max(typical - 1, 0), 1))  # peers that agree on nothing useful prove nothing
    weight = rows_weight + peers_validity * peers_weight
    novelty = np.sqrt(np.minimum((measured.novelties + 1e-3) / (_mean(measured.novelties, votes) + 1e-3), 1))
    credited = noise_discount * novelty * (rows_weight * slopes / max(typical, 1) + peers_validity * by_peers)

    # Where all updates point alike, as from random weights, a poor one does nearly as well as a good one, and sellers
    # that merely train alike look like copies. Such a round counts little for the first, and hardly for the second.
    informativeness, distinctness = (1 - usual_cosine + ALIKE) ** 2, (1 - usual_cosine) ** 4
    columns = np.column_stack([informativeness * credited, informativeness * gains**2, distinctness * copies]).tolist()
    return Evidence(
        weight=informativeness * weight,
        error=informativeness * math.sqrt(weight),
        gain=informativeness * typical**2,
        distinctness=distinctness,
        credits={
            seat: Credit(usefulness=usefulness, gain=gain, copies=copied)
            for seat, (usefulness, gain, copied) in zip(earlier, columns, strict=True)
        },
    )


def _cosines(products: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(products.diagonal().clip(min=1e-4))  # of a replay, only rounding is left
    cosines = products / lengths / lengths[:, None]
    np.fill_diagonal(cosines, 1)
    return cosines


def _trust(measured: Measurement, standings: list[Standing]) -> tuple[np.ndarray, float]:
    """How sound a witness each update is, from 0 to 1, and how far that rests on past rounds rather than this one."""
    # Slopes from -1 to 2 are chance, and count alike. Otherwise junk would win a round in which nobody shows anything.
    now = np.maximum(measured.slopes + 1, (measured.slopes + 4).clip(0, 3)) * measured.potencies
    past = np.array([min(max(each.usefulness, 0), 1) ** 2 * (each.weight > LEAST_EVIDENCE) for each in standings])
    # This round always keeps a tenth, so that a newcomer can be a witness.
    proven = 0.9 * min(max(each.weight for each in standings) / PROVEN, 1) * bool(past.any())
    return (1 - proven) * now / (now.max() + 1e-9) + proven * past / (past.max() + 1e-9) + 1e-9, proven


def _overlap(cosines: np.ndarray, trust: np.ndarray) -> tuple[float, np.ndarray]:
    """The usual cosine of two updates, and for each pair how far it seems to come from the same rows, from 0 to 1."""
    pairs = np.triu_indices(len(trust), 1)
    usual = min(max(middle(cosines[pairs].tolist(), np.outer(trust, trust)[pairs].tolist()), 0), 1 - 1e-3)

    def beyond(expected: np.ndarray | float) -> np.ndarray:
        correlations = (cosines - expected) / (1 - expected)
        return ((correlations - UNRELATED) / (SAME_ROWS - UNRELATED)).clip(0, 1)

    # Two clean updates are closer than two noisy ones without sharing a row, as each is closer to all the others too.
    # In a crowd that adds up to many false copies, so it is allowed for. Among few, true copies would hide behind it.
    crowded = min(max(((1 / beyond(usual).sum(1)).sum() - FEW) / (CROWD - FEW), 0), 1)
    closeness = ((cosines @ trust - trust) / (trust.sum() - trust + 1e-9)).clip(min=0) + ALIKE
    relative = (closeness / _mean(closeness, trust)) ** crowded
    return usual, beyond((usual * np.outer(relative, relative)).clip(usual, 1 - (1 - usual) / 3))


def _from_peers(cosines: np.ndarray, overlap: np.ndarray, votes: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Each update's agreement with other data sets', times its precision; that precision; and a factor for noise.

    An update that strays further from the others than they do from each other is noisier, as fewer rows make it.
    """
    witnesses = votes * (1 - overlap)
    agreement = (cosines * witnesses).sum(1) / (witnesses.sum(1) + 1e-3 * votes.sum())
    usual = max(_mean(agreement, votes), 0)
    data_sets = votes.sum() ** 2 / (votes @ overlap @ votes)
    scale = PEER_PRECISION**2 * usual * min(max(data_sets - 2, 0.02), 1)  # two cannot tell which of them strays
    own_noise = np.maximum(1 + usual - 2 * agreement, 1 - usual)
    return scale * agreement, scale * usual, np.sqrt((1 - usual + ALIKE) / (own_noise + ALIKE))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))
