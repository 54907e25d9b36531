import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from tests.models.test_tracing import SEQUENCE, SMALL
from trainer.base.errors import InputError
from trainer.data.recipe import Recipe
from trainer.models import build
from trainer.models.export import to_onnx
from trainer.models.graph import Graph
from trainer.models.tracing.recorder import trace

ROOT = Path(__file__).parents[2]
FUZZED = int(os.environ.get("FUZZED_GRAPHS", 4000))
LINEAR = {"op": "linear", "name": "out", "features": 2}


def chain(shape, *nodes, **more):
    nodes = [{"inputs": [index]} | node for index, node in enumerate(nodes)]
    return Graph.parse({"input": [shape, "float32"], "nodes": nodes} | more, "graph")


def some_weights(graph):
    return {name: torch.rand(shape).to(getattr(torch, dtype)) for name, (shape, dtype) in graph.tensors.items()}


@pytest.fixture(scope="module")
def survivors(tmp_path_factory):
    """Changed graphs that the parser accepted, in a process where anything but a short InputError is fatal."""
    torch.manual_seed(0)
    sound = tmp_path_factory.mktemp("fuzz") / "sound.json"
    sound.write_text(json.dumps([trace(make(), SEQUENCE)[0].encode().decode() for make in SMALL.values()]))
    command = [sys.executable, "-m", "tests.models.hostile", sound, str(FUZZED)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return [Graph.parse(line.encode(), "graph") for line in dict.fromkeys(done.stdout.splitlines())]


def test_hostile_graphs_are_refused_within_caps_on_memory_and_time(survivors):
    assert FUZZED / 100 < len(survivors) < FUZZED / 4


def test_a_graph_that_parses_runs_trains_exports_and_keeps_rows_apart(survivors):
    ran = 0
    for graph in survivors:
        if graph.activations + graph.parameters > 10**5:
            continue
        weights = some_weights(graph)
        x = torch.rand(3, *graph.input.shape).to(getattr(torch, graph.input.dtype))
        try:
            network = build(graph, weights)
            together = network(x).detach()
        except InputError:
            continue
        assert together.shape == (3, graph.outputs)
        network.train()(x).sum().backward()
        exported = onnxruntime.InferenceSession(to_onnx(graph, weights)).run(None, {"input": x.numpy()})[0]
        assert exported.shape == together.shape
        x[1:] = 1 - x[1:]
        np.testing.assert_allclose(build(graph, weights)(x)[0].detach(), together[0], rtol=1e-5, err_msg=graph.encode())
        ran += 1
    assert ran > len(survivors) / 2


def test_sizes_and_costs():
    norm = {"op": "batch_norm", "name": "norm"}
    graph = chain([5], {"op": "linear", "name": "in1", "features": 3}, norm, LINEAR, frozen=["in1.weight"])
    assert graph.parameters == 18 + 13 + 8
    assert (graph.total_bytes, graph.trained_bytes) == (4 * 38 + 8, 4 * 23 + 8)
    assert graph.learned == ("in1.bias", "norm.weight", "norm.bias", "out.weight", "out.bias")
    assert graph.statistics == ("norm.running_mean", "norm.running_var", "norm.num_batches_tracked")
    assert (graph.flops, graph.activations) == (2 * 15 + 3 + 2 * 6, 5 + 3 + 3 + 2)
    assert Graph.parse(graph.encode(), "graph") == graph


@pytest.mark.parametrize(
    ("nodes", "more", "problem"),
    [
        ([{"op": "exec"}], {}, "'exec' is not an allowed"),
        ([LINEAR | {"inputs": [1]}], {}, "later node"),
        ([LINEAR | {"name": "a.__class__"}], {}, "cannot name"),
        ([LINEAR | {"features": 2**25}], {}, "parameters"),
        ([LINEAR, LINEAR], {}, "another layer has its name"),
        ([LINEAR, {"op": "softmax", "axis": 0}], {}, "mixes the rows"),
        ([LINEAR, {"op": "permute", "axes": [1, 0]}], {}, "output"),
        ([LINEAR, {"op": "unary", "function": "detach"}], {}, "no trainable tensor"),
        ([LINEAR], {"frozen": ["out.weight", "out.bias"]}, "no trainable tensor"),
        ([LINEAR], {"frozen": ["other"]}, "not in the model"),
        ([LINEAR], {"loose": {"count": [[], "int64"]}}, "whole numbers"),
        ([LINEAR], {"version": 2}, "version"),
        ([LINEAR, {"op": "batch_norm", "name": "n"}], {"frozen": ["n.running_var"]}, "all or none"),
    ],
)
def test_refusals_say_why(nodes, more, problem):
    with pytest.raises(InputError, match=problem):
        chain([5], *nodes, **more)


@pytest.mark.parametrize(
    "name", ["forward", "training", "_modules", "_last_uses", "out.weight", "out.weight.x", "a.train.b"]
)
def test_a_name_cannot_replace_part_of_a_module(name):
    graph = chain([5], LINEAR, LINEAR | {"name": name})
    with pytest.raises(InputError, match="rename"):
        build(graph, some_weights(graph))


def test_a_graph_must_fit_the_recipe():
    graph = chain([5], LINEAR)
    graph.check(Recipe(inputs="numbers", shape=(5,), classes=("a", "b")))
    with pytest.raises(InputError, match=r"takes float32 of shape \[5\]"):
        graph.check(Recipe(inputs="tokens", shape=(5,), classes=("a", "b")))
    with pytest.raises(InputError, match="2 outputs"):
        graph.check(Recipe(inputs="numbers", shape=(5,)))


def test_building_checks_and_copies_the_weights_and_draws_nothing():
    graph, weights = trace(SMALL["first_state"](), SEQUENCE)
    before = torch.get_rng_state()
    network = build(graph, weights)
    assert torch.equal(before, torch.get_rng_state())
    network.start.detach().zero_()
    assert weights["start"].all()
    with pytest.raises(InputError, match="start is float32 of shape"):
        build(graph, weights | {"start": torch.zeros(2)})
