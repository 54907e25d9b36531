import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from opacus.accountants import RDPAccountant
from torch import nn
from torch.nn import functional as F

from tests import user_models
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.models import build
from trainer.models.tracing.recorder import trace
from trainer.models.values import TensorSpec
from trainer.training import estimate, private, train
from trainer.training.privacy import ORDERS, Budget, Privacy, unsupported
from trainer.training.settings import TrainingSettings

PRIVACY = Privacy(epsilon=3, delta=1e-5)
ONE_PLAIN_STEP = TrainingSettings(min_steps=1, learning_rate=1, momentum=0, max_gradient=0)
IMAGE, TOKENS = TensorSpec((1, 28, 28)), TensorSpec((6,), "int64")


def step(graph, weights, x, y, privacy=PRIVACY):
    """The gradient of one step on all rows."""
    after = train(
        graph, weights, Examples(x.numpy(), y.numpy()), ONE_PLAIN_STEP, metric="accuracy", seed=0, privacy=privacy
    )
    return torch.cat([(weights[name] - after[name]).flatten() for name in graph.learned])


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(private, "secret_normal", torch.zeros)


@pytest.mark.parametrize(
    ("make", "spec"),
    [
        (user_models.ResidualCNN, IMAGE),
        (user_models.VisionTransformer, IMAGE),
        (user_models.TextGRU, TOKENS),
        (user_models.TextTransformer, TOKENS),
    ],
)
def test_each_rows_gradient_is_clipped(noiseless, monkeypatch, make, spec):
    torch.manual_seed(0)
    model = make()
    monkeypatch.setattr(model, "train", lambda mode=True: nn.Module.train(model, False))  # no dropout, fixed BatchNorm
    graph, weights = trace(model, spec)
    monkeypatch.setattr(private, "CHUNK_VALUES", 2 * graph.parameters)
    x, y = (torch.rand(5, *spec.shape) * 3).to(getattr(torch, spec.dtype)), torch.randint(3, (5,))
    network = build(graph, weights)
    parameters = [network.get_parameter(name) for name in graph.learned]
    by_row = [torch.autograd.grad(F.cross_entropy(network(x[[n]]), y[[n]]), parameters) for n in range(5)]
    by_row = torch.stack([torch.cat([each.flatten() for each in row]) for row in by_row])
    clip = by_row.norm(dim=1).median().item()
    found = step(graph, weights, x, y, Privacy(epsilon=1, clip=clip))
    torch.testing.assert_close(found, by_row.renorm(2, 0, clip).mean(0), atol=1e-5, rtol=1e-3)


def test_the_noise_has_its_stated_size_and_no_seed_repeats_it():
    graph, weights = trace(nn.Sequential(nn.Dropout(), nn.Linear(5000, 10, bias=False)), TensorSpec((5000,)))
    found = []
    for _ in range(2):
        torch.manual_seed(0)
        found.append(
            step(graph, weights, torch.zeros(4, 5000), torch.zeros(4).long(), Privacy(epsilon=1, noise=3, clip=2))
        )
    assert found[0].std().item() == pytest.approx(3 * 2 / 4, rel=0.03)
    assert (found[0].abs() > 3).float().mean().item() == pytest.approx(0.0455, abs=0.008)
    assert abs(np.corrcoef(*found)[0, 1]) < 0.04


class Trap(nn.Module):
    """Fails on a row whose first value is negative, which would show that such a row exists."""

    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        return self.out(x.sqrt() + self.embedding(x[:, 0].long()))


def test_no_row_can_make_private_training_fail_or_move_it_far(noiseless):
    graph, weights = trace(Trap(), TensorSpec((2,)))
    x, y = torch.rand(4, 2), torch.zeros(4).long()
    usual = step(graph, weights, x, y)
    for strange in ([-5.0, 1.0], [1e30, 3e38]):
        x[0] = torch.tensor(strange)
        assert (step(graph, weights, x, y) - usual).norm() <= 2 * PRIVACY.clip / 4


def test_rows_are_drawn_by_chance_each_on_its_own():
    batches = list(itertools.islice(private.poisson_batches(20, 4), 5000))
    assert np.bincount(np.concatenate(batches)) / 5000 == pytest.approx([0.2] * 20, abs=0.04)
    assert np.var(list(map(len, batches))) == pytest.approx(20 * 0.2 * 0.8, rel=0.15)


def test_private_training_learns_with_empty_batches_too():
    torch.manual_seed(0)
    graph, weights = trace(nn.Linear(2, 2), TensorSpec((2,)))
    x = torch.randn(200, 2)
    examples = Examples(x.numpy(), (x[:, 0] > 0).long().numpy())
    settings = TrainingSettings(batch_size=2, momentum=0, learning_rate=0.2)
    found = train(graph, weights, examples, settings, metric="accuracy", seed=0, privacy=Privacy(epsilon=1, noise=0.1))
    assert (build(graph, found)(x).argmax(1).numpy() == examples.y).mean() > 0.85


def test_batch_norm_that_learns_is_refused():
    graph, _ = trace(user_models.WideAndDeep(3), TensorSpec((3,)))
    assert "deep.1" in unsupported(graph)
    assert unsupported(graph.freezing(graph.statistics)) is None
    with pytest.raises(InputError, match="BatchNorm"):
        estimate(graph, TrainingSettings(), 100, privacy=PRIVACY)


def test_the_budget_composes_across_tasks_as_opacus_does():
    budget, accountant = Budget(), RDPAccountant()
    assert budget.spent(1e-5) == 0
    for noise, batch, rows, steps in [(1.0, 32, 3200, 100), (2.0, 500, 1000, 20), (1.0, 32, 3200, 100)]:
        budget = budget.spend(Privacy(epsilon=1, noise=noise), TrainingSettings(batch_size=batch), rows)
        budget = Budget.parse(budget.encode(), "budget")
        accountant.history.append((noise, batch / rows, steps))
    assert budget.spent(1e-5) == pytest.approx(accountant.get_epsilon(1e-5, alphas=ORDERS))
    assert budget.spent(1e-5) == pytest.approx(accountant.get_epsilon(1e-5), rel=0.03)


def test_the_budget_stops_at_its_limit():
    budget, settings, rounds = Budget(), TrainingSettings(), 0
    while budget.allows(PRIVACY, settings, 3200):
        budget, rounds = budget.spend(PRIVACY, settings, 3200), rounds + 1
    assert 2.8 < budget.spent(PRIVACY.delta) <= 3
    assert Budget().allows(PRIVACY, settings, 3200, rounds)
    assert not Budget().allows(PRIVACY, settings, 3200, rounds + 1)


def test_settings_and_budgets_load_without_torch():
    modules = "trainer.base.tensors, trainer.models.settings, trainer.training.privacy"
    code = f"import sys, {modules}; trainer.training.privacy.Budget().spent(0.1); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
