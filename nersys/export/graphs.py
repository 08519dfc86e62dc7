"""Torch modules as ONNX graphs, in fp32 and fp16."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn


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
    _transpose_weights(program.model.graph)
    passes.RemoveUnusedNodesPass()(program.model)
    passes.ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with the trainer's paths
    return bytes(ir.to_proto(program.model).SerializeToString())


def fp16_graph(fp32: bytes) -> bytes:
    """All of it in fp16, between inputs and outputs in fp32.

    A part that must stay in fp32 has to be a graph of its own: the converter would put a cast to fp16 after each of
    the nodes that it was told to leave alone.
    """
    with warnings.catch_warnings(action="ignore"):
        return bytes(convert_float_to_float16(onnx.load_from_string(fp32), keep_io_types=True).SerializeToString())
