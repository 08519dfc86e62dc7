"""Torch modules as ONNX graphs, in fp32, fp16 and int8."""

from __future__ import annotations

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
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

Feed = dict[str, Ints]


def _in_body(node: onnx.NodeProto) -> bool:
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
    head = [node.name for node in model.graph.node if not _in_body(node)]
    with warnings.catch_warnings(action="ignore"):
        return bytes(convert_float_to_float16(model, keep_io_types=True, node_block_list=head).SerializeToString())


def _quantise(graph: onnx.GraphProto, matrix: onnx.TensorProto, axis: int, levels: int) -> None:
    """Turn `matrix` into int8, and add NAME.scales, with one scale for each row (`axis` 1) or column (0)."""
    values = numpy_helper.to_array(matrix)
    scales = np.maximum(np.abs(values).max(axis=axis, keepdims=axis == 1), 1e-12) / levels
    graph.initializer.append(numpy_helper.from_array(scales, f"{matrix.name}.scales"))
    matrix.CopyFrom(numpy_helper.from_array(np.round(values / scales).astype(np.int8), matrix.name))


def _shrink_embeddings(graph: onnx.GraphProto) -> None:
    """Store each embedding table as int8 with a scale a row, and widen only the rows that are looked up."""
    tables = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT and len(t.dims) == 2}
    nodes = []
    for node in graph.node:
        if node.op_type != "Gather" or not _in_body(node) or node.input[0] not in tables:
            nodes.append(node)
            continue
        (name, indexes), out = node.input, node.output[0]
        _quantise(graph, tables[name], axis=1, levels=127)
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


def row_int8_graph(fp32: bytes) -> bytes:
    """A scale for each token, found as it runs. A transformer's outliers ruin static scales, and a scale for the whole
    batch, which is all that ONNX Runtime's own quantiser offers, would let texts change each other's results."""
    model = onnx.load_from_string(fp32)
    graph, nodes, scaled = model.graph, [], set()
    weights = {tensor.name: tensor for tensor in graph.initializer}
    constants = {
        "last_axis": np.array([-1]),
        "step": np.float32(1 / 127),
        "zero": np.uint8(128),
        "tiny": np.float32(1e-9),
    }
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        (x, name), out = node.input, node.output[0]
        if name not in scaled:
            _quantise(graph, weights[name], axis=0, levels=63)  # 7 bits, as in `int8_graph`
        if x not in scaled:  # queries, keys and values share theirs
            nodes += [
                helper.make_node("Abs", [x], [f"{x}.sizes"]),
                helper.make_node("ReduceMax", [f"{x}.sizes", "last_axis"], [f"{x}.largest"]),
                helper.make_node("Max", [f"{x}.largest", "tiny"], [f"{x}.scales"]),
                helper.make_node("Div", [x, f"{x}.scales"], [f"{x}.unit"]),
                helper.make_node("QuantizeLinear", [f"{x}.unit", "step", "zero"], [f"{x}.uint8"]),
            ]
        scaled |= {x, name}
        product = [f"{x}.uint8", name, "step", f"{name}.scales", "zero"]
        nodes += [
            helper.make_node("MatMulIntegerToFloat", product, [f"{out}.unit"], domain="com.microsoft"),
            helper.make_node("Mul", [f"{out}.unit", f"{x}.scales"], [out]),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.add(domain="com.microsoft", version=1)
    _shrink_embeddings(graph)
    return bytes(model.SerializeToString())
