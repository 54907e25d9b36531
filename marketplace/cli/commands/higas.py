"""`fedmarket higas`: gas companies and their heating stations."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.options import (
    Amount,
    account_options,
    device_option,
    least_rows_option,
    network_options,
    open_session,
    open_task_files,
    task_argument,
)
from marketplace.cli.output import json_option, print_json, printable
from marketplace.cli.reading import reading_options
from marketplace.cli.serving import Monitoring, monitoring_options, serve
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.higas.connection import Endpoint
    from marketplace.home.profile import Profile

MARK = ".fedmarket-higas-demo"
SIMULATED, MOST_READ = 4, 8  # companies, unless --companies is given

station_option = click.option(
    "--station", "stations", multiple=True, metavar="ADDRESS@HOST:PORT", help="A station and where it is. Repeatable."
)
pay_to_option = click.option("--pay-to", metavar="ADDRESS", help="Where earnings go, if not to this account.")


@click.group()
def higas() -> None:
    """Gas companies forecast together, each with its heating stations, and both levels are paid."""


@higas.command()
@click.option(
    "--data", type=Path, metavar="FOLDER", help="Your companies' and stations' files; simulated if not given."
)
@click.option("--target", metavar="COLUMN", help="The usage column, if not the last column of numbers.")
@click.option("--test-since", metavar="DATE", help="Start of the test rows; by default the last season or 25%.")
@click.option(
    "--companies", type=click.IntRange(1, 50), help=f"By default {SIMULATED}, or up to {MOST_READ} from --data."
)
@click.option(
    "--rule",
    type=click.Choice(["shapley", "paper"]),
    default="shapley",
    help="Pay by Shapley values, or by the paper's Eq. 12.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, help="Rounds of training.")
@click.option("--forecasts", type=click.IntRange(0), default=24, help="Live forecasts that a company buys.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The simulator's seed.")
@click.option("--chain", type=click.Choice(["ganache", "anvil"]), default="ganache", help="Which chain to run.")
@click.option("--out", type=Path, default="higas-demo", metavar="FOLDER", help="For the task file and the plots.")
@reading_options
@json_option
def demo(data: Path | None, out: Path, companies: int | None, reading: Any, as_json: bool, **options: Any) -> None:
    """Run the whole hierarchy on a private chain, with each party a process of its own.

    FOLDER holds a file for each company; or company.csv and a file for each of its stations; or one such folder for
    each company.
    """
    from marketplace.cli import higas_display, higas_plots
    from marketplace.cli.processes import PRELOADED, new_sandbox, prepare_processes
    from marketplace.demo.higas import DAEMONS, DemoAccounts, HigasDemo, write_task
    from trainer.higas import simulator
    from trainer.higas.participants import find_companies

    if out.exists() and any(out.iterdir()) and not (out / MARK).exists():
        raise InputError(f"{out} holds files that are not the demo's; name another folder with --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
    prepare_processes([*PRELOADED, *DAEMONS])
    count, folder = companies or (MOST_READ if data else SIMULATED), data or out / "simulated"
    if not data:
        simulator.write(folder, count, options["seed"])
    members = find_companies(folder, reading)
    if len(members) > count and data:
        click.echo(f"note: using the first {count} of {len(members)} companies; see --companies", err=True)
    accounts = DemoAccounts.of(members[:count])
    task = write_task(
        out,
        accounts,
        options["rule"],
        options["rounds"],
        options["target"],
        options["test_since"],
        simulated=data is None,
    )
    click.echo(f"starting {options['chain']} and IPFS", err=True)
    with new_sandbox(options["chain"], 0) as sandbox:
        result = {"simulated": not data} | HigasDemo(sandbox, accounts).run(task, options["forecasts"])
    result["plots"] = higas_plots.draw(result, {}, out, "" if data else " (simulated data)")
    if as_json:
        return print_json(result)
    click.echo(
        printable(f"The data are from {data}." if data else f"All data are simulated, with seed {options['seed']}.")
    )
    higas_display.print_hierarchy(result, {})
    if result["live"]:
        higas_display.print_live(result["live"], result["token"])
    return click.echo("\n" + printable(f"The task file is {task}, and the plots are {' and '.join(result['plots'])}."))


@higas.command()
@task_argument
@click.option("--data", type=Path, required=True, metavar="FILE", help="This company's usage and weather.")
@station_option
@click.option("--trust", multiple=True, metavar="ADDRESS", help="The buyer, and each aggregator. Repeatable.")
@click.option("--policy", "policy_file", type=Path, metavar="FILE", help="A seller's policy; the options add to it.")
@click.option("--max-stake", type=Amount(), help="The largest stake to lock, in whole tokens; 0 if not set.")
@click.option("--patience", type=click.IntRange(0, 5 * 86_400), default=3600, help="Seconds to wait for a station.")
@pay_to_option
@least_rows_option
@device_option
@monitoring_options
@account_options
@reading_options
@json_option
def company(
    number: int,
    data: Path,
    stations: tuple[str, ...],
    patience: int,
    reading: Any,
    as_json: bool,
    monitoring: Monitoring,
    **selling: Any,
) -> None:
    """Join TASK, train with the other companies, fit a model with your stations, allot their part and claim yours.

    Start the stations first. It ends when all is done. If it is interrupted, run it again to resume.
    """
    from marketplace.cli import higas_display
    from marketplace.cli.selling import open_seller
    from marketplace.higas.company.daemon import Company
    from marketplace.home import keystore
    from marketplace.reports.hierarchy import hierarchy, measured

    endpoints = _endpoints(stations)
    session, policy, device = open_seller((data,), reading=reading, **selling)
    daemon = Company(session, policy, number, endpoints, patience, device)
    serve(daemon, monitoring, first=daemon.join)
    session.catch_up()
    report, outcome = hierarchy(session.task_files, session.market.task(number)) or {}, daemon.store.outcome()
    report["companies"] = [own for own in report["companies"] if own["address"] == session.address]
    if outcome:
        report["companies"][0] |= {"final": measured(outcome.horizontal), "model": str(daemon.store.model)}
    if as_json:
        return print_json(report)
    higas_display.print_hierarchy(report, keystore.names())
    return click.echo(
        printable(f"The joint model, in this company's units, is {daemon.store.model}.") if outcome else ""
    )


@higas.command()
@task_argument
@click.option("--data", type=Path, required=True, metavar="FILE", help="This station's rows; read again as it grows.")
@click.option("--company", "served", required=True, metavar="ADDRESS", help="The only company that it serves.")
@click.option(
    "--trust",
    "other_stations",
    multiple=True,
    metavar="ADDRESS",
    help="Another station of the same company. Repeatable.",
)
@click.option("--listen", default="127.0.0.1:8650", metavar="HOST:PORT", help="Where the company can reach it.")
@click.option("--time", multiple=True, metavar="COLUMN", help="The time's column or columns. Found if left out.")
@click.option("--column", "columns", multiple=True, metavar="COLUMN", help="A column to use; by default all numbers.")
@click.option(
    "--lag", type=click.IntRange(0, 100_000), help="Steps from a row to its forecast; 0 for plans made ahead."
)
@click.option(
    "--blur", type=click.FloatRange(0, 10), help="Noise that hides each column, in standard deviations; 0.5 if not set."
)
@pay_to_option
@monitoring_options
@account_options
@reading_options
def station(
    number: int,
    data: Path,
    served: str,
    listen: str,
    profile: "Profile",
    reading: Any,
    monitoring: Monitoring,
    **rest: Any,
) -> None:
    """Serve a company in TASK: fit under encryption, claim the reward, and sell live forecasts.

    It cashes its vouchers when it is stopped, and as soon as the company gives notice.
    """
    from marketplace.higas.connection import Endpoint
    from marketplace.higas.station.daemon import Station
    from marketplace.home import keystore
    from trainer.data.source import Source

    source, endpoint = Source.from_options(data, reading), Endpoint.parse(listen)
    daemon = Station(open_session(profile), number, keystore.address_of(served), source, endpoint=endpoint, **rest)
    serve(daemon, monitoring)


@higas.command()
@task_argument
@click.option(
    "--data", type=Path, metavar="FILE", help="The company's latest rows; by default the file it joined with."
)
@click.option("--rows", type=click.IntRange(1), default=1, help="Forecast from each of this many last rows.")
@click.option("--prepay", type=click.IntRange(1, 10**6), default=100, help="Forecasts to fund a channel for at a time.")
@station_option
@account_options
@reading_options
@json_option
def forecast(
    number: int,
    data: Path | None,
    rows: int,
    prepay: int,
    stations: tuple[str, ...],
    profile: "Profile",
    reading: Any,
    as_json: bool,
) -> None:
    """Forecast a company's usage, buying each station's partial prediction with a voucher."""
    from marketplace.cli.higas_display import print_forecasts
    from marketplace.higas.company.forecasts import LiveForecaster
    from marketplace.home import keystore
    from trainer.data.source import Source

    forecaster, names = LiveForecaster(open_session(profile), number, _endpoints(stations), prepay), keystore.names()
    stored = {"path": data} if data else dict(forecaster.outcome.source) | {"until": None}
    result = forecaster.forecast(Source.parse(stored | reading, "the options"), rows)
    print_json(result) if as_json else print_forecasts(result, names)
    for bought in (bought for bought in result["stations"] if bought["problem"]):
        name = names.get(bought["address"], bought["address"])
        click.echo(printable(f"note: fell back to the model without {name}: {bought['problem']}"), err=True)


@higas.command()
@task_argument
@click.option("--to", metavar="ADDRESS", help="Where the tokens go, if not to this account.")
@click.option("--close", is_flag=True, help="As a company, give notice on your channels, to get unspent deposits back.")
@account_options
@json_option
def claim(number: int, to: str | None, close: bool, profile: "Profile", as_json: bool) -> None:
    """Take your reward from TASK, a station's vouchers in one transaction, and a company's unspent deposits."""
    from marketplace.higas import claims
    from marketplace.home import keystore
    from marketplace.reports.wording import money

    session = open_session(profile)
    session.catch_up()
    task = session.market.pass_deadline(session.market.task(number))
    result = claims.claim(session, task, keystore.address_of(to) if to else session.address, close=close)
    if as_json:
        return print_json(result)
    taken = [f"{name} {money(result[name], result['token'])}" for name in claims.KINDS if result[name]]
    click.echo(printable(f"Task {number}: {', '.join(taken)} to {result['to']}." if taken else "Nothing to claim now."))
    for waiting in result["waiting"]:
        click.echo(f"After {datetime.fromtimestamp(waiting['until'], UTC):%Y-%m-%d %H:%M} UTC: {waiting['what']}.")
    return None


@higas.command()
@task_argument
@click.option("--plots", "folder", type=Path, metavar="FOLDER", help="Also draw rewards.png and accuracy.png here.")
@network_options
@json_option
def report(number: int, folder: Path | None, profile: "Profile", as_json: bool) -> None:
    """Show each party's quality, contribution, reward under both rules, and accuracy alone and together."""
    from marketplace.cli.higas_display import print_hierarchy
    from marketplace.higas.station_link import terms_of
    from marketplace.home import keystore
    from marketplace.reports.hierarchy import hierarchy

    task_files = open_task_files(profile)
    terms_of(task_files, task := task_files.market.task(number))
    result = hierarchy(task_files, task) or {}
    if folder:
        from marketplace.cli.higas_plots import draw

        result["plots"] = draw(result, keystore.names(), folder)
    print_json(result) if as_json else print_hierarchy(result, keystore.names())


def _endpoints(stations: tuple[str, ...]) -> "dict[str, Endpoint]":
    """Parse the values of --station into each station's address and where it listens."""
    from marketplace.higas.connection import Endpoint
    from marketplace.home import keystore

    found = {}
    for name, at, where in (station.partition("@") for station in stations):
        if not at:
            raise InputError(f"--station {name} has no host and port; write it as ADDRESS@HOST:PORT")
        found[keystore.address_of(name)] = Endpoint.parse(where)
    if len(found) < len(stations):
        raise InputError("--station names an account twice; remove one")
    return found
