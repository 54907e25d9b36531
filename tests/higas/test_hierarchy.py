"""One Hi-GAS task by the commands, on simulated rows, with each party a process. The tests follow its course.

seller-1 has three stations, the last of which reports at random. seller-2's one station goes silent. seller-3 goes
silent too, before it allots. seller-4 has no stations, and seller-5 has shuffled its labels.
"""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import tomlkit

from marketplace.cli.processes import start_command
from marketplace.higas import split as splits
from marketplace.higas.connection import Endpoint
from marketplace.higas.station.daemon import Station
from marketplace.higas.station.server import SavedFit
from marketplace.higas.station_link import NOTICE, terms_of
from marketplace.home import keystore
from marketplace.protocol.merkle import proof, seller_leaf
from tests.higas.federation import rewritten, shuffled_labels
from tests.trading import TOKEN, Trade
from trainer.base.errors import InputError
from trainer.workflows.draft_higas import BUYERS_ROWS, forecast_settings

COMPANIES = [f"seller-{number}" for number in range(1, 6)]
A, B, RANDOM, SILENT, ORPHAN = STATIONS = [f"seller-{number}" for number in range(6, 11)]
PRICE, STAKE = TOKEN // 100, 5


class Hierarchy(Trade):
    def __init__(self, devnet, folder, members):
        super().__init__(devnet, folder, sellers=10)
        cheat = rewritten(members[1].source, folder / "cheat.csv", shuffled_labels)
        own = [*(member.source.path for member in members), cheat.path]
        stations = [each.source.path for each in (*members[0].stations, members[1].stations[0], members[2].stations[0])]
        self.files = {
            name: shutil.copy(path, folder / f"{name}.csv")
            for name, path in zip(self.sellers, own + stations, strict=True)
        }
        draft = forecast_settings(folder, members, most_rows=BUYERS_ROWS)
        market = {"budget": 1000, "target": 0, "least_gain": 0.007, "guaranteed": 1, "rounds": 3, "stake": STAKE}
        market |= {"committee": ["aggregator-1"], "allow": COMPANIES, "max_sellers": 5, "per_round": 5}
        self.document = draft | {"higas": {"forecast_price": 0.01}, "market": market}

    def publish_with(self, **market):
        (path := self.folder / "task.toml").write_text(
            tomlkit.dumps(self.document | {"market": self.document["market"] | market})
        )
        return path

    def launch(self, name, *command):
        log = self.folder / f"{name}.log"
        log.unlink(missing_ok=True)
        self.processes[name] = start_command(
            self.home, log, "higas", *command, "--data", self.files[name], "--account", name
        )

    def station(self, name, company, *options):
        self.launch(name, "station", self.number, "--company", company, "--listen", "127.0.0.1:0", *options)

    def endpoint(self, name):
        return self.until(lambda: re.findall(r"listening on (\S+)\n", self.log(name)))[0]

    def company(self, name, *stations, patience=600):
        options = [f"--station={station}@{self.endpoint(station)}" for station in stations]
        self.launch(name, "company", self.number, *options, "--max-stake", STAKE, "--patience", patience)

    def ends(self, name):
        self.until(lambda: not self.processes[name].is_alive())

    def higas(self, command, name, *options):
        return self.run("higas", command, self.number, "--account", name, *options, "--json")

    def report(self):
        report = self.run("higas", "report", self.number, "--json")
        return report, {keystore.names(self.home)[company["address"]]: company for company in report["companies"]}

    def transactions(self, name):
        return int(self.chain.rpc("eth_getTransactionCount", self.address[name], "latest"), 16)


@pytest.fixture(scope="module")
def world(anvil, tmp_path_factory, simulated):
    with Hierarchy(anvil, tmp_path_factory.mktemp("hierarchy"), simulated) as world:
        world.number = world.publish(world.publish_with())
        yield world


def test_a_task_without_an_allow_list_is_not_published(world):
    assert "allow-list" in world.refusal("task", "publish", world.publish_with(allow=[]), "--account", "buyer")


def test_no_overlap_is_an_error_before_any_transaction(world):
    rows = world.files[A].read_text()
    world.files[A].write_text(rows.replace("\n202", "\n201"))
    world.station(A, "seller-1")
    sent, station = world.transactions("seller-1"), f"--station={A}@{world.endpoint(A)}"
    command = ("higas", "company", world.number, "--data", world.files["seller-1"], station, "--max-stake", STAKE)
    assert "do not overlap" in world.refusal(*command, "--account", "seller-1")
    assert "serves this company" in world.refusal(*command, "--account", "seller-2")
    assert world.transactions("seller-1") == sent
    world.files[A].write_text(rows)  # the station reads it again


