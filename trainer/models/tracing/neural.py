"""Rules for what torch's layers call. A layer is known by its tensors' names, so subclasses and hooks need no care."""

import math
from typing import Any

import torch

from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.tracing.arithmetic import matmul
from trainer.models.tracing.shaping import pad
from trainer.models.tracing.tape import Ref, Tape, rule
from trainer.models.values import need

_OWN_WEIGHTS = "its weights are not a layer's own, unchanged"


def _owner(**tensors: Any) -> str:
    """The layer that holds these tensors under these names, or "" if there is none."""
    names = {
        role: tensor.name if isinstance(tensor, Ref) else "" for role, tensor in tensors.items() if tensor is not None
    }
    owner = next(iter(names.values()), "").rpartition(".")[0]
    return owner if all(name == f"{owner}.{role}" for role, name in names.items()) else ""


def _sides(setting: Any, count: int) -> tuple[int, ...]:
    sides = (setting,) if isinstance(setting, int) else tuple(setting)
    return sides * count if len(sides) == 1 else sides


def _scaled(t: Tape, x: Ref, weight: Any, bias: Any) -> Ref:
    x = x if weight is None else t.binary("mul", x, weight)
    return x if bias is None else t.binary("add", x, bias)


@rule("linear")
def _linear(t: Tape, x: Any, weight: Any, bias: Any = None) -> Ref:
    name = _owner(weight=weight, bias=bias)
    module = t.model.get_submodule(name)
    if name and isinstance(module, torch.nn.Linear) and (bias is None) == (module.bias is None):
        return t.add(layers.Linear, x, name=name, features=weight.shape[0], bias=bias is not None)
    return _scaled(t, matmul(t, x, t.transpose(weight)), None, bias)


