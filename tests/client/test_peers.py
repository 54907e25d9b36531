"""Two IPFS nodes that know each other only through `ipfs swarm connect`."""

import random
import time
from contextlib import contextmanager

import psutil
import pytest

from marketplace.client import ipfs
from marketplace.client.ipfs import Missing, Storage
from marketplace.client.peers import PeerKeeper
from marketplace.devnet import Kubo
from marketplace.home.profile import Profile
from marketplace.protocol.errors import Unavailable
from marketplace.reports.doctor import Doctor
from trainer.base.errors import InputError


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, request):
    pair = [Kubo(tmp_path_factory.mktemp(name), swarm=True) for name in ("here", "there")]
    for node in pair:
        request.addfinalizer(node.stop)
        node.start()
    pair[0].connect(pair[1])
    return pair


@contextmanager
def hung(node):
    process = psutil.Process(node.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_a_file_that_another_node_laid_out_differently_is_pinned_by_its_own_cid(nodes, monkeypatch):
    here, there = (Storage(node.url) for node in nodes)
    content = random.Random(0).randbytes(300_000)
    with monkeypatch.context() as patch:  # three levels of links, where this node would make one block
        patch.setattr(ipfs, "LAYOUT", ipfs.LAYOUT | {"chunker": "size-10000", "max-file-links": 5})
        file = there.put(content, "bundle")
    here.keep(file, len(content), "kept")
    assert here.holds(file) and here.put(content, "again") != file
    there.release("bundle")
    for node in nodes:
        node.run("repo", "gc")
    assert here.get(file, len(content)) == content
    here.release("kept")
    assert not here.holds(file)


def test_a_file_whose_blocks_outweigh_its_content_is_not_pinned(nodes, monkeypatch):
    here, there = (Storage(node.url) for node in nodes)
    monkeypatch.setattr(ipfs, "LAYOUT", ipfs.LAYOUT | {"chunker": "size-1"})
    file = there.put(bytes(range(256)), "crumbs")
    with pytest.raises(InputError, match="far more than its content"):
        here.keep(file, 1000, "kept")
    assert not here.holds(file)


def test_the_cid_does_not_depend_on_the_nodes_import_profile(kubo, tmp_path, request, monkeypatch):
    other = Kubo(tmp_path)
    other.prepare(0)
    other.run("config", "profile", "apply", "unixfs-v1-2025")
    request.addfinalizer(other.stop)
    other.start()
    monkeypatch.setitem(ipfs.LAYOUT, "chunker", "size-1000")  # as many blocks as 190 MB has
    content = random.Random(1).randbytes(190_000)
    assert Storage(other.url).put(content, "bundle") == Storage(kubo.url).put(content, "bundle")


def test_a_hung_node_is_reported_quickly_and_gets_its_peers_back(nodes, monkeypatch):
    here, there = (Storage(node.url) for node in nodes)
    keeper = PeerKeeper(here)
    keeper.look()
    ((peer, address),) = there.peers().items()
    with hung(nodes[0]), monkeypatch.context() as patch:
        patch.setattr(ipfs, "ANSWER_TIME", 0.3)
        patch.setattr(ipfs, "FIND_TIME", 1)
        for use in (Doctor(Profile(ipfs=nodes[0].url)).ipfs, lambda: here.get(bytes(32), 1)):
            with pytest.raises(Unavailable, match="restart it if it hangs") as failure:
                use()
            assert not isinstance(failure.value, Missing)
        keeper.look()
        assert keeper.peers is None
        nodes[1].run("swarm", "disconnect", f"{address}/p2p/{peer}")  # as it does by itself within a minute
    while here.peers():
        time.sleep(0.05)
    keeper.look()
    assert here.get(there.put(b"after the hang", "late"), 100) == b"after the hang"