@pytest.fixture(scope="module")
def settled(world):
    world.start("aggregator-1")
    served = {A: "seller-1", B: "seller-1", RANDOM: "seller-1", SILENT: "seller-2", ORPHAN: "seller-3"}
    for station in served.keys() - world.processes.keys():
        world.station(station, served[station], *["--blur", 0.1] * (station == B))
    world.company("seller-1", A, B, RANDOM)
    world.company("seller-2", SILENT, patience=0)
    world.company("seller-3", ORPHAN)
    world.until(lambda: len(world.task(world.number).seats) == 3)
    for name in (SILENT, ORPHAN, "seller-1"):
        world.kill(name)
    for name in COMPANIES[3:]:
        world.company(name)
    world.company("seller-1", RANDOM, B, A)
    world.until(lambda: "nothing answers" in world.log("seller-3"))
    world.kill("seller-3")
    for name in ("seller-1", "seller-2", "seller-4", "seller-5"):
        world.ends(name)
    world.until(lambda: all("claimed" in world.log(name) for name in (A, B)))
    return world


def test_a_station_blurs_its_columns_unless_told_otherwise(settled):
    def blur(station):
        (path,) = (settled.home / "state/higas").glob(f"*{settled.address[station]}/*/fit-*.json")
        return SavedFit.read(path).inputs[-1]

    assert (blur(A), blur(B)) == ("blur 0.5", "blur 0.1")


def test_balances_match_the_report_at_both_levels_and_shuffled_labels_earn_nothing(settled):
    report, companies = settled.report()
    assert 1000 * TOKEN - 5 < report["earned"] == sum(company["tokens"] for company in companies.values())
    assert companies["seller-5"]["tokens"] == 0 and not companies["seller-5"]["counted"]
    assert min(companies[name]["tokens"] for name in COMPANIES[:3]) > 50 * TOKEN
    for name in ("seller-1", "seller-2", "seller-4", "seller-5"):
        assert settled.gain(name) == companies[name]["kept"]
        assert companies[name]["tokens"] / report["earned"] == pytest.approx(
            companies[name]["shares"]["shapley"], abs=1e-6
        )
    first = companies["seller-1"]
    paid = [station["tokens"] for station in first["stations"]]
    assert paid == [settled.gain(name) for name in (A, B, RANDOM)] and sum(paid) == first["tokens"] * 3 // 10
    assert min(paid[:2]) > 0 == paid[2] and "chance" in first["stations"][2]["note"]
    assert first["vertical"]["together"]["wape"] < 0.85 * first["vertical"]["alone"]["wape"]  # with blur
    assert "seller-5 does not clearly gain by joining" in settled.log("seller-5")
    settled.run("audit", settled.number, "--account", "aggregator-1")
    assert "cannot be told from chance" in settled.run("higas", "report", settled.number)


def test_the_report_needs_no_torch(settled):
    code = "import sys\nfrom marketplace.cli import fedmarket\nfedmarket(sys.argv[1:], standalone_mode=False)\n"
    command = [sys.executable, "-c", code + "sys.exit('torch' in sys.modules)", "higas", "report", str(settled.number)]
    assert subprocess.run(command, env={"FEDMARKET_HOME": str(settled.home)}, capture_output=True).returncode == 0


def test_forecasts_are_bought_once_and_fall_back_when_a_station_is_silent(settled):
    before = {name: (settled.balance(name), settled.transactions(name)) for name in (A, B)}
    bought = settled.higas("forecast", "seller-1", "--rows", 12, "--prepay", 20)
    assert (bought["paid"], bought["fallback"], len(bought["forecasts"])) == (24 * PRICE, False, 12)
    assert bought["forecasts"][-1]["time"] == "2024-02-29T00:00:00"
    again = settled.higas("forecast", "seller-1", "--rows", 13)
    assert again["paid"] == 2 * PRICE and [row["forecast"] for row in again["forecasts"][1:]] == pytest.approx(
        [row["forecast"] for row in bought["forecasts"]]
    )
    settled.processes[A].terminate()
    settled.ends(A)
    assert (settled.balance(A), settled.transactions(A)) == (before[A][0] + 13 * PRICE, before[A][1] + 1)
    status, out, err = settled.attempt("higas", "forecast", settled.number, "--account", "seller-1")
    assert status == 0 and A in out and f"fell back to the model without {A}: nothing answers" in err
    with settled.files["seller-1"].open("a") as file:
        file.write("2024-02-29T00:00:00,3.0,5400\n")
    late = settled.higas("forecast", "seller-1")
    assert late["paid"] == 0 and late["stations"][1]["problem"] == "it has no row for that time"
    assert len(late["forecasts"][0]["without"]) == 2 and 2000 < late["forecasts"][0]["forecast"] < 9000


