"""Rules for elementwise functions, reductions and products.

The recorder reshapes what a rule returns to the shape that torch gave, so no rule needs to honour `keepdim`.
"""

import math
from typing import Any

import torch

from trainer.models import operations as ops
from trainer.models.tracing.writer import GraphWriter, Ref, dtype_name, rule
from trainer.models.values import require


@rule("relu", "selu", "silu", "mish", "hardsigmoid", "hardswish", "sigmoid", "tanh", "exp", "log", "sqrt", "abs")
@rule("sin", "cos", "erf")
def _unary(g: GraphWriter, x: Ref, inplace: bool = False) -> Ref:
    return g.unary(g.function, x)


@rule("detach", "data")
def detach(g: GraphWriter, x: Ref) -> Ref:
    """`x`, with no gradient flowing back through it."""
    return g.unary("detach", x) if x.dtype == "float32" else x


@rule("leaky_relu")
def _leaky_relu(g: GraphWriter, x: Ref, negative_slope: float = 0.01, inplace: bool = False) -> Ref:
    return g.unary("leaky_relu", x, negative_slope)


@rule("elu")
def _elu(g: GraphWriter, x: Ref, alpha: float = 1.0, inplace: bool = False) -> Ref:
    return g.unary("elu", x, alpha)


@rule("gelu")
def _gelu(g: GraphWriter, x: Ref, approximate: str = "none") -> Ref:
    return g.unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("softplus")
def _softplus(g: GraphWriter, x: Ref, beta: float = 1, threshold: float = 20) -> Ref:
    require(threshold == 20, "its threshold is not the default")
    return g.binary("div", g.unary("softplus", g.binary("mul", x, beta)), beta) if beta != 1 else g.unary("softplus", x)


@rule("prelu")
def _prelu(g: GraphWriter, x: Any, weight: Any) -> Ref:
    slopes = g.reshape(weight, (math.prod(weight.shape), *[1] * (x.ndim - 2)))
    return g.where(g.binary("lt", 0, x), x, g.binary("mul", x, slopes))


@rule("glu")
def _glu(g: GraphWriter, x: Ref, dim: int = -1) -> Ref:
    half = x.shape[dim] // 2
    return g.binary("mul", g.slice(x, dim, 0, half), g.unary("sigmoid", g.slice(x, dim, half, None)))


@rule("clamp", "clip")
def _clamp(g: GraphWriter, x: Any, min: Any = None, max: Any = None) -> Ref:
    x = x if min is None else g.binary("maximum", x, min)
    return x if max is None else g.binary("minimum", x, max)


