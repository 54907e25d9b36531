"""A graph as ONNX."""

import io

import torch

from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.tensors import Weights


def to_onnx(graph: Graph, weights: Weights) -> bytes:
    x = torch.zeros(2, *graph.input.shape, dtype=getattr(torch, graph.input.dtype))
    out, rows = io.BytesIO(), {"input": {0: "rows"}, "output": {0: "rows"}}
    torch.onnx.export(
        build(graph, weights),
        (x,),
        out,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes=rows,
        dynamo=False,
    )
    return out.getvalue()
