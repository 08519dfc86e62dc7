"""A `Decoder` as operators: the threshold, the overlap rules and non-maximum suppression."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nersys.data.decoding import Decoder
from nersys.graph.builder import Value

_BEYOND = 2**62


class Candidates(NamedTuple):
    """Spans with a label each, in order of place. Offsets count through all the titles of a call."""

    start: Value
    end: Value
    label: Value
    prob: Value

    def at(self, index: Value) -> Candidates:
        return Candidates(*(column.take(index) for column in self))


def _favoured(spans: Candidates, first: Value, size: Value, decoder: Decoder, labels: int) -> Value:
    """The span that a rule favours in the cluster of `size` spans from `first` on, or -1 where no rule applies."""
    graph = first.graph
    members = (first.column() + np.arange(3)).minimum((first + size - 1).column())
    types = spans.label[members]
    alike = types.op("ReduceMin", [1], keepdims=0).equals(label := types.op("ReduceMax", [1], keepdims=0))
    of_pairs = np.zeros(labels)  # 1 for the longer span, -1 for the shorter
    of_pairs[decoder.shorter], of_pairs[decoder.longer] = -1, 1
    pair = (size.equals(2) & alike).cast(np.float64) * graph.constant(of_pairs).take(label)
    triple = size.equals(3).cast(np.float64) * alike.where(*np.array([1.0, -1.0]) * decoder.triples)
    direction = pair + triple
    # A probability is at most 1, so it only settles ties in width.
    merit = ((spans.end - spans.start) * 2)[members].cast(np.float64) * direction.column()
    best = (merit + spans.prob[members].cast(np.float64)).op("ArgMax", axis=1, keepdims=0)
    return (direction.op("Abs") > np.float64(0)).where(first + best, -1)


def _survivors(spans: Candidates, cuts: Value, decoder: Decoder, labels: int) -> Value:
    """Which spans stay. Only those in a cluster compete, because suppression takes quadratic time."""
    graph, alone = cuts.graph, cuts[:-1] & cuts[1:]
    contested, edges = alone.op("Not").nonzero(), cuts.nonzero()
    cluster = cuts.cast(np.int64).op("CumSum", 0).take(contested)  # counted from 1
    first, priority = edges.take(cluster - 1), spans.prob.take(contested)
    if decoder.longer or decoder.shorter or decoder.triples:
        favoured = _favoured(spans, first, edges.take(cluster) - first, decoder, labels)
        priority = priority + favoured.equals(contested).cast(np.float32)
    # Each cluster is a row of boxes that begins at 0, which keeps the coordinates exact in float32.
    start, end = (column.take(contested) - spans.start.take(first) for column in (spans.start, spans.end))
    boxes = graph.columns(cluster - 1, start, cluster, end).cast(np.float32).reshape(1, -1, 4)
    chosen = boxes.op("NonMaxSuppression", priority.reshape(1, 1, -1), [2**31 - 1], np.zeros(1, np.float32))
    winners = contested.take(chosen.op("Gather", 2, axis=1))
    return alone.op("ScatterElements", winners, winners >= 0)


def decode(candidates: Candidates, decoder: Decoder, labels: int) -> Value:
    """The indices of the entities among `candidates`."""
    likely = (candidates.prob >= float(decoder.threshold)).nonzero()
    graph, spans = likely.graph, candidates.at(likely)
    # Nothing reaches across the place before span i if i spans have ended by its start.
    cuts = graph.concat([0], spans.end.sort()[0]) <= graph.concat(spans.start, [_BEYOND])
    return graph.branch(
        cuts.op("ReduceMin", keepdims=0),
        lambda: [likely],
        lambda: [likely.op("Compress", _survivors(spans, cuts, decoder, labels))],
    )[0]
