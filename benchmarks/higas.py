"""Hi-GAS on real data.

python benchmarks/higas.py --data DATA [vertical] [reporting] [leak] [history] [rows] [paid]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import eth_account
import numpy as np

from marketplace.cli.output import print_table
from marketplace.higas.company.station_client import StationClient
from marketplace.higas.connection import Endpoint
from marketplace.higas.station.server import StationServer
from marketplace.home.keystore import Account
from tests.higas import federation
from tests.higas.federation import bundle_for, details, federate, rewritten, since
from tests.higas.local import Plain, fit, fitting_of, forecasts
from trainer.data.source import Source
from trainer.higas import scores
from trainer.higas.cipher import KeyPair
from trainer.higas.participants import find_companies
from trainer.higas.rewards import of_stations
from trainer.higas.settings import HigasSettings
from trainer.higas.station_data import DEFAULT_BLUR, StationData

LAST_WINTER = "2023-11-01"
COMPANIES = {
    "weather": {"numbers": ["t_amb"]},
    "weather and usage": {"numbers": ["t_amb", "total_heat_kwh"], "lags": {"total_heat_kwh": [1, 2, 23, 24]}},
}
HEAT = ["t_amb", "heat_kwh"]


def vertical_files(data):
    """The company's file and the stations' files."""
    company, *stations = (Source(path=path) for path in sorted((data / "heat/vertical").iterdir()))
    return company, stations


def company_of(source, inputs):
    """A company's history and its fit, with the inputs that COMPANIES lists under `inputs`."""
    return fitting_of(source, "total_heat_kwh", until=LAST_WINTER, impute="last", **COMPANIES[inputs])


def tenfold(rows):
    """Nine copies of the rows, each four years before the last. They are real rows at simulated times."""
    return [[f"{int(row[0][:4]) - 4 * back}{row[0][4:]}", *row[1:]] for back in range(10) for row in rows]


def over_the_wire(fitting, stations_data, scratch):
    """Consult each station over TCP, and return the signals and the bytes sent. The stations run in this process."""
    company, secrets, signals, sent = Account("company", eth_account.Account.create()), (KeyPair(), KeyPair()), {}, 0
    for place, station_data in enumerate(stations_data):
        station = Account("station", eth_account.Account.create())
        link = SimpleNamespace(company=company.address, station=station.address, purpose="benchmark", task=0)
        server = StationServer(
            link, Path(tempfile.mkdtemp(dir=scratch)), 1, lambda station_data=station_data: station_data, lambda: None
        )
        with server.listen(Endpoint("127.0.0.1", 0), station) as listener:
            with StationClient(link, company, Endpoint(*listener.server_address), secrets) as client:
                signals[place] = fitting.consult(client)
            listener.shutdown()
        sent += client.connection.bytes
    return signals, sent


def vertical(data, scratch):
    """Accuracy, precision, time and traffic of the encrypted fit."""
    real = company, stations = vertical_files(data)
    large, *many = (rewritten(source, scratch / source.path.name, tenfold) for source in (company, *stations))
    for inputs, (company, stations) in [*((inputs, real) for inputs in COMPANIES), ("weather", (large, many))]:
        history, fitting = company_of(company, inputs)
        stations_data = [StationData(source, "1h", 1) for source in stations]
        plain, plain_blend, _ = fit(fitting, stations)
        started = time.process_time()
        signals, sent = over_the_wire(fitting, stations_data, scratch)
        blend, measures = fitting.conclude(signals)
        seconds = time.process_time() - started
        expected = forecasts(history, fitting, plain_blend, [signal.values for signal in plain.values()])
        found = forecasts(history, fitting, blend, [signal.values for signal in signals.values()])
        yield {
            "company has": inputs,
            "rows": len(history.due),
            "R2 alone": measures.company.alone.r2,
            "R2 together": measures.company.together.r2,
            "R2 pooled": pooled(history, fitting, stations_data),
            "WAPE alone": measures.company.alone.wape,
            "WAPE together": measures.company.together.wape,
            "worst gap %": float(100 * np.abs(found - expected).max() / history.usage.mean()),
            "CPU s": seconds,
            "MB": sent / 1e6,
        }


