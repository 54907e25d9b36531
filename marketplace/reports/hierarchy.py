"""A Hi-GAS task's companies and stations, with the rewards at each level, from the chain and public files."""

from typing import Any

from marketplace.client.task_files import TaskFiles
from marketplace.higas.split import StationSplit
from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from marketplace.reports.tasks import verdict_of
from trainer.base.errors import InputError
from trainer.higas.records import Measures, Reward, SelfReportedScores
from trainer.higas.rewards import of_stations
from trainer.higas.rule import CompanyDetails, settings_of
from trainer.higas.settings import HigasSettings

MAX_MEASURES_BYTES = 2**16
MEASURED = ("rows", "correlation", "alone", "together", "gains")


def hierarchy(task_files: TaskFiles, task: Task) -> dict[str, Any] | None:
    """Report each company and station of a Hi-GAS task, or return None for any other task.

    Amounts are in base units. Until the task is settled, they are what its last decision would pay.
    """
    settings = settings_of(task_files.manifest(task).spec)
    if settings is None:
        return None
    last = task.decisions[-1].proposal if task.decisions else None
    verdict, pay = (
        (verdict_of(task_files, task, task.rounds[-2]), settlement.seat_pay(task, last)) if last else (None, [])
    )
    details = CompanyDetails.parse(verdict.details if verdict else {}, "the last decision")
    figures, rewards = details.figures, details.rewards
    companies = []
    for index, seat in enumerate(task.seats):
        tokens = pay[index] if pay else 0
        statement = verdict.statements.get(index) if verdict else None
        companies.append(
            _party(settings, seat.seller, tokens, figures.get(index), rewards.get(index, Reward()))
            | {"seat": index, "note": " | ".join(statement.reasons) if statement else ""}
            | _level_below(task_files, task, settings, index, tokens)
        )
    return {
        "task": task.id,
        "state": task.state,
        "token": task_files.market.token(task)._asdict(),
        **settings.model_dump(exclude={"forecast_price"}),
        "budget": task.budget,
        "earned": settlement.earned(task),
        "companies": companies,
    }


def _level_below(task_files: TaskFiles, task: Task, settings: HigasSettings, seat: int, pay: int) -> dict[str, Any]:
    """The part of a company's report that covers its stations, given the seat's `pay`."""
    split = StationSplit.of(task_files.market, task, seat)
    if split is None or not split.genuine:
        return {"split": None, "kept": pay, "allotted": False, "vertical": None, "stations": []}
    if split.received is not None:  # with any bonds that the seat was awarded
        pay = max(split.received - task.terms.stake, 0)
    measures, amounts = _measures(task_files, split), split.amounts(pay)
    figures, rewards = (measures.stations, of_stations(settings, measures)) if measures else ({}, {})
    stations = [
        _party(settings, address, amounts[place], figures.get(place), rewards.get(place, Reward()))
        | {"note": measures.notes.get(place, "") if measures else "", "claimed": place in split.withdrawn}
        for place, address in enumerate(split.stations)
    ]
    return {
        "split": split.address,
        "kept": pay - sum(amounts),
        "allotted": split.points is not None,
        "vertical": measured(measures.company) if measures else None,
        "stations": stations,
    }


def _measures(task_files: TaskFiles, split: StationSplit) -> Measures | None:
    """The scores that a company published of its stations, or None if they cannot be read. No amount needs them."""
    try:
        raw = split.report and task_files.storage.get(split.report, MAX_MEASURES_BYTES)
        return Measures.parse(raw, "a company's report") if raw else None
    except InputError:
        return None


def _party(
    settings: HigasSettings, address: str, tokens: int, figures: SelfReportedScores | None, reward: Reward
) -> dict[str, Any]:
    share = reward.share(settings.rule)
    for_data = tokens * round(reward.data / share * 10**9) // 10**9 if share else 0
    return {
        "address": address,
        "tokens": tokens,
        "r_data": for_data,
        "r_model": tokens - for_data,
        **reward.model_dump(include={"counted", "quality", "contribution", "value"}),
        "shares": {rule: reward.share(rule) for rule in ("paper", "shapley")},
        **(measured(figures) if figures else dict.fromkeys(MEASURED)),
    }


def measured(figures: SelfReportedScores) -> dict[str, Any]:
    """A party's scores as a plain record, with whether it gains by joining."""
    return figures.model_dump() | {"gains": figures.gains}
