import pytest

from trainer.data.source import Source
from trainer.data.table import read_table


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes as a file."""

    def write(content, name="rows.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def table(save):
    def read(content, name="rows.csv", **reading):
        return read_table(Source(path=save(content, name), **reading))

    return read


@pytest.fixture
def column(table):
    """The cells as the column `value` of a tab-separated file."""

    def read(cells, **reading):
        return table("name\tvalue\n" + "".join(f"x\t{cell}\n" for cell in cells), **reading)["value"]

    return read
