import os
import socket
from pathlib import Path

import pytest

from marketplace.devnet import Devnet, Kubo, tools

# One thread a process, set before torch loads and inherited by the daemons that tests start.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test sees the developer's own settings, passwords or accounts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FEDMARKET_") and name != "FEDMARKET_CACHE"]:
            patch.delenv(name)
        patch.setenv("FEDMARKET_HOME", str(tmp_path_factory.mktemp("home")))
        yield


def running_devnet(tmp_path_factory, chain):
    devnet = Devnet(tmp_path_factory.mktemp(chain))
    devnet.up(chain)
    yield devnet
    devnet.down()


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    """A Devnet that is up, shared by the whole run: leave its servers running."""
    yield from running_devnet(tmp_path_factory, "anvil")


@pytest.fixture(scope="session")
def ganache(tmp_path_factory):
    """A Devnet that is up, shared by the whole run: leave its servers running."""
    yield from running_devnet(tmp_path_factory, "ganache")


@pytest.fixture(scope="session")
def kubo(tmp_path_factory):
    """An IPFS node with no chain; its API is at `.url`."""
    node = Kubo(tmp_path_factory.mktemp("kubo"))
    node.start()
    yield node
    node.stop()


@pytest.fixture
def dead_port():
    """A loopback port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def mnist():
    """The folder of MNIST's four IDX files."""
    return tools.mnist()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("needs the real data sets, which are not part of the repository, in ../shared/data")
    return folder
