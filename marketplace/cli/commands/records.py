"""`fedmarket records`: moving what a claim needs from one home to another."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from marketplace.cli.options import network_options, open_task_files
from marketplace.cli.output import json_option, print_json
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.group()
def records() -> None:
    """Export and import the logs that a claim needs, for nodes that no longer have them.

    They are public, so an export holds no secret and can go to any party of its tasks.
    """


@records.command()
@click.argument("path", metavar="FILE", type=Path)
@click.argument("numbers", metavar="[TASK]...", type=click.IntRange(1), nargs=-1)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@network_options
@json_option
def export(path: Path, numbers: tuple[int, ...], force: bool, profile: "Profile", as_json: bool) -> None:
    """Write the logs of these tasks, or of all that this home has a part in, to FILE."""
    from marketplace.client.task_records import Export, TaskRecord
    from marketplace.home.atomic_files import write_private

    if path.exists() and not force:
        raise InputError(f"{path} exists; name another file, or pass --force to replace it")
    market = open_task_files(profile).market
    if not numbers:
        market.survey()
    own = {number for account in market.reader.accounts if not numbers for number in market.index.tasks_of(account)}
    tasks = map(market.task, numbers) if numbers else market.readable(sorted({*own, *market.reader.records.numbers()}))
    found = [TaskRecord(task=task.id, logs=market.index.logs(task.id)) for task in tasks]
    write_private(path, Export(market=market.name, tasks=found).encode())
    written = [record.task for record in found]
    print_json({"file": str(path), "tasks": written}) if as_json else click.echo(f"Tasks written: {len(written)}.")


@records.command("import")
@click.argument("path", metavar="FILE", type=Path)
@network_options
@json_option
def import_(path: Path, profile: "Profile", as_json: bool) -> None:
    """Check each task in FILE against the contracts' state, and keep those that hold."""
    from marketplace.client.task_records import MAX_EXPORT_BYTES, Export
    from marketplace.protocol.errors import Unavailable

    if path.stat().st_size > MAX_EXPORT_BYTES:
        raise InputError(f"{path} is over {MAX_EXPORT_BYTES >> 20} MiB; export fewer tasks at once")
    exported, market = Export.parse(path.read_bytes(), str(path)), open_task_files(profile).market
    if exported.market != market.name:
        raise InputError(f"{path} is from another chain or market; check --rpc and --market")
    kept, left_out = [], []
    for record in exported.tasks:
        try:
            kept.append(market.reader.adopt(record).id)
        except Unavailable:
            raise
        except InputError as error:
            left_out.append(record.task)
            click.echo(f"note: {error}", err=True)
    if left_out and not kept:
        raise InputError(f"{path} has no task to keep; ask for a newer export")
    print_json({"tasks": kept, "left_out": left_out}) if as_json else click.echo(f"Tasks kept: {len(kept)}.")
