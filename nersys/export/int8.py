"""Graphs from torch's exporter as int8 ones, in which a text's result does not depend on what shares its batch.

ONNX Runtime's dynamic quantiser takes one scale for a whole batch, which breaks that.
"""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from nersys.data.spans import Floats
from nersys.graph.builder import ORT

WEIGHT_LEVELS = 63  # 7-bit weights cannot overflow on CPUs without VNNI, so all CPUs agree
_TINY = np.float32(1e-9)


def rounded(values: Floats, axis: int, levels: int) -> tuple[NDArray[np.int8], Floats]:
    """A matrix in int8, and a scale for each row (`axis` 1) or column (0)."""
    scales = np.maximum(np.abs(values).max(axis=axis, keepdims=True), 1e-12) / levels
    return np.round(values / scales).astype(np.int8), scales if axis == 1 else scales[0]


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and those of the nodes in its branches."""
    inner = (name for attribute in node.attribute for child in attribute.g.node for name in _reads(child))
    return [*node.input, *inner]


class _Rewrite:
    """A graph under change. A node that makes a name anew replaces the old one, and what is left unread is dropped."""

    def __init__(self, fp32: bytes) -> None:
        self.model = onnx.load_from_string(fp32)
        graph = self.model.graph
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes = list(graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.products = [node for node in self.nodes if node.op_type == "MatMul" and node.input[1] in self.weights]

    def constant(self, name: str, value: Any) -> str:
        self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(self, op: str, inputs: Sequence[str], out: str, **attributes: Any) -> str:
        self.makers[out] = helper.make_node(op, inputs, [out], **attributes)
        return out

    def is_lookup(self, node: onnx.NodeProto) -> bool:
        table = self.weights.get(node.input[0]) if node.op_type == "Gather" else None
        return table is not None and table.data_type == onnx.TensorProto.FLOAT and len(table.dims) == 2

    def quantised(self, name: str, axis: int, levels: int) -> tuple[str, str]:
        small, scales = rounded(numpy_helper.to_array(self.weights[name]), axis, levels)
        return self.constant(f"{name}.int8", small), self.constant(f"{name}.scales", scales)

    def shrink_embeddings(self) -> None:
        """Store each table with a scale a row, and widen only the rows that are looked up."""
        for node in self.nodes:
            if self.is_lookup(node):
                (name, rows), out = node.input, node.output[0]
                table, scales = self.quantised(name, 1, 127)
                found = self.add("Gather", [table, rows], f"{out}.int8")
                wide = self.add("Cast", [found], f"{out}.float", to=onnx.TensorProto.FLOAT)
                self.add("Mul", [wide, self.add("Gather", [scales, rows], f"{out}.row_scales")], out)

    def finish(self) -> bytes:
        graph, needs = self.model.graph, {}
        pending = [output.name for output in graph.output]
        while pending:
            if (name := pending.pop()) not in needs:
                needs[name] = _reads(self.makers[name]) if name in self.makers else []
                pending += needs[name]
        names = list(TopologicalSorter(needs).static_order())
        nodes = {self.makers[name].output[0]: self.makers[name] for name in names if name in self.makers}
        weights = [self.weights[name] for name in names if name in self.weights]
        small = helper.make_graph(list(nodes.values()), graph.name, graph.input, graph.output, weights)
        opsets = [*self.model.opset_import, helper.make_opsetid(ORT, 1)]
        return bytes(
            helper.make_model(small, opset_imports=opsets, ir_version=self.model.ir_version).SerializeToString()
        )


def row_int8_graph(fp32: bytes) -> bytes:
    """A scale for each token, found as it runs, because a transformer's outliers ruin static ones."""
    graph = _Rewrite(fp32)
    graph.shrink_embeddings()
    last_axis, tiny = graph.constant("last_axis", [-1]), graph.constant("tiny", _TINY)
    step, zero = graph.constant("step", np.float32(1 / 127)), graph.constant("zero", np.uint8(128))
    for node in graph.products:
        (x, weight), out = node.input, node.output[0]
        largest = graph.add("ReduceMax", [graph.add("Abs", [x], f"{x}.sizes"), last_axis], f"{x}.largest")
        scales = graph.add("Max", [largest, tiny], f"{x}.scales")
        unit = graph.add("QuantizeLinear", [graph.add("Div", [x, scales], f"{x}.unit"), step, zero], f"{x}.uint8")
        matrix, columns = graph.quantised(weight, 0, WEIGHT_LEVELS)
        inputs = [unit, matrix, step, columns, zero]
        graph.add("Mul", [graph.add("MatMulIntegerToFloat", inputs, f"{out}.unit", domain=ORT), scales], out)
    return graph.finish()
