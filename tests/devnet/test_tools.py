"""The pinned tools, and the export of the contracts."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from marketplace.devnet import tools
from scripts.export import export
from trainer.base.errors import InputError

CONTRACT = "// SPDX-License-Identifier: MIT\npragma solidity 0.8.30;\ncontract {} {{ {} }}\n"


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    node = tools.node()
    monkeypatch.setattr(tools, "node", lambda: node)
    monkeypatch.setenv("FEDMARKET_CACHE", str(tmp_path / "cache"))


def test_the_installed_programs_are_the_pinned_ones():
    for package, program in {"nodejs": tools.node(), "kubo": tools.kubo(), "@foundry-rs/anvil": tools.anvil()}.items():
        assert tools.VERSIONS[package] in subprocess.check_output([program, "--version"], text=True)


def test_an_install_runs_once_and_an_interrupted_one_again(empty_cache, capsys):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    def install(folder):
        time.sleep(0.1)
        (folder / "whole").touch(exist_ok=False)

    with pytest.raises(KeyboardInterrupt):
        tools.installed("ganache", interrupted)
    with ThreadPoolExecutor(3) as pool:
        [folder] = set(pool.map(tools.installed, ["ganache"] * 3, [install] * 3))
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
    assert capsys.readouterr().err.count("Installing ganache 7.9.2") == 2


def test_a_dead_registry_gets_one_line_without_its_secret(empty_cache, dead_port, monkeypatch):
    for name in ("npm_config_registry", "NPM_CONFIG_REGISTRY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{dead_port}/hunter2/")
    monkeypatch.setenv("npm_config_noproxy", "127.0.0.1")
    with pytest.raises(InputError, match=r"^cannot install ganache from npm \(.+\); check the network.*$") as error:
        tools.ganache()
    assert "hunter2" not in str(error.value)


def test_mnist_is_checked(mnist, tmp_path):
    for name in tools.MNIST_MD5:
        (tmp_path / name).symlink_to(mnist / name)
    tools.check_mnist(tmp_path)
    (tmp_path / name).unlink()
    (tmp_path / name).write_bytes((mnist / name).read_bytes()[:-1] + b"\0")
    with pytest.raises(InputError, match=f"{name} is not MNIST's original"):
        tools.check_mnist(tmp_path)


def test_stale_artifacts_fail_the_check(tmp_path, monkeypatch):
    monkeypatch.setenv("SOLCX_BINARY_PATH", "")  # export sets it
    source, folder = tmp_path / "contracts/One.sol", tmp_path / "marketplace/artifacts"
    source.parent.mkdir()
    source.write_text(CONTRACT.format("One", "uint256 public constant N = 1;"))
    export(tmp_path, check=False)
    exported = (folder / "One.json").read_text()
    assert json.loads(exported)["abi"][0]["name"] == "N"

    source.write_text(CONTRACT.format("One", "/* a comment changes nothing */ uint256 public constant N = 1;"))
    export(tmp_path, check=True)

    source.write_text(CONTRACT.format("One", "uint256 public constant N = 2;"))
    (folder / "Gone.json").write_text("{}")
    with pytest.raises(InputError, match=r"stale \(Gone.json, One.json\)"):
        export(tmp_path, check=True)
    assert (folder / "One.json").read_text() == exported
