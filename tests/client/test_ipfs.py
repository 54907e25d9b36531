import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from marketplace.client.ipfs import Missing, Storage, cid
from marketplace.devnet import Kubo
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError


@pytest.fixture
def ipfs(kubo):
    return Storage(kubo.url)


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("size", [0, 1, 1_048_000, 1_048_001, 12_000_000])
def test_a_file_comes_back_and_is_held_until_released(ipfs, kubo, size):
    file = ipfs.put(noise(size), f"size {size}")
    assert len(file) == 32
    assert ipfs.get(file, size) == noise(size)
    kubo.run("repo", "gc")
    assert ipfs.holds(file)
    assert ipfs.get(file, size + 1) == noise(size)

    ipfs.release(f"size {size}")
    assert not ipfs.holds(file)


def test_releasing_a_name_spares_names_that_contain_it(ipfs):
    names = ["task-1", "task-1", "task-10", "other-task-1"]
    files = [ipfs.put(f"file {number}".encode(), name) for number, name in enumerate(names)]
    ipfs.release("task-1")
    ipfs.release("task")
    assert [ipfs.holds(file) for file in files] == [False, False, True, True]


def test_a_file_over_the_limit_and_a_folder_are_refused_for_good(ipfs, kubo):
    folder = kubo.run("cid", "format", "-v1", "-bbase16", kubo.run("files", "stat", "--hash", "/").strip())
    for file in (ipfs.put(noise(1000), "large"), bytes.fromhex(folder.strip()[-64:])):
        with pytest.raises(InputError, match="at most 999 bytes") as refusal:
            ipfs.get(file, 999)
        assert not isinstance(refusal.value, Unavailable)


def test_an_unknown_file_is_missing(ipfs):
    assert not ipfs.holds(bytes(32))
    with pytest.raises(Missing, match="cannot find"):
        ipfs.get(bytes(32), 100)


def test_a_file_that_lost_a_block_is_missing_and_not_cut_short(ipfs, kubo):
    file = ipfs.put(noise(3_000_000), "torn")
    ipfs.release("torn")
    kubo.run("block", "rm", kubo.run("refs", cid(file)).split()[-1])
    with pytest.raises(Missing):
        ipfs.get(file, 3_000_000)


def test_threads_share_one_storage(ipfs):
    def round_trip(size):
        return ipfs.get(ipfs.put(noise(size), "threads"), size) == noise(size)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(200_000, 200_016)))


def test_a_file_travels_between_two_nodes_and_is_not_pinned_by_reading(tmp_path, request, monkeypatch):
    nodes = [Kubo(tmp_path / name, swarm=True) for name in "ab"]
    for node in nodes:
        request.addfinalizer(node.stop)
        node.start()
    nodes[0].connect(nodes[1])
    here, there = (Storage(node.url) for node in nodes)
    file = here.put(noise(3_000_000), "far")
    assert there.get(file, 3_000_000) == noise(3_000_000)
    assert not there.holds(file)
    monkeypatch.setattr("marketplace.client.ipfs.FIND_TIME", 1)
    with pytest.raises(Missing):
        there.get(bytes(32), 100)


@pytest.mark.parametrize(
    "form", ["http://127.0.0.1:{}", "http://me:pass@localhost:{}/api/v0/", "/ip4/127.0.0.1/tcp/{}"]
)
def test_the_api_is_reached_in_each_form_and_past_a_proxy(kubo, form, dead_port, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{dead_port}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    assert Storage(form.format(kubo.port)).version().startswith("0.")


def test_a_pinning_service_takes_and_releases_a_file(ipfs, kubo, http_server):
    pins = {}

    def service(method, path, pin):
        number = path.removeprefix("/pins/")
        if method == "POST":
            number, status = str(len(pins)), "failed" if pin["name"] == "refused" else "pinned"
            fixed = {"created": "2025-01-01T00:00:00Z", "delegates": []}
            pins[number] = {"requestid": number, "status": status, "pin": pin, **fixed}
        if number in pins:
            return (202, pins.pop(number)) if method == "DELETE" else (200, pins[number])
        found = [held for held in pins.values() if [held["pin"]["name"]] == parse_qs(urlsplit(path).query)["name"]]
        return 200, {"count": len(found), "results": found}

    kubo.run("pin", "remote", "service", "add", "simulated", http_server(service), "key")
    for name in ("kept", "released"):
        ipfs.pin_remotely(ipfs.put(name.encode(), name), "simulated", name)
    with pytest.raises(Unavailable):
        ipfs.pin_remotely(ipfs.put(b"refused", "refused"), "simulated", "refused")
    for _ in range(2):
        ipfs.release_remotely("simulated", "released")
    assert [held["pin"]["name"] for held in pins.values() if held["status"] == "pinned"] == ["kept"]


@pytest.mark.parametrize("api", ["", "127.0.0.1:5001", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "/ip4/x"])
def test_a_malformed_api_is_refused(api):
    with pytest.raises(InputError, match="neither a URL nor a multiaddr"):
        Storage(api)


def test_a_dead_node_is_told_from_a_missing_file_and_no_password_shows(dead_port):
    ipfs = Storage(f"http://me:hunter2@127.0.0.1:{dead_port}")
    for use in (lambda: ipfs.get(bytes(32), 1), lambda: ipfs.holds(bytes(32)), lambda: ipfs.put(b"x", "x")):
        with pytest.raises(Unavailable, match="does not answer") as failure:
            use()
        assert not isinstance(failure.value, Missing)
        assert "hunter2" not in str(failure.value)


def test_a_path_in_the_url_is_used_and_not_shown(kubo):
    with pytest.raises(Unavailable, match="HTTP 404") as failure:
        Storage(f"http://127.0.0.1:{kubo.port}/secret-path").version()
    assert "secret-path" not in str(failure.value)
