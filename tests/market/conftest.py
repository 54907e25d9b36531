import pytest

from tests.trading import Trade


@pytest.fixture
def trade(anvil, tmp_path):
    with Trade(anvil, tmp_path) as opened:
        yield opened
