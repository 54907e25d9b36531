"""Rules for elementwise functions, reductions and products.

The recorder reshapes what a rule returns to the shape that torch gave, so no rule needs to honour `keepdim`.
"""

import math
from typing import Any

import torch

from trainer.models import operations as ops
from trainer.models.tracing.tape import Ref, Tape, dtype_name, rule
from trainer.models.values import need


@rule("relu", "selu", "silu", "mish", "hardsigmoid", "hardswish", "sigmoid", "tanh", "exp", "log", "sqrt", "abs")
@rule("sin", "cos", "erf")
def _unary(t: Tape, x: Ref, inplace: bool = False) -> Ref:
    return t.unary(t.function, x)


@rule("detach", "data")
def detach(t: Tape, x: Ref) -> Ref:
    return t.unary("detach", x) if x.dtype == "float32" else x


@rule("leaky_relu")
def _leaky_relu(t: Tape, x: Ref, negative_slope: float = 0.01, inplace: bool = False) -> Ref:
    return t.unary("leaky_relu", x, negative_slope)


@rule("elu")
def _elu(t: Tape, x: Ref, alpha: float = 1.0, inplace: bool = False) -> Ref:
    return t.unary("elu", x, alpha)


@rule("gelu")
def _gelu(t: Tape, x: Ref, approximate: str = "none") -> Ref:
    return t.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("softplus")
def _softplus(t: Tape, x: Ref, beta: float = 1, threshold: float = 20) -> Ref:
    need(threshold == 20, "its threshold is not the default")
    return t.binary("div", t.unary("softplus", t.binary("mul", x, beta)), beta) if beta != 1 else t.unary("softplus", x)


@rule("prelu")
def _prelu(t: Tape, x: Any, weight: Any) -> Ref:
    slopes = t.reshape(weight, (math.prod(weight.shape), *[1] * (x.ndim - 2)))
    return t.where(t.binary("lt", 0, x), x, t.binary("mul", x, slopes))


@rule("glu")
def _glu(t: Tape, x: Ref, dim: int = -1) -> Ref:
    half = x.shape[dim] // 2
    return t.binary("mul", t.slice(x, dim, 0, half), t.unary("sigmoid", t.slice(x, dim, half, None)))


@rule("clamp", "clip")
def _clamp(t: Tape, x: Any, min: Any = None, max: Any = None) -> Ref:
    x = x if min is None else t.binary("maximum", x, min)
    return x if max is None else t.binary("minimum", x, max)


@rule("hardtanh")
def _hardtanh(t: Tape, x: Ref, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Ref:
    return _clamp(t, x, min_val, max_val)


_COMPOSED = {
    ("relu6",): lambda t, x, inplace=False: _clamp(t, x, 0, 6),
    ("clamp_min",): lambda t, x, min: _clamp(t, x, min),
    ("clamp_max",): lambda t, x, max: _clamp(t, x, max=max),
    ("neg", "negative"): lambda t, x: t.binary("mul", x, -1),
    ("square",): lambda t, x: t.binary("mul", x, x),
    ("reciprocal",): lambda t, x: t.binary("div", 1, x),
    ("rsqrt",): lambda t, x: t.binary("div", 1, t.unary("sqrt", x)),
    ("log1p",): lambda t, x: t.unary("log", t.binary("add", x, 1)),
    ("expm1",): lambda t, x: t.binary("sub", t.unary("exp", x), 1),
    ("log_sigmoid",): lambda t, x: t.binary("mul", t.unary("softplus", t.binary("mul", x, -1)), -1),
    ("rsub",): lambda t, a, other: t.binary("sub", other, a),
    ("rdiv", "rtruediv"): lambda t, a, other: t.binary("div", other, a),
    ("rpow",): lambda t, a, other: t.binary("pow", other, a),
    ("pow", "ipow"): lambda t, a, exponent: t.binary("pow", a, exponent),
    ("gt", "greater"): lambda t, a, other: t.binary("lt", other, a),
    ("ge",): lambda t, a, other: t.binary("le", other, a),
    ("ne",): lambda t, a, other: t.binary("eq", t.binary("eq", a, other), False),
    ("invert", "logical_not", "bitwise_not"): lambda t, x: t.binary("eq", t.cast(x, "bool"), False),
    ("and", "iand", "bitwise_and"): lambda t, a, other: t.binary("logical_and", a, other),
    ("or", "ior", "bitwise_or"): lambda t, a, other: t.binary("logical_or", a, other),
    ("masked_fill",): lambda t, x, mask, value: t.where(mask, value, x),
    ("where",): lambda t, condition, a, other: t.where(condition, a, other),
    ("any",): lambda t, x, dim=None, keepdim=False: t.cast(t.reduce("amax", t.cast(x, "bool"), dim), "bool"),
    ("all",): lambda t, x, dim=None, keepdim=False: t.cast(t.reduce("amin", t.cast(x, "bool"), dim), "bool"),
}
for _names, _rule in _COMPOSED.items():
    rule(*_names)(_rule)

_SPELLINGS = {
    "add": ("radd", "iadd"),
    "sub": ("subtract", "isub"),
    "mul": ("multiply", "rmul", "imul"),
    "div": ("divide", "true_divide", "truediv", "itruediv", "idiv"),
    **dict.fromkeys(("maximum", "minimum", "eq", "lt", "le", "logical_and", "logical_or"), ()),
}
_BINARY = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}


