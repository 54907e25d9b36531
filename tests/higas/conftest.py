import pytest

from trainer.higas import simulator
from trainer.higas.participants import find_companies


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Four simulated companies. The first has two true stations and one that reports at random."""
    folder = tmp_path_factory.mktemp("simulated")
    simulator.write(folder, 4, seed=0)
    return find_companies(folder, {})
