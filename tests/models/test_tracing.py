"""A traced model must be the user's model: in outputs, gradients, names, torch.fx and ONNX."""

import copy
import math

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

from tests import user_models
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.models import build
from trainer.models.export import to_onnx
from trainer.models.graph import Graph
from trainer.models.tracing.recorder import trace
from trainer.models.values import TensorSpec

IMAGE, TOKENS, SEQUENCE = TensorSpec((1, 28, 28)), TensorSpec((9,), "int64"), TensorSpec((4, 6))


def rows(spec, count):
    shape = (count, *spec.shape)
    return torch.randn(shape) if spec.dtype == "float32" else torch.randint(4, shape)


def assert_same_model(model, spec):
    graph, weights = trace(model, spec)
    graph = Graph.parse(graph.encode(), "graph")
    network = build(graph, weights)
    exported = to_onnx(graph, weights)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    for count in (1, 6):
        x = rows(spec, count)
        expected = model(x.clone()).reshape(count, -1)
        torch.testing.assert_close(network(x), expected, atol=2e-5, rtol=1e-4)
        np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], expected.detach(), atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(torch.fx.symbolic_trace(network)(x), network(x))
    direction = torch.randn_like(expected)
    expected.backward(direction)
    network(x).backward(direction)
    theirs = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    ours = {name: network.get_parameter(name).grad for name in graph.learned}
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
    return graph, weights


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "spec"),
    [
        (user_models.ResidualCNN, IMAGE),
        (user_models.ResidualCNN, TensorSpec((30, 21))),
        (user_models.RowLSTM, IMAGE),
        (user_models.TextGRU, TOKENS),
        (user_models.TextTransformer, TOKENS),
        (user_models.VisionTransformer, IMAGE),
        (lambda: user_models.WideAndDeep(5), TensorSpec((5,))),
        (lambda: nn.Linear(5, 2), TensorSpec((5,))),
    ],
)
def test_whole_models(make, spec):
    model = make()
    model(rows(spec, 8))  # moves BatchNorm's statistics off their first values
    before = copy.deepcopy(model.state_dict())
    _, weights = assert_same_model(model, spec)
    torch.testing.assert_close(weights, dict(before), atol=0, rtol=0)
    make().load_state_dict(weights)


class Around(nn.Module):
    """Calls `function` between two layers, on a tensor of shape (rows, 4, 6)."""

    def __init__(self, function, **parts):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(6, 6), nn.LazyLinear(2), function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        x = self.first(x)
        out = self.function(x) if isinstance(self.function, nn.Module) else self.function(self, x)
        return self.last((out[0] if isinstance(out, tuple) else out).reshape(len(x), -1))


def assigned(m, x):
    out = torch.zeros(len(x), 4, 3)
    for step in range(x.size(1)):
        out[:, step, 1:] = x[:, step, :2] * step
    return out


def accumulated(m, x):
    total = x.new_zeros(x.size(0), 6)
    for step in x.unbind(1):
        total += step
        total.mul_(0.5)
    return total


def cells(m, x):
    state, hidden = None, None
    for step in x.transpose(0, 1):
        state = m.lstm(step, state)
        hidden = m.gru(state[0], hidden)
    return hidden


def without_gradient(m, x):
    with torch.no_grad():
        fixed = m.backbone(x)
    return fixed + x.detach() * x


def image(*modules):
    return nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 4, 1), *modules)


