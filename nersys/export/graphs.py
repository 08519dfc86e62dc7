"""Torch modules as ONNX graphs, in fp32 and fp16."""

from __future__ import annotations

import ast
import logging
import warnings
from collections.abc import Mapping

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn


def in_body(node: onnx.NodeProto) -> bool:
    return bool(node.name.startswith("/body/"))


def _mark_body(graph: ir.Graph) -> None:
    """The body is all that the module named `body` needs. Nodes that the optimiser made have no module of their own."""
    marked: set[ir.Node] = set()
    for node in reversed(graph):
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if node in marked or any("body" in scope.split(".") for scope in scopes):
            node.name = f"/body/{node.name}"
            marked.update(node.predecessors())


def _transpose_weights(graph: ir.Graph) -> None:
    """The exporter leaves large weights to be transposed as the graph runs, where int8 would not find them."""
    for node in graph:
        if node.op_type == "Transpose" and (weight := node.inputs[0]) and weight.const_value is not None:
            name, values = node.outputs[0].name, weight.const_value.numpy().transpose(node.attributes.get_ints("perm"))
            graph.register_initializer(folded := ir.Value(name=name, const_value=ir.tensor(values.copy(), name=name)))
            node.outputs[0].replace_all_uses_with(folded)


def to_onnx(module: nn.Module, example: Mapping[str, Tensor], outputs: list[str], matrix: str) -> bytes:
    """An fp32 graph. The first axis of each input and output is free, and so is the second of the input `matrix`."""
    free = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            dynamic_shapes=tuple(dict.fromkeys(range(1 + (name == matrix)), free) for name in example),
            opset_version=20,
            input_names=list(example),
            output_names=outputs,
            verbose=False,
        )
    assert program is not None
    _mark_body(program.model.graph)
    _transpose_weights(program.model.graph)
    passes.RemoveUnusedNodesPass()(program.model)
    passes.ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with the trainer's paths
    return bytes(ir.to_proto(program.model).SerializeToString())


def fp16_graph(fp32: bytes) -> bytes:
    """The body in fp16. The head stays in fp32, because it takes differences of running sums."""
    model = onnx.load_from_string(fp32)
    head = [node.name for node in model.graph.node if not in_body(node)]
    with warnings.catch_warnings(action="ignore"):
        return bytes(convert_float_to_float16(model, keep_io_types=True, node_block_list=head).SerializeToString())
