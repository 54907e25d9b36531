"""Runs a model, translates its torch calls into a graph, and checks that the graph computes the same outputs."""

import itertools
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from trainer.base.errors import InputError
from trainer.base.tensors import Weights
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.models.tracing import arithmetic, neural, shaping  # noqa: F401 (they fill RULES)
from trainer.models.tracing.writer import RULES, GraphWriter, Ref
from trainer.models.values import TensorSpec, require

_INDEPENDENT_OF_VALUES = {
    "shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "len", "dtype", "device", "layout", "stride",
    "is_floating_point", "is_contiguous", "is_nested", "is_cuda", "is_complex", "is_sparse", "grad_fn", "repr",
    "hash", "zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_empty", "new_full",
    "new_tensor", "new", "format", "cudnn_is_acceptable",
}  # fmt: skip
_READ_VALUES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "mat2": "other", "ord": "p"}


def _map_tensors(function: Callable[[Tensor], Any], x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _map_tensors(function, each) for key, each in x.items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(_map_tensors(function, each) for each in x)
    return function(x) if isinstance(x, Tensor) else x


def _tensors(x: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map_tensors(found.append, x)
    return found


def user_code_location(frames: list[traceback.FrameSummary]) -> str:
    """The innermost line of the user's own code, as " (my_model.py, line 12)"."""
    ours = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), "<")
    outside = itertools.dropwhile(lambda frame: frame.filename.startswith(ours), reversed(frames))
    frame = next(outside, None)
    return f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""


class _SizeCollector(TorchFunctionMode):
    """Collects every axis length that a forward pass uses, so that a batch size unlike them all can be chosen."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        made = [tensor for tensor in _tensors([args, kwargs, result]) if not nn.parameter.is_lazy(tensor)]
        self.seen.update(size for tensor in made for size in tensor.shape if size)
        return result


class _Recorder(TorchFunctionMode):
    """Runs each torch call, and applies its rule if an argument depends on the input or the state dict."""

    def __init__(self, writer: GraphWriter, x: Tensor, state: Weights) -> None:
        super().__init__()
        self.writer = writer
        # For each tensor: its Ref (or why it has none), and its version counter then. torch raises that counter on
        # every change in place, also through a view, and has no public way to read it.
        self.known = WeakIdKeyDictionary()
        self.known[x] = writer.input, x._version
        for name, tensor in state.items():
            if not name.endswith("num_batches_tracked"):
                self.known[tensor] = writer.add(ops.Stored, name=name, spec=_spec(tensor)), None

    def ref(self, tensor: Tensor) -> Any:
        """The tensor's Ref, or the tensor itself if it is a constant."""
        if tensor not in self.known:
            return tensor
        ref, version = self.known[tensor]
        require(isinstance(ref, Ref), ref)
        require(version in (None, tensor._version), "its input was changed in place through another view")
        return ref

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        called = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        try:
            return self._record(called, func, args, kwargs)
        except ValueError as error:
            why = error.errors()[0]["msg"].lower() if isinstance(error, ValidationError) else error
            frames = itertools.dropwhile(lambda frame: frame.name != "_run", traceback.extract_stack())
            where = user_code_location(list(frames))
            raise InputError(
                f"the model's call of {called.strip('_')}{where} is not supported: {why}; "
                "write it with the operations in docs/models.md"
            ) from None

    def _record(self, called: str, func: Any, args: Any, kwargs: Any) -> Any:
        name, writer = called.strip("_"), self.writer
        about_gradients = called == "requires_grad" or called == "__set__"
        if (
            name in _INDEPENDENT_OF_VALUES
            or about_gradients
            or not any(x in self.known for x in _tensors([args, kwargs]))
        ):
            before = torch.get_rng_state()
            result = func(*args, **kwargs)
            require(torch.equal(before, torch.get_rng_state()), "only dropout may be random")
            return result
        require(called not in _READ_VALUES, "Python code cannot depend on a tensor's values")
        require(name in RULES, "it is not among the allowed operations")
        if not args:
            args = (kwargs.pop("tensors" if "tensors" in kwargs else "input"),)
        inputs, options = _map_tensors(
            self.ref, [args, {_KEYWORDS.get(key, key): each for key, each in kwargs.items()}]
        )
        if called == "__setitem__" or called.startswith("__i") or called == f"{name}_":
            require(not getattr(inputs[0], "name", ""), "it changes a parameter or buffer in place")
            inputs = (inputs[0].clone() if isinstance(inputs[0], Tensor) else inputs[0], *inputs[1:])
        if name == "where" and func is Tensor.where:
            inputs = (inputs[1], inputs[0], *inputs[2:])
        result = func(*args, **kwargs)
        writer.function, writer.result = name, args[0] if name == "setitem" else result
        if outputs := _tensors(writer.result):
            try:
                made = RULES[name](writer, *inputs, **options)
            except TypeError:
                raise ValueError("these arguments are not allowed") from None
            for tensor, ref in zip(outputs, [made] if isinstance(made, Ref) else made, strict=False):
                self._bind(tensor, ref, called)
        return result

    def _bind(self, tensor: Tensor, ref: Ref | None, called: str) -> None:
        if ref is None:
            self.known[tensor] = f"it uses the indices from {called}", None
        elif self.known.get(tensor, (None, 0))[1] is not None:  # a state dict tensor, returned as is, keeps its Ref
            require((ref.dtype == "float32") == tensor.is_floating_point(), f"it works on {tensor.dtype}")
            require((ref.dtype == "bool") == (tensor.dtype == torch.bool), f"it works on {tensor.dtype}")
            ref = self.writer.reshape(ref, tensor.shape)
            self.known[tensor] = (
                ref if torch.is_grad_enabled() else arithmetic.detach(self.writer, ref),
                tensor._version,
            )


