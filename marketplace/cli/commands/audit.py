"""`fedmarket audit`: checking a task's decisions."""

from typing import TYPE_CHECKING

import click

from marketplace.cli.options import device_option, network_options, open_task_files, task_argument
from marketplace.cli.output import json_option, print_json, print_table, printable
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.command()
@task_argument
@click.option("--account", metavar="NAME", help="A member of the task's committee, to replay every round.")
@device_option
@network_options
@json_option
def audit(number: int, account: str | None, device: str, profile: "Profile", as_json: bool) -> None:
    """Check a task against the chain and IPFS, and name the first decision that does not hold.

    Anyone can check the votes, the public reports, the price and the payouts. With a member's account it also screens,
    averages, scores and values every round again. It sends no transaction.
    """
    from marketplace.home import keystore
    from marketplace.roles import audit as audits

    task_files, key = open_task_files(profile), None
    task = task_files.market.task(number)
    if account and keystore.address_of(account) not in task.terms.committee:
        raise InputError(f"{account} is not in the committee of task {number}; leave out --account")
    if member := account or _usual_member(profile, task.terms.committee):
        from trainer.base.devices import resolve

        key, device = keystore.load(member).box_key, str(resolve(device))
    result = audits.audit(task_files, task, key, device)
    if as_json:
        print_json(result)
    else:
        print_table(result["checks"])
        for doubt in result["doubts"]:
            click.echo(printable(f"In doubt: {doubt}."))
    if failure := result["first_failure"]:
        what = {None: "the closing", 0: "the opening decision"}.get(failure["round"], f"round {failure['round']}")
        raise InputError(f"{what} of task {number} does not hold: {failure['reason']}")
    if not as_json:
        held = sum(check["result"] == audits.HOLDS for check in result["checks"])
        more = "" if key else " Scores and points can be checked only with a member's --account."
        click.echo(f"Task {number}: {held} of {len(result['checks'])} checks hold, and none fails.{more}")


def _usual_member(profile: "Profile", committee: tuple[str, ...]) -> str | None:
    """The profile's default account if it is in the committee, otherwise None."""
    from marketplace.home import keystore

    return profile.account if profile.account and keystore.address_of(profile.account) in committee else None
