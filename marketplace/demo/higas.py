"""The Hi-GAS demo: a buyer, three aggregators, and each company and station in a process of its own."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.demo.sandbox import Sandbox
from marketplace.devnet import genesis
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.chain import Chain
from marketplace.higas.company.forecasts import LiveForecaster
from marketplace.higas.company.store import CompanyStore
from marketplace.home import keystore
from marketplace.reports.hierarchy import hierarchy, measured
from marketplace.reports.progress import follow
from marketplace.roles.buyer import publishing
from marketplace.roles.buyer.drafting import task_text
from trainer.base.errors import InputError
from trainer.data.source import Source
from trainer.higas.participants import Participant
from trainer.workflows.draft_higas import draft_higas

T = TypeVar("T")

COMMITTEE = ["aggregator-1", "aggregator-2", "aggregator-3"]
PATIENCE = 900
DAEMONS = ["marketplace.higas.company.daemon", "marketplace.higas.station.daemon"]


class DemoAccounts(NamedTuple):
    """The demo's companies and stations, under the names of their accounts."""

    companies: dict[str, Participant]
    stations: dict[str, dict[str, Participant]]  # by company

    @classmethod
    def of(cls, members: list[Participant]) -> "DemoAccounts":
        """Name the accounts company-N and station-N-M, in the order of `members`."""
        companies = {f"company-{number}": member for number, member in enumerate(members, 1)}
        stations = {
            company: {f"station-{number}-{place}": each for place, each in enumerate(member.stations, 1)}
            for number, (company, member) in enumerate(companies.items(), 1)
        }
        return cls(companies, stations)

    @property
    def everyone(self) -> dict[str, Participant]:
        """All companies and stations in one mapping."""
        return self.companies | {name: each for own in self.stations.values() for name, each in own.items()}


def write_task(
    out: Path,
    accounts: DemoAccounts,
    rule: str,
    rounds: int,
    target: str | None,
    test_since: str | None,
    *,
    simulated: bool,
) -> Path:
    """Write task.toml and its validation rows. The whole budget is paid once the model clearly beats the baseline."""
    path, count = out / "task.toml", len(accounts.companies)
    higas = {"rule": rule, "data_part": 0.5, "stations_part": 0.3, "forecast_price": 0.01}
    draft = draft_higas(out, list(accounts.companies.values()), higas, target, test_since, simulated=simulated)
    market: dict[str, Any] = {"guaranteed": 1, "rounds": rounds, "committee": COMMITTEE}
    market |= {"allow": list(accounts.companies), "min_sellers": count, "max_sellers": count}
    path.write_text(task_text(draft, market), encoding="utf-8")
    return path