@rule("conv1d", "conv2d", "conv3d")
def _conv(
    t: Tape,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Ref:
    need(name := _owner(weight=weight, bias=bias), _OWN_WEIGHTS)
    channels, _, *kernel = weight.shape
    dilation = _sides(dilation, len(kernel))
    if isinstance(padding, str):
        reaches = [gap * (side - 1) * (padding == "same") for side, gap in zip(kernel, dilation, strict=True)]
        x = pad(t, x, [width for reach in reversed(reaches) for width in (0, reach % 2)])
        padding = [reach // 2 for reach in reaches]
    window = {"kernel": kernel, "stride": _sides(stride, len(kernel)), "padding": _sides(padding, len(kernel))}
    return t.add(
        layers.Conv, x, name=name, channels=channels, dilation=dilation, groups=groups, bias=bias is not None, **window
    )


@rule("batch_norm")
def _batch_norm(
    t: Tape, x: Any, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Ref:
    need(mean is not None, "without track_running_stats a prediction depends on the rest of its batch")
    need(name := _owner(running_mean=mean, running_var=variance, weight=weight, bias=bias), _OWN_WEIGHTS)
    if not training:
        t.fixed.add(name)
    momentum = getattr(t.model.get_submodule(name), "momentum", momentum)
    return t.add(layers.BatchNorm, x, name=name, eps=eps, momentum=momentum, affine=weight is not None)


@rule("layer_norm")
def _layer_norm(t: Tape, x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Ref:
    settings = {"dimensions": len(_sides(normalized_shape, 1)), "eps": eps}
    if weight is not None and (name := _owner(weight=weight, bias=bias)):
        return t.add(layers.LayerNorm, x, name=name, bias=bias is not None, **settings)
    return _scaled(
        t, t.add(layers.LayerNorm, x, name=f"_plain_norm{len(t.nodes)}", affine=False, **settings), weight, bias
    )


@rule("rms_norm")
def _rms_norm(t: Tape, x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Ref:
    square = t.reduce("mean", t.binary("mul", x, x), range(-len(normalized_shape), 0))
    size = t.unary("sqrt", t.binary("add", square, torch.finfo().eps if eps is None else eps))
    return _scaled(t, t.binary("div", x, size), weight, None)


@rule("group_norm")
def _group_norm(t: Tape, x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Ref:
    if weight is not None and bias is not None and (name := _owner(weight=weight, bias=bias)):
        return t.add(layers.GroupNorm, x, name=name, groups=num_groups, eps=eps)
    x = t.add(layers.GroupNorm, x, name=f"_plain_norm{len(t.nodes)}", groups=num_groups, eps=eps, affine=False)
    by_channel = (x.shape[1], *[1] * (x.ndim - 2))
    return _scaled(t, x, *(None if each is None else t.reshape(each, by_channel) for each in (weight, bias)))


@rule("instance_norm")
def _instance_norm(t: Tape, x: Any, running_mean: Any, weight: Any, bias: Any, eps: float, **unused: Any) -> Ref:
    need(running_mean is None, "it tracks running statistics")
    return _group_norm(t, x, x.shape[1], weight, bias, eps)


@rule("embedding")
def _embedding(
    t: Tape, x: Any, weight: Any, padding_idx: Any, max_norm: Any, scale_grad_by_freq: bool, **_: Any
) -> Ref:
    need(max_norm is None and not scale_grad_by_freq, "it uses max_norm or scale_grad_by_freq")
    need(name := _owner(weight=weight), _OWN_WEIGHTS)
    count, features = weight.shape
    padding = None if padding_idx is None else padding_idx % count
    return t.add(layers.Embedding, x, name=name, count=count, features=features, padding=padding)


@rule("one_hot")
def _one_hot(t: Tape, x: Ref, num_classes: int = -1) -> Ref:
    need(num_classes > 0, "it needs num_classes")
    return t.cast(t.binary("eq", t.unsqueeze(x, -1), torch.arange(num_classes)), "int64")


@rule("lstm", "gru", "rnn_tanh", "rnn_relu")
def _recurrent(t: Tape, x: Any, state: Any, weights: Any, *options: Any) -> list[Ref]:
    bias, depth, dropout, training, bidirectional, batch_first = options
    state = list(state) if t.function == "lstm" else [state]
    need(state[0].shape == state[-1].shape, "it uses proj_size")
    need((name := _owner(weight_ih_l0=weights[0])) and all(getattr(w, "name", "") for w in weights), _OWN_WEIGHTS)
    first = state if any(isinstance(part, Ref) or part.any() for part in state) else []
    shape = {"hidden": state[0].shape[2], "layers": depth, "bidirectional": bidirectional, "batch_first": batch_first}
    dropout *= training and depth > 1
    layer = t.add(layers.Recurrent, x, *first, name=name, cell=t.function, bias=bias, dropout=dropout, **shape)
    return [t.add(ops.Pick, layer, index=index) for index in range(1 + len(state))]


def _gates(t: Tape, x: Ref, count: int) -> list[Ref]:
    size = x.shape[-1] // count
    return [t.slice(x, -1, gate * size, (gate + 1) * size) for gate in range(count)]


@rule("lstm_cell")
def _lstm_cell(t: Tape, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> tuple[Ref, Ref]:
    i, f, g, o = _gates(t, t.binary("add", _linear(t, x, w_ih, b_ih), _linear(t, state[0], w_hh, b_hh)), 4)
    cell = _scaled(t, t.unary("sigmoid", f), state[1], t.binary("mul", t.unary("sigmoid", i), t.unary("tanh", g)))
    return t.binary("mul", t.unary("sigmoid", o), t.unary("tanh", cell)), cell


@rule("gru_cell")
def _gru_cell(t: Tape, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> Ref:
    new, old = _gates(t, _linear(t, x, w_ih, b_ih), 3), _gates(t, _linear(t, state, w_hh, b_hh), 3)
    reset, keep = (t.unary("sigmoid", t.binary("add", new[gate], old[gate])) for gate in (0, 1))
    candidate = t.unary("tanh", _scaled(t, reset, old[2], new[2]))
    return _scaled(t, t.binary("sub", state, candidate), keep, candidate)


@rule("dropout", "dropout1d", "dropout2d", "dropout3d")
def _dropout(t: Tape, x: Ref, p: float = 0.5, training: bool = True, inplace: bool = False) -> Ref:
    return t.dropout(x, p * training, channels=t.function != "dropout" and x.ndim > 2)


def _pool(t: Tape, x: Ref, kernel: Any, stride: Any, padding: Any, **settings: Any) -> Ref:
    kernel, stride, padding = (_sides(each, int(t.function[-2])) for each in (kernel, stride or kernel, padding))
    if settings["function"] == "max":  # ceil_mode's last window hangs over the edge
        sides = zip(t.result.shape[2:], x.shape[2:], kernel, stride, padding, strict=True)
        overhangs = [max((out - 1) * step + window - side - 2 * margin, 0) for out, side, window, step, margin in sides]
        x = pad(t, x, [width for overhang in reversed(overhangs) for width in (0, overhang)], value=-1e38)
    pooled = t.add(layers.Pool, x, kernel=kernel, stride=stride, padding=padding, **settings)
    need(pooled.shape == t.result.shape, "it uses ceil_mode")
    return pooled


@rule("max_pool1d", "max_pool2d", "max_pool3d")
def _max_pool(
    t: Tape, x: Ref, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *_: Any, **__: Any
) -> Ref:
    need(set(_sides(dilation, 1)) == {1}, "it uses dilation")
    return _pool(t, x, kernel_size, stride, padding, function="max")


@rule("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _avg_pool(
    t: Tape,
    x: Ref,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Ref:
    need(divisor_override is None, "it uses divisor_override")
    return _pool(t, x, kernel_size, stride, padding, function="avg", count_padding=count_include_pad)


@rule(*(f"adaptive_{kind}_pool{sides}d" for kind in ("avg", "max") for sides in (1, 2, 3)))
def _adaptive_pool(t: Tape, x: Ref, output_size: Any, return_indices: bool = False) -> Ref:
    function = "mean" if "avg" in t.function else "amax"
    sizes = t.result.shape
    if whole := [axis for axis, size in enumerate(sizes) if size == 1 < x.shape[axis]]:
        x = t.reduce(function, x, whole)
    for axis, (side, size) in enumerate(zip(x.shape, sizes, strict=True)):
        if side != size:
            bins = [t.slice(x, axis, n * side // size, math.ceil((n + 1) * side / size)) for n in range(size)]
            x = t.concat([t.reduce(function, each, axis) for each in bins], axis)
    return x


def _attend(t: Tape, q: Any, k: Any, v: Any, masks: list[Any], dropout: float, scale: Any = None) -> tuple[Ref, Ref]:
    """Masks are added to the scores."""
    scores = matmul(t, t.binary("mul", q, q.shape[-1] ** -0.5 if scale is None else scale), t.transpose(k))
    for mask in masks:
        scores = t.binary("add", scores, mask)
    weights = t.add(ops.Softmax, t.binary("maximum", scores, -1e30) if masks else scores, axis=scores.ndim - 1)
    if masks:  # a query that may see nothing gets zeros, as in torch
        weights = t.where(t.binary("lt", scores, -1e30), 0, weights)
    weights = t.dropout(weights, dropout)
    return matmul(t, weights, v), weights


def _additive(t: Tape, mask: Any, allows: bool) -> Ref:
    mask = t.lift(mask)
    return t.where(mask, *(0.0, -math.inf)[:: 1 if allows else -1]) if mask.dtype == "bool" else mask


@rule("scaled_dot_product_attention")
def _attention(
    t: Tape,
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
    masks = [] if attn_mask is None else [_additive(t, attn_mask, allows=True)]
    return _attend(t, query, key, value, masks, dropout_p, scale)[0]


@rule("multi_head_attention_forward")
def _multi_head(t: Tape, query: Any, key: Any, value: Any, *settings: Any, **options: Any) -> tuple[Ref, Ref]:
    width, heads, weight, bias, bias_k, _, zero_attention, dropout, out_weight, out_bias = settings
    need(bias_k is None and not zero_attention and query.ndim == 3, "it uses add_bias_kv, add_zero_attn or no batch")
    length, rows, _ = query.shape
    weights = [options[f"{x}_proj_weight"] for x in "qkv"] if weight is None else _thirds(t, weight)
    q, k, v = (
        t.permute(t.reshape(_linear(t, x, w, b), (x.shape[0], rows, heads, width // heads)), (1, 2, 0, 3))
        for x, w, b in zip((query, key, value), weights, [None] * 3 if bias is None else _thirds(t, bias), strict=True)
    )
    masks = []
    if (mask := options["attn_mask"]) is not None:
        masks.append(mask if mask.ndim == 2 else t.reshape(mask, (rows, heads, *mask.shape[1:])))
    if (mask := options["key_padding_mask"]) is not None:
        masks.append(t.reshape(mask, (rows, 1, 1, key.shape[0])))
    mixed, shares = _attend(t, q, k, v, [_additive(t, m, allows=False) for m in masks], dropout * options["training"])
    out = _linear(t, t.reshape(t.permute(mixed, (2, 0, 1, 3)), (length, rows, width)), out_weight, out_bias)
    return out, t.reduce("mean", shares, 1) if options["average_attn_weights"] else shares


def _thirds(t: Tape, x: Any) -> list[Ref]:
    size = x.shape[0] // 3
    return [t.slice(x, 0, part * size, (part + 1) * size) for part in range(3)]
