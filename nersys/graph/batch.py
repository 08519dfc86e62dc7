"""A batch of windows, packed end to end so that no work goes into padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nersys.graph.builder import Operand, Value


class Batch:
    """Where each token stands. The tokens of all windows share one axis."""

    def __init__(self, lengths: Value, window: int) -> None:
        self.graph, self.lengths, self.window = lengths.graph, lengths, window
        self.row, self.place = (lengths.column() > np.arange(window)).coordinates()
        self.size = self.row.size()

    @cached_property
    def index(self) -> Value:
        return self.graph.arange(self.size)

    @cached_property
    def remaining(self) -> Value:
        """The tokens from each one to the end of its window, itself included."""
        return self.lengths.take(self.row) - self.place

    @cached_property
    def starts(self) -> Value:
        """The index of each window's first token."""
        return self.lengths.op("CumSum", 0, exclusive=1)

    def neighbours(self, before: int, after: int) -> Callable[[Sequence[int]], Value]:
        """Gives for offsets within that reach [offsets, tokens]: the token there, or `size` beyond the window."""
        offsets = np.arange(-before, after + 1)[:, None]
        found = ((self.place >= -offsets) & (self.remaining > offsets)).where(self.index + offsets, self.size)
        return lambda wanted: found[np.add(wanted, before)]

    @cached_property
    def _grid(self) -> tuple[Value, Value]:
        places = self.graph.arange(self.lengths.op("ReduceMax", keepdims=0))
        return self.lengths.column() > places, self.starts.column() + places

    def padded(self, values: Value, padding: Operand) -> Value:
        """[tokens, ...] as [windows, longest, ...]. `padding` is one row."""
        inside, index = self._grid
        return self.graph.concat(values, padding)[inside.where(index, self.size)]

    def packed(self, values: Value, width: int) -> Value:
        """[windows, longest, width] as [tokens, width]."""
        return values.reshape(-1, width).op("Compress", self._grid[0].reshape(-1), axis=0)


class Spans(NamedTuple):
    """What a network finds in a batch, in order of `first` and then `last`."""

    first: Value  # tokens
    last: Value
    probs: Value  # [spans, labels]


# Takes the ids of a batch and a floor. Gives at least the spans whose chance of being an entity is above the floor.
type Network = Callable[[Value, Batch, Value], Spans]
