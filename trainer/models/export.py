"""A graph as ONNX, node by node, for any number of rows. Initializers keep the state dict's names."""

import math
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from trainer.base.tensors import Weights, check_layout, layout
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.graph import Graph
from trainer.models.values import Value

OPSET, IR_VERSION = 20, 9
_INPUT, _OUTPUT = "input", "output"
_FUNCTIONS = {
    "leaky_relu": "LeakyRelu", "gelu_tanh": "Gelu", "hardsigmoid": "HardSigmoid", "hardswish": "HardSwish",
    "detach": "Identity", "maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual",
    "logical_and": "And", "logical_or": "Or", "amax": "Max", "amin": "Min",
}  # fmt: skip
_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}  # where torch keeps each of ONNX's gates


def to_onnx(graph: Graph, weights: Weights) -> bytes:
    """The model in eval mode, from `input` of shape (rows, ...) to `output` of shape (rows, outputs)."""
    check_layout(layout(weights), graph.tensors)
    writer = _Writer(weights)
    names: list[Any] = [_INPUT]
    for node in graph.nodes:
        x = graph.analysis.values[node.inputs[0]] if node.inputs else None
        names.append(getattr(writer, node.op)(node, x, *(names[index] for index in node.inputs)))
    writer.nodes.append(helper.make_node("Identity", names[-1:], [_OUTPUT]))
    ends = (
        [helper.make_tensor_value_info(_INPUT, _type(graph.input.dtype), ["rows", *graph.input.shape])],
        [helper.make_tensor_value_info(_OUTPUT, _type("float32"), ["rows", graph.outputs])],
    )
    body = helper.make_graph(writer.nodes, "model", *ends, list(writer.initializers.values()))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fedmarket")
    return model.SerializeToString()


def _type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _spelt(function: str) -> str:
    return _FUNCTIONS.get(function, function.capitalize())


