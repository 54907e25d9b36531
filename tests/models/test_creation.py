import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests import user_models
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.data.recipe import Recipe
from trainer.models import build, create
from trainer.models.settings import ModelSettings

IMAGES = Recipe(inputs="pixels", shape=(1, 28, 28), classes=tuple("0123456789"))
FORECAST = Recipe(target="y", numbers=("a", "b", "c"), reference="a")
RESIDUAL = f"{user_models.__file__}:residual_cnn"


def made(recipe=IMAGES, folder=Path(), **settings):
    return create(ModelSettings.parse(settings, "[model]"), recipe, folder)


def own(folder, body, recipe=FORECAST):
    (folder / "mine.py").write_text(f"import torch\nfrom torch import nn\n{body}\n")
    return made(recipe, folder, architecture="mine.py:build")


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [("linear", (1,)), ("mlp", (7,)), ("mlp", (3, 5, 4)), ("cnn", (3, 9, 2)), ("cnn", (28, 28)), ("cnn", (1, 4, 4, 4))],
)
def test_built_in_models_fit_the_recipe(architecture, shape):
    graph, weights = made(Recipe(inputs="numbers", shape=shape, classes=("a", "b", "c")), architecture=architecture)
    assert build(graph, weights)(torch.rand(5, *shape)).shape == (5, 3)


@pytest.mark.parametrize("architecture", ["mlp", RESIDUAL])
def test_the_seed_fixes_the_start_and_leaves_torchs_generator_alone(architecture):
    before = torch.get_rng_state()
    first, again, other = (tensors.dumps(made(architecture=architecture, seed=seed)[1]) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("architecture", ["linear", "mlp", f"{user_models.__file__}:wide_and_deep"])
def test_a_forecast_starts_at_its_reference_and_can_learn(architecture):
    graph, weights = made(FORECAST, architecture=architecture)
    network = build(graph, weights)
    out = network(torch.randn(4, 3))
    assert not out.any()
    out.sum().backward()
    assert all(p.grad.any() for name, p in network.named_parameters() if not p.any() and name.endswith("weight"))


def test_frozen_layers_do_not_travel():
    graph, weights = made(architecture=RESIDUAL, frozen=["stem", "blocks.*.conv1"])
    assert set(graph.frozen) == {n for n in weights if n.startswith("stem.") or ".conv1." in n}
    assert graph.trained_bytes == sum(weights[name].nbytes for name in graph.trained) < graph.total_bytes


@pytest.mark.parametrize(
    "save",
    [
        safetensors.torch.save_file,
        torch.save,
        lambda state, path: torch.save({"state_dict": state, "epoch": 3}, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    ],
)
def test_starting_weights(tmp_path, save):
    state = user_models.ResidualCNN().half().state_dict()
    save(state, tmp_path / "start")
    _, weights = made(folder=tmp_path, architecture=RESIDUAL, weights="start")
    torch.testing.assert_close(weights, dict(state), check_dtype=False, atol=0, rtol=0)


def test_a_pickle_that_runs_code_is_refused_without_running(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"output.weight": Trap()}, tmp_path / "start.pt")
    with pytest.raises(InputError, match="not plain weights"):
        made(folder=tmp_path, weights="start.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("frozen", [[], ["hidden1"]])
@pytest.mark.parametrize(
    ("bias", "problem"),
    [(torch.zeros(3), "hidden1.bias is float32 of shape"), (torch.full([128], torch.nan), "not finite")],
)
def test_wrong_starting_weights(tmp_path, bias, problem, frozen):
    torch.save(made()[1] | {"hidden1.bias": bias}, tmp_path / "start.pt")
    with pytest.raises(InputError, match=problem):
        made(folder=tmp_path, weights="start.pt", frozen=frozen)


@pytest.mark.parametrize(
    ("recipe", "settings", "problem"),
    [
        (IMAGES, {"architecture": "resnet"}, "not a model"),
        (IMAGES, {"architecture": "absent.py:build"}, "no model file"),
        (IMAGES, {"hidden": [65536, 65536]}, "parameters"),
        (IMAGES, {"frozen": ["hiden1"]}, "such as hidden1"),
        (IMAGES, {"frozen": ["*"]}, "freeze fewer"),
        (IMAGES, {"weights": "absent.pt"}, "cannot read"),
        (FORECAST, {"architecture": "cnn"}, "needs images"),
        (Recipe(inputs="tokens", shape=(4,)), {}, "embedding"),
    ],
)
def test_wrong_settings(recipe, settings, problem):
    with pytest.raises(InputError, match=problem):
        made(recipe, **settings)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("def build(:", "SyntaxError"),
        ("import absent_module", r"absent_module.*\(mine.py, line 3\)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def make(): pass", "no function build"),
        ("def build(): return 3", "returns a int"),
        ("def build(depth): pass", "depth"),
        ("def build(): return nn.Linear(4, 1)", r"shape \(rows, 3\).*cannot be multiplied"),
        ("def build(): return nn.Linear(3, 2)", "2 outputs"),
        (
            "class build(nn.Linear):\n def __init__(s): super().__init__(3, 3)\n def forward(s, x): return x.cumsum(1)",
            r"cumsum \(mine.py, line 5\)",
        ),
    ],
)
def test_faults_in_the_users_file_get_one_line(tmp_path, body, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        own(tmp_path, body)
    assert "\n" not in str(refusal.value)


def test_the_file_may_import_its_neighbours_and_print(tmp_path, capsys):
    (tmp_path / "neighbour_of_mine.py").write_text("WIDTH = 3")
    body = "from neighbour_of_mine import WIDTH\nprint('hello')\ndef build(): return nn.Linear(WIDTH, 1)\n"
    graph, _ = own(tmp_path, body + "if __name__ == '__main__': raise SystemExit")
    assert graph.trained == ("weight", "bias")
    assert capsys.readouterr().out == ""


def test_a_closing_softmax_becomes_logits(tmp_path):
    recipe = Recipe(inputs="numbers", shape=(3,), classes=("a", "b"))
    graph, weights = own(tmp_path, "def build(): return nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))", recipe)
    x = torch.randn(4, 3)
    torch.testing.assert_close(
        build(graph, weights)(x).exp(), (x @ weights["0.weight"].T + weights["0.bias"]).softmax(1)
    )


@pytest.mark.parametrize("ending", ["", "nn.Sigmoid()", "nn.Flatten(0), nn.Sigmoid()"])
def test_a_single_output_serves_for_two_classes(tmp_path, ending):
    recipe = Recipe(inputs="numbers", shape=(3,), classes=("no", "yes"))
    graph, weights = own(tmp_path, f"def build(): return nn.Sequential(nn.Linear(3, 1), {ending})", recipe)
    x = torch.randn(4, 3)
    yes = build(graph, weights)(x).softmax(1)[:, 1:]
    torch.testing.assert_close(yes, (x @ weights["0.weight"].T + weights["0.bias"]).sigmoid())


def test_a_mask_in_the_state_dict_may_hold_minus_infinity(tmp_path):
    body = "def build():\n m = nn.Linear(3, 1)\n m.register_buffer('mask', torch.tensor(-torch.inf))\n return m"
    assert own(tmp_path, body)[1]["mask"].isneginf()
