"""Every way of running a model gives what loading the mixed weights and calling it gives."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.valuation.games import mixed_model, random_updates
from trainer.models import build
from trainer.models.tracing.recorder import trace
from trainer.models.values import TensorSpec
from trainer.valuation import Game, kernels, value_sellers
from trainer.valuation.runners import BatchedRunner, LoopedRunner, PlainRunner


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def dense(forward):
    return Custom(forward, a=nn.Linear(12, 12), b=nn.Linear(12, 3))


def mlp():
    return nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Dropout(), nn.Linear(20, 3))


def cnn(*middle):
    return nn.Sequential(nn.Conv2d(2, 4, 3), *middle, nn.Conv2d(4, 4, 2, groups=2), nn.Flatten(), nn.LazyLinear(3))


def residual(m, x):
    x = x.view(x.size(0), -1) if x.dim() > 1 else x
    x += F.relu(m.a(x), inplace=True)
    return F.log_softmax(m.b(x), 1)


def through_a_view(m, x):
    hidden = m.a(x)
    hidden[:, :4].clamp_(max=2)  # seldom does anything, so a trial on a few rows would not show it
    return m.b(hidden)


def used_twice(m, x):
    hidden = m.a(x)
    return m.b(hidden.relu() + hidden)


def tied():
    model = Custom(lambda m, x: m.b(m.a(x).tanh()), a=nn.Linear(12, 12), b=nn.Linear(12, 12))
    model.b.weight = model.a.weight
    return model


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(mlp())


def recurrent():
    return Custom(lambda m, x: m.b(m.a(x)[0][:, -1]), a=nn.LSTM(4, 5, batch_first=True), b=nn.Linear(5, 3))


def attending():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(12, 3))


FLAT, IMAGE, SERIES = (12,), (2, 9, 9), (3, 4)
MODELS = {
    "mlp": (mlp, FLAT, BatchedRunner),
    "linear without bias": (lambda: nn.Linear(12, 3, bias=False), FLAT, BatchedRunner),
    "norms": (
        lambda: nn.Sequential(nn.Linear(12, 6), nn.BatchNorm1d(6), nn.GELU(), nn.LayerNorm(6)),
        FLAT,
        BatchedRunner,
    ),
    "residual": (lambda: dense(residual), SERIES, BatchedRunner),
    "used twice": (lambda: dense(used_twice), FLAT, BatchedRunner),
    "tied": (tied, FLAT, BatchedRunner),
    "cnn": (lambda: cnn(nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)), IMAGE, BatchedRunner),
    "overlapping pools": (lambda: cnn(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1)), IMAGE, BatchedRunner),
    "ragged pool": (lambda: cnn(nn.MaxPool2d(2, ceil_mode=True)), IMAGE, BatchedRunner),
    "conv1d": (
        lambda: nn.Sequential(nn.Conv1d(3, 4, 2), nn.SiLU(), nn.Flatten(), nn.Linear(12, 3)),
        SERIES,
        BatchedRunner,
    ),
    "embedding": (lambda: nn.Sequential(nn.Embedding(7, 3), nn.Flatten(), nn.Linear(15, 3)), None, BatchedRunner),
    "group norm": (lambda: cnn(nn.GroupNorm(2, 4)), IMAGE, LoopedRunner),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(12, 3)), FLAT, LoopedRunner),
    "lstm": (recurrent, SERIES, LoopedRunner),
    "transformer": (attending, SERIES, LoopedRunner),
    "branch on values": (lambda: dense(lambda m, x: m.b(m.a(x) if x.isfinite().all() else x)), FLAT, PlainRunner),
    "numpy inside": (lambda: dense(lambda m, x: m.b(torch.from_numpy(np.sin(m.a(x).numpy())))), FLAT, PlainRunner),
    "write through a view": (lambda: dense(through_a_view), FLAT, PlainRunner),
    "scripted": (scripted, FLAT, PlainRunner),
}


def made(name, rows=70):
    torch.manual_seed(0)
    factory, shape, runner = MODELS[name]
    model, x = factory(), torch.randn(rows, *shape) if shape else torch.randint(7, (rows, 5))
    with torch.no_grad():
        model(x.clone())
    return model, x, runner


@torch.no_grad()
def assert_plain(model, updates, x, mixes=(1, 40)):
    """One mix takes the direct path through a first layer, and forty the path that mixes its outputs."""
    game = Game(model, updates, x, torch.zeros(len(x)))
    for count in mixes:
        drawn = np.random.default_rng(count).random((count, len(updates)))
        found = game.predictions(drawn)
        for place in {0, count - 1}:
            expected = mixed_model(model, updates, drawn[place])(x.clone()).T
            torch.testing.assert_close(found[place], expected, atol=1e-4, rtol=1e-4)
    return game


@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_the_models_own(name):
    model, x, runner = made(name)
    before, x_before = copy.deepcopy(model.state_dict()), x.clone()
    game = assert_plain(model, random_updates(model, 3), x)
    assert type(game.runner) is runner
    torch.testing.assert_close(dict(model.state_dict()), dict(before), atol=0, rtol=0)
    assert model.training and all(tensor.requires_grad for tensor in model.parameters()) and x.equal(x_before)


@pytest.mark.parametrize("name", ["mlp", "cnn", "norms", "lstm"])
def test_the_markets_own_modules_take_fast_paths(name):
    model, x, runner = made(name)
    built = build(*trace(model, TensorSpec(tuple(x.shape[1:]))))
    assert type(assert_plain(built, random_updates(built, 3), x).runner) is runner


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_updates_may_leave_out_any_tensors(name):
    model, x, _ = made(name)
    updates = random_updates(model, 3)
    for kept in updates[0]:
        assert_plain(model, [{kept: update[kept]} for update in updates], x)
    assert_plain(model, [{}, updates[1], dict(list(updates[2].items())[:2])], x)


def test_frozen_layers_run_once_however_many_coalitions_follow():
    model, x, _ = made("cnn")
    head = [{name: update[name] for name in ("6.weight", "6.bias")} for update in random_updates(model, 3)]
    runner = assert_plain(model, head, x).runner
    assert [call.name for call in runner.varying] == ["linear"]
    assert runner.plan(40, len(x)) == []


@pytest.mark.parametrize("name", ["cnn", "residual", "write through a view"])
def test_a_model_with_no_updates(name):
    model, x, _ = made(name)
    assert_plain(model, [], x, mixes=(1,))


def test_wide_rows_go_a_few_at_a_time():
    model = dense(lambda m, x: m.b(x.repeat(1, 20_000)[:, :12] if x.isfinite().all() else x))
    runner = Game(model, [], torch.ones(8, 12), torch.zeros(8)).runner
    assert type(runner) is PlainRunner and runner.block < 100


def test_many_blocks_of_rows_and_of_mixes():
    model, x, _ = made("mlp", rows=1301)
    assert_plain(model, random_updates(model, 3), x, mixes=(500,))


@pytest.mark.parametrize("rows", [201, 401])
def test_a_large_projection_is_a_matrix_product(rows):
    weights, x = torch.randn(5, 64, 300), torch.randn(rows, 300)
    torch.testing.assert_close(kernels.project(weights, x), weights @ x.T, atol=1e-3, rtol=1e-4)


def test_rows_that_affect_each_other_stay_in_one_batch():
    model = nn.Sequential(nn.Linear(12, 6), nn.BatchNorm1d(6, track_running_stats=False), nn.Linear(6, 3))
    assert not assert_plain(model, random_updates(model, 3), torch.randn(700, 12)).separable


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    model, x, _ = made("mlp")
    arguments = random_updates(model, 3), [1, 2, 3], x, torch.randn(len(x), 3)
    expected = value_sellers(model, *arguments, metric="mae").values
    assert value_sellers(model.to(dtype), *arguments, metric="mae").values == pytest.approx(expected, abs=2e-3)


def test_a_module_that_keeps_a_computed_weight():
    with warnings.catch_warnings(action="ignore"):
        model = nn.utils.weight_norm(nn.Linear(12, 3))
    x, change = torch.randn(9, 12), torch.ones(3, 1)
    found = Game(model, [{"weight_g": change}], x, torch.zeros(9)).predictions([[1.0]])[0]
    model.weight_g.data += change
    torch.testing.assert_close(found, model(x).T.detach())
