from contextlib import ExitStack

import pytest

from marketplace.devnet import Devnet
from tests.promises.rig import Rig


@pytest.fixture(scope="module")
def devnet(tmp_path_factory):
    """A devnet of their own, since these tests skip days, undo blocks and stop servers."""
    devnet = Devnet(tmp_path_factory.mktemp("devnet"))
    devnet.up("anvil", sellers=0)
    yield devnet
    devnet.down()


@pytest.fixture
def make_rig(devnet, tmp_path):
    with ExitStack() as rigs:
        yield lambda **options: rigs.enter_context(Rig(devnet, tmp_path, **options))


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture(scope="module")
def module_rig(devnet, tmp_path_factory):
    with Rig(devnet, tmp_path_factory.mktemp("rig")) as rig:
        yield rig