def pooled(history, fitting, stations_data):
    """The test R² of one ridge fit to all parties' columns in the clear."""
    due, past, usage = history.due, history.past, history.usage
    own = fitting.own.apply(history.recipe, history.examples, np.zeros(len(due)))[1]
    x = np.hstack([own, *(each.basis(due[past]).apply(each.raw(due)) for each in stations_data)])
    gram = x[past].T @ x[past] + 1e-3 * past.sum() * np.eye(x.shape[1])
    forecast = usage[past].mean() + x @ np.linalg.solve(gram, x[past].T @ usage[past])
    return scores.accuracy(np.maximum(forecast, 0)[history.test], usage[history.test]).r2


def reporting(data, scratch):
    """The scores and share of a station that reports truly or at random, as means over the five stations."""

    def noise(rows):
        rows[:, 1:] = np.random.default_rng(0).permuted(rows[:, 1:], axis=0)
        return rows

    company, stations = vertical_files(data)
    reports = {"true": lambda rows: rows, "random, by the hour": federation.at_random, "random": noise}
    for inputs in COMPANIES:
        _, fitting = company_of(company, inputs)
        true, *_ = fit(fitting, stations)
        for name, change in reports.items():
            found = []
            for place, source in enumerate(stations):
                signals, _, only = fit(fitting, [rewritten(source, scratch / "station.csv", change)])
                own, alone = only.stations[0], only.company.alone
                rewards = of_stations(HigasSettings(forecast_price=1), fitting.conclude(true | {place: signals[0]})[1])
                shares = [rewards[place].share(rule) if place in rewards else 0 for rule in ("paper", "shapley")]
                found.append(
                    [own.correlation, own.alone.accuracy - alone.accuracy, alone.wape - own.alone.wape, *shares]
                )
            columns = ("quality", "Eq. 12", "fall in WAPE", "paper share", "shapley share")
            yield {"company has": inputs, "reports": name} | dict(zip(columns, np.mean(found, 0).tolist(), strict=True))


def leak(data, _):
    """What a company learns of a station's raw columns, and what hiding them costs, by the size of the blur.

    A figure is the part of a column's variance that a linear fit explains, of what the company's own data leave
    unexplained. The fit is given the column. It has the station's partial prediction; or that of a station with this
    column alone; or all the blurred columns, which is the most that a company with a rewritten client could get.
    """
    company, stations = vertical_files(data)
    history, fitting = company_of(company, "weather and usage")
    _, weather_only = company_of(company, "weather")
    own = np.column_stack([fitting.own.apply(history.recipe, history.examples, 0 * history.usage)[1], history.usage])
    plain = [StationData(source, "1h", 1) for source in stations]
    known = np.linalg.qr(np.column_stack([own, np.ones(len(own))]))[0]

    def unknown(values):
        return values - known @ (known.T @ values)

    for blur in (0, 0.1, 0.3, DEFAULT_BLUR, 1):

        def blurred(place, columns=(), blur=blur):
            station_data = StationData(stations[place], "1h", 1, columns=columns)
            station_data.blur(blur, bytes([place]), np.datetime64(LAST_WINTER))
            return station_data

        whole = [blurred(place) for place in range(len(stations))]
        signals, fewer = ({n: each.consult(Plain(s)) for n, s in enumerate(whole)} for each in (fitting, weather_only))
        learnt = []
        for place, true in enumerate(plain):
            everything = unknown(whole[place].raw(history.due))
            for name, column in zip(true.names, true.raw(history.due).T, strict=False):
                lone = fitting.consult(Plain(blurred(place, [name])))
                seen = (unknown(signals[place].values[:, None]), unknown(lone.values[:, None]), everything)
                learnt.append([scores.correlation(each, unknown(column)) ** 2 for each in seen])
        yield {
            "blur": blur,
            "R2, usage": fitting.conclude(signals)[1].company.together.r2,
            "R2, weather": weather_only.conclude(fewer)[1].company.together.r2,
            **dict(zip(("mean", "mean alone", "mean of all"), np.mean(learnt, 0).tolist(), strict=True)),
            **dict(zip(("most", "most alone", "most of all"), np.max(learnt, 0).tolist(), strict=True)),
        }


