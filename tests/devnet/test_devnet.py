import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from marketplace.client.ipfs import Storage
from marketplace.devnet import Anvil, Devnet
from marketplace.devnet.network import account_names
from marketplace.ethereum import deployment
from marketplace.ethereum.abi import erc20
from marketplace.ethereum.chain import Chain
from marketplace.home import keystore
from marketplace.home import profile as profiles
from marketplace.home.profile import Profile
from trainer.base.errors import InputError

COMMAND = [sys.executable, "-m", "marketplace", "devnet"]


@pytest.fixture
def devnet(tmp_path, monkeypatch):
    devnet = Devnet(tmp_path / "a home")
    monkeypatch.setenv("FEDMARKET_HOME", str(devnet.folder))
    yield devnet
    devnet.down()


def command(*arguments):
    return json.loads(subprocess.check_output([*COMMAND, *arguments, "--json"]))


def processes(folder):
    """Whatever runs inside the folder, as the servers and any children of theirs do."""
    return [process for process in psutil.process_iter(["cwd"]) if (process.info["cwd"] or "").startswith(str(folder))]


def tokens(devnet, name):
    return Chain(devnet.profile).call(erc20(devnet.profile.token)("balanceOf", keystore.address_of(name)))


def mint(devnet, name, amount):
    account = keystore.load(name)
    deployment.mint(Chain(devnet.profile), account, devnet.profile.token, account.address, amount)


@pytest.mark.parametrize(("chain", "options"), [("ganache", []), ("anvil", ["--chain", "anvil"])])
def test_state_outlasts_a_restart_and_down_leaves_no_process(devnet, chain, options):
    first = command("up", "--sellers", "1", *options)
    assert (first["running"], first["chain"]) == (True, chain)
    assert {process.pid for process in processes(devnet.folder)} == {first["chain_pid"], first["ipfs_pid"]}
    assert {name: tokens(devnet, name) for name in keystore.names().values()} == dict.fromkeys(account_names(1), 10**24)
    mint(devnet, "buyer", 7)
    file = Storage(first["ipfs"]).put(b"kept", "kept")
    Chain(devnet.profile).rpc("evm_increaseTime", 5000)
    Chain(devnet.profile).rpc("evm_mine")
    head = Chain(devnet.profile).block()

    assert not command("down")["running"]
    assert processes(devnet.folder) == []

    with socket.create_server(("127.0.0.1", devnet.chain.port)):  # another program took the port
        second = devnet.up(sellers=2)
    assert second.rpc != first["rpc"]
    assert (second.market, second.token, second.chain_id) == (first["market"], first["token"], first["chain_id"])
    assert Chain(second).block(head.number) == head
    assert Chain(second).block().timestamp >= head.timestamp
    mint(devnet, "buyer", 10)
    assert (tokens(devnet, "buyer"), tokens(devnet, "seller-2")) == (10**24 + 17, 10**24)
    assert Storage(second.ipfs).get(file, 4) == b"kept"


@pytest.mark.parametrize("chain", ["anvil", "ganache"])
def test_the_servers_use_loopback_only_and_never_see_the_users_environment(request, chain):
    status = request.getfixturevalue(chain).status()
    for process in (psutil.Process(status[name]) for name in ("chain_pid", "ipfs_pid")):
        sockets = [found for found in psutil.net_connections() if found.pid == process.pid]
        assert {end.ip for found in sockets for end in (found.laddr, found.raddr) if end} == {"127.0.0.1"}
        assert not [name for name in process.environ() if name.startswith("FEDMARKET_")]


def test_ganache_with_a_block_time_mines_by_itself_and_serves_several_clients(devnet):
    chain = Chain(devnet.up("ganache", 0, block_time=0.05))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: mint(devnet, name, 1), account_names(0) * 3))
    assert [tokens(devnet, name) for name in account_names(0)] == [10**24 + 3] * 4
    last = chain.block().number
    assert any(time.sleep(0.05) or chain.block().number > last for _ in range(600))


def test_up_mends_a_crash_and_erase_starts_afresh(devnet):
    first, status = devnet.up("anvil", 0), devnet.status()
    assert (devnet.up(sellers=0), devnet.status()) == (first, status)
    with pytest.raises(InputError, match="anvil is running with other settings"):
        devnet.up("ganache")

    for server in (devnet.chain, devnet.ipfs):
        server.stop(kill=True)
    (devnet.chain.folder / "saved.json").write_text('{"cut short')
    assert not devnet.status()["running"]
    mended = devnet.up(sellers=0)
    assert tokens(devnet, "buyer") == 10**24
    assert Storage(mended.ipfs).version()

    buyer = keystore.address_of("buyer")
    devnet.down(erase=True)
    assert (devnet.profile.rpc, processes(devnet.folder)) == (None, [])
    assert devnet.up("anvil", 0).market != mended.market
    assert (keystore.address_of("buyer"), tokens(devnet, "buyer")) == (buyer, 10**24)


def test_a_failed_start_says_where_to_look_and_leaves_no_process(devnet):
    with pytest.raises(InputError, match="anvil stopped while starting"):
        devnet.up("anvil", arguments=["--no-such-option"])
    assert "--no-such-option" in devnet.chain.log.read_text()
    assert processes(devnet.folder) == []


def test_an_interrupted_start_leaves_no_process(devnet):
    with subprocess.Popen([*COMMAND, "up", "--sellers", "500"]) as starting:
        while not devnet.ipfs.running and starting.poll() is None:
            time.sleep(0.01)
        starting.send_signal(signal.SIGTERM)
    assert starting.returncode == 130
    assert processes(devnet.folder) == []


def test_a_stale_pid_is_not_signalled(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "pid").write_text(str(bystander.pid))
        Anvil(tmp_path).stop()
        assert bystander.poll() is None


def test_the_profile_of_another_network_is_left_alone(devnet):
    mine = Profile(rpc="http://127.0.0.1:1", account="me")
    profiles.save(mine)
    with pytest.raises(InputError, match="points at another network"):
        devnet.up()
    devnet.down(erase=True)
    assert profiles.load() == mine
