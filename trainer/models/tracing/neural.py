"""Rules for the functions that torch's layers call.

A layer is recognised by its tensors' names in the state dict, so subclasses and hooks need no special handling.
"""

import math
from typing import Any

import torch

from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.tracing.arithmetic import matmul
from trainer.models.tracing.shaping import pad
from trainer.models.tracing.writer import GraphWriter, Ref, rule
from trainer.models.values import require

_OWN_WEIGHTS = "its weights must be a layer's own parameters, not computed from them"


def _layer_name(**tensors: Any) -> str:
    """The layer that holds these tensors under these names, or "" if there is none."""
    names = {
        role: tensor.name if isinstance(tensor, Ref) else "" for role, tensor in tensors.items() if tensor is not None
    }
    owner = next(iter(names.values()), "").rpartition(".")[0]
    return owner if all(name == f"{owner}.{role}" for role, name in names.items()) else ""


def _sides(setting: Any, count: int) -> tuple[int, ...]:
    sides = (setting,) if isinstance(setting, int) else tuple(setting)
    return sides * count if len(sides) == 1 else sides


def _scale_and_shift(g: GraphWriter, x: Ref, weight: Any, bias: Any) -> Ref:
    x = x if weight is None else g.binary("mul", x, weight)
    return x if bias is None else g.binary("add", x, bias)


@rule("linear")
def _linear(g: GraphWriter, x: Any, weight: Any, bias: Any = None) -> Ref:
    name = _layer_name(weight=weight, bias=bias)
    module = g.model.get_submodule(name)
    if name and isinstance(module, torch.nn.Linear) and (bias is None) == (module.bias is None):
        return g.add(layers.Linear, x, name=name, features=weight.shape[0], bias=bias is not None)
    return _scale_and_shift(g, matmul(g, x, g.transpose(weight)), None, bias)


