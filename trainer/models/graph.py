"""A model as data: a list of allowed operations.

Parsing works out every shape in plain Python. So a Graph that exists is well formed, within the limits below, and
treats each row of a batch apart from the others, and nothing has been allocated to find that out.
"""

import keyword
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.operations import MAX_CONSTANT_BYTES, MAX_NODES, Name
from trainer.models.values import MAX_RANK, NodeValue, TensorSpec, require

if TYPE_CHECKING:
    from trainer.data.recipe import Recipe

MAX_LINKS = 4 * MAX_NODES
MAX_TENSORS = 2048
MAX_PARAMETERS = 2**26
MAX_ACTIVATIONS = 2**26
MAX_FLOPS = 2**34
MAX_STEPS = 2**14
UNNAMED = "_node"  # starts the names of modules and constants that the state dict does not show

AnyOperation = (
    layers.Linear | layers.Conv | layers.BatchNorm | layers.LayerNorm | layers.GroupNorm | layers.Embedding
    | layers.Recurrent | ops.Stored | ops.Pick | ops.Constant | ops.Unary | ops.Binary | ops.Where | ops.Cast
    | ops.Softmax | ops.Reduce | ops.Reshape | ops.Expand | ops.Permute | ops.Slice | ops.Gather | ops.Concat
    | ops.Matmul | ops.Pad | layers.Pool | ops.Dropout
)  # fmt: skip
OPERATIONS = tuple(kind.model_fields["op"].default for kind in get_args(AnyOperation))


def _allowed(node: Any) -> Any:
    if isinstance(node, dict) and node.get("op") not in OPERATIONS:
        raise ValueError(f"{node.get('op')!a:.40} is not an allowed operation; trace the model again")
    return node


Node = Annotated[AnyOperation, Field(discriminator="op"), BeforeValidator(_allowed)]


@dataclass
class ShapeInference:
    """Works out a graph's shapes, tensors and costs for one row, node by node, and enforces the limits."""

    values: list[Any]  # the input, then each node's NodeValue; a recurrent layer has a tuple of them
    loose: dict[str, TensorSpec]
    tensors: dict[str, TensorSpec] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # by layer name, since a layer may be used more than once
    parameters: int = 0
    activations: int = 0
    flops: int = 0
    steps: int = 0  # of recurrent layers
    constant_bytes: int = 0

    def __post_init__(self) -> None:
        self.activations = self.values[0].size
        self._add_tensors(self.loose)

    def add(self, node: ops.Operation) -> None:
        """Take in the next node. Raises ValueError if it does not fit its inputs, or if the model exceeds a limit."""
        require(len(node.inputs) in node.arity, "it has the wrong number of inputs")
        require(all(index < len(self.values) for index in node.inputs), "it uses a later node")
        inputs = [self.values[index] for index in node.inputs]
        if isinstance(node, ops.Pick | ops.Stored):
            self.values.append(node.infer(*inputs))
            return
        require(
            all(isinstance(value, NodeValue) for value in inputs),
            "its input is a recurrent layer's tuple of results, of which a pick node must choose one",
        )
        found = node.infer(*inputs)
        results = found if isinstance(found, tuple) else (found,)
        require(results[0].rank <= MAX_RANK, f"its result has over {MAX_RANK} dimensions")
        if isinstance(node, layers.Layer):
            self._add_layer(node, inputs[0])
        self.values.append(found)
        self.activations += sum(result.size for result in results) + node.scratch(results[0], *inputs)
        self.flops += node.flops(results[0], *inputs)
        self.steps += node.steps(inputs[0]) if isinstance(node, layers.Recurrent) else 0
        self.constant_bytes += len(node.raw) if isinstance(node, ops.Constant) else 0
        _limit(self.activations, MAX_ACTIVATIONS, "activations a sample")
        _limit(self.flops, MAX_FLOPS, "operations a sample")
        _limit(self.steps, MAX_STEPS, "recurrent steps a sample")
        _limit(self.constant_bytes, MAX_CONSTANT_BYTES, "bytes of constants outside its state dict")

    def _add_layer(self, node: layers.Layer, x: NodeValue) -> None:
        tensors = {f"{node.name}.{name}": spec for name, spec in node.tensors(x).items()}
        settings = (vars(node) | {"inputs": ()}, tensors, x.rank if isinstance(node, layers.BatchNorm) else 0)
        if node.name not in self.settings:
            self._add_tensors(tensors)
        require(self.settings.setdefault(node.name, settings) == settings, "another layer has its name")

    def _add_tensors(self, tensors: dict[str, TensorSpec]) -> None:
        require(self.tensors.keys().isdisjoint(tensors), "another tensor has its name")
        self.tensors |= tensors
        self.parameters += sum(spec.size for spec in tensors.values())
        _limit(len(self.tensors), MAX_TENSORS, "tensors")
        _limit(self.parameters, MAX_PARAMETERS, "parameters")


def _limit(count: int, most: int, what: str) -> None:
    require(count <= most, f"the model has over {most:,} {what}")


