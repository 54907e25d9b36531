import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from marketplace.cli import fedmarket
from marketplace.cli.commands.simulate import METHODS
from trainer.base.errors import InputError
from trainer.base.schema import read_toml
from trainer.round.transitions import noise_floor, start
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint

AIR_QUALITY = Path(__file__).parents[2] / "examples/air-quality.toml"


def run(task, files, *options):
    arguments = ["simulate", str(task), *(f"--seller={file}" for file in files), *map(str, options)]
    return CliRunner().invoke(fedmarket, arguments, catch_exceptions=False).stdout


def simulate(task, files, *options):
    result = json.loads(run(task, files, "--json", *options))
    return result, np.array([seller["share"] for seller in result["sellers"]])


def files_of(task, count):
    return [task.folder / f"{seat}.npz" for seat in range(count)]


def test_the_methods_stand_side_by_side_and_pay_a_mislabelled_seller_least(digits, tmp_path):
    rows = dict(np.load(digits.folder / "2.npz"))
    rows["y"][::2] = np.random.default_rng(0).permutation(rows["y"][::2])
    np.savez(tmp_path / "half.npz", **rows)
    files, options = [*files_of(digits, 2), tmp_path / "half.npz"], [f"--method={method}" for method in METHODS]
    result, paid = simulate(digits.folder / "task.toml", files, *options, "--rounds", 2)
    found = {method: np.array(shares) for method, shares in result["methods"].items()}
    assert list(found) == list(METHODS) and result["method"] == "aumann-shapley" and result["score"] > 0.75
    assert all(shares.sum() == pytest.approx(1) and shares.argmin() == 2 for shares in found.values())
    assert paid.tolist() == found["aumann-shapley"].tolist()
    assert found["single-cal"].tolist() == found["afs"].tolist()
    assert 0 < np.abs(found["tmc"] - found["afs"]).max() < 0.015
    assert found["exact"].tolist() != found["afs"].tolist() != found["multi-cal"].tolist()
    assert (
        simulate(digits.folder / "task.toml", files, "--method=afs", "--rounds", 2)[1].tolist() == found["afs"].tolist()
    )


def test_it_says_what_would_be_paid_and_when_nothing_would(digits):
    def priced(least_gain):
        task = digits.folder / "priced.toml"
        market = f"[market]\nbudget = 500\ntarget = 0.99\nleast_gain = {least_gain}\nrounds = 10\n"
        task.write_text((digits.folder / "task.toml").read_text() + market)
        return task

    result, paid = simulate(priced(0.015), files_of(digits, 8))
    progress = max(result["score"] - result["baseline"], 0.015) / (0.99 - result["baseline"])
    assert result["price"] == pytest.approx(500 * (0.5 + 0.5 * progress)) and result["unpaid"] is None
    assert [seller["tokens"] for seller in result["sellers"]] == pytest.approx(result["price"] * paid)
    text = run(priced(0.08), files_of(digits, 3), "--rounds", 2)
    assert "nothing: the best model does not beat the baseline by the least gain of 0.08" in text
    assert "It delivered in 2 of 2 rounds, and its updates were" in text


def test_rounds_come_from_the_task_and_the_seed_fixes_the_result(slopes, tmp_path):
    task = slopes.folder / "short.toml"
    task.write_text((slopes.folder / "task.toml").read_text() + "[market]\nrounds = 2\nper_round = 3\n")
    result, paid = simulate(task, files_of(slopes, 7), "--out", tmp_path / "model")
    assert len(result["scores"]) == 2 and paid[6] == 0
    assert Checkpoint.loads((tmp_path / "model").read_bytes()).spec == slopes.bundle.spec
    with pytest.raises(InputError, match="exists"):
        run(task, files_of(slopes, 7), "--out", tmp_path / "model")
    assert simulate(task, files_of(slopes, 7))[0] == result != simulate(task, files_of(slopes, 7), "--seed", 1)[0]
    assert len(simulate(slopes.folder / "task.toml", files_of(slopes, 3))[0]["scores"]) == 10


def test_the_table_gives_each_reason(slopes, tmp_path):
    np.savez(tmp_path / "few.npz", **{name: rows[:5] for name, rows in np.load(slopes.folder / "0.npz").items()})
    text = run(slopes.folder / "task.toml", [*files_of(slopes, 3), tmp_path / "few.npz"], "--rounds", 1)
    assert "few.npz: not used in 1 round: the update was trained on fewer rows than the task's min_samples" in text


def test_exact_retraining_refuses_too_many_sellers(slopes):
    with pytest.raises(InputError, match="2\\^11 runs"):
        run(slopes.folder / "task.toml", files_of(slopes, 11), "--method", "exact")


def test_air_quality_beats_the_last_value_and_invented_rows_earn_nothing(shared_data, tmp_path):
    stations = [file for file in sorted((shared_data / "air_beijing").iterdir()) if "Wanshouxigong" not in file.name]
    header = "year,month,day,hour,PM2.5,PM10,SO2,NO2,CO,O3,TEMP,PRES,DEWP,RAIN,wd,WSPM"
    rng = np.random.default_rng(0)
    lines = [
        f"2014,{month},{day},{hour},{level},{level},10,50,900,60,{rng.normal(13, 10):.1f},1010,3,0,N,2"
        for month in range(1, 13)
        for day, level in zip(range(1, 28, 2), rng.integers(5, 300, 14), strict=True)
        for hour in range(24)
    ]
    (tmp_path / "invented.csv").write_text("\n".join([header, *lines]))
    task = Path(shutil.copy(AIR_QUALITY, tmp_path))
    shutil.copy(shared_data / "air_beijing/Wanshouxigong.csv.gz", tmp_path)
    result, paid = simulate(task, [*stations[3:7], tmp_path / "invented.csv"], "--rounds", 3)
    assert result["score"] < 0.99 * result["baseline"] and paid[-1] < 0.02
    assert noise_floor(start(ValidationBundle.from_file(task))) < read_toml(AIR_QUALITY)["market"]["least_gain"]
