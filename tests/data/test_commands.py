"""`data check` and `predict`. The rows are simulated."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from marketplace.cli import fedmarket
from trainer import data, models
from trainer.base.errors import InputError
from trainer.data.options import OPTIONS
from trainer.data.source import ReadingOptions
from trainer.task.checkpoint import Checkpoint
from trainer.task.task_file import TaskFile

TABLE = "id,a,colour,y\n1,1.5,red,=no\n2,2.5,blue,yes\n3,,red,yes\n4,5,red,\n"
CLASSES = """version = 1
metric = "accuracy"
min_samples = 2
[data]
validation = "validation.csv"
target = "y"
classes = ["=no", "yes"]
numbers = ["a"]
categories = {colour = ["red", "blue"]}
"""
SERIES = "t,v\n2021-01-01,1\n2021-01-02,\n2021-01-03,4\n2021-01-04,9\n2021-01-05,7\n"
FORECAST = """version = 1
metric = "rmse"
[data]
validation = "validation.csv"
target = "v"
reference = "v"
numbers = ["v"]
time = ["t"]
step = "1d"
horizon = 1
bounds = {max = 8}
"""


def run(*arguments):
    return CliRunner().invoke(fedmarket, list(map(str, arguments)))


def result(*arguments):
    found = run(*arguments, "--json")
    assert found.exit_code == 0, found.exception
    return json.loads(found.stdout)


@pytest.fixture
def fetched(save):
    def make(task, rows=TABLE):
        save(rows, "validation.csv")
        path = save(task, "task.toml")
        written = TaskFile.read(path)
        recipe, statistics, validation = data.fit(written.data, path.parent)
        graph, weights = models.create(written.model, recipe, path.parent)
        checkpoint = Checkpoint(written.spec(recipe, graph, "the task"), statistics, weights)
        return (checkpoint, validation), save(checkpoint.dumps(), "model.safetensors")

    return make


def test_every_reading_setting_has_an_option():
    assert OPTIONS.keys() == ReadingOptions.model_fields.keys()


def test_check(save):
    report = result("data", "check", save(TABLE), "--missing", "blue")
    assert report["rows"] == 4
    assert report["columns"][1] == {"name": "a", "kind": "number", "missing": 1, "mean": 3, "min": 1.5, "max": 5}
    assert report["columns"][2] == {"name": "colour", "kind": "text", "missing": 1, "distinct": 1}
    assert "4 rows, 4 columns" in run("data", "check", save(TABLE)).stdout


def test_check_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1, np.nan], [3, 5]], y=["a", "b"])
    x, y = result("data", "check", tmp_path / "a.npz")["columns"]
    assert (x["shape"], x["missing"], x["mean"], y["distinct"]) == ([2], 1, 3, 2)


def test_check_against_a_task_whose_validation_rows_are_elsewhere(save):
    rows = save(TABLE.replace("\n2,", "\ntwo,"))
    report = result("data", "check", rows, "--least-rows", 1, "--task", save(CLASSES, "task.toml"))
    verdict = report["task"]
    assert (verdict["fits"], verdict["usable_rows"], verdict["dropped"]) == (True, 3, {"the target is missing": 1})
    assert (verdict["unused_columns"], report["columns"][0]["kind"]) == (["id"], "unclear")
    assert all(verdict[name] > 0 for name in ("round_seconds", "memory_bytes", "upload_bytes", "round_gas"))
    assert "gas a round" in run("data", "check", rows, "--least-rows", 1, "--task", rows.with_name("task.toml")).stdout


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("a,y\n1,yes\n", "no column 'colour'"),
        ("a,colour,y\n1,red,yes\n", "asks for 2"),
        ("a,colour,y\n1,red,x\n", "every row"),
    ],
)
def test_a_file_that_does_not_fit(save, rows, reason):
    found = run("data", "check", save(rows), "--task", save(CLASSES, "task.toml"), "--json")
    verdict = json.loads(found.stdout)["task"]
    assert not verdict["fits"] and reason in verdict["reason"]
    assert isinstance(found.exception, InputError)


def test_a_task_files_code_runs_only_if_asked(save, tmp_path):
    code = f"import torch\nopen({str(tmp_path / 'ran')!r}, 'w').close()\ndef build(): return torch.nn.Linear(3, 2)\n"
    save(code, "theirs.py")
    command = (
        "data",
        "check",
        save(TABLE),
        "--least-rows=1",
        "--task",
        save(CLASSES + '[model]\narchitecture = "theirs.py:build"', "t.toml"),
    )
    assert result(*command)["task"]["fits"] and not (tmp_path / "ran").exists()
    assert result(*command, "--run-model")["task"]["upload_bytes"] and (tmp_path / "ran").exists()


@pytest.mark.parametrize("architecture", ["linear", "mlp", "own.py:build"])
def test_predictions_equal_the_modules(fetched, save, architecture):
    save("from torch import nn\ndef build(): return nn.Sequential(nn.Linear(3, 2), nn.Tanh())\n", "own.py")
    (checkpoint, validation), model = fetched(CLASSES + f'[model]\narchitecture = "{architecture}"')
    expected = checkpoint.module()(torch.from_numpy(validation.x)).softmax(1).max(1)
    rows = result("predict", model, save("COLOUR;A;id\nred;1,5;x7\nblue;2,5;x8\nred;;x9\n"), "--keep", "id")
    assert [(row["row"], row["id"]) for row in rows] == [(1, "x7"), (2, "x8"), (3, "x9")]
    assert [row["prediction"] for row in rows] == [("=no", "yes")[place] for place in expected.indices]
    assert [row["probability"] for row in rows] == pytest.approx(expected.values.tolist(), abs=1e-5)


def test_a_forecast_covers_the_last_row_and_says_what_it_skips(fetched, save):
    _, model = fetched(FORECAST, SERIES)
    rows = result("predict", model, save(SERIES), "--since", "2021-01-02")
    assert [row["prediction"] for row in rows] == [None, 4, 8, 7]
    assert (rows[0]["row"], rows[0]["skipped"]) == (2, "the reference v is missing")
    assert (rows[-1]["time"], rows[-1]["forecast_for"]) == ("2021-01-05", "2021-01-06")


def test_a_site_scales_by_its_own_history(fetched, save):
    task = 'version = 1\nmetric = "rmse"\n[data]\nvalidation = "validation.csv"\ntarget = "y"\nnumbers = ["a"]\n'
    _, model = fetched(task + 'scaling = "site"', "a,y\n1,1.5\n2,2.5\n4,3.5\n")
    own = result("predict", model, save("a\n3\n"))[0]["prediction"]
    history = save("a,y\n10,150\n20,250\n40,350\n", "history.csv")
    assert result("predict", model, save("a\n30\n"), "--history", history)[0]["prediction"] == pytest.approx(100 * own)


def test_csv_holds_no_formula(fetched, save):
    lines = run("predict", fetched(CLASSES)[1], save(TABLE), "--csv", "--keep", "y").stdout.splitlines()
    assert lines[0] == "row,y,prediction,probability"
    assert lines[1].startswith("1,'=no,")


def test_a_file_that_is_no_model(fetched, save):
    cut = save(fetched(CLASSES)[1].read_bytes()[:-4], "cut.safetensors")
    for model in (save(TABLE), cut, cut.with_name("absent")):
        assert isinstance(run("predict", model, save(TABLE)).exception, InputError)


def test_data_check_does_not_import_torch(save):
    rows = str(save(TABLE))
    code = (
        "import sys; from marketplace.cli import fedmarket\n"
        f"fedmarket({['data', 'check', rows]}, standalone_mode=False)\n"
        "assert not {'torch', 'web3'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