def history(data, scratch):
    """Each site in turn has little history, and the others all of theirs."""
    heat, states = find_companies(data / "heat/hourly", {}), find_companies(data / "gas", {})
    cases = {
        "heat, 3 days to 1 December": [(heat, "2023-12-01", "2023-11-28", HEAT)],
        "heat, 3 days to 15 January": [(heat, "2024-01-15", "2024-01-12", HEAT)],
        "heat, 3 days of the March before": [(heat, LAST_WINTER, "2023-03-29", HEAT)],
        "gas, 3 months": [(states[first::8], "2012-04-01", "2011-12-01", None) for first in (0, 4)],
        "gas, 12 months": [(states[first::8], "2012-04-01", "2011-03-01", None) for first in (0, 4)],
    }
    for name, groups in cases.items():
        little, full = [], []
        for members, cut, start, numbers in groups:
            bundle = bundle_for(members, scratch, cut, numbers)
            for seat in range(len(members)):
                sources = [since(each.source, start) if each is members[seat] else each.source for each in members]
                sites, state, _ = federate(bundle, sources, rounds=5)
                for site in sites:
                    (little if site is sites[seat] else full).append(site.figures(state.best, 5))
        for who, found in (("little history", little), ("the others", full)):
            yield {
                "case": name,
                "sites with": who,
                "WAPE alone": float(np.median([figures.alone.wape for figures in found])),
                "WAPE together": float(np.median([figures.together.wape for figures in found])),
                "told that they gain": f"{sum(figures.gains for figures in found)} of {len(found)}",
            }


def rows(data, scratch):
    """The first site's scores and shares with spoilt rows or labels. The second site has little history, to gain."""
    members = find_companies(data / "heat/hourly", {})
    bundle, first = bundle_for(members, scratch, "2023-12-01", HEAT), members[0].source
    others = [since(members[1].source, "2023-11-28"), *(member.source for member in members[2:])]

    def case(name, source):
        *_, verdict = federate(bundle, [source, *others], rounds=5)
        own, *rest = details(verdict).rewards.values()
        return {
            "first site": name,
            "rows": details(verdict).figures[0].rows,
            "correlation": details(verdict).figures[0].correlation,
            **own.model_dump(include={"quality", "contribution"}),
            **{f"{rule} share": own.share(rule) for rule in ("paper", "shapley")},
            **{f"others, {rule}": sum(each.share(rule) for each in rest) for rule in ("paper", "shapley")},
        }

    yield case("as published", first)
    for part in (0.02, 0.18):
        spoilt, cleaned = federation.with_and_without_bad_rows(first, scratch, "2023-12", part)
        yield case(f"{part:.0%} spoilt", spoilt)
        yield case("those removed", cleaned)
    yield case("labels shuffled", rewritten(first, scratch / "cheat.csv", federation.shuffled_labels))


def paid(data, scratch):
    """The demo on the real company and its five stations, with 1,000 forecasts."""
    options = ["--data", data / "heat/vertical", "--chain", "anvil", "--forecasts", "1000", "--out", scratch / "demo"]
    command = [sys.executable, "-m", "marketplace", "higas", "demo", *options, "--json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    (company,) = report["companies"]
    for party, live in zip((company, *company["stations"]), ({}, *report["live"]["stations"]), strict=True):
        figures = party.get("vertical", party)
        yield {
            "party": party["name"],
            "R2 alone": figures["alone"]["r2"],
            "R2 together": figures["together"]["r2"],
            "reported": party.get("kept", party["tokens"]) / 1e18,
            "balance matches": party["paid"] == party.get("kept", party["tokens"]),
            "vouchers cashed": live.get("cashed", 0) / 1e18,
            "transactions": live.get("transactions"),
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (vertical, reporting, leak, history, rows, paid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds heat/ and gas/; see docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    for chosen in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n{chosen}")
            print_table(list(parts[chosen](arguments.data.resolve(), Path(folder))))
