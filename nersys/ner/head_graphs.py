"""The heads that a student can have, as ONNX operators on a packed batch."""

from __future__ import annotations

from functools import singledispatch

import numpy as np
import torch

from nersys.errors import NersysError
from nersys.export.products import Product, array
from nersys.graph.batch import Batch, Spans
from nersys.graph.builder import ORT, Value
from nersys.nn.heads import Head, rope
from nersys.nn.heads.global_pointer import GlobalPointer
from nersys.nn.heads.two_step import TwoStep

_BLOCK = 16  # queries that share one matrix product
_NEVER = -1e30  # the logit of a span that runs past its window


def _band_scores(projected: Value, batch: Batch, classes: int, size: int, band: int) -> Value:
    """As `band_scores`, from [tokens, a query and a key for each class] to [classes, tokens, band]."""
    graph = batch.graph
    cos, sin = np.split(
        array(rope(torch.tensor([1.0, 0.0]).repeat_interleave(size // 2).expand(batch.window, -1))), 2, 1
    )
    rotated = projected.reshape(0, 1, -1).op("RotaryEmbedding", batch.place.column(), cos, sin, domain=ORT)
    tokens = (graph.arange(batch.size, _BLOCK).column() + np.arange(_BLOCK + band)).minimum(batch.size - 1)
    rows, rotated = tokens * (2 * classes) + 2 * np.arange(classes)[:, None, None], rotated.reshape(-1, size)
    queries, keys = rotated[rows.op("Slice", [0], [_BLOCK], [2])], rotated[rows + 1]
    square = queries.op("FusedMatMul", keys, transB=1, alpha=size**-0.5, domain=ORT)  # [classes, blocks, ...]
    diagonals = graph.constant(np.arange(_BLOCK)[:, None] + np.arange(band))
    diagonals = diagonals.op("Expand", graph.concat(square.op("Shape", end=2), [1, 1]))
    return square.take(diagonals).reshape(classes, -1, band).op("Slice", [0], batch.size.column(), [1])


def _span_sums(values: Value, first: Value, last: Value) -> Value:
    """The sums of rows `first` to `last`. Running sums are in float64, so that the rows before leave no trace."""
    exact = values.cast(np.float64)
    sums = exact.op("CumSum", 0)
    return (sums[last] - sums[first] + exact[first]).cast(np.float32)


def _past_the_end(batch: Batch, band: int) -> np.ndarray:
    """[remaining tokens, band]: `_NEVER` for the spans that do not fit, else 0."""
    return np.where(np.arange(band) < np.arange(batch.window + 1)[:, None], 0, _NEVER).astype(np.float32)


@singledispatch
def spans(head: Head, states: Value, batch: Batch, floor: Value, product: Product) -> Spans:
    """As `head.candidates`."""
    raise NersysError(f"A model with a {type(head).__name__} head cannot be exported.")


@spans.register
def _two_step(head: TwoStep, states: Value, batch: Batch, floor: Value, product: Product) -> Spans:
    graph, states = batch.graph, product.narrow(states)
    scores = _band_scores(
        product(states, array(head.pointer.weight), array(head.pointer.bias)), batch, 1, head.size, head.band
    )
    prior = graph.constant(array(head.prior) + _past_the_end(batch, head.band))[batch.remaining]
    first, width, entity = (scores + prior).op("Sigmoid").at_least(floor, head.band)
    last = first + width
    opening, closing, inner = zip(*(np.split(array(x), 3) for x in (head.types.weight, head.types.bias)), strict=True)
    mean = _span_sums(product(states, *inner), first, last) / (width + 1).cast(np.float32).column()
    types = product(states[first], *opening) + product(states[last], *closing) + mean
    types = (types + graph.constant(array(head.width_types))[width]).op("Softmax")
    return Spans(first, last, types * entity.column())


@spans.register
def _global_pointer(head: GlobalPointer, states: Value, batch: Batch, floor: Value, product: Product) -> Spans:
    projected = product(product.narrow(states), array(head.project.weight), array(head.project.bias))
    scores = _band_scores(projected, batch, head.classes, head.size, head.band).op("Transpose", perm=[1, 2, 0])
    probs = (scores + array(head.prior)).op("Softmax")
    fits = batch.remaining.column() > np.arange(head.band)
    first, width = (fits & (probs.op("Gather", 0, axis=2) + floor < 1.0)).coordinates()
    found = probs.reshape(-1, head.classes)[first * head.band + width]
    return Spans(first, first + width, found.op("Slice", [1], [head.classes], [1]))
