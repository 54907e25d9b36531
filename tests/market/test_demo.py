"""`fedmarket demo`, and the figures that it promises."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

DEMO = [sys.executable, "-m", "marketplace", "demo"]


def demo(folder, *options):
    done = subprocess.run([*DEMO, "--json", *options], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_default_trade(tmp_path):
    result = demo(tmp_path)
    sellers = result["sellers"]
    assert (result["rounds"], [seller["samples"] for seller in sellers]) == (10, [16_500, 16_500, 11_000, 5500, 5500])
    assert 0.9 < result["baseline"] < result["score"] - 0.03 and result["test_score"] >= 0.97
    assert sum(seller["paid"] for seller in sellers) == result["earned"] == result["budget"] - result["refund"]
    assert all(a["paid"] > b["paid"] for a in sellers for b in sellers if a["samples"] > b["samples"])
    assert result["gas"]["per_round"] <= 260_000 and result["gas"]["total"] <= 4_450_000
    assert (tmp_path / result["model"]).is_file()


def test_a_trade_of_one_round_on_anvil(tmp_path):
    result = demo(tmp_path, "--rounds", "1", "--chain", "anvil", "--out", "elsewhere")
    assert result["rounds"] == 1 and result["gas"]["total"] <= 2_000_000
    assert (tmp_path / "elsewhere/model.safetensors").is_file()


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    (scratch := tmp_path / "t").mkdir()
    command, env = [*DEMO, "--chain", "anvil"], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True, process_group=0) as run:
        assert any("published" in line for line in run.stderr)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130 and len(children) >= 10
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(scratch.glob("fedmarket-*"))


@pytest.mark.parametrize("name", ["task.toml", "model.safetensors", "test.npz"])
def test_it_replaces_no_file_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mine")
    done = subprocess.run([*DEMO, "--out", "."], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and name in done.stderr
    assert (tmp_path / name).read_text() == "mine"
