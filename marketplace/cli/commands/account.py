"""`fedmarket account`: the keys that sign transactions and open files."""

import sys
from pathlib import Path

import click

from marketplace.cli.output import json_option, print_fields, print_json, print_table
from trainer.base.errors import InputError


@click.group()
def account() -> None:
    """Create, import and list accounts.

    A password comes from FEDMARKET_PASSWORD, the first line of FEDMARKET_PASSWORD_FILE, or a prompt.
    """


@account.command()
@click.argument("name")
@json_option
def new(name: str, as_json: bool) -> None:
    """Create a key and store it, encrypted, as NAME."""
    _store(name, None, as_json)


# Extra arguments are taken and refused here because click would quote them, and one may be a key.
@account.command("import", context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--file", type=Path, metavar="FILE", help="A file that holds the key or keystore.")
@json_option
@click.pass_context
def import_(context: click.Context, name: str, file: Path | None, as_json: bool) -> None:
    """Store a hex key or a keystore as NAME. It is read from --file, standard input or a prompt."""
    from marketplace.home.keystore import MAX_KEYSTORE_BYTES

    if context.args:
        raise InputError("a key does not belong on the command line, where others see it; use --file or the prompt")
    if file:
        try:
            with file.open("rb") as source:
                secret = source.read(MAX_KEYSTORE_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read --file: {error.strerror}; check the path") from None
    elif sys.stdin.isatty():
        secret = click.prompt("Private key or keystore", hide_input=True, err=True).encode()
    else:
        secret = sys.stdin.buffer.read(MAX_KEYSTORE_BYTES + 1)
    _store(name, secret, as_json)


@account.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the accounts. It needs no password and no chain."""
    from marketplace.home import keystore

    rows = [
        {"name": entry.name, "address": entry.address, "devnet": entry.devnet} for entry in keystore.list_accounts()
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(rows)
    else:
        click.echo("No accounts yet. Run `fedmarket account new NAME` or `fedmarket devnet up`.")


def _store(name: str, secret: bytes | None, as_json: bool) -> None:
    from marketplace.home import keystore

    keystore.create(name, secret=secret)
    entry = next(entry for entry in keystore.list_accounts() if entry.name == name)
    (print_json if as_json else print_fields)({"name": name, "address": entry.address, "keystore": str(entry.path)})
    click.echo("Back up the keystore and its password: nobody can recover them.", err=True)
