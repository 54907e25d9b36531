"""A line of text for each round of a task, as it is decided."""

import time
from collections.abc import Iterator

import click

from marketplace.client.task_files import TaskFiles
from marketplace.protocol import settlement
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.reports import tasks
from marketplace.reports.wording import JsonObject, money
from trainer.base.errors import printable


def round_line(record: JsonObject, task: JsonObject) -> str:
    """One line on a round: its score, the best score so far, and the updates that came or were left out."""
    if not record["round"]:
        return printable(f"opened    baseline {task['metric'] or 'score'} {record['best_score']:.4f}")
    score = "unknown" if record["score"] is None else f"{record['score']:.4f}"
    line = f"round {record['round']:<3} {task['metric'] or 'score'} {score}, best {record['best_score']:.4f}"
    line += f", {len(record['posted'])} of {len(record['drawn'])} updates"
    return printable(line + "".join(f"; seat {seat} left out: {why}" for seat, why in record["left_out"].items()))


def follow(task_files: TaskFiles, number: int, *, err: bool) -> Iterator[Task]:
    """Print the task's progress, to standard error if `err`, and yield it at every poll until it is closed."""
    market, shown, said = task_files.market, 0, ""
    task = market.task(number)
    summary = tasks.summary(task_files, task)
    while True:
        for played in task.rounds[shown:-1]:
            click.echo(round_line(tasks.round_record(task_files, task, played), summary), err=err)
        shown = len(task.rounds) - 1
        if task.phase == Phase.CLOSED:
            earned = money(settlement.earned(task), summary["token"])
            click.echo(printable(f"{task.state:<9} the sellers earn {earned}"), err=err)
            yield task
            return
        stalled = task.phase in (Phase.ENROLLING, Phase.FAILED, Phase.OVERDUE)
        if stalled and said != (said := task.state):
            click.echo(f"{task.state:<9} waiting for {tasks.waiting_for(task)}", err=err)
        yield task
        time.sleep(0.25 if market.development else 4)
        try:
            market.sync()
            task = market.pass_deadline(market.task(number))
        except Unavailable as error:
            if said != (said := printable(f"warning: {error}")):
                click.echo(said, err=True)