class _Writer:
    """One method for each operation: (node, its first input's Value, its inputs' names) -> its result's name."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.initializers: dict[str, Any] = {}

    def emit(self, kind: str, *inputs: str, results: int = 1, **attributes: Any) -> Any:
        outputs = [f"{kind}:{len(self.nodes)}:{index}" for index in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def array(self, values: Any, name: str = "") -> str:
        name = name or f"constant:{len(self.initializers)}"
        if name not in self.initializers:
            self.initializers[name] = numpy_helper.from_array(values, name)
        return name

    def ints(self, *values: int) -> str:
        return self.array(np.array(values, np.int64))

    def tensor(self, name: str) -> str:
        return self.array(self.weights[name].numpy(force=True), f"{name}:tensor" if name in (_INPUT, _OUTPUT) else name)

    def affine(self, node: Any, shape: tuple[int, ...]) -> tuple[str, str]:
        weight = self.tensor(f"{node.name}.weight") if node.affine else self.array(np.ones(shape, np.float32))
        has_bias = node.affine and getattr(node, "bias", True)
        return weight, self.tensor(f"{node.name}.bias") if has_bias else self.array(np.zeros(shape, np.float32))

    def linear(self, node: layers.Linear, value: Value, x: str) -> str:
        product = self.emit("MatMul", x, self.emit("Transpose", self.tensor(f"{node.name}.weight"), perm=[1, 0]))
        return self.emit("Add", product, self.tensor(f"{node.name}.bias")) if node.bias else product

    def conv(self, node: layers.Conv, value: Value, x: str) -> str:
        tensors = [self.tensor(f"{node.name}.{role}") for role in node.tensors(value)]
        return self.emit("Conv", x, *tensors, dilations=node.dilation, group=node.groups, **_window(node))

    def batch_norm(self, node: layers.BatchNorm, value: Value, x: str) -> str:
        running = (self.tensor(f"{node.name}.{role}") for role in layers.STATISTICS[:2])
        return self.emit("BatchNormalization", x, *self.affine(node, value.shape[1:2]), *running, epsilon=node.eps)

    def layer_norm(self, node: layers.LayerNorm, value: Value, x: str) -> str:
        affine = self.affine(node, value.shape[-node.dimensions :])
        return self.emit("LayerNormalization", x, *affine, axis=-node.dimensions, epsilon=node.eps)

    def group_norm(self, node: layers.GroupNorm, value: Value, x: str) -> str:
        size = math.prod(value.shape[1:]) // node.groups
        groups = self.emit("Reshape", x, self.ints(-1, size))
        x = self.emit("LayerNormalization", groups, self.array(np.ones(size, np.float32)), epsilon=node.eps)
        x = self.emit("Reshape", x, self.ints(*value.batch_shape))
        by_channel = self.ints(-1, *[1] * (value.rank - 2))
        weight, bias = (self.emit("Reshape", each, by_channel) for each in self.affine(node, value.shape[1:2]))
        return self.emit("Add", self.emit("Mul", x, weight), bias)

    def embedding(self, node: layers.Embedding, value: Value, x: str) -> str:
        return self.emit("Gather", self.tensor(f"{node.name}.weight"), x)

    def recurrent(self, node: layers.Recurrent, value: Value, x: str, *first: str) -> list[str]:
        kind, count = node.cell.partition("_")[0].upper(), node.directions
        options: dict[str, Any] = {"hidden_size": node.hidden, "direction": ("forward", "bidirectional")[count - 1]}
        options |= {"linear_before_reset": 1} if kind == "GRU" else {}
        options |= {"activations": ["Relu"] * count} if node.cell == "rnn_relu" else {}
        x = self.emit("Transpose", x, perm=[1, 0, 2]) if node.batch_first else x
        states = []
        for layer in range(node.layers):
            weights = [self.gates(node, layer, "weight_ih"), self.gates(node, layer, "weight_hh")]
            bias = self.gates(node, layer, "bias_ih", "bias_hh") if node.bias else ""
            starts = [self.emit("Slice", s, self.ints(layer * count), self.ints((layer + 1) * count)) for s in first]
            x, *last = self.emit(kind, x, *weights, bias, "", *starts, results=2 + (kind == "LSTM"), **options)
            x = self.emit("Reshape", self.emit("Transpose", x, perm=[0, 2, 1, 3]), self.ints(0, 0, count * node.hidden))
            states.append(last)
        x = self.emit("Transpose", x, perm=[1, 0, 2]) if node.batch_first else x
        return [x, *(self.emit("Concat", *parts, axis=0) for parts in zip(*states, strict=True))]

    def gates(self, node: layers.Recurrent, layer: int, *roles: str) -> str:
        def reordered(name: str) -> np.ndarray:
            order = _GATE_ORDER.get(node.cell, [0])
            parts = np.split(self.weights[name].numpy(force=True), len(order))
            return np.concatenate([parts[gate] for gate in order])

        ends = (f"l{layer}", f"l{layer}_reverse")[: node.directions]
        stacked = [np.concatenate([reordered(f"{node.name}.{role}_{end}") for role in roles]) for end in ends]
        return self.array(np.stack(stacked), f"{node.name}.{roles[0]}_l{layer}:gates")

    def stored(self, node: ops.Stored, value: None) -> str:
        return self.tensor(node.name)

    def constant(self, node: ops.Constant, value: None) -> str:
        return self.array(node.array())

    def pick(self, node: ops.Pick, value: Any, results: list[str]) -> str:
        return results[node.index]

    def unary(self, node: ops.Unary, value: Value, x: str) -> str:
        if node.function == "silu":
            return self.emit("Mul", x, self.emit("Sigmoid", x))
        slope = {"alpha": node.alpha}
        options: Any = {"leaky_relu": slope, "elu": slope, "hardsigmoid": {"alpha": 1 / 6}}
        options["gelu_tanh"] = {"approximate": "tanh"}
        return self.emit(_spelt(node.function), x, **options.get(node.function, {}))

    def binary(self, node: ops.Binary, value: Value, a: str, b: str) -> str:
        return self.emit(_spelt(node.function), a, b)

    def where(self, node: ops.Where, value: Value, *inputs: str) -> str:
        return self.emit("Where", *inputs)

    def cast(self, node: ops.Cast, value: Value, x: str) -> str:
        return self.emit("Cast", x, to=_type(node.dtype))

    def softmax(self, node: ops.Softmax, value: Value, x: str) -> str:
        return self.emit("LogSoftmax" if node.log else "Softmax", x, axis=node.axis)

    def reduce(self, node: ops.Reduce, value: Value, x: str) -> str:
        return self.emit(f"Reduce{_spelt(node.function)}", x, self.ints(*node.axes), keepdims=1)

    def reshape(self, node: ops.Reshape, value: Value, x: str) -> str:
        return self.emit("Reshape", x, self.ints(*node.shape))

    def expand(self, node: ops.Expand, value: Value, x: str, rows: str = "") -> str:
        shape = self.ints(*map(abs, node.shape))
        if rows:
            marks = self.array(np.array(node.shape) == -1)
            shape = self.emit("Where", marks, self.emit("Shape", rows, end=1), shape)
        return self.emit("Expand", x, shape)

    def permute(self, node: ops.Permute, value: Value, x: str) -> str:
        return self.emit("Transpose", x, perm=node.axes)

    def slice(self, node: ops.Slice, value: Value, x: str) -> str:
        return self.emit("Slice", x, *map(self.ints, (node.start, node.stop, node.axis, node.step)))

    def gather(self, node: ops.Gather, value: Value, x: str, index: str) -> str:
        size = self.array(np.array(value.shape[node.axis], np.int64))
        return self.emit("GatherElements", x, self.emit("Mod", index, size), axis=node.axis)

    def concat(self, node: ops.Concat, value: Value, *parts: str) -> str:
        return self.emit("Concat", *parts, axis=node.axis)

    def matmul(self, node: ops.Matmul, value: Value, a: str, b: str) -> str:
        return self.emit("MatMul", a, b)

    def pad(self, node: ops.Pad, value: Value, x: str) -> str:
        widths = (*node.widths, *[0] * (2 * value.rank - len(node.widths)))
        pads = self.ints(*widths[::2][::-1], *widths[1::2][::-1])
        mode = "edge" if node.mode == "replicate" else node.mode
        return self.emit("Pad", x, pads, self.array(np.array(node.fill, np.float32)), mode=mode)

    def pool(self, node: layers.Pool, value: Value, x: str) -> str:
        if node.function == "max":
            return self.emit("MaxPool", x, **_window(node))
        return self.emit("AveragePool", x, count_include_pad=int(node.count_padding), **_window(node))

    def dropout(self, node: ops.Dropout, value: Value, x: str) -> str:
        return x


def _window(node: layers.Window) -> dict[str, Any]:
    return {"kernel_shape": node.kernel, "strides": node.stride, "pads": node.padding * 2}
