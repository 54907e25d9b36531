import pytest

from marketplace.client.market import Market
from marketplace.dashboard.server import serving
from marketplace.ethereum.chain import Chain
from tests.dashboard.hostile import SYMBOL, TITLE
from tests.dashboard.script import Script


@pytest.fixture(scope="module")
def script(anvil, tmp_path_factory):
    """An empty market whose token has a hostile symbol."""
    with Script(anvil, tmp_path_factory.mktemp("script")) as opened:
        opened.name_token(SYMBOL)
        yield opened


@pytest.fixture(scope="module")
def first(script):
    """A task with a hostile title, which others are modelled on."""
    return script.task(script.publish(script.task_file(top={"title": TITLE})))


@pytest.fixture(scope="module")
def url(script):
    with serving(Market(Chain(script.devnet.profile, script.home))) as address:
        yield address
