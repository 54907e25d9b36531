import copy
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests import user_models
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.data.recipe import Recipe
from trainer.models import build, create
from trainer.models.settings import ModelSettings
from trainer.models.tracing.recorder import trace
from trainer.models.values import TensorSpec
from trainer.training import estimate, train
from trainer.training.loop import shuffled_batches
from trainer.training.losses import loss_for, targets_for
from trainer.training.settings import TrainingSettings

IMAGE = TensorSpec((1, 12, 12))
MODELS = {
    "perceptron": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(144, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)
    ),
    "convolutional": lambda: nn.Sequential(
        nn.Conv2d(1, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.Conv2d(4, 4, 3),
        nn.GroupNorm(2, 4),
        nn.Flatten(),
        nn.Linear(256, 3),
    ),
    "by_line": lambda: nn.Sequential(nn.Linear(12, 2), nn.Flatten(), nn.Linear(24, 3)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def images(rows=40):
    return Examples(torch.randn(rows, *IMAGE.shape).numpy(), torch.randint(3, (rows,)).numpy())


def trained(graph, weights, examples, metric="accuracy", seed=0, **settings):
    return train(graph, weights, examples, TrainingSettings.parse(settings, "[training]"), metric=metric, seed=seed)


def textbook(model, examples, settings, order=list):
    """One pass with torch's own optimisers and schedules, and FedProx as a term of the loss."""
    start, rate = copy.deepcopy(model), settings.rate(0)
    if settings.optimizer == "adam":
        optimizer = torch.optim.Adam(
            model.parameters(), rate, (settings.momentum, 0.999), weight_decay=settings.weight_decay
        )
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, settings.momentum, weight_decay=settings.weight_decay)
    steps, schedules = settings.steps(len(examples)), torch.optim.lr_scheduler
    schedule = {
        "linear": lambda: schedules.LinearLR(optimizer, 1, 0, steps),
        "cosine": lambda: schedules.CosineAnnealingLR(optimizer, steps),
        "none": lambda: schedules.ConstantLR(optimizer, 1),
    }[settings.decay]()
    for rows in order(list(itertools.islice(shuffled_batches(len(examples), settings.batch_size, 0), steps))):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(torch.tensor(examples.x[rows])), torch.tensor(examples.y[rows])).backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings.max_gradient or torch.inf)
        distance = sum(
            (p - q.detach()).square().sum() for p, q in zip(model.parameters(), start.parameters(), strict=True)
        )
        (settings.proximal / 2 * distance).backward()
        optimizer.step()
        schedule.step()
    return dict(model.state_dict())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0, "decay": "none", "max_gradient": 0, "weight_decay": 0.01, "learning_rate": 0.02},
        {"proximal": 1, "decay": "cosine"},
        {"optimizer": "adam", "momentum": 0.8, "weight_decay": 0.01, "proximal": 0.1},
    ],
)
def test_a_round_equals_the_textbook_loop(name, settings):
    model, examples, settings = MODELS[name](), images(), settings | {"batch_size": 16, "min_steps": 6}
    graph, weights = trace(model, IMAGE)
    before = tensors.dumps(weights)
    forth, back = (
        textbook(copy.deepcopy(model), examples, TrainingSettings(**settings), way) for way in (list, reversed)
    )
    mean = {name: (each + back[name]) / 2 if each.is_floating_point() else each for name, each in forth.items()}
    torch.testing.assert_close(trained(graph, weights, examples, passes=1, **settings), forth, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(trained(graph, weights, examples, **settings), mean, atol=1e-4, rtol=1e-3)
    assert tensors.dumps(weights) == before


@pytest.mark.parametrize(
    ("metric", "y", "loss", "slope"),
    [
        ("accuracy", np.array([0, 1]), np.log(2), [[-0.25, 0.25], [0.25, -0.25]]),
        ("rmse", np.float32([[1, 3], [-2, 4]]), 7.5, [[-0.5, -1.5], [1, -2]]),
        ("mae", np.float32([[1, 3], [-2, 4]]), 5, [[-0.5, -0.5], [0.5, -0.5]]),
        ("smape", np.float32([[0.9, 0.9], [-2.9, 2.9]]), 2.8, [[-0.75, -0.75], [0.25, -0.25]]),
    ],
)
def test_a_metrics_loss_is_a_differentiable_mean_over_rows(metric, y, loss, slope):
    graph, _ = trace(nn.Linear(1, 2), TensorSpec((1,)))
    outputs = torch.zeros(2, 2, requires_grad=True)
    found = loss_for(metric)(outputs, torch.from_numpy(targets_for(metric, graph, Examples(np.zeros((2, 1)), y))))
    assert found.item() == pytest.approx(loss)
    torch.testing.assert_close(torch.autograd.grad(found, outputs)[0], torch.tensor(slope))


class TwoOffsets(nn.Module):
    """Autograd gives both parameters views of one gradient."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.zeros(1, 3)), nn.Parameter(torch.zeros(1, 3))

    def forward(self, x):
        return x[:, 0, 0, :3] + (self.a.view(3) + self.b.view(3))


def test_gradients_that_share_memory_are_clipped_once():
    graph, weights = trace(TwoOffsets(), IMAGE)
    found = trained(graph, weights, images(), min_steps=1, batch_size=40, learning_rate=1, max_gradient=0.01)
    assert torch.cat([found["a"], found["b"]]).norm().item() == pytest.approx(0.01, rel=1e-4)


def test_every_row_is_used_once_an_epoch():
    order = np.concatenate(list(itertools.islice(shuffled_batches(10, 4, 0), 5)))
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert list(order[:10]) != list(order[10:])


@pytest.mark.parametrize(("metric", "best"), [("rmse", 3.25), ("mae", 2), ("wape", 2), ("smape", 1)])
def test_the_loss_suits_the_metric(metric, best):
    """With nothing to go on, the best guess is the mean, the median, or the median weighted towards small values."""
    y = np.array([1, 1, 1, 2, 2, 3, 8, 8], np.float32)
    graph, weights = create(ModelSettings(architecture="linear"), Recipe(inputs="numbers", shape=(1,)), Path())
    found = trained(graph, weights, Examples(np.zeros((8, 1), np.float32), y), metric, min_steps=400)
    assert found["output.bias"].item() == pytest.approx(best, abs=0.05)


def test_the_defaults_fit_a_small_table():
    x = torch.randn(1060, 4)
    y = x @ torch.tensor([0.7, -0.5, 0.3, 0]) + 0.1 * torch.randn(1060)
    graph, weights = create(ModelSettings(), Recipe(inputs="numbers", shape=(4,)), Path())
    for seed in range(3):
        weights = trained(graph, weights, Examples(x[:60].numpy(), y[:60].numpy()), "rmse", seed)
    assert F.mse_loss(build(graph, weights)(x[60:])[:, 0], y[60:]) < 0.05 * y.var()


def test_the_seed_fixes_the_result_in_any_number_of_threads():
    graph, weights = trace(user_models.RowLSTM(12, 3, 8), IMAGE)
    examples = images()

    def digest(seed):
        return tensors.dumps(trained(graph, weights, examples, seed=seed, min_steps=8))

    seeds = [1, 2**200 + 2, 1, 2**200 + 2]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(digest, seeds))
    assert together == list(map(digest, seeds))
    assert together[0] != together[1]


def test_frozen_layers_stay_and_the_result_loads_into_the_users_class():
    graph, weights = trace(user_models.ResidualCNN(3), IMAGE)
    graph = graph.freezing(name for name in weights if name.startswith("stem"))
    found = trained(graph, weights, images(), min_steps=3)
    assert set(found) == {name for name in weights if not name.startswith("stem")}
    assert all(not torch.equal(found[name], weights[name]) for name in found)
    assert found["blocks.0.bn1.num_batches_tracked"] == 3
    assert not build(graph, weights).train().stem.get_submodule("1").training
    user_models.ResidualCNN(3).load_state_dict(weights | found)


def test_a_token_outside_the_vocabulary_is_named():
    graph, weights = trace(user_models.TextGRU(), TensorSpec((5,), "int64"))
    with pytest.raises(InputError, match="outside 0 to 49"):
        trained(graph, weights, Examples(np.full((4, 5), 50), np.zeros(4, np.int64)))


@pytest.mark.parametrize(
    ("examples", "options", "problem"),
    [
        (images(1), {}, "1 rows"),
        (Examples(images().x[:, 0], images().y), {}, "rows are not"),
        (Examples(images().x, images().y + 3), {}, "3 classes"),
        (images(), {"metric": "rmse"}, "needs a number"),
        (Examples(images().x * np.inf, images().y), {"min_steps": 1}, "not finite"),
        (images(), {"batch_size": 1}, "batch_size to 2"),
        (images(), {"epochs": 1e9}, "epochs"),
        (images(), {"min_steps": 10**9}, "min_steps"),
        (images(), {"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_refusals(examples, options, problem):
    with pytest.raises(InputError, match=problem):
        trained(*trace(MODELS["convolutional"](), IMAGE), examples, **options)


def test_a_batch_is_bounded_by_its_activations():
    graph, _ = create(ModelSettings(architecture="cnn"), Recipe(inputs="pixels", shape=(1, 28, 28)), Path())
    with pytest.raises(InputError, match="set batch_size to"):
        estimate(graph, TrainingSettings(batch_size=65_536), 10**6)


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match="cuda:99"):
        train(
            *trace(MODELS["perceptron"](), IMAGE),
            images(),
            TrainingSettings(),
            metric="accuracy",
            seed=0,
            device="cuda:99",
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", MODELS)
def test_cuda_agrees_with_the_cpu(name):
    graph, weights, examples, settings = *trace(MODELS[name](), IMAGE), images(), TrainingSettings(min_steps=4)
    found = [train(graph, weights, examples, settings, metric="accuracy", seed=0, device=d) for d in ("cpu", "cuda")]
    torch.testing.assert_close(*found, atol=1e-2, rtol=1e-2)


def test_an_estimate_grows_with_the_work_and_allocates_no_rows():
    graph, _ = trace(user_models.TextGRU(), TensorSpec((5,), "int64"))
    small, large = (estimate(graph, TrainingSettings(), rows) for rows in (100, 10**12))
    assert 0 < small.seconds < large.seconds
    assert graph.total_bytes < small.bytes < 40 * 10**12 < large.bytes
