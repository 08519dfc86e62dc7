"""Torch modules as ONNX graphs, in fp32 and fp16."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn


def in_body(node: onnx.NodeProto) -> bool:
    return bool(node.name.startswith("/body/"))


def trace(module: nn.Module, example: Mapping[str, Tensor], outputs: list[str], matrix: str) -> bytes:
    """An fp32 graph. The first axis of each input and output is free, and so is the second of the input `matrix`."""
    axes = {name: {0: f"{name}_rows"} for name in (*example, *outputs)}
    axes[matrix][1] = f"{matrix}_columns"
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter keeps an LSTM's time axis dynamic, and takes a second where dynamo takes many.
        torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            buffer,
            dynamo=False,
            opset_version=20,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
        )
    return bytes(buffer.getvalue())


def fp16_graph(fp32: bytes) -> bytes:
    """The body in fp16. The head stays in fp32, because it takes differences of running sums."""
    model = onnx.load_from_string(fp32)
    head = [node.name for node in model.graph.node if not in_body(node)]
    with warnings.catch_warnings(action="ignore"):
        return bytes(convert_float_to_float16(model, keep_io_types=True, node_block_list=head).SerializeToString())
