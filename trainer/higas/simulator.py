"""Simulated gas companies and heating stations. Nothing here was measured anywhere.

A station's operator follows a heating curve, lowers it at night, and departs from it at random for some hours. The gas
that a station burns follows its set point of an hour before, so its file tells what the company's own history cannot.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

START, HOURS, TEST_HOURS = np.datetime64("2023-11-01T00", "h"), 120 * 24, 30 * 24
UNLISTED = 3  # stations to simulate, without files, for a company that lists none


class CompanyPlan(NamedTuple):
    """The size, history and stations of one simulated company."""

    size: float  # cubic metres an hour for each degree of heating
    days: int  # of history before the test period
    stations: tuple[bool, ...]  # whether each reports its true strategy


PLANS = (
    CompanyPlan(400, 90, (True, True, False)),
    CompanyPlan(60, 90, (True, True)),
    CompanyPlan(15, 40, (True,)),
    CompanyPlan(2, 3, ()),
)


def write(folder: Path, companies: int, seed: int) -> None:
    """Write a folder for each company, with company.csv and a file for each station. Companies cycle through PLANS."""
    for number in range(companies):
        plan, rng = PLANS[number % len(PLANS)], np.random.default_rng([seed, number])
        home, kept = folder / f"company-{number + 1}", slice(HOURS - TEST_HOURS - 24 * plan.days, None)
        hours = np.arange(HOURS)
        day = np.sin(2 * np.pi * (hours - 9) / 24)
        weather = rng.normal(5, 1) - 5 * np.sin(np.pi * hours / HOURS) + 3 * day + _drift(rng, 4, 0.98)
        if plan.days < 7:  # a few days set this company's mean usage, so give them the test period's mean weather
            weather[:-TEST_HOURS] += weather[-TEST_HOURS:].mean() - weather[kept][:-TEST_HOURS].mean()
        curve = 46 - 1.1 * weather - 8 * ((hours + 2) % 24 < 7)
        set_points = [curve + _drift(rng, 4, 0.8) for _ in plan.stations or range(UNLISTED)]
        for place, (true, set_point) in enumerate(zip(plan.stations, set_points, strict=False), 1):
            told = set_point if true else rng.normal(set_point.mean(), set_point.std(), HOURS)
            columns = {"set_point": told, "supply": 1.3 * told + _drift(rng, 3, 0.9), "flow": 20 + _drift(rng, 2, 0.9)}
            _save(home / f"station-{place}.csv", columns, kept)
        heating = np.average(set_points, 0, rng.uniform(1, 2, len(set_points))) - 20
        usage = plan.size * np.maximum(np.append(heating[0], heating[:-1]) + rng.normal(0, 0.6, HOURS), 0)
        _save(home / "company.csv", {"temperature": weather + rng.normal(0, 0.3, HOURS), "gas": usage}, kept)


def _drift(rng: np.random.Generator, spread: float, memory: float) -> np.ndarray:
    """Hourly AR(1) noise with the standard deviation `spread` and the autocorrelation `memory`."""
    fading = memory ** np.arange(300)
    return spread * np.convolve(rng.normal(size=HOURS + len(fading) - 1), fading / np.linalg.norm(fading), "valid")


def _save(path: Path, columns: dict[str, np.ndarray], kept: slice) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    times = (START + np.arange(HOURS)).astype("M8[s]").astype(str)
    with path.open("w", newline="") as file:
        rows = zip(times[kept], *(values[kept].round(2) for values in columns.values()), strict=True)
        csv.writer(file).writerows([["time", *columns], *rows])
