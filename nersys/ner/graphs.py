"""A span model's network as ONNX operators, at each precision.

A body with a module `graph` beside its `network` is written by that module's `states`, which is fast to export and
to run. Any other goes through torch's exporter, and reads padded batches.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch

from nersys.export.graphs import fp16_graph, to_onnx
from nersys.export.int8 import row_int8_graph
from nersys.export.products import FP16, FP32, FloatProduct, Int8Product, Precision
from nersys.graph.batch import Batch, Spans
from nersys.graph.builder import Graph, Value
from nersys.graph.titles import TitleGraph
from nersys.inference.sessions import BATCH_TOKENS, open_session
from nersys.ner import head_graphs
from nersys.ner.model import SpanModel

_CALIBRATION_TITLES = 256
_PACKED_TOKENS = 1024  # on a CPU; without padding, fewer batches gain more than a warmer cache would
_CONVERSIONS: dict[str, Callable[[bytes], bytes]] = {"fp32": bytes, "fp16": fp16_graph, "int8": row_int8_graph}


class SpanGraphs:
    """`texts` set the scales of int8."""

    def __init__(self, model: SpanModel, titles: TitleGraph, texts: Sequence[str]) -> None:
        self._model, self._titles, self._texts = model, titles, texts
        name = f"{type(model.body).__module__.rpartition('.')[0]}.graph"
        self._states = importlib.import_module(name).states if importlib.util.find_spec(name) else None

    def __call__(self, precision: str) -> bytes:
        """Whatever the precision of the body, the head of an fp16 graph is in fp32."""
        tokens = BATCH_TOKENS["cuda" if precision == "fp16" else "cpu"]
        if self._states is None:
            body = _CONVERSIONS[precision](self._traced_body)
            return self._titles.around(partial(self._traced, body), tokens, shortcut=False)
        body_at = self._int8() if precision == "int8" else {"fp32": FP32, "fp16": FP16}[precision]
        network = partial(self._written, body_at, FP32 if precision == "fp16" else body_at)
        return self._titles.around(network, max(tokens, _PACKED_TOKENS), shortcut=precision != "fp16")

    def _written(self, body_at: Precision, head_at: Precision, ids: Value, batch: Batch, floor: Value) -> Spans:
        assert self._states is not None
        states, head = self._states(self._model.body, ids, batch, body_at), self._model.head
        return head_graphs.spans(head, states, batch, floor, head_at.product(head))

    @cached_property
    def _traced_body(self) -> bytes:
        example = {"ids": torch.ones(3, 7, dtype=torch.int64), "lengths": torch.tensor([7, 5, 2])}
        return to_onnx(self._model.body, example, ["states"], "ids")

    def _traced(self, body: bytes, ids: Value, batch: Batch, floor: Value) -> Spans:
        (states,) = ids.graph.call(body, {"ids": batch.padded(ids, [0]), "lengths": batch.lengths})
        states = batch.packed(states, self._model.body.width)
        return head_graphs.spans(self._model.head, states, batch, floor, FloatProduct())

    def _int8(self) -> Precision:
        """With scales that cover all that the input of each product comes to in fp32."""
        graph, window = Graph(), self._titles.window
        products: dict[object, FloatProduct] = defaultdict(FloatProduct)
        watched = Precision(products.__getitem__, np.float32)
        ids, lengths = graph.input("ids", np.int64, ["tokens"]), graph.input("lengths", np.int64, ["titles"])
        self._written(watched, watched, ids, Batch(lengths, window), graph.constant(1.0))
        for i, product in enumerate(products.values()):
            values = graph.concat(np.zeros(1, np.float32), *(x.reshape(-1) for x in product.inputs))
            graph.output(f"range{i}", graph.concat(values.op("ReduceMin"), values.op("ReduceMax")), np.float32, [2])
        tokens = self._model.tokenizer.encode([text[:window] for text in self._texts if text][:_CALIBRATION_TITLES])
        ranges = open_session(graph.finish(), "cpu").run(None, {"ids": tokens.ids, "lengths": tokens.lengths})
        scaled = {layer: Int8Product(*bounds) for layer, bounds in zip(products, ranges, strict=True)}
        return Precision(scaled.__getitem__, np.float16)
