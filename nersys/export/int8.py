"""fp32 graphs as int8 ones, in which a text's result does not depend on what shares its batch.

ONNX Runtime's dynamic quantiser takes one scale for a whole batch, which breaks that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nersys.data.spans import Floats, Ints
from nersys.export.graphs import in_body
from nersys.inference.sessions import open_session

type Feed = dict[str, Ints]
_WEIGHT_LEVELS = 63  # 7-bit weights cannot overflow on CPUs without VNNI, so all CPUs agree
_TINY = np.float32(1e-9)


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
        self.exported = {name: node for node in self.nodes for name in node.output}
        self.makers = dict(self.exported)
        self.readers = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.products = [node for node in self.nodes if node.op_type == "MatMul" and node.input[1] in self.weights]

    def constant(self, name: str, value: Any) -> str:
        self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(self, op: str, inputs: Sequence[str], out: str, **attributes: Any) -> str:
        self.makers[out] = helper.make_node(op, inputs, [out], **attributes)
        return out

    def table(self, node: onnx.NodeProto) -> Floats | None:
        """The embeddings that `node` looks up, if it is such a node."""
        if node.op_type != "Gather" or not in_body(node) or node.input[0] not in self.weights:
            return None
        values = numpy_helper.to_array(self.weights[node.input[0]])
        return values if values.dtype == np.float32 and values.ndim == 2 else None

    def quantised(self, name: str, axis: int, levels: int) -> tuple[str, str]:
        """A matrix in int8, and a scale for each row (`axis` 1) or column (0)."""
        values = numpy_helper.to_array(self.weights[name])
        scales = np.maximum(np.abs(values).max(axis=axis, keepdims=axis == 1), 1e-12) / levels
        small = np.round(values / scales).astype(np.int8)
        return self.constant(f"{name}.int8", small), self.constant(f"{name}.scales", scales)

    def multiply(self, x: str, step: str, zero: str, weight: str, out: str, bias: str = "") -> str:
        matrix, scales = self.quantised(weight, 0, _WEIGHT_LEVELS)
        return self.add("MatMulIntegerToFloat", [x, matrix, step, scales, zero, "", bias], out, domain="com.microsoft")

    def shrink_embeddings(self) -> None:
        """Store each table with a scale a row, and widen only the rows that are looked up."""
        for node in self.nodes:
            if self.table(node) is not None:
                (name, rows), out = node.input, node.output[0]
                table, scales = self.quantised(name, 1, 127)
                found = self.add("Gather", [table, rows], f"{out}.int8")
                wide = self.add("Cast", [found], f"{out}.float", to=onnx.TensorProto.FLOAT)
                self.add("Mul", [wide, self.add("Gather", [scales, rows], f"{out}.scales")], out)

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
        opsets = [*self.model.opset_import, helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(small, opset_imports=opsets, ir_version=self.model.ir_version).SerializeToString()
        )


def _ranges(fp32: bytes, names: list[str], feeds: Iterable[Feed]) -> dict[str, tuple[float, float]]:
    """The least and the greatest that each of `names` comes to, with zero between them."""
    model = onnx.load_from_string(fp32)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session, ranges = open_session(model.SerializeToString(), "cpu"), dict.fromkeys(names, (0.0, 0.0))
    for feed in feeds:
        for name, values in zip(names, session.run(names, feed), strict=True):
            ranges[name] = values.min(initial=ranges[name][0]), values.max(initial=ranges[name][1])
    return ranges


class _Bytes:
    """The input of a matrix product in uint8.

    Values are rounded before they are looked up, padded, cut and joined. That gives the same bytes as rounding
    afterwards, and moves a quarter of the memory.
    """

    def __init__(self, graph: _Rewrite, name: str, low: float, high: float) -> None:
        self.graph, self.name = graph, name
        self._step = np.float32(max((high - low) / 255, float(_TINY)))
        self._zero = np.uint8(round(-low / self._step))
        self.step, self.zero = graph.constant(f"{name}.step", self._step), graph.constant(f"{name}.zero", self._zero)

    def of(self, name: str) -> str:
        graph, out = self.graph, f"{name}.uint8.for{self.name}"
        node = graph.exported.get(name, onnx.NodeProto())
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        match node.op_type, list(node.input):
            case "Gather", [_, rows] if (table := graph.table(node)) is not None:
                rounded = (np.round(table / self._step) + self._zero).clip(0, 255).astype(np.uint8)
                inputs = [graph.constant(f"{out}.table", rounded), rows]
            case "Concat", parts:
                inputs = [self.of(part) for part in parts]
            case "Slice" | "Reshape", [whole, *rest]:
                inputs = [self.of(whole), *rest]
            case "Pad", [inner, widths] if attributes.get("mode", b"constant") == b"constant":
                inputs = [self.of(inner), widths, self.zero]
            case _:
                return graph.add("QuantizeLinear", [name, self.step, self.zero], out)
        for reader in graph.readers[name]:
            if reader.op_type == "Shape":  # or the floats would still be made, just to be measured
                reader.input[0] = out
        return graph.add(node.op_type, inputs, out, **attributes)


def int8_graph(fp32: bytes, feeds: Iterable[Feed]) -> bytes:
    """Static scales, which cover the values that `feeds` bring about."""
    graph = _Rewrite(fp32)
    graph.shrink_embeddings()
    ranges = _ranges(fp32, sorted({node.input[0] for node in graph.products}), feeds)
    for node in graph.products:
        (x, weight), out, bias = node.input, node.output[0], ""
        match graph.readers[out]:
            case [add] if add.op_type == "Add" and add.input[1] in graph.weights:
                out, bias = add.output[0], add.input[1]
        rounded = _Bytes(graph, x, *ranges[x])
        graph.multiply(rounded.of(x), rounded.step, rounded.zero, weight, out, bias)
    return graph.finish()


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
        rounded = graph.add("QuantizeLinear", [graph.add("Div", [x, scales], f"{x}.unit"), step, zero], f"{x}.uint8")
        graph.add("Mul", [graph.multiply(rounded, step, zero, weight, f"{out}.unit"), scales], out)
    return graph.finish()
