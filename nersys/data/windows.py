"""Titles longer than a model's window are read as several overlapping windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nersys.data.spans import Floats, Ints, SpanTable, ragged_range
from nersys.data.tokenizer import Tokens

# Takes padded ids [batch, length] and lengths [batch]; gives the spans of each row.
BatchScorer = Callable[[Ints, Ints], SpanTable]


class Windows(NamedTuple):
    row: Ints
    offset: Ints
    length: Ints


def split_windows(lengths: Ints, size: int) -> Windows:
    """Windows of at most `size` that overlap by half. An empty title has none."""
    stride = size // 2
    counts = np.where(lengths > size, -((size - lengths) // stride) + 1, lengths > 0)
    row = np.repeat(np.arange(len(lengths)), counts)
    offset = ragged_range(np.zeros_like(counts), counts) * stride
    return Windows(row, offset, np.minimum(lengths[row] - offset, size))


def owned_starts(size: int, max_width: int) -> tuple[int, int]:
    """Where in a window its spans may begin, on each side that it has a neighbour.

    Neighbours share out their overlap, so each span comes from one window that holds it whole.
    """
    margin = (size // 2 - max_width) // 2
    return margin, size // 2 + margin


def from_candidates(spans: Ints, probs: Floats, floor: float) -> SpanTable:
    """A table from what a model gives: [n, 3] rows, starts and widths less one, and [n, labels] probabilities."""
    span, label = np.nonzero(probs >= floor)
    row, start, width = spans[span].T
    return SpanTable(row, start, start + width + 1, label, probs[span, label])


def find_spans(tokens: Tokens, score: BatchScorer, size: int, max_width: int, batch_tokens: int) -> SpanTable:
    """Run `score` over titles of any length, in batches of similar length, and order the spans by place."""
    row, offset, length = split_windows(tokens.lengths, size)
    order = np.argsort(-length, kind="stable")
    found = []
    while len(order):
        batch, order = np.split(order, [max(1, batch_tokens // length[order[0]])])
        spans = score(tokens.padded(row[batch], offset[batch], length[batch]), length[batch])
        found.append(spans.moved(batch[spans.row]))
    spans = SpanTable.concat(found)
    window = spans.row
    if offset.any():
        low, high = owned_starts(size, max_width)
        first, last = offset == 0, offset + length == tokens.lengths[row]
        spans = spans[(first[window] | (spans.start >= low)) & (last[window] | (spans.start < high))]
        window = spans.row
    return spans.moved(row[window], offset[window]).sorted()
