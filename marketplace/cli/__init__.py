"""The `fedmarket` command.

Command modules import web3 and torch inside the commands that need them, so that `--help` stays instant.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence

import click

from marketplace.cli import commands
from marketplace.cli.output import printable
from trainer.base.errors import InputError

COMMANDS = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))


class LazyGroup(click.Group):
    """A click group that imports a command's module only when the command is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The names of the modules in `commands`."""
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command of this name, or None if there is none."""
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="fedmarket")
def fedmarket() -> None:
    """Pay for training on data that its owners keep."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit. An error that the user can mend is printed as one line, with no traceback."""
    try:
        sys.exit(fedmarket(arguments, prog_name="fedmarket", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        _fail(f"{error.format_message()} See {error.ctx.command_path if error.ctx else 'fedmarket'} --help.", 2)
    except (InputError, click.ClickException) as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error}; check the path, its permissions and the free space", 1)
    except click.Abort:
        sys.exit(130)


def _fail(message: str, status: int) -> None:
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)
