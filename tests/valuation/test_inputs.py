"""What value_sellers accepts, what it refuses, and where it can run."""

from collections.abc import Sequence

import numpy as np
import pytest
import torch
from distributed import LocalCluster
from torch import nn

from tests.valuation.games import federation
from trainer.base.errors import InputError
from trainer.valuation import Game, NotFinite, cluster, score, value_sellers


def arguments(**changed):
    return dict(zip(("model", "updates", "weights", "x", "y"), federation(3, rows=40), strict=True)) | changed


def test_numpy_arrays_and_lazy_updates():
    given, reads = arguments(), []

    class Lazy(Sequence):
        def __len__(self):
            return 3

        def __getitem__(self, seller):
            reads.append(seller)
            return {name: change.double().numpy() for name, change in given["updates"][seller].items()}

    x, y = given["x"].double().numpy()[::-1], given["y"].float().numpy()[::-1, None]
    found = value_sellers(given["model"], Lazy(), np.array(given["weights"]), x, y)
    assert found.values == pytest.approx(value_sellers(**given).values)
    assert reads == [0, 1, 2]


def test_one_seller_and_one_row():
    model, updates, _, x, y = federation(2, "mae", rows=1)
    assert value_sellers(model, updates[:1], [5], x, y, metric="mae").shares == [1]


class Closed(nn.Module):
    def __init__(self):
        super().__init__()
        layer = self.layer = nn.Linear(8, 4)
        self.forward = lambda x: layer(x)


BAD = {
    "not a metric": {"metric": "f1"},
    "not a valuation method": {"method": "guess"},
    "tolerance": {"tolerance": -1},
    "seed": {"seed": 0.5},
    "no updates": {"updates": [], "weights": []},
    "not a list": {"updates": {"0.bias": torch.ones(16)}},
    "update 0 is a list": {"updates": [[1.0]] * 3},
    "the model lacks": {"updates": [{"module.0.bias": torch.ones(16)}] * 3},
    "shape of '0.bias'": {"updates": [{"0.bias": torch.ones(1)}] * 3},
    "update 2 holds NaN": {"updates": [{}, {}, {"0.bias": torch.full((16,), torch.nan)}]},
    "give each update a weight": {"weights": [1, 2]},
    "negative": {"weights": [1, -1, 1]},
    "all zero": {"weights": [0, 0, 0]},
    "x holds NaN or infinity": {"x": torch.full((40, 8), torch.inf)},
    "x is not an array": {"x": ["text"] * 40},
    "same number of rows": {"x": torch.ones(39, 8)},
    "fails on x": {"x": torch.ones(40, 7)},
    "y is empty": {"y": []},
    "class number": {"y": torch.full((40,), 0.5)},
    "y needs 10": {"y": torch.full((40,), 9)},
    "y needs 1;": {"metric": "rmse"},
    "zero in every row": {"metric": "wape", "y": torch.zeros(40, 4)},
    "nn.Module": {"model": {}},
    "one tensor": {"model": nn.LSTM(8, 4), "updates": [{}] * 3},
    "closure": {"model": Closed(), "updates": [{"layer.bias": torch.ones(4)}] * 3},
    "not available": {"device": "cuda:99"},
    "20 at most": {"method": "exact", "updates": [{}] * 21, "weights": [1] * 21},
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_gets_one_line(cause):
    with pytest.raises(InputError, match=cause) as caught:
        value_sellers(**arguments(**BAD[cause]))
    assert "\n" not in str(caught.value) and "; " in str(caught.value)


@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "rmse"])
@pytest.mark.parametrize("method", ["afs", "tmc"])
def test_no_score_stands_in_for_a_failed_evaluation(metric, method):
    model, updates, *rest = federation(4, metric, rows=40)
    updates[2] = {name: 1e30 * change for name, change in updates[2].items()}
    with pytest.raises(NotFinite) as caught:
        value_sellers(model, updates, *rest, metric=metric, method=method)
    assert 2 in caught.value.sellers


@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_one_models_failure_shows_as_nan(broken):
    model, _, _, x, y = federation(1, rows=40)
    model[2].bias.data[0] = broken
    assert np.isnan(score(model, x, y, "accuracy").value)


def test_a_variance_stays_at_or_above_zero():
    negative = Game(nn.BatchNorm1d(2), [{"running_var": torch.full((2,), -5.0)}], torch.ones(4, 2), torch.zeros(4))
    assert negative.predictions([[1.0]]).isfinite().all()


def test_a_cluster_of_two_processes_gives_the_same_result():
    given = federation(18, rows=2500)
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local:
        spread = value_sellers(*given, scheduler=local.scheduler_address)
        with local.get_client() as client:
            jobs = client.run(lambda dask_worker: dask_worker.state.executed_count)
    here = value_sellers(*given)
    assert (spread.values == here.values).all() and (spread.stderr == here.stderr).all()
    assert len(jobs) == 2 and all(jobs.values())


def test_a_scheduler_that_is_not_there(dead_port, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(InputError, match="no Dask scheduler"):
        value_sellers(**arguments(), scheduler=f"tcp://127.0.0.1:{dead_port}")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    given = federation(18, "log_loss")
    on_gpu, on_cpu = (value_sellers(*given, metric="log_loss", device=device) for device in ("cuda", "cpu"))
    assert on_gpu.values == pytest.approx(on_cpu.values, abs=1e-5)