class Graph(Schema):
    """A model's architecture, without its weights. The last node is the output, of shape (rows, outputs)."""

    version: Literal[1] = 1
    input: TensorSpec  # of one sample
    nodes: tuple[Node, ...] = Field(min_length=1, max_length=MAX_NODES, fail_fast=True)
    loose: dict[Name, TensorSpec] = Field({}, max_length=MAX_TENSORS)  # tensors that belong to no layer
    frozen: tuple[Name, ...] = Field((), max_length=MAX_TENSORS, fail_fast=True)

    @cached_property
    def inferred(self) -> ShapeInference:
        """The shape of every node's result, and the model's tensors and costs."""
        require(len(self.input.shape) < MAX_RANK, f"the input has over {MAX_RANK} dimensions; reshape it")
        _limit(sum(len(node.inputs) for node in self.nodes), MAX_LINKS, "links between its nodes; make it smaller")
        inferred = ShapeInference([NodeValue((1, *self.input.shape), self.input.dtype, 0)], self.loose)
        for number, node in enumerate(self.nodes, 1):
            try:
                inferred.add(node)
            except ValueError as error:
                what = getattr(node, "name", f"node {number}")
                raise ValueError(f"at {what} ({node.op}), {error}; change the model") from None
        return inferred

    @model_validator(mode="after")
    def _usable(self) -> Self:
        last = self.inferred.values[-1]
        fits = isinstance(last, NodeValue) and last == NodeValue((1, *last.shape[-1:]), "float32", 0) and last.rank == 2
        require(fits, "the model's output is not float32 of shape (rows, outputs); change its last step")
        for name in self.loose.keys() | self.inferred.settings.keys():
            plain = not any(keyword.iskeyword(part) or part.startswith(("__", UNNAMED)) for part in name.split("."))
            require(plain, f"{name} cannot name a layer or tensor; rename it")
        require(self.loose.keys().isdisjoint(self.inferred.settings), "a layer and a tensor share a name; rename one")
        frozen, statistics = set(self.frozen), set(self.statistics)
        require(frozen <= self.tensors.keys(), "a frozen tensor is not in the model; remove it")
        for node in self.nodes:
            if isinstance(node, ops.Stored):
                require(self.tensors.get(node.name) == node.spec, f"{node.name} is not among the tensors; add it")
                require(node.name not in statistics, f"{node.name} is used outside BatchNorm; freeze its layer")
            if isinstance(node, layers.BatchNorm):
                held = {f"{node.name}.{name}" in frozen for name in layers.STATISTICS}
                require(len(held) == 1, f"only some statistics of {node.name} are frozen; freeze all or none")
        whole = all(self.tensors[name].dtype == "float32" for name in self.learned)
        require(whole, "a tensor of whole numbers cannot be trained; freeze it")
        require(self._learns(), "no trainable tensor reaches the model's output; freeze fewer layers")
        return self

    def _learns(self) -> bool:
        """Whether a gradient from the output reaches any learned tensor."""
        owners = {*self.learned, *(name.rpartition(".")[0] for name in self.learned if name not in self.loose)}
        learns = [False]  # for each value, whether a gradient can flow from it to a learned tensor
        for node, value in zip(self.nodes, self.inferred.values[1:], strict=True):
            passes = getattr(value, "dtype", "float32") == "float32" and getattr(node, "function", "") != "detach"
            learns.append(passes and (getattr(node, "name", "") in owners or any(learns[i] for i in node.inputs)))
        return learns[-1]

    def freezing(self, names: Iterable[str]) -> "Graph":
        """A copy of the graph in which these tensors are frozen too."""
        frozen = {*self.frozen, *names}
        return Graph.parse(dict(self.model_dump(), frozen=[n for n in self.tensors if n in frozen]), "the model")

    def check(self, recipe: "Recipe") -> None:
        """Refuse a recipe whose rows or targets this model does not fit."""
        if self.input != (recipe.input_shape, recipe.input_dtype):
            raise InputError(
                f"the model takes {self.input.dtype} of shape {list(self.input.shape)} and the data gives "
                f"{recipe.input_dtype} of shape {list(recipe.input_shape)}; change one of them"
            )
        if self.outputs != recipe.outputs:
            wanted = f"one for each of {recipe.outputs} classes" if recipe.classifies else "one number"
            raise InputError(f"the model has {self.outputs} outputs and the data needs {wanted}; change its last layer")

    @property
    def tensors(self) -> dict[str, TensorSpec]:
        """The shape and type of each tensor in the state dict."""
        return self.inferred.tensors

    @cached_property
    def trained(self) -> tuple[str, ...]:
        """The names of the tensors that training changes. A seller's update holds exactly these."""
        frozen = set(self.frozen)
        return tuple(name for name in self.tensors if name not in frozen)

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        """The trained tensors that are BatchNorm's running statistics."""
        return tuple(n for n in self.trained if n not in self.loose and n.rpartition(".")[2] in layers.STATISTICS)

    @cached_property
    def learned(self) -> tuple[str, ...]:
        """The trained tensors that the optimiser updates: all but BatchNorm's statistics."""
        statistics = set(self.statistics)
        return tuple(name for name in self.trained if name not in statistics)

    @property
    def outputs(self) -> int:
        """The number of outputs for each row."""
        return self.inferred.values[-1].shape[1]

    @property
    def parameters(self) -> int:
        """The number of values in the state dict, buffers included."""
        return self.inferred.parameters

    @property
    def trained_bytes(self) -> int:
        """The size of the trained tensors."""
        return sum(self.tensors[name].nbytes for name in self.trained)

    @property
    def total_bytes(self) -> int:
        """The size of the whole state dict."""
        return sum(spec.nbytes for spec in self.tensors.values())

    @property
    def flops(self) -> int:
        """Floating-point operations to predict one sample."""
        return self.inferred.flops

    @property
    def activations(self) -> int:
        """An upper bound on the values that one sample's forward pass holds in memory."""
        return self.inferred.activations
