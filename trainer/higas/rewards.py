"""Eq. 4 to 6 and 12 to 16, at both levels. Plain floats in a fixed order, so every machine gets the same bits."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from trainer.higas.records import Measures, Reward, SelfReportedScores
from trainer.higas.settings import HigasSettings

FAR_BELOW = 0.25  # of the median company's correlation


def normalised(scores: Sequence[float]) -> list[float]:
    """Eq. 13 and 14, and Eq. 4 of row counts. A score under 0 counts as 0, and a pool that nobody earned is all 0."""
    total = math.fsum(max(score, 0) for score in scores)
    return [max(score, 0) / total if total else 0.0 for score in scores]


def contributions(increments: Sequence[float]) -> list[float]:
    """Eq. 12. A party that would lose keeps its own model, so its increment is 0 and cancels nobody's."""
    gains = [max(increment, 0) for increment in increments]
    return [math.fsum(gains[:own] + gains[own + 1 :]) / max(len(gains) - 1, 1) for own in range(len(gains))]


def divide(
    data_part: float, qualities: Sequence[float], contributed: Sequence[float], values: Sequence[float]
) -> list[Reward]:
    """Eq. 13 to 16, with R_data + R_model = 1."""
    model_part = 1 - data_part
    pools = zip(normalised(qualities), normalised(contributed), normalised(values), strict=True)
    return [
        Reward(
            counted=True,
            quality=quality,
            contribution=contribution,
            value=value,
            data=data_part * data,
            paper=model_part * paper,
            shapley=model_part * shapley,
        )
        for quality, contribution, value, (data, paper, shapley) in zip(
            qualities, contributed, values, pools, strict=True
        )
    ]


def of_companies(
    settings: HigasSettings,
    figures: Mapping[int, SelfReportedScores],
    used: Collection[int],
    values: Mapping[int, float],
    at: int,
) -> dict[int, Reward]:
    """By seat, after round `at`. Only those whose updates the committee `used` count, in any of the equations."""
    usual = median([figures[seat].correlation for seat in used] or [0])
    seats = [seat for seat in sorted(used) if figures[seat].correlation >= FAR_BELOW * usual]
    quantities = normalised([figures[seat].rows for seat in seats])
    qualities = [figures[seat].correlation * quantity for seat, quantity in zip(seats, quantities, strict=True)]
    contributed = contributions([figures[seat].increment for seat in seats])
    rewards = divide(settings.data_part, qualities, contributed, [values.get(seat, 0.0) for seat in seats])
    if at == 1:  # no company has seen a trained model yet, and an easy target must not save the buyer R_model
        rewards = [reward.model_copy(update={"paper": reward.shapley}) for reward in rewards]
    return dict.fromkeys(sorted(figures), Reward()) | dict(zip(seats, rewards, strict=True))


def of_stations(settings: HigasSettings, measures: Measures) -> dict[int, Reward]:
    """Of the stations that passed screening. The company's increment counts in Eq. 12, but it takes no share."""
    places = sorted(measures.values)
    stations, values = [measures.stations[place] for place in places], [measures.values[place] for place in places]
    contributed = contributions([party.increment for party in (measures.company, *stations)])[1:]
    qualities = [station.correlation for station in stations]
    return dict(zip(places, divide(settings.data_part, qualities, contributed, values), strict=True))


def to_points(rewards: Mapping[int, Reward], rule: str, whole: int) -> dict[int, int]:
    """Shares in units of 1 / `whole`, without the zeros. They fall short of `whole` by a pool that nobody earned."""
    ends = [min(round(end * whole), whole) for end in itertools.accumulate(r.share(rule) for r in rewards.values())]
    return {party: end - start for party, start, end in zip(rewards, [0, *ends], ends, strict=False) if end > start}
