"""Hi-GAS's reports as the terminal shows them."""

from collections.abc import Mapping
from typing import Any

import click

from marketplace.cli.output import print_table, printable
from marketplace.reports.wording import JsonObject, amount, money

RULES = {"paper": "the paper's rule", "shapley": "Shapley values"}


def verdict(figures: JsonObject) -> str:
    """A phrase that says whether the joint model beats a company's own, with both errors."""
    alone, together = (f"{figures[model]['wape']:.4f}" for model in ("alone", "together"))
    if figures["gains"]:
        return f"gains by joining: its WAPE falls from {alone} alone to {together}"
    return f"does not clearly gain by joining: its WAPE is {alone} alone and {together} together"


def name_of(party: JsonObject, names: Mapping[str, str]) -> str:
    """A party's name in the report, or else its local account's name, or else its address."""
    return str(party.get("name") or names.get(party["address"], party["address"]))


def print_hierarchy(report: JsonObject, names: Mapping[str, str]) -> None:
    """Print the companies' scores and rewards, then a table of each company's stations."""
    token, companies = report["token"], report["companies"]
    click.echo(
        printable(
            f"Task {report['task']} ({report['state']}) pays {money(report['earned'] or 0, token)} by "
            f"{RULES[report['rule']]}: {report['data_part']:.0%} for data quality, the rest for contribution. "
            f"Stations get {report['stations_part']:.0%} of their company's reward."
        )
    )
    click.echo("Accuracy is 1 - SMAPE. Pairs are alone > together, and a station is alone with its company.\n")
    print_table([_row(company, names, token) | {"keeps": amount(company["kept"], token)} for company in companies])
    for company in companies:
        if company["gains"] is not None:
            final = "With the final model, " if "final" in company else ""
            click.echo(printable(f"{final}{name_of(company, names)} {verdict(company.get('final', company))}."))
    _print_notes(companies, names)
    for company in (company for company in companies if company["stations"]):
        pairs = _pairs(company["vertical"]) if company["vertical"] else {}
        effect = ", ".join(f"{score} {pair}" for score, pair in pairs.items()) or "not measured yet"
        click.echo("\n" + printable(f"{name_of(company, names)} without > with its stations: {effect}"))
        print_table([_row(station, names, token) for station in company["stations"]])
        _print_notes(company["stations"], names)


def print_live(live: JsonObject, token: JsonObject) -> None:
    """Print what the demo's live forecasts cost, and what each station cashed."""
    last, fallback = live["last"], live["fallback"]
    click.echo(
        "\n" + printable(f"{live['company']} bought {live['forecasts']:,} forecasts for {money(live['paid'], token)}.")
    )
    print_table([station | {"cashed": amount(station["cashed"], token)} for station in live["stations"]])
    click.echo(
        printable(
            f"The forecast for {last['time']} is {last['forecast']:,.1f}. With {fallback['silent']} silent it falls "
            f"back to the model without it: {fallback['forecast']:,.1f}."
        )
    )


def print_forecasts(result: JsonObject, names: Mapping[str, str]) -> None:
    """Print each forecast with the stations that it lacks, and the total paid."""

    def listed(stations: list[str]) -> str | None:
        return ", ".join(names.get(station, station) for station in stations) or None

    print_table([forecast | {"without": listed(forecast["without"])} for forecast in result["forecasts"]])
    click.echo(printable(f"Paid {money(result['paid'], result['token'])} in vouchers."))


def _row(party: JsonObject, names: Mapping[str, str], token: JsonObject) -> dict[str, Any]:
    return {
        "party": name_of(party, names),
        **{name: party[name] for name in ("rows", "correlation", "quality", "contribution")},
        "shapley": party["value"],
        **(_pairs(party) if party["alone"] else dict.fromkeys(("accuracy", "WAPE", "R2"))),
        **{f"{rule} share": share for rule, share in party["shares"].items()},
        "reward": amount(party["tokens"], token),
    }


def _pairs(figures: JsonObject) -> dict[str, str]:
    scores = {"accuracy": "accuracy", "WAPE": "wape", "R2": "r2"}
    return {shown: f"{figures['alone'][s]:.3f} > {figures['together'][s]:.3f}" for shown, s in scores.items()}


def _print_notes(parties: list[JsonObject], names: Mapping[str, str]) -> None:
    for party in parties:
        if party["note"]:
            click.echo(printable(f"{name_of(party, names)}: {party['note']}."))