def _spec(tensor: Tensor) -> Any:
    return tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")


def _random_rows(sample: TensorSpec, count: int, tokens: int = 2) -> Tensor:
    shape = (count, *sample.shape)
    return torch.rand(shape) if sample.dtype == "float32" else torch.randint(tokens, shape)


def _run(model: nn.Module, x: Tensor) -> Tensor:
    out = model(x)
    if not isinstance(out, Tensor):
        raise InputError(f"the model returns a {type(out).__name__}; return one tensor, of shape (rows, outputs)")
    return out


@contextmanager
def _traceable_mode() -> Iterator[None]:
    """Turn gradients on, and turn off warnings and torch's fused attention, which hides the calls inside it."""
    fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)


def _state(model: nn.Module) -> Weights:
    """The state dict, with a tensor that has several names under the first of them."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.float32, torch.int64, torch.bool):
            raise InputError(f"the model's {name} is not a tensor of float32, int64 or bool; convert it")
        if len(name) > ops.MAX_NAME or not re.fullmatch(ops.NAME, name):
            raise InputError(f"{name!r} cannot name a tensor; use a short name of ASCII letters, digits and _")
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def trace(model: nn.Module, sample: TensorSpec) -> tuple[Graph, Weights]:
    """Turn a torch model into a graph and a copy of its weights. `sample` describes one input row.

    Tensors that the model freezes, or that no gradient reaches, are frozen in the graph. Raises InputError, with the
    line of the user's file, for a call that a graph cannot express.
    """
    with _traceable_mode():
        with _SizeCollector() as sizes:
            _run(model.eval(), _random_rows(sample, 2))
        state = _state(model)
        weights = {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        primes = (n for n in itertools.count(3) if all(n % factor for factor in range(2, n)))
        writer = GraphWriter(model, sample, next(prime for prime in primes if all(size % prime for size in sizes.seen)))
        model.train()
        x = _random_rows(sample, writer.batch)
        with _Recorder(writer, x, state) as recorder:
            out = _run(model, x)
        model.load_state_dict(weights, strict=False)
        graph = _graph(writer, _output(recorder, out), sample, state)
        return _checked(graph, weights, model.eval()), weights


def _output(recorder: _Recorder, out: Tensor) -> Ref:
    writer, ref = recorder.writer, recorder.ref(out)
    if (
        not isinstance(ref, Ref)
        or ref.shape[:1] != (writer.batch,)
        or out.numel() != writer.batch * max((1, *out.shape[1:]))
    ):
        shape = ", ".join("rows" if size == writer.batch else str(size) for size in out.shape)
        raise InputError(f"the model gives shape ({shape}); make it give (rows, outputs), computed from its input")
    return writer.reshape(ref, (writer.batch, out.numel() // writer.batch))


def _graph(writer: GraphWriter, output: Ref, sample: TensorSpec, state: Weights) -> Graph:
    nodes = writer.nodes_for(output)
    used = {node["name"] for node in nodes if "name" in node and node["op"] != "stored"}
    held = {
        f"{node.name}.{role}"
        for node in writer.nodes
        if isinstance(node, layers.Layer) and node.name in used
        for role in node.tensors(writer.values[node.inputs[0]])
    }
    frozen = []
    for name, tensor in state.items():
        layer, _, role = name.rpartition(".")
        if name in held and role in layers.STATISTICS:
            weight = state.get(f"{layer}.weight")
            learns = layer not in writer.eval_batch_norms and (weight is None or weight.requires_grad)
        else:
            learns = tensor.requires_grad
        frozen += [] if learns else [name]
    loose = {name: _spec(tensor) for name, tensor in state.items() if name not in held}
    return Graph.parse({"input": sample, "nodes": nodes, "loose": loose, "frozen": frozen}, "the model")


def _checked(graph: Graph, weights: Weights, model: nn.Module) -> Graph:
    """Compare the graph with the model on new rows and another batch size, and freeze what no gradient reaches."""
    network = build(graph, weights)
    x = _random_rows(graph.input, 4, min((node.count for node in graph.nodes if node.op == "embedding"), default=2))
    before = torch.get_rng_state()
    expected = _run(model, x.clone()).detach()
    if not torch.equal(before, torch.get_rng_state()):
        raise InputError("the model is random in eval mode; pass training=self.training to its dropout")
    found = network(x)
    finite = expected.isfinite().flatten()
    gaps = (found.flatten() - expected.flatten())[finite].abs() if found.numel() == expected.numel() else None
    if gaps is None or not (gaps <= 1e-4 * (1 + expected.nan_to_num(0, 0, 0).abs().max())).all():
        raise InputError(
            "the traced model's outputs differ from your model's; keep forward from depending on "
            "the number of rows, on self.training (except for dropout) or on earlier calls"
        )
    found.sum().backward()
    unreached = [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]
    return graph.freezing(unreached)