CAUSAL = nn.Transformer.generate_square_subsequent_mask(4)
FUNCTIONS = {
    "arithmetic": lambda m, x: (1 - x) * 2 + x / 3 - 2 / (x**2 + 1) + 2**x + (-x).add(x, alpha=2) + 3 * x,
    "functions": lambda m, x: (
        x.abs().sqrt() + x.exp().log1p() + x.erf() + x.sin() * x.cos() + x.square().add(1).rsqrt()
    ),
    "comparisons": lambda m, x: torch.where((x > 0) & ~(x >= 1) | (x <= -1), x, 0.5) + x.where(x < 0, -x) * (x != 0),
    "clamps": lambda m, x: x.clamp(-0.5, 0.5) + x.clamp_min(0) + torch.max(x, x.flip(1)) + x.masked_fill(x > 0, 2),
    "reductions": lambda m, x: x.mean((1, 2))[:, None] + x.sum(axis=1) + x.max(1).values + x.min(dim=1)[0] + x.amax(1),
    "spreads": lambda m, x: x.std(1) + x.var(1, unbiased=False) + x.norm(dim=1) + x.logsumexp(1) + F.normalize(x)[:, 0],
    "masks": lambda m, x: (
        x * (x > 0).any(1, keepdim=True) + (x > -2).all(-1, keepdim=True).float() + (x > 0).sum(1, True)
    ),
    "indexing": lambda m, x: x[:, None, 1:4:2, -1] + x[..., [0, -2]][:, :1] + x[:, -1, 2:4].unsqueeze(1),
    "selections": lambda m, x: x.narrow(2, 1, 2).select(1, 0) + x.index_select(1, torch.tensor([3, 1]))[..., 0],
    "splits": lambda m, x: torch.stack(tensors=x.chunk(3, dim=-1), dim=1).sum(1) * torch.split(x, [2, 4], 2)[0],
    "shapes": lambda m, x: x.view(-1, 6).T.t().reshape(len(x), 2, 2, 6).movedim(1, -1).permute([0, 2, 1, 3]).mT,
    "rows_inside": lambda m, x: x.transpose(0, 1).reshape(-1, 6).tanh().view(4, -1, 6).swapaxes(0, 1),
    "repeats": lambda m, x: x.repeat(1, 2, 1) + x.repeat_interleave(2, dim=1) * x[:, :1].expand(-1, 8, -1),
    "products": lambda m, x: (
        torch.bmm(x, x.mT) + torch.einsum("bij,bkj->bki", x, x.tanh()) + (x @ torch.arange(6.0))[:, None]
    ),
    "pads": lambda m, x: sum(F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")),
    "causal": lambda m, x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "masked": lambda m, x: (x @ x.mT).masked_fill(torch.ones(4, 4).triu(1) == 1, -math.inf).softmax(-1),
    "one_hot": lambda m, x: F.one_hot((x > 0).long(), 3) * x.unsqueeze(-1),
    "distances": lambda m, x: F.cosine_similarity(x, x[:, :1] + 1) + torch.linalg.norm(x, ord=1, dim=1),
    "shifts": lambda m, x: x.roll((1, -2), (1, 2)).diff(dim=1),
    "assigned": assigned,
    "accumulated": accumulated,
    "printing": lambda m, x: x if repr(x) and x.is_floating_point() and not x.is_cuda else None,
}
MODULES = {
    **{
        name: getattr(nn, name)
        for name in (
            *("ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Softplus", "Hardsigmoid", "Hardswish"),
            *("Sigmoid", "Tanh", "Hardtanh", "LogSigmoid", "GLU", "Identity", "Dropout1d"),
        )
    },
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "prelu": lambda: nn.PReLU(4),
    "conv1d": lambda: nn.Sequential(nn.Conv1d(4, 6, 2, padding="same", groups=2), nn.BatchNorm1d(6, momentum=None)),
    "conv2d": lambda: image(nn.Conv2d(4, 2, (3, 2), (1, 2), 2, 2, padding_mode="reflect"), nn.Dropout2d()),
    "conv3d": lambda: nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.Conv3d(1, 2, 2), nn.BatchNorm3d(2, affine=False)),
    "pools": lambda: image(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, 1, 1, count_include_pad=False)),
    "pools1d": lambda: nn.Sequential(nn.AvgPool1d(3, 1, 1), nn.MaxPool1d(2), nn.AdaptiveMaxPool1d(2)),
    "adaptive": lambda: image(nn.AdaptiveAvgPool2d((3, 4)), nn.ZeroPad2d(1), nn.AdaptiveMaxPool2d((1, None))),
    "norms": lambda: image(nn.GroupNorm(2, 4), nn.Tanh(), nn.InstanceNorm2d(4), nn.RMSNorm(6), nn.LayerNorm((4, 6))),
    "bare_norms": lambda: nn.Sequential(nn.LayerNorm(6, elementwise_affine=False), nn.LayerNorm(6, bias=False)),
    "lstm": lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True, dropout=0.2),
    "gru": lambda: nn.GRU(6, 5, bias=False, batch_first=True),
    "rnn": lambda: nn.RNN(6, 5, 2, nonlinearity="relu", batch_first=True),
    "encoder": lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True, norm_first=True),
}
WITH_PARTS = {
    "cells": lambda: Around(cells, lstm=nn.LSTMCell(6, 5), gru=nn.GRUCell(5, 3)),
    "no_grad": lambda: Around(without_gradient, backbone=nn.Linear(6, 6), unused=nn.BatchNorm1d(3)),
    "reused": lambda: Around(lambda m, x: m.first(m.first(x).relu())),
    "transposed": lambda: Around(lambda m, x: F.linear(x, m.first.weight.T)),
    "first_state": lambda: Around(
        lambda m, x: m.lstm(x, (m.start.repeat(2, len(x), 1), x[:, :2].transpose(0, 1).contiguous()))[1][1].transpose(
            0, 1
        ),
        lstm=nn.LSTM(6, 6, 2, batch_first=True),
        start=nn.Parameter(torch.randn(1, 1, 6)),
    ),
    "time_first": lambda: Around(
        lambda m, x: m.encoder(x.transpose(0, 1), mask=CAUSAL).mean(0),
        encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 3, 8), 1, enable_nested_tensor=False),
    ),
    "attention": lambda: Around(
        lambda m, x: m.attention(x, x[..., :5], x[..., 1:])[1],
        attention=nn.MultiheadAttention(6, 2, kdim=5, vdim=5, batch_first=True),
    ),
    "category": lambda: Around(
        lambda m, x: m.embedding((x[:, 0] > 0).long()) * x[:, 1, :, None], embedding=nn.Embedding(2, 3)
    ),
    "constants": lambda: Around(
        lambda m, x: (x - m.plain) * m.hidden,
        plain=torch.randn(6),
        hidden=nn.Buffer(torch.randn(4, 1), persistent=False),
    ),
}
SMALL = (
    {name: lambda function=function: Around(function) for name, function in FUNCTIONS.items()}
    | {name: lambda make=make: Around(make()) for name, make in MODULES.items()}
    | WITH_PARTS
)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", SMALL)
def test_operations(name):
    assert_same_model(SMALL[name](), SEQUENCE)


