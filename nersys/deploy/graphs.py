"""A span model as ONNX graphs. Inputs: `ids` [batch, length] and `lengths`. Outputs: `spans` [n, 3] and `probs`."""

from __future__ import annotations

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn

from nersys.data.spans import Ints
from nersys.ner.model import SpanModel

Feed = dict[str, Ints]


class _Candidates(nn.Module):
    def __init__(self, model: SpanModel, floor: float) -> None:
        super().__init__()
        self.model, self.body, self.floor = model, model.body, floor

    def forward(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.candidates(ids, lengths, self.floor)


def _in_body(node: onnx.NodeProto) -> bool:
    return bool(node.name.startswith("/body/"))


def fp32_graph(model: SpanModel, floor: float) -> bytes:
    example = torch.ones(3, 7, dtype=torch.int64), torch.tensor([7, 5, 2])
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter keeps an LSTM's time axis dynamic, and takes a second where dynamo takes many.
        torch.onnx.export(
            _Candidates(model, floor).eval(),
            example,
            buffer,
            dynamo=False,
            opset_version=20,
            input_names=["ids", "lengths"],
            output_names=["spans", "probs"],
            dynamic_axes={
                "ids": {0: "batch", 1: "length"},
                "lengths": {0: "batch"},
                "spans": {0: "n"},
                "probs": {0: "n"},
            },
        )
    return bytes(buffer.getvalue())


def fp16_graph(fp32: bytes) -> bytes:
    """The body in fp16. The head stays in fp32, because it takes differences of running sums."""
    model = onnx.load_from_string(fp32)
    head = [node.name for node in model.graph.node if not _in_body(node)]
    with warnings.catch_warnings(action="ignore"):
        return bytes(convert_float_to_float16(model, keep_io_types=True, node_block_list=head).SerializeToString())


def _shrink_embeddings(graph: onnx.GraphProto) -> None:
    """Store each embedding table as int8 with a scale a row, and widen only the rows that are looked up."""
    tables = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT and len(t.dims) == 2}
    nodes = []
    for node in graph.node:
        if node.op_type != "Gather" or not _in_body(node) or node.input[0] not in tables:
            nodes.append(node)
            continue
        (name, indexes), out = node.input, node.output[0]
        table = numpy_helper.to_array(tables[name])
        scales = np.maximum(np.abs(table).max(axis=1, keepdims=True), 1e-12) / 127
        tables[name].CopyFrom(numpy_helper.from_array(np.round(table / scales).astype(np.int8), name))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        nodes += [
            helper.make_node("Gather", [name, indexes], [f"{out}.int8"]),
            helper.make_node("Cast", [f"{out}.int8"], [f"{out}.float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Gather", [f"{name}.scales", indexes], [f"{out}.scales"]),
            helper.make_node("Mul", [f"{out}.float", f"{out}.scales"], [out]),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterator[Feed]) -> None:
        self.feeds = feeds

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def int8_graph(fp32: bytes, feeds: Iterator[Feed]) -> bytes:
    """Static scales, so that a title's result does not depend on its batch, as it would with dynamic ones."""
    model = onnx.load_from_string(fp32)
    weights = {tensor.name for tensor in model.graph.initializer}
    products = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    logging.disable(logging.WARNING)  # advice to pre-process, which changes nothing here
    try:
        with tempfile.TemporaryDirectory(prefix="nersys-") as folder:
            path = Path(folder) / "int8.onnx"
            quantization.quantize_static(
                model,
                path,
                _Calibration(feeds),
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=products,
                per_channel=True,
                reduce_range=True,  # 7-bit weights cannot overflow on CPUs without VNNI, so all CPUs agree
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            )
            model = onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
    _shrink_embeddings(model.graph)
    return bytes(model.SerializeToString())