class HigasDemo:
    """Funds the parties' accounts in a sandbox, and takes them through one task."""

    def __init__(self, sandbox: Sandbox, accounts: DemoAccounts) -> None:
        genesis.create_accounts(sandbox.home, list(accounts.everyone))
        self._sandbox, self._accounts, self._task_files = (
            sandbox,
            accounts,
            TaskFiles(Market(Chain(sandbox.devnet.up(sellers=0), sandbox.home))),
        )
        self._market = self._task_files.market
        self._address = {
            name: keystore.address_of(name, sandbox.home) for name in ("buyer", *COMMITTEE, *accounts.everyone)
        }

    def run(self, path: Path, forecasts: int) -> dict[str, Any]:
        """Trade the task file at `path`, buy `forecasts` live forecasts, and return the report.

        Progress goes to standard error.
        """
        sandbox, market, buyer, before = self._sandbox, self._market, self._session("buyer"), self._balances()
        for member in COMMITTEE:
            sandbox.start(member, "aggregator", "run")
        file = publishing.Publication.read(path)
        self._until(lambda: all(market.key_of(self._address[member]) for member in COMMITTEE))
        number, _ = publishing.publish(buyer, file)
        self._start(number)
        for _ in follow(self._task_files, number, err=True):
            sandbox.check()
        buyer.claim(task := market.task(number))
        click.echo("fitting each company's model with its stations, under encryption", err=True)
        self._until(lambda: not any(sandbox.processes[company].is_alive() for company in self._accounts.companies))
        report = self._until(lambda: self._claimed(number))
        gains = {address: balance - before[address] for address, balance in self._balances().items()}
        names = {address: name for name, address in self._address.items()}
        for company in report["companies"]:
            for party in (company, *company["stations"]):
                party["name"] = self._accounts.everyone[names[party["address"]]].name
                party["paid"] = gains[party["address"]]
            if outcome := CompanyStore(self._session(names[company["address"]]), number).outcome():
                company |= {"final": measured(outcome.horizontal), "bytes": outcome.bytes}
        report["companies"].sort(key=lambda company: list(names).index(company["address"]))
        refund = task.budget + gains[buyer.address]
        return report | {"refund": refund, "live": self._forecast(number, forecasts) if forecasts else None}

    def _start(self, number: int) -> None:
        sandbox, accounts = self._sandbox, self._accounts
        for company, stations in accounts.stations.items():
            for name, station in stations.items():
                own = ["--company", company, "--listen", "127.0.0.1:0", *_options(station.source)]
                sandbox.start(name, "higas", "station", number, *own)
        policy = sandbox.home / "policy.toml"
        policy.write_text("version = 1\nleast_sellers = 1\n")  # one user holds every file
        for company, member in accounts.companies.items():
            served = [f"--station={name}@{self._endpoint(name)}" for name in accounts.stations[company]]
            sandbox.start(company, "higas", "company", number, "--policy", policy, *served, *_options(member.source))
        count = len(accounts.companies)
        click.echo(f"task {number}: started {count} companies and {len(accounts.everyone) - count} stations", err=True)

    def _endpoint(self, station: str) -> str:
        log = self._sandbox.log(station)
        return self._until(lambda: (log.exists() and re.findall(r"listening on (\S+)\n", log.read_text())) or [])[0]

    def _claimed(self, number: int) -> dict[str, Any]:
        """The task's report if every station has claimed its pay, otherwise an empty one."""
        report = hierarchy(self._task_files, self._market.task(number)) or {}
        stations = [station for company in report["companies"] for station in company["stations"]]
        return report if all(station["claimed"] or not station["tokens"] for station in stations) else {}

    def _forecast(self, number: int, rows: int) -> dict[str, Any] | None:
        """Buy forecasts for the first company that uses a station, then stop that station to show the fallback."""
        forecasters = {name: LiveForecaster(self._session(name), number) for name in self._accounts.companies}
        company = next((name for name, each in forecasters.items() if each.outcome.measures.values), None)
        if company is None:
            return None
        click.echo(f"buying {rows:,} live forecasts", err=True)
        forecaster, stations = forecasters[company], list(self._accounts.stations[company])
        before, nonces = self._balances(), {name: self._transactions(name) for name in stations}
        bought = forecaster.forecast(forecaster.outcome.source, rows)
        first = stations[min(forecaster.outcome.measures.values)]
        self._stop(first)
        fallback = forecaster.forecast(forecaster.outcome.source, 1)
        for name in stations:
            self._stop(name)
        after = self._balances()
        return {
            "company": self._accounts.companies[company].name,
            "forecasts": len(bought["forecasts"]),
            "paid": bought["paid"],
            "last": bought["forecasts"][-1],
            "fallback": fallback["forecasts"][-1] | {"silent": self._accounts.everyone[first].name},
            "stations": [
                {
                    "name": self._accounts.everyone[name].name,
                    "cashed": after[self._address[name]] - before[self._address[name]],
                    "transactions": self._transactions(name) - nonces[name],
                }
                for name in stations
            ],
        }

    def _stop(self, name: str) -> None:
        (process := self._sandbox.processes[name]).terminate()
        self._until(lambda: not process.is_alive())

    def _until(self, condition: Callable[[], T]) -> T:
        """Poll until `condition` returns something true, and return that. Fail if a party does."""
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            self._sandbox.check()
            if time.monotonic() > deadline:
                raise InputError(f"the parties did not finish within {PATIENCE} s; run the demo with fewer rows")
            time.sleep(0.2)
            self._market.sync()
        self._sandbox.check()
        self._market.sync()
        return found

    def _session(self, name: str) -> Session:
        return Session(self._task_files, keystore.load(name, self._sandbox.home))

    def _balances(self) -> dict[str, int]:
        token = erc20(self._market.chain.profile.require("token"))
        return {address: self._market.chain.call(token("balanceOf", address)) for address in self._address.values()}

    def _transactions(self, name: str) -> int:
        return int(self._market.chain.rpc("eth_getTransactionCount", self._address[name], "latest"), 16)


def _options(source: Source) -> list[str]:
    """The command line that names this file and says how it was saved."""
    given = source.model_dump(exclude_defaults=True, exclude={"path"}) | {"data": source.path.resolve()}
    given["where"] = tuple(f"{column}={value}" for column, value in source.where.items())
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, values in given.items()
        for value in (values if isinstance(values, tuple) else [values])
    ]
