"""The allowed layers. Their tensors' shapes follow from the input, and their names are those that torch uses."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from trainer.models.operations import Name, Offset, Operation, Probability
from trainer.models.values import MAX_RANK, NodeValue, Size, TensorSpec, require

Sides = Annotated[tuple[Annotated[int, Field(ge=1, le=2**16)], ...], Field(min_length=1, max_length=3)]
Margins = Annotated[tuple[Annotated[int, Field(ge=0, le=2**16)], ...], Field(min_length=1, max_length=3)]
Epsilon = Annotated[float, Field(gt=0, le=1)]
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class Layer(Operation):
    """An operation with tensors of its own, which the state dict holds under `name`."""

    name: Name

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        """The layer's tensors for input `x`, by their names within the layer, such as "weight"."""
        raise NotImplementedError


def _affine(weight: tuple[int, ...] | None, bias: tuple[int, ...] | None) -> dict[str, TensorSpec]:
    return {name: TensorSpec(shape) for name, shape in (("weight", weight), ("bias", bias)) if shape}


class Linear(Layer):
    """A fully connected layer on the last axis, with `features` outputs."""

    op: Literal["linear"] = "linear"
    features: Size
    bias: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        return inputs[0].require_float().resized(inputs[0].rank - 1, self.features)

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        return _affine((self.features, x.shape[-1]), (self.features,) if self.bias else None)

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        return 2 * result.size * inputs[0].shape[-1]


class Window(Operation):
    """A window that slides over the sides of an image."""

    kernel: Sides
    stride: Sides
    padding: Margins

    def slide(self, x: NodeValue, spans: tuple[int, ...]) -> NodeValue:
        """The shape after sliding over `x`. `spans` is the window's extent on each axis, dilation included."""
        require(
            len(self.kernel) == len(self.stride) == len(self.padding), "kernel, stride and padding differ in length"
        )
        x.require_images(len(self.kernel))
        for axis, (span, stride, padding) in enumerate(zip(spans, self.stride, self.padding, strict=True), 2):
            require(span <= x.shape[axis] + 2 * padding, "its window is larger than its input")
            x = x.resized(axis, (x.shape[axis] + 2 * padding - span) // stride + 1)
        return x


class Pool(Window):
    """Max or average pooling in 1 to 3 dimensions."""

    op: Literal["pool"] = "pool"
    function: Literal["max", "avg"]
    count_padding: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        result = self.slide(inputs[0], self.kernel)
        for kernel, padding, side in zip(self.kernel, self.padding, inputs[0].shape[2:], strict=True):
            require(2 * padding <= kernel, "its padding is over half its window")
            require(kernel <= side or len(self.kernel) < 3, "its window is larger than its input")
        return result

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        return result.size * math.prod(self.kernel)


class Conv(Layer, Window):
    """A convolution in 1 to 3 dimensions, with `channels` output channels."""

    op: Literal["conv"] = "conv"
    channels: Size
    dilation: Sides
    groups: Size = 1
    bias: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(len(self.dilation) == len(self.kernel), "dilation and kernel differ in length")
        spans = tuple(gap * (side - 1) + 1 for side, gap in zip(self.kernel, self.dilation, strict=True))
        result = self.slide(inputs[0], spans)
        require(
            result.shape[1] % self.groups == self.channels % self.groups == 0,
            "its channels are not a multiple of its groups",
        )
        return result.resized(1, self.channels)

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        weight = (self.channels, x.shape[1] // self.groups, *self.kernel)
        return _affine(weight, (self.channels,) if self.bias else None)

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        return 2 * result.size * inputs[0].shape[1] // self.groups * math.prod(self.kernel)

    def scratch(self, result: NodeValue, *inputs: NodeValue) -> int:
        """Some of torch's kernels copy out every window, and some pad the input."""
        x = inputs[0]
        padded = math.prod(side + 2 * padding for side, padding in zip(x.shape[2:], self.padding, strict=True))
        return x.shape[0] * x.shape[1] * max(padded, math.prod(result.shape[2:]) * math.prod(self.kernel))


class BatchNorm(Layer):
    """Batch normalisation over axis 1, with running statistics."""

    op: Literal["batch_norm"] = "batch_norm"
    eps: Epsilon = 1e-5
    momentum: Annotated[float, Field(ge=0, le=1)] | None = 0.1
    affine: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(2 <= inputs[0].rank <= 5 and inputs[0].rows is not None, "it takes a batch, in 2 to 5 dimensions")
        return inputs[0].require_float().require_not_batch_axis(1)

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        channels = x.shape[1:2]
        running = (TensorSpec(channels), TensorSpec(channels), TensorSpec((), "int64"))
        return (_affine(channels, channels) if self.affine else {}) | dict(zip(STATISTICS, running, strict=True))


class LayerNorm(Layer):
    """Layer normalisation over the last `dimensions` axes."""

    op: Literal["layer_norm"] = "layer_norm"
    dimensions: int = Field(1, ge=1, le=MAX_RANK)
    eps: Epsilon = 1e-5
    affine: bool = True
    bias: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0].require_float()
        return x.require_not_batch_axis(*range(x.rank - self.dimensions, x.rank))

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        shape = x.shape[-self.dimensions :]
        return _affine(shape, shape if self.bias else None) if self.affine else {}


class GroupNorm(Layer):
    """Normalisation within each of `groups` groups of channels."""

    op: Literal["group_norm"] = "group_norm"
    groups: Size
    eps: Epsilon = 1e-5
    affine: bool = True

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0].require_images(max(inputs[0].rank - 2, 0))
        require(x.shape[1] % self.groups == 0, "its channels are not a multiple of its groups")
        require(math.prod(x.shape[1:]) > self.groups, "each group would hold one value, which cannot be normalised")
        return x

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        return _affine(x.shape[1:2], x.shape[1:2]) if self.affine else {}


