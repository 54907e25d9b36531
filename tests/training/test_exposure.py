"""What the first dense layer of an update shows of single rows."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from marketplace.roles.seller.daemon import Seller
from trainer import models
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.data.recipe import Recipe, Statistics
from trainer.models.settings import ModelSettings
from trainer.task import update
from trainer.task.checkpoint import Checkpoint
from trainer.task.task_file import TaskFile
from trainer.training import exposure
from trainer.training.privacy import Privacy
from trainer.training.settings import TrainingSettings


def rows(count, width=40):
    x = np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)
    return Examples(x, (x[:, 0] > 0).astype(np.int64))


def model(tmp_path, width=40, optimizer="sgd", architecture="mlp"):
    recipe = Recipe(inputs="numbers", shape=(width,), classes=("0", "1"))
    graph, weights = models.create(ModelSettings(architecture=architecture), recipe, tmp_path)
    task = {"version": 2, "metric": "accuracy", "data": {"validation": "x.npz"}, "training": {"optimizer": optimizer}}
    spec = TaskFile.parse(task, "the task").spec(recipe, graph, "the task")
    return Checkpoint(spec, Statistics(), weights)


def sent(checkpoint, examples, privacy=None):
    seller = Seller.__new__(Seller)  # training needs no chain
    seller._device = "cpu"
    return seller.train(None, checkpoint, examples, 0, privacy).delta


def recovered(delta, x, optimizer):
    """How many rows, or under Adam their signs, some unit's weights over its bias give to within a tenth."""
    x = torch.from_numpy(np.sign(x) if optimizer == "adam" else x)
    guesses = (delta["hidden1.weight"] / delta["hidden1.bias"][:, None]).nan_to_num(0, 0, 0)
    return int((torch.cdist(x, guesses).amin(1) < 0.1 * x.norm(dim=1)).sum())


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_unit_that_one_row_of_many_drives_is_withheld(tmp_path, monkeypatch, optimizer, copies):
    monkeypatch.setattr(exposure, "BLOCK_VALUES", 20_000)
    checkpoint, examples = model(tmp_path, optimizer=optimizer), rows(500)
    examples.x[: 200 * copies : 200] = odd = 2 * examples.x[0]
    examples.y[: 200 * copies : 200] = 1 - examples.y[0]
    checkpoint.weights["hidden1.weight"][7] = functional.normalize(torch.from_numpy(odd), dim=0)
    checkpoint.weights["hidden1.bias"][7] = -6  # only that row reaches it
    plain, guarded = update.train(checkpoint, examples, seed=0).delta, sent(checkpoint, examples)
    assert (recovered(plain, examples.x, optimizer), recovered(guarded, examples.x, optimizer)) == (copies, 0)
    assert (guarded["hidden1.weight"] != plain["hidden1.weight"]).any(1).nonzero().ravel().tolist() == [7]
    assert torch.equal(guarded["output.weight"], plain["output.weight"])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_few_units_are_withheld_where_rows_lie_close_together_by_chance(tmp_path, width, optimizer):
    checkpoint, examples = model(tmp_path, width, optimizer), rows(2000, width)
    plain = update.train(checkpoint, examples, seed=0).delta
    assert (sent(checkpoint, examples)["hidden1.bias"] != plain["hidden1.bias"]).float().mean() < 0.05


def test_a_private_update_is_left_as_the_noise_made_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Seller, "withhold_units", None)
    assert sent(model(tmp_path), rows(2), Privacy(epsilon=10))["hidden1.bias"].all()


def test_a_linear_model_has_no_unit_to_withhold(tmp_path):
    assert exposure.first_dense_layer(model(tmp_path, architecture="linear").spec.graph) is None


def test_copies_of_a_few_rows_are_still_few():
    exposure.require_enough_rows(rows(50), TrainingSettings())
    few = rows(5)
    with pytest.raises(InputError, match="5 different rows"):
        exposure.require_enough_rows(Examples(np.tile(few.x, (100, 1)), np.tile(few.y, 100)), TrainingSettings())
