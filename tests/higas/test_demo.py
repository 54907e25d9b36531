import json
import subprocess
import sys

import pytest

from trainer.base.errors import InputError
from trainer.higas import simulator
from trainer.higas.participants import find_companies
from trainer.workflows.draft_higas import forecast_settings


def test_the_demo_runs_the_hierarchy_on_simulated_data_and_says_so(tmp_path):
    options = ["--chain", "anvil", "--companies", "1", "--rounds", "6", "--forecasts", "3", "--rule", "paper", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "marketplace", "higas", "demo", *options], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    (company,) = report["companies"]
    assert report["simulated"] and all((tmp_path / plot).read_bytes()[1:4] == b"PNG" for plot in report["plots"])
    # A lone company helps no other, so nobody earns R_model by Eq. 12 and the buyer keeps it.
    assert report["earned"] == report["refund"] == report["budget"] // 2 == company["r_data"]
    assert company["paid"] == company["kept"] == report["earned"] * 7 // 10
    assert [station["paid"] for station in company["stations"]] == [s["tokens"] for s in company["stations"]]
    assert [station["transactions"] for station in report["live"]["stations"]] == [1, 1, 0]
    assert sum(station["cashed"] for station in report["live"]["stations"]) == report["live"]["paid"] > 0
    assert report["live"]["fallback"]["without"] == [company["stations"][0]["address"]]


def test_the_simulator_follows_its_seed(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        simulator.write(tmp_path / name, 1, seed)
    a, b, c = ((tmp_path / name / "company-1/station-1.csv").read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("folder", "shape", "target", "since"),
    [
        ("heat/vertical", [5], "total_heat_kwh", "2023-11-01"),
        ("heat/hourly", [0] * 5, "heat_kwh", "2023-11-01"),
        ("gas", [0] * 48, "gas_mmcf", "2012-04-01"),
    ],
)
def test_real_folders_are_understood(shared_data, tmp_path, folder, shape, target, since):
    members = find_companies(shared_data / folder, {})
    data = forecast_settings(tmp_path, members[:3])["data"]
    assert [len(member.stations) for member in members] == shape
    assert (data["target"], f"{data['since']:%Y-%m-%d}") == (target, since)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "holds no table"),
        ("a,b\n1,2\n3,4\n", "0 columns of times"),
        ("day,kind\n2024-01-01,x\n2024-01-02,y\n", "no column of numbers"),
        ("day,gas\n2024-01-01,1\n2024-01-02,2\n2024-01-05,2\n2024-01-15,2\n", "evenly spaced"),
        ("day,gas\n2024-01-01,1\n2024-01-02,2\n2024-01-03,2\n2024-01-04,0\n", "no usage"),
    ],
)
def test_a_folder_that_will_not_do_is_refused(tmp_path, content, words):
    if content:
        (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        forecast_settings(tmp_path, find_companies(tmp_path, {}))
