"""`fedmarket doctor` names each thing that is wrong, with its cure, and nothing else."""

import json
import time

import pytest

from marketplace.home import keystore
from tests.promises.proxy import Proxy


def failures(rig, *options):
    status, out, err = rig.attempt("doctor", *options, "--json")
    failed = {each["check"]: each["detail"] for each in json.loads(out) if each["result"] == "failed"}
    assert bool(status) == bool(failed) and err.count("\n") == bool(failed)
    assert all("; " in detail for detail in failed.values())
    return failed


def test_a_devnet_is_healthy(module_rig):
    for options in ([], ["--account", "buyer"]):
        assert {each["result"] for each in module_rig.run("doctor", *options, "--json")} == {"ok"}
    assert "1,000,000" in module_rig.run("doctor", "--account", "buyer")


def test_each_wrong_setting_fails_its_own_check(module_rig, dead_port, monkeypatch):
    rig, dead = module_rig, f"http://127.0.0.1:{dead_port}"
    assert "does not answer" in failures(rig, "--rpc", dead)["rpc"]
    for check, options in {
        "chain id": ["--chain-id", 1],
        "contracts": ["--market", rig.devnet.profile.token],
        "ipfs": ["--ipfs", dead],
        "keys": ["--account", "nobody"],
        "gas price": ["--max-fee-gwei", 1e-9],
    }.items():
        assert list(failures(rig, *options)) == [check]
    monkeypatch.setenv("FEDMARKET_TOKEN", rig.market.address)
    assert list(failures(rig)) == ["token"]


def test_an_empty_account_and_an_open_keystore_fail(module_rig):
    address, path = (
        keystore.create("poor", module_rig.home, devnet=True).address,
        module_rig.home / "accounts/poor.json",
    )
    assert f"send ether to {address}" in failures(module_rig, "--account", "poor")["balances"]
    path.chmod(0o644)
    assert "chmod 600" in failures(module_rig)["keys"]
    path.unlink()


@pytest.mark.parametrize("contract", ["contract", "channel"])
def test_a_lookalike_contract_fails(module_rig, contract):
    chain, address = module_rig.chain, getattr(module_rig.market, contract).address
    code = chain.rpc("eth_getCode", address, "latest")
    chain.rpc("anvil_setCode", address, code[:-2] + ("00" if code[-2:] != "00" else "01"))
    try:
        assert f"the code at {address} is not" in failures(module_rig)["contracts"]
    finally:
        chain.rpc("anvil_setCode", address, code)


class PublicChain(Proxy):
    """Chain 1, whose last block is `age` seconds old."""

    age = 0

    def forward(self, request):
        reply = super().forward(request)
        if isinstance(request, dict) and request["method"] == "eth_chainId":
            reply["result"] = "0x1"
        if isinstance(request, dict) and request["params"][:1] == ["latest"]:
            reply["result"]["timestamp"] = hex(int(time.time()) - self.age)
        return reply


def test_a_wrong_clock_and_a_lonely_ipfs_node_fail_on_a_public_chain(module_rig, request):
    node = PublicChain(module_rig.devnet.profile.rpc)
    request.addfinalizer(node.close)
    options = ["--rpc", node.url, "--chain-id", 1]
    failed = failures(module_rig, *options)
    assert list(failed) == ["ipfs"] and "no peers" in failed["ipfs"]
    for node.age, words in ((1000, "s old"), (-1000, "s ahead")):
        assert words in failures(module_rig, *options)["clock"]