def test_a_notice_costs_a_station_no_voucher_and_returns_the_rest(settled):
    settled.higas("forecast", "seller-1", "--rows", 14)
    reward = settled.report()[1]["seller-1"]["stations"][1]["tokens"]
    waiting = settled.higas("claim", "seller-1", "--close")
    assert waiting["deposits"] == 0 and len(waiting["waiting"]) >= 1
    settled.until(lambda: "cashed vouchers" in settled.log(B))
    cashed = settled.gain(B) - reward
    assert settled.higas("forecast", "seller-1", "--rows", 15, "--prepay", 1)["stations"][1]["paid"] == PRICE
    settled.kill(B)
    assert settled.higas("claim", B)["vouchers"] == PRICE and cashed == 13 * PRICE
    settled.skip(NOTICE + 1)
    assert settled.higas("claim", "seller-1")["deposits"] > 0
    spent = sum(settled.gain(name) for name in ("seller-1", A, B))
    assert spent == settled.report()[1]["seller-1"]["tokens"]


def test_every_token_leaves_whoever_went_silent(settled):
    assert "did not answer" in settled.report()[1]["seller-2"]["stations"][0]["note"]
    for lost in (settled.market.address, settled.devnet.profile.token):
        assert "never pass" in settled.refusal("higas", "claim", settled.number, "--account", SILENT, "--to", lost)
    settled.higas("claim", SILENT)
    first = settled.higas("claim", "seller-3")
    assert first["reward"] == 0 and first["waiting"]
    settled.skip(7 * 86_400 + 1)
    for name in (ORPHAN, "seller-3"):
        settled.higas("claim", name)
    companies = settled.report()[1]
    for name, station in (("seller-2", SILENT), ("seller-3", ORPHAN)):
        company = companies[name]
        assert (settled.gain(name), settled.gain(station)) == (company["kept"], company["tokens"] * 3 // 10)
    assert [settled.balance(companies[name]["split"]) for name in COMPANIES[:3]] == [0, 0, 0]


@pytest.mark.parametrize(
    ("trick", "words"),
    [
        ("no split", "not a StationSplit"),
        ("small part", "less than the task's"),
        ("other code", "not a StationSplit"),
        ("stranger", "pass it as --trust"),
    ],
)
def test_a_station_gives_nothing_unless_the_chain_secures_its_part(world, simulated, monkeypatch, trick, words):
    number = world.publish(world.publish_with(min_sellers=1, max_sellers=2, per_round=1, stake=0))
    company, task = world.session("seller-1"), world.task(number)
    _, settings = terms_of(world.task_files, task)
    joined = [world.address[A], "0x" + "1" * 40][: 1 + (trick == "stranger")]
    with monkeypatch.context() as patch:
        if trick == "other code":
            genuine = splits._creation
            patch.setattr(
                splits, "_creation", lambda *terms: replace(call := genuine(*terms), data=call.data + bytes(32))
            )
        settings = settings.model_copy(update={"stations_part": 0.29 if trick == "small part" else 0.3})
        payee = company.address if trick == "no split" else splits.deploy(company, task, settings, joined)
        assert trick == "no split" or payee == splits.deploy(company, task, settings, joined)
    leaves = [seller_leaf(seller) for seller in world.task_files.manifest(task).allowed]
    path = proof(leaves, leaves.index(seller_leaf(company.address)))
    company.send(world.market.contract("join", task.terms, company.key, payee, path))
    station = Station(
        world.session(A), number, company.address, simulated[0].stations[0].source, endpoint=Endpoint("127.0.0.1", 0)
    )
    with pytest.raises(InputError, match=words):
        station.work(world.task(number))
    with pytest.raises(InputError, match="not settled"):
        station._admit()
    world.run("task", "cancel", number, "--account", "buyer")