@pytest.mark.parametrize(
    "function",
    [
        nn.Dropout(),
        lambda m, x: F.dropout(x, 0.5, m.training),
        lambda m, x: F.dropout(x) if m.training else x,
        nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
        nn.GRU(6, 5, 2, batch_first=True, dropout=0.5),
    ],
)
def test_dropout_follows_the_mode(function):
    network, x = build(*trace(Around(function), SEQUENCE)), rows(SEQUENCE, 3)
    assert torch.equal(network(x), network(x))
    network.train()
    assert not torch.equal(network(x), network(x))


def test_batch_norm_keeps_the_same_statistics():
    model = Around(nn.Sequential(nn.BatchNorm1d(4, momentum=0.3), nn.BatchNorm1d(4, momentum=None)))
    graph, weights = trace(model, SEQUENCE)
    network = build(graph, weights).train()
    for x in rows(SEQUENCE, 10).split(5):
        model.train()(x), network(x)
    torch.testing.assert_close(dict(network.state_dict()), dict(model.state_dict()))
    assert len(graph.statistics) == 6
    assert graph.tensors["function.0.num_batches_tracked"] == ((), "int64")


def test_an_export_is_the_same_each_time_and_names_no_source_file():
    graph, weights = trace(user_models.RowLSTM(), IMAGE)
    exported = to_onnx(graph, weights)
    assert exported == to_onnx(graph, weights)
    assert b"network.py" not in exported


def test_a_layer_with_two_names_is_stored_once(tmp_path):
    model = Around(lambda m, x: m.again(x))
    model.again = model.first
    _, weights = assert_same_model(model, SEQUENCE)
    assert set(weights) == {"first.weight", "first.bias", "last.weight", "last.bias"}
    (tmp_path / "model").write_bytes(tensors.dumps(weights | {"first.bias": torch.ones(6)}))
    safetensors.torch.load_model(model, tmp_path / "model")
    assert model.again.bias.eq(1).all()


def through_a_view(m, x):
    x[:, 0].zero_() if m.zero else x[:, 0].mul_(2)
    return x + 1


def packed(m, x):
    return m.lstm(nn.utils.rnn.pack_padded_sequence(x, [4] * len(x), batch_first=True))[1][0][0]


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (Around(lambda m, x: torch.fft.fft(x).real), "fft"),
        (Around(lambda m, x: x.sort(1).values), "sort"),
        (Around(nn.ConvTranspose1d(4, 2, 3)), "conv_transpose1d"),
        (Around(packed, lstm=nn.LSTM(6, 3)), "pack_padded_sequence"),
        (Around(lambda m, x: x if x[:, 0, 0].tolist() else -x), "tolist.*values"),
        (Around(lambda m, x: x * x.max(1, keepdim=True).indices), "indices from max"),
        (Around(lambda m, x: x.div(2, rounding_mode="floor")), "div.*arguments"),
        (Around(lambda m, x: x.double().float()), "double"),
        (Around(lambda m, x: x + torch.randn_like(x) * m.training), "randn_like"),
        (Around(lambda m, x: x + torch.randn(6) if m.training else x), "randn.*random"),
        (Around(lambda m, x: F.dropout(x, 0.5)), "training=self.training"),
        (Around(lambda m, x: x - x.mean(0)), "mean.*mixes the rows"),
        (Around(lambda m, x: x.reshape(4, -1, 6).transpose(0, 1)), "reshape.*mixes the rows"),
        (Around(lambda m, x: x + torch.arange(len(x))[:, None, None]), "mixes the rows"),
        (Around(nn.LSTM(6, 3)), "lstm.*batch_first"),
        (Around(nn.LSTM(6, 3, proj_size=2, batch_first=True)), "proj_size"),
        (Around(nn.BatchNorm1d(4, track_running_stats=False)), "track_running_stats"),
        (Around(lambda m, x: x / len(x)), "number of rows"),
        (Around(lambda m, x: x if m.training else x * 2), "self.training"),
        (Around(through_a_view, zero=False), "in place through another view"),
        (Around(through_a_view, zero=True), "zero"),
        (Around(lambda m, x: x + m.count.add_(1), count=nn.Buffer(torch.zeros(1))), "buffer in place"),
        (nn.Sequential(nn.Linear(6, 2)), r"shape \(rows, 4, 2\)"),
        (nn.GRU(6, 2, batch_first=True), "returns a tuple"),
        (Around(nn.ReLU(), parts=nn.ModuleDict({"a-b": nn.Linear(1, 1)})), "a-b.*cannot name"),
        (nn.Flatten(), "no trainable tensor"),
    ],
)
def test_what_cannot_be_traced_is_named(model, named):
    with pytest.raises(InputError, match=named) as refusal:
        trace(model, SEQUENCE)
    assert "\n" not in str(refusal.value)
