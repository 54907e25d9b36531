"""How many copies of its rows a seller holds."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from marketplace.roles.seller import data_cache
from marketplace.roles.seller.data_cache import DataCache
from tests.trading import blobs
from trainer import data
from trainer.base.errors import InputError
from trainer.data.recipe import Recipe, Statistics
from trainer.data.source import Source

RECIPE = Recipe(inputs="numbers", shape=(8,), classes=("0", "1", "2"), scaling="buyer")


def scaled(by):
    return Statistics(means=(0,) * 8, scales=(by,) * 8, fills=(0,) * 8)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(data_cache, "SMALL", 0)
    return Source(path=blobs(tmp_path / "rows.npz", 100, 0))


def test_tasks_that_prepare_a_file_alike_train_on_one_copy_at_once(source):
    cache, everyone = DataCache(), threading.Barrier(8)

    def work(examples):
        everyone.wait(30)
        return id(examples)

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: cache.use(source, RECIPE, scaled(1), 30, work), range(8)))) == 1


def test_tasks_with_other_scales_get_their_own_rows_and_never_hold_two_copies(source):
    cache, copies, load, held = DataCache(), weakref.WeakSet(), data.load, []

    def counted(*arguments):
        held.append(len(copies))
        copies.add(examples := load(*arguments))
        return examples

    def work(examples):
        time.sleep(0.02)
        return float(examples.x[0, 0])

    with mock.patch.object(data, "load", counted), ThreadPoolExecutor(8) as threads:
        cells = list(threads.map(lambda by: by * cache.use(source, RECIPE, scaled(by), 30, work), range(1, 9)))
    assert cells == pytest.approx([cells[0]] * 8) and held == [0] * 8
    cache.drop_idle()
    assert not copies


def test_a_task_that_cannot_wait_reads_beside_the_copy_in_use(source):
    cache = DataCache()
    assert cache.use(source, RECIPE, scaled(1), 0, lambda _: cache.use(source, RECIPE, scaled(2), 0.01, len)) == 100


def test_a_file_is_read_again_only_once_it_has_changed(source):
    cache, answer = DataCache(), mock.Mock(side_effect=[InputError("it does not fit"), "it fits"])
    assert cache.use(source, RECIPE, scaled(1), 0, len) == 100
    for _ in range(2):
        with pytest.raises(InputError, match="does not fit"):
            cache.inspect(source, "fit", 0, answer)
    blobs(source.path, 120, 0)
    assert (cache.inspect(source, "fit", 0, answer), cache.use(source, RECIPE, scaled(1), 0, len)) == ("it fits", 120)