@rule("conv1d", "conv2d", "conv3d")
def _conv(
    g: GraphWriter,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Ref:
    require(name := _layer_name(weight=weight, bias=bias), _OWN_WEIGHTS)
    channels, _, *kernel = weight.shape
    dilation = _sides(dilation, len(kernel))
    if isinstance(padding, str):
        reaches = [gap * (side - 1) * (padding == "same") for side, gap in zip(kernel, dilation, strict=True)]
        x = pad(g, x, [width for reach in reversed(reaches) for width in (0, reach % 2)])
        padding = [reach // 2 for reach in reaches]
    window = {"kernel": kernel, "stride": _sides(stride, len(kernel)), "padding": _sides(padding, len(kernel))}
    return g.add(
        layers.Conv, x, name=name, channels=channels, dilation=dilation, groups=groups, bias=bias is not None, **window
    )


@rule("batch_norm")
def _batch_norm(
    g: GraphWriter,
    x: Any,
    mean: Any,
    variance: Any,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Ref:
    require(mean is not None, "without track_running_stats a prediction depends on the rest of its batch")
    require(name := _layer_name(running_mean=mean, running_var=variance, weight=weight, bias=bias), _OWN_WEIGHTS)
    if not training:
        g.eval_batch_norms.add(name)
    momentum = getattr(g.model.get_submodule(name), "momentum", momentum)
    return g.add(layers.BatchNorm, x, name=name, eps=eps, momentum=momentum, affine=weight is not None)


@rule("layer_norm")
def _layer_norm(
    g: GraphWriter, x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Ref:
    settings = {"dimensions": len(_sides(normalized_shape, 1)), "eps": eps}
    if weight is not None and (name := _layer_name(weight=weight, bias=bias)):
        return g.add(layers.LayerNorm, x, name=name, bias=bias is not None, **settings)
    return _scale_and_shift(
        g, g.add(layers.LayerNorm, x, name=f"_plain_norm{len(g.nodes)}", affine=False, **settings), weight, bias
    )


@rule("rms_norm")
def _rms_norm(g: GraphWriter, x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Ref:
    square = g.reduce("mean", g.binary("mul", x, x), range(-len(normalized_shape), 0))
    size = g.unary("sqrt", g.binary("add", square, torch.finfo().eps if eps is None else eps))
    return _scale_and_shift(g, g.binary("div", x, size), weight, None)


@rule("group_norm")
def _group_norm(
    g: GraphWriter, x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Ref:
    if weight is not None and bias is not None and (name := _layer_name(weight=weight, bias=bias)):
        return g.add(layers.GroupNorm, x, name=name, groups=num_groups, eps=eps)
    x = g.add(layers.GroupNorm, x, name=f"_plain_norm{len(g.nodes)}", groups=num_groups, eps=eps, affine=False)
    by_channel = (x.shape[1], *[1] * (x.ndim - 2))
    return _scale_and_shift(g, x, *(None if each is None else g.reshape(each, by_channel) for each in (weight, bias)))


@rule("instance_norm")
def _instance_norm(g: GraphWriter, x: Any, running_mean: Any, weight: Any, bias: Any, eps: float, **unused: Any) -> Ref:
    require(running_mean is None, "it tracks running statistics")
    return _group_norm(g, x, x.shape[1], weight, bias, eps)


@rule("embedding")
def _embedding(
    g: GraphWriter, x: Any, weight: Any, padding_idx: Any, max_norm: Any, scale_grad_by_freq: bool, **_: Any
) -> Ref:
    require(max_norm is None and not scale_grad_by_freq, "it uses max_norm or scale_grad_by_freq")
    require(name := _layer_name(weight=weight), _OWN_WEIGHTS)
    count, features = weight.shape
    padding = None if padding_idx is None else padding_idx % count
    return g.add(layers.Embedding, x, name=name, count=count, features=features, padding=padding)


@rule("one_hot")
def _one_hot(g: GraphWriter, x: Ref, num_classes: int = -1) -> Ref:
    require(num_classes > 0, "num_classes must be given")
    return g.cast(g.binary("eq", g.unsqueeze(x, -1), torch.arange(num_classes)), "int64")


@rule("lstm", "gru", "rnn_tanh", "rnn_relu")
def _recurrent(g: GraphWriter, x: Any, state: Any, weights: Any, *options: Any) -> list[Ref]:
    bias, depth, dropout, training, bidirectional, batch_first = options
    state = list(state) if g.function == "lstm" else [state]
    require(state[0].shape == state[-1].shape, "it uses proj_size")
    require(
        (name := _layer_name(weight_ih_l0=weights[0])) and all(getattr(w, "name", "") for w in weights), _OWN_WEIGHTS
    )
    first = state if any(isinstance(part, Ref) or part.any() for part in state) else []
    shape = {"hidden": state[0].shape[2], "layers": depth, "bidirectional": bidirectional, "batch_first": batch_first}
    dropout *= training and depth > 1
    layer = g.add(layers.Recurrent, x, *first, name=name, cell=g.function, bias=bias, dropout=dropout, **shape)
    return [g.add(ops.Pick, layer, index=index) for index in range(1 + len(state))]


def _gates(g: GraphWriter, x: Ref, count: int) -> list[Ref]:
    size = x.shape[-1] // count
    return [g.slice(x, -1, gate * size, (gate + 1) * size) for gate in range(count)]


@rule("lstm_cell")
def _lstm_cell(g: GraphWriter, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> tuple[Ref, Ref]:
    gates = g.binary("add", _linear(g, x, w_ih, b_ih), _linear(g, state[0], w_hh, b_hh))
    input_gate, forget_gate, candidate, output_gate = _gates(g, gates, 4)
    added = g.binary("mul", g.unary("sigmoid", input_gate), g.unary("tanh", candidate))
    cell = _scale_and_shift(g, g.unary("sigmoid", forget_gate), state[1], added)
    return g.binary("mul", g.unary("sigmoid", output_gate), g.unary("tanh", cell)), cell


@rule("gru_cell")
def _gru_cell(g: GraphWriter, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> Ref:
    new, old = _gates(g, _linear(g, x, w_ih, b_ih), 3), _gates(g, _linear(g, state, w_hh, b_hh), 3)
    reset, keep = (g.unary("sigmoid", g.binary("add", new[gate], old[gate])) for gate in (0, 1))
    candidate = g.unary("tanh", _scale_and_shift(g, reset, old[2], new[2]))
    return _scale_and_shift(g, g.binary("sub", state, candidate), keep, candidate)


@rule("dropout", "dropout1d", "dropout2d", "dropout3d")
def _dropout(g: GraphWriter, x: Ref, p: float = 0.5, training: bool = True, inplace: bool = False) -> Ref:
    return g.dropout(x, p * training, channels=g.function != "dropout" and x.ndim > 2)


def _pool(g: GraphWriter, x: Ref, kernel: Any, stride: Any, padding: Any, **settings: Any) -> Ref:
    kernel, stride, padding = (_sides(each, int(g.function[-2])) for each in (kernel, stride or kernel, padding))
    if settings["function"] == "max":  # ceil_mode's last window hangs over the edge
        sides = zip(g.result.shape[2:], x.shape[2:], kernel, stride, padding, strict=True)
        overhangs = [max((out - 1) * step + window - side - 2 * margin, 0) for out, side, window, step, margin in sides]
        x = pad(g, x, [width for overhang in reversed(overhangs) for width in (0, overhang)], value=-1e38)
    pooled = g.add(layers.Pool, x, kernel=kernel, stride=stride, padding=padding, **settings)
    require(pooled.shape == g.result.shape, "it uses ceil_mode")
    return pooled


@rule("max_pool1d", "max_pool2d", "max_pool3d")
def _max_pool(
    g: GraphWriter,
    x: Ref,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
    **__: Any,
) -> Ref:
    require(set(_sides(dilation, 1)) == {1}, "it uses dilation")
    return _pool(g, x, kernel_size, stride, padding, function="max")


@rule("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _avg_pool(
    g: GraphWriter,
    x: Ref,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Ref:
    require(divisor_override is None, "it uses divisor_override")
    return _pool(g, x, kernel_size, stride, padding, function="avg", count_padding=count_include_pad)


@rule(*(f"adaptive_{kind}_pool{sides}d" for kind in ("avg", "max") for sides in (1, 2, 3)))
def _adaptive_pool(g: GraphWriter, x: Ref, output_size: Any, return_indices: bool = False) -> Ref:
    function = "mean" if "avg" in g.function else "amax"
    sizes = g.result.shape
    if whole := [axis for axis, size in enumerate(sizes) if size == 1 < x.shape[axis]]:
        x = g.reduce(function, x, whole)
    for axis, (side, size) in enumerate(zip(x.shape, sizes, strict=True)):
        if side != size:
            bins = [g.slice(x, axis, n * side // size, math.ceil((n + 1) * side / size)) for n in range(size)]
            x = g.concat([g.reduce(function, each, axis) for each in bins], axis)
    return x


def _attend(
    g: GraphWriter, q: Any, k: Any, v: Any, masks: list[Any], dropout: float, scale: Any = None
) -> tuple[Ref, Ref]:
    """Scaled dot-product attention: its output and its weights. Masks are added to the scores."""
    scores = matmul(g, g.binary("mul", q, q.shape[-1] ** -0.5 if scale is None else scale), g.transpose(k))
    for mask in masks:
        scores = g.binary("add", scores, mask)
    weights = g.add(ops.Softmax, g.binary("maximum", scores, -1e30) if masks else scores, axis=scores.ndim - 1)
    if masks:  # a query that may see nothing gets zeros, as in torch
        weights = g.where(g.binary("lt", scores, -1e30), 0, weights)
    weights = g.dropout(weights, dropout)
    return matmul(g, weights, v), weights


def _additive(g: GraphWriter, mask: Any, allows: bool) -> Ref:
    """A mask as numbers to add to the scores. `allows` says whether True in a bool mask permits attention."""
    mask = g.as_ref(mask)
    return g.where(mask, *(0.0, -math.inf)[:: 1 if allows else -1]) if mask.dtype == "bool" else mask


@rule("scaled_dot_product_attention")
def _attention(
    g: GraphWriter,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
) -> Ref:
    if is_causal:
        attn_mask = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
    masks = [] if attn_mask is None else [_additive(g, attn_mask, allows=True)]
    return _attend(g, query, key, value, masks, dropout_p, scale)[0]


@rule("multi_head_attention_forward")
def _multi_head(g: GraphWriter, query: Any, key: Any, value: Any, *settings: Any, **options: Any) -> tuple[Ref, Ref]:
    width, heads, weight, bias, bias_k, _, zero_attention, dropout, out_weight, out_bias = settings
    require(
        bias_k is None and not zero_attention and query.ndim == 3,
        "it uses add_bias_kv, add_zero_attn or an input without a batch dimension",
    )
    length, rows, _ = query.shape
    weights = [options[f"{x}_proj_weight"] for x in "qkv"] if weight is None else _thirds(g, weight)
    q, k, v = (
        g.permute(g.reshape(_linear(g, x, w, b), (x.shape[0], rows, heads, width // heads)), (1, 2, 0, 3))
        for x, w, b in zip((query, key, value), weights, [None] * 3 if bias is None else _thirds(g, bias), strict=True)
    )
    masks = []
    if (mask := options["attn_mask"]) is not None:
        masks.append(mask if mask.ndim == 2 else g.reshape(mask, (rows, heads, *mask.shape[1:])))
    if (mask := options["key_padding_mask"]) is not None:
        masks.append(g.reshape(mask, (rows, 1, 1, key.shape[0])))
    mixed, shares = _attend(g, q, k, v, [_additive(g, m, allows=False) for m in masks], dropout * options["training"])
    out = _linear(g, g.reshape(g.permute(mixed, (2, 0, 1, 3)), (length, rows, width)), out_weight, out_bias)
    return out, g.reduce("mean", shares, 1) if options["average_attn_weights"] else shares


def _thirds(g: GraphWriter, x: Any) -> list[Ref]:
    size = x.shape[0] // 3
    return [g.slice(x, 0, part * size, (part + 1) * size) for part in range(3)]
