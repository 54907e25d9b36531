"""`fedmarket dashboard`: live web pages of the market."""

import json
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from marketplace.cli.options import network_options, open_task_files
from marketplace.cli.output import json_option

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8570, help="On 127.0.0.1; 0 for any free port.")
@click.option("--open", "launch", is_flag=True, help="Open it in your browser.")
@network_options
@json_option
def dashboard(port: int, launch: bool, profile: "Profile", as_json: bool) -> None:
    """Serve live pages of the market, its tasks and its accounts to this machine. It needs no key."""
    from marketplace.dashboard.server import serving

    for request in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
        signal.signal(request, signal.default_int_handler)
    with serving(open_task_files(profile).market, port) as url:
        click.echo(json.dumps({"url": url}) if as_json else f"The dashboard is at {url}. Ctrl-C stops it.")
        if launch:
            click.launch(url)
        wait_for_interrupt()


def wait_for_interrupt() -> None:
    """Sleep until Ctrl-C, then return normally."""
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
