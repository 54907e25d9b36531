"""Options that say how a data file was saved, for every command that reads one."""

import functools
from collections.abc import Callable
from typing import Any

import click

from trainer.data.options import OPTIONS, flag


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the reading options to a command, which gets those that were given as one dict, `reading`."""

    @functools.wraps(command)
    def gathered(*args: Any, **options: Any) -> Any:
        given = {name: options.pop(name) for name in OPTIONS}
        reading = {name: value for name, value in given.items() if value not in (None, ())}
        if "where" in reading:
            if not all("=" in pair for pair in reading["where"]):
                raise click.UsageError("--where takes COLUMN=VALUE.", click.get_current_context())
            reading["where"] = dict(pair.split("=", 1) for pair in reading["where"])
        return command(*args, reading=reading, **options)

    for name, option in reversed(OPTIONS.items()):
        click.option(
            flag(name),
            type=click.Choice(option.choices) if option.choices else int if option.integer else str,
            multiple=option.repeatable,
            metavar=option.metavar,
            help=option.help + (" Repeatable." if option.repeatable else ""),
        )(gathered)
    return gathered
