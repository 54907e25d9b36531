"""The horizontal level in one process, with the market's own round code."""

import csv

import numpy as np

from trainer.data.source import Source
from trainer.higas.history import History
from trainer.higas.rule import CompanyDetails
from trainer.higas.site import Site
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile
from trainer.workflows import simulation
from trainer.workflows.draft_higas import forecast_settings


def bundle_for(members, folder, test_since=None, numbers=None, **higas):
    """The task that `higas demo` would publish, but on all test rows, and with fewer inputs if `numbers` names them."""
    draft = forecast_settings(folder, members, test_since=test_since)
    draft["data"] |= {"numbers": numbers} if numbers else {}
    return ValidationBundle.from_task(
        TaskFile.parse(draft | {"higas": {"forecast_price": 1} | higas}, "a draft"), folder
    )


def site_of(bundle, source):
    return Site(History.read(source, bundle.spec.recipe, bundle.checkpoint.statistics), bundle.checkpoint)


def federate(bundle, sources, rounds=4, seed=0):
    """The sites, the last state and the last verdict."""
    sites = [site_of(bundle, source) for source in sources]
    *_, (state, verdict) = simulation.play(simulation.opened(bundle), [site.seller() for site in sites], rounds, seed)
    return sites, state, verdict


def details(verdict):
    """The companies' figures and rewards that a verdict publishes."""
    return CompanyDetails.parse(verdict.details, "the verdict")


def rewritten(source, path, change):
    """A copy of a plain CSV file. `change` gets its rows below the header, as an array of text."""
    with source.path.open(newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *change(np.array(rows, object))])
    return Source(path=path)


def shuffled_labels(rows):
    rows[:, -1] = np.random.default_rng(0).permutation(rows[:, -1])
    return rows


def at_random(rows):
    """Each cell is drawn from what its column held at that hour of the day: experience and randomness."""
    rng, hours = np.random.default_rng(0), np.array([time[11:13] for time in rows[:, 0]])
    for hour in np.unique(hours):
        rows[hours == hour, 1:] = rng.permuted(rows[hours == hour, 1:], axis=0)
    return rows


def with_and_without_bad_rows(source, folder, before, part=0.18):
    """A faulty meter spoils some of the rows before a date. The paper's company removed 18% of its own."""

    def bad(rows):
        return (rows[:, 0] < before) & (np.random.default_rng(0).random(len(rows)) < part)

    def spoilt(rows):
        highest = np.quantile(rows[:, -1].astype(float), 0.99)
        rows[bad(rows), -1] = np.random.default_rng(1).uniform(0, 2 * highest, bad(rows).sum()).round(1)
        return rows

    cleaned = rewritten(source, folder / "cleaned.csv", lambda rows: rows[~bad(rows)])
    return rewritten(source, folder / "spoilt.csv", spoilt), cleaned


def since(source, date):
    return Source.parse(dict(source) | {"since": date}, "a site")