@rule(*_BINARY)
def _binary(t: Tape, a: Any, other: Any, *, alpha: float = 1) -> Ref:
    return t.binary(_BINARY[t.function], a, other if alpha == 1 else t.binary("mul", other, alpha))


@rule("to", "type", "type_as", "float", "long", "int", "bool", "cpu", "contiguous", "clone", "requires_grad")
def _converted(t: Tape, x: Any, *args: Any, **kwargs: Any) -> Ref:
    need(t.result.dtype in (torch.float32, torch.int64, torch.int32, torch.bool), f"it converts to {t.result.dtype}")
    return t.cast(x, dtype_name(t.result.dtype))


@rule("softmax", "log_softmax")
def _softmax(t: Tape, x: Ref, dim: int | None = None, _stacklevel: int = 0, dtype: Any = None) -> Ref:
    axis = int(x.ndim not in (0, 1, 3)) if dim is None else dim % x.ndim
    return t.add(ops.Softmax, t.cast(x, "float32"), axis=axis, log=t.function == "log_softmax")


@rule("sum", "mean", "amax", "amin")
def _reduce(t: Tape, x: Ref, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Ref:
    return t.reduce(t.function, x if dtype is None else t.cast(x, dtype_name(dtype)), dim)


@rule("max", "min")
def _extreme(t: Tape, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Ref | torch.Tensor):
        return t.binary(f"{t.function}imum", x, dim)
    return t.reduce(f"a{t.function}", x, dim), None


@rule("logsumexp")
def _logsumexp(t: Tape, x: Ref, dim: Any, keepdim: bool = False) -> Ref:
    top = detach(t, t.reduce("amax", x, dim))
    return t.binary("add", t.unary("log", t.reduce("sum", t.unary("exp", t.binary("sub", x, top)), dim)), top)


def _root(t: Tape, squares: Ref) -> Ref:
    """A square root whose gradient at 0 is 0, as in torch's norms, and not infinite."""
    return t.unary("sqrt", t.binary("maximum", squares, 1e-36))


@rule("var", "std")
def _spread(t: Tape, x: Ref, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = 1) -> Ref:
    centred = t.binary("sub", x, t.reduce("mean", x, dim))
    squares = t.reduce("sum", t.binary("mul", centred, centred), dim)
    count = math.prod(x.shape) // math.prod(squares.shape)
    variance = t.binary("div", squares, count - (correction if unbiased else 0))
    return variance if t.function == "var" else _root(t, variance)


@rule("norm", "linalg_vector_norm")
def _norm(
    t: Tape, x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: None = None
) -> Ref:
    need(p in (1, 2, "fro"), "only the 1-norm and the 2-norm are")
    return t.reduce("sum", t.unary("abs", x), dim) if p == 1 else _root(t, t.reduce("sum", t.binary("mul", x, x), dim))


@rule("linalg_norm")
def _linalg_norm(t: Tape, x: Ref, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Ref:
    need(isinstance(dim, int), "only the norm along one dim is")
    return _norm(t, x, p, dim)


@rule("normalize")
def _normalize(t: Tape, x: Ref, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Ref:
    return t.binary("div", x, t.binary("maximum", _norm(t, x, p, dim), eps))


@rule("cosine_similarity")
def _cosine_similarity(t: Tape, a: Any, b: Any, dim: int = 1, eps: float = 1e-8) -> Ref:
    shape = torch.broadcast_shapes(a.shape, b.shape)
    units = [_normalize(t, t.expand(x, shape), dim=dim, eps=eps) for x in (a, b)]
    return t.reduce("sum", t.binary("mul", *units), dim)


@rule("diff")
def _diff(t: Tape, x: Ref, *, dim: int = -1) -> Ref:
    return t.binary("sub", t.slice(x, dim, 1, None), t.slice(x, dim, 0, -1))


@rule("matmul", "mm", "bmm", "mv")
def matmul(t: Tape, a: Any, other: Any) -> Ref:
    left, right = t.unsqueeze(a, 0) if a.ndim == 1 else a, t.unsqueeze(other, 1) if other.ndim == 1 else other
    return t.add(ops.Matmul, left, right)


@rule("einsum")
def _einsum(t: Tape, equation: str, *operands: Any) -> Ref:
    """Two operands, as a product of matrices."""
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    terms, arrow, out = equation.replace(" ", "").partition("->")
    need(arrow and len(operands) == 2 and "." not in terms, "only two operands with named axes and an output are")
    first, second = terms.split(",")
    sizes = dict(zip(first + second, (*operands[0].shape, *operands[1].shape), strict=True))
    shared = [letter for letter in first if letter in second]
    kept, summed = [letter for letter in shared if letter in out], [letter for letter in shared if letter not in out]
    own = [[letter for letter in term if letter not in shared] for term in (first, second)]
    need(sorted(kept + own[0] + own[1]) == sorted(out), "it sums over an axis of one operand alone")

    def matrices(x: Any, term: str, *groups: list[str]) -> Ref:
        x = t.permute(x, [term.index(letter) for group in (kept, *groups) for letter in group])
        return t.reshape(x, [*map(sizes.__getitem__, kept), *(math.prod(map(sizes.__getitem__, g)) for g in groups)])

    product = matmul(t, matrices(operands[0], first, own[0], summed), matrices(operands[1], second, summed, own[1]))
    order = kept + own[0] + own[1]
    return t.permute(t.reshape(product, [sizes[letter] for letter in order]), [order.index(letter) for letter in out])
