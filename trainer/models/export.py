"""Export of a model to ONNX."""

import io
import warnings

import torch

from trainer.base.tensors import Weights
from trainer.models.graph import Graph
from trainer.models.network import build

OPSET = 20


def to_onnx(graph: Graph, weights: Weights) -> bytes:
    """The model in eval mode as an ONNX file, from `input` of shape (rows, ...) to `output` of shape (rows, outputs).

    It uses torch's TorchScript exporter. The newer one, built on torch.export, fails on an LSTM with a learned first
    state, takes seconds for any model, and writes the paths of this machine's source files into the result.
    """
    example = torch.full((2, *graph.input.shape), 0.5).to(getattr(torch, graph.input.dtype))  # as a token, 0
    file = io.BytesIO()
    # The warnings say that this exporter is deprecated, and that an RNN's first state may fix the number of rows.
    # A graph works out first states from its input, so they do not.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            build(graph, weights),
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "rows"}, "output": {0: "rows"}},
        )
    return file.getvalue()