class Embedding(Layer):
    """A table of `count` vectors of length `features`, looked up by token."""

    op: Literal["embedding"] = "embedding"
    count: Size
    features: Size
    padding: Offset | None = None

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(inputs[0].dtype == "int64", f"it takes int64 tokens and gets {inputs[0].dtype}")
        require((self.padding or 0) < self.count, "its padding index is out of range")
        return replace(inputs[0], shape=(*inputs[0].shape, self.features), dtype="float32")

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        return _affine((self.count, self.features), None)


class Recurrent(Layer):
    """An LSTM, GRU or plain RNN.

    It takes a sequence and, optionally, an initial state. Its result is a tuple of the outputs and the final state,
    from which `Pick` chooses.
    """

    arity = (1, 2, 3)
    op: Literal["recurrent"] = "recurrent"
    cell: Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]
    hidden: Size
    layers: int = Field(1, ge=1, le=16)
    bias: bool = True
    batch_first: bool = False
    bidirectional: bool = False
    dropout: Probability = 0.0

    @property
    def directions(self) -> int:
        """2 if it is bidirectional, else 1."""
        return 1 + self.bidirectional

    def infer(self, *inputs: NodeValue) -> tuple[NodeValue, ...]:
        x, *first = inputs
        batch, time = (0, 1) if self.batch_first else (1, 0)
        require(x.require_float().rank == 3, f"it takes 3 dimensions and gets {x.rank}")
        require(self.layers > 1 or not self.dropout, "dropout needs at least two layers")
        outputs = x.require_not_batch_axis(time).resized(2, self.directions * self.hidden)
        shape = (self.layers * self.directions, x.shape[batch], self.hidden)
        state = [replace(x, shape=shape, rows=None if x.rows is None else 1)] * (1 + (self.cell == "lstm"))
        require(not first or first == state, "its initial state has the wrong shape or type")
        return outputs, *state

    def steps(self, x: NodeValue) -> int:
        """How many time steps it takes for input `x`, over all layers and directions."""
        return x.shape[1 if self.batch_first else 0] * self.layers * self.directions

    def tensors(self, x: NodeValue) -> dict[str, TensorSpec]:
        gates, shapes = GATES[self.cell] * self.hidden, dict[str, TensorSpec]()
        for layer in range(self.layers):
            width = self.directions * self.hidden if layer else x.shape[2]
            for end in (f"l{layer}", f"l{layer}_reverse")[: self.directions]:
                shapes |= {f"weight_ih_{end}": TensorSpec((gates, width))}
                shapes |= {f"weight_hh_{end}": TensorSpec((gates, self.hidden))}
                shapes |= {f"bias_{side}_{end}": TensorSpec((gates,)) for side in ("ih", "hh") if self.bias}
        return shapes

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        return 2 * math.prod(result.shape[:2]) * sum(spec.size for spec in self.tensors(inputs[0]).values())

    def scratch(self, result: NodeValue, *inputs: NodeValue) -> int:
        return result.size * self.layers * (2 * GATES[self.cell] + 2)