@rule("hardtanh")
def _hardtanh(g: GraphWriter, x: Ref, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Ref:
    return _clamp(g, x, min_val, max_val)


_COMPOSED = {
    ("relu6",): lambda g, x, inplace=False: _clamp(g, x, 0, 6),
    ("clamp_min",): lambda g, x, min: _clamp(g, x, min),
    ("clamp_max",): lambda g, x, max: _clamp(g, x, max=max),
    ("neg", "negative"): lambda g, x: g.binary("mul", x, -1),
    ("square",): lambda g, x: g.binary("mul", x, x),
    ("reciprocal",): lambda g, x: g.binary("div", 1, x),
    ("rsqrt",): lambda g, x: g.binary("div", 1, g.unary("sqrt", x)),
    ("log1p",): lambda g, x: g.unary("log", g.binary("add", x, 1)),
    ("expm1",): lambda g, x: g.binary("sub", g.unary("exp", x), 1),
    ("log_sigmoid",): lambda g, x: g.binary("mul", g.unary("softplus", g.binary("mul", x, -1)), -1),
    ("rsub",): lambda g, a, other: g.binary("sub", other, a),
    ("rdiv", "rtruediv"): lambda g, a, other: g.binary("div", other, a),
    ("rpow",): lambda g, a, other: g.binary("pow", other, a),
    ("pow", "ipow"): lambda g, a, exponent: g.binary("pow", a, exponent),
    ("gt", "greater"): lambda g, a, other: g.binary("lt", other, a),
    ("ge",): lambda g, a, other: g.binary("le", other, a),
    ("ne",): lambda g, a, other: g.binary("eq", g.binary("eq", a, other), False),
    ("invert", "logical_not", "bitwise_not"): lambda g, x: g.binary("eq", g.cast(x, "bool"), False),
    ("and", "iand", "bitwise_and"): lambda g, a, other: g.binary("logical_and", a, other),
    ("or", "ior", "bitwise_or"): lambda g, a, other: g.binary("logical_or", a, other),
    ("masked_fill",): lambda g, x, mask, value: g.where(mask, value, x),
    ("where",): lambda g, condition, a, other: g.where(condition, a, other),
    ("any",): lambda g, x, dim=None, keepdim=False: g.cast(g.reduce("amax", g.cast(x, "bool"), dim), "bool"),
    ("all",): lambda g, x, dim=None, keepdim=False: g.cast(g.reduce("amin", g.cast(x, "bool"), dim), "bool"),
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
def _binary(g: GraphWriter, a: Any, other: Any, *, alpha: float = 1) -> Ref:
    return g.binary(_BINARY[g.function], a, other if alpha == 1 else g.binary("mul", other, alpha))


@rule("to", "type", "type_as", "float", "long", "int", "bool", "cpu", "contiguous", "clone", "requires_grad")
def _converted(g: GraphWriter, x: Any, *args: Any, **kwargs: Any) -> Ref:
    require(g.result.dtype in (torch.float32, torch.int64, torch.int32, torch.bool), f"it converts to {g.result.dtype}")
    return g.cast(x, dtype_name(g.result.dtype))


@rule("softmax", "log_softmax")
def _softmax(g: GraphWriter, x: Ref, dim: int | None = None, _stacklevel: int = 0, dtype: Any = None) -> Ref:
    axis = int(x.ndim not in (0, 1, 3)) if dim is None else dim % x.ndim
    return g.add(ops.Softmax, g.cast(x, "float32"), axis=axis, log=g.function == "log_softmax")


@rule("sum", "mean", "amax", "amin")
def _reduce(g: GraphWriter, x: Ref, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Ref:
    return g.reduce(g.function, x if dtype is None else g.cast(x, dtype_name(dtype)), dim)


@rule("max", "min")
def _extreme(g: GraphWriter, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Ref | torch.Tensor):
        return g.binary(f"{g.function}imum", x, dim)
    return g.reduce(f"a{g.function}", x, dim), None


@rule("logsumexp")
def _logsumexp(g: GraphWriter, x: Ref, dim: Any, keepdim: bool = False) -> Ref:
    top = detach(g, g.reduce("amax", x, dim))
    return g.binary("add", g.unary("log", g.reduce("sum", g.unary("exp", g.binary("sub", x, top)), dim)), top)


def _safe_sqrt(g: GraphWriter, squares: Ref) -> Ref:
    """A square root whose gradient at 0 is 0, as in torch's norms, and not infinite."""
    return g.unary("sqrt", g.binary("maximum", squares, 1e-36))


@rule("var", "std")
def _variance(
    g: GraphWriter, x: Ref, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = 1
) -> Ref:
    centred = g.binary("sub", x, g.reduce("mean", x, dim))
    squares = g.reduce("sum", g.binary("mul", centred, centred), dim)
    count = math.prod(x.shape) // math.prod(squares.shape)
    variance = g.binary("div", squares, count - (correction if unbiased else 0))
    return variance if g.function == "var" else _safe_sqrt(g, variance)


@rule("norm", "linalg_vector_norm")
def _norm(
    g: GraphWriter, x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, out: None = None, dtype: None = None
) -> Ref:
    require(p in (1, 2, "fro"), "only the 1-norm and the 2-norm are allowed")
    return (
        g.reduce("sum", g.unary("abs", x), dim)
        if p == 1
        else _safe_sqrt(g, g.reduce("sum", g.binary("mul", x, x), dim))
    )


@rule("linalg_norm")
def _linalg_norm(g: GraphWriter, x: Ref, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Ref:
    require(isinstance(dim, int), "only the norm along a single dim is allowed")
    return _norm(g, x, p, dim)


@rule("normalize")
def _normalize(g: GraphWriter, x: Ref, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Ref:
    return g.binary("div", x, g.binary("maximum", _norm(g, x, p, dim), eps))


@rule("cosine_similarity")
def _cosine_similarity(g: GraphWriter, a: Any, b: Any, dim: int = 1, eps: float = 1e-8) -> Ref:
    shape = torch.broadcast_shapes(a.shape, b.shape)
    units = [_normalize(g, g.expand(x, shape), dim=dim, eps=eps) for x in (a, b)]
    return g.reduce("sum", g.binary("mul", *units), dim)


@rule("diff")
def _diff(g: GraphWriter, x: Ref, *, dim: int = -1) -> Ref:
    return g.binary("sub", g.slice(x, dim, 1, None), g.slice(x, dim, 0, -1))


@rule("matmul", "mm", "bmm", "mv")
def matmul(g: GraphWriter, a: Any, other: Any) -> Ref:
    """A matrix product, in which a vector counts as a matrix of one row or one column."""
    left, right = g.unsqueeze(a, 0) if a.ndim == 1 else a, g.unsqueeze(other, 1) if other.ndim == 1 else other
    return g.add(ops.Matmul, left, right)


@rule("einsum")
def _einsum(g: GraphWriter, equation: str, *operands: Any) -> Ref:
    """Two operands, as a product of matrices."""
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    terms, arrow, out = equation.replace(" ", "").partition("->")
    require(
        arrow and len(operands) == 2 and "." not in terms,
        "it must have two operands, an output after ->, and no ellipsis",
    )
    first, second = terms.split(",")
    sizes = dict(zip(first + second, (*operands[0].shape, *operands[1].shape), strict=True))
    shared = [letter for letter in first if letter in second]
    kept, summed = [letter for letter in shared if letter in out], [letter for letter in shared if letter not in out]
    own = [[letter for letter in term if letter not in shared] for term in (first, second)]
    require(sorted(kept + own[0] + own[1]) == sorted(out), "it sums over an axis of one operand alone")

    def matrices(x: Any, term: str, *groups: list[str]) -> Ref:
        x = g.permute(x, [term.index(letter) for group in (kept, *groups) for letter in group])
        return g.reshape(
            x, [*map(sizes.__getitem__, kept), *(math.prod(map(sizes.__getitem__, group)) for group in groups)]
        )

    product = matmul(g, matrices(operands[0], first, own[0], summed), matrices(operands[1], second, summed, own[1]))
    order = kept + own[0] + own[1]
    return g.permute(g.reshape(product, [sizes[letter] for letter in order]), [order.index(letter) for letter in out])
