"""All that stands around a network: character folding, windows, batching, decoding and scores.

docs/deployment.md describes the inputs and the outputs.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nersys.data.calibration import LEVELS, uncalibrated
from nersys.data.decoding import Decoder
from nersys.data.tokenizer import Tokenizer
from nersys.data.windows import owned_starts
from nersys.graph.batch import Batch, Network
from nersys.graph.builder import Graph, Value
from nersys.graph.decoding import Candidates, decode

_LOWEST_FLOOR = 1e-6  # a span that runs past its window gets a probability below this
# `fold` changes no code point outside these, and trying all of Unicode would take a second.
FOLDABLE = (
    range(0x3400),
    range(0xA000, 0xAC00),
    range(0xF900, 0x20000),
    range(0x2F800, 0x2FA20),
    range(0xE0000, 0xE0080),
)


def _ids(codes: Value, tokenizer: Tokenizer) -> Value:
    keys = np.union1d(list(itertools.chain(*FOLDABLE)), [ord(char) for char in tokenizer.vocabulary]).astype(np.int64)
    ids = tokenizer.encode(["".join(map(chr, keys.tolist()))]).ids
    known = ids != tokenizer.unknown
    return codes.cast(np.int64).look_up(keys[known], ids[known], tokenizer.unknown)


@dataclass(frozen=True)
class TitleGraph:
    """What a model's graphs have in common, whatever their precision."""

    tokenizer: Tokenizer
    decoder: Decoder
    labels: int
    window: int
    max_width: int
    scores: NDArray[np.float64] = field(default_factory=uncalibrated)  # of each probability, in steps of 1 / LEVELS

    def around(self, network: Network, batch_tokens: int, shortcut: bool) -> bytes:
        """With `shortcut`, a call that is one batch as it stands goes straight to a second copy of the network."""
        graph = Graph()
        codes = graph.input("codes", np.int32, ["characters"])
        lengths = graph.input("lengths", np.int32, ["titles"]).cast(np.int64)
        floor = graph.input("floor", np.float32, [1]).op("Clip", _LOWEST_FLOOR, float(self.decoder.threshold))
        ids, starts = _ids(codes, self.tokenizer), lengths.op("CumSum", 0, exclusive=1)

        def directly() -> list[Value]:
            found = self._candidates(network, ids, batch := Batch(lengths, self.window), floor)
            return [batch.row.take(found.start), *found]

        def in_batches() -> list[Value]:
            return self._in_batches(network, batch_tokens, ids, lengths, starts, floor)

        if shortcut:
            size, longest = ids.size(), graph.concat(lengths, [0]).op("ReduceMax", keepdims=0)
            fits = (longest > 0) & (longest <= self.window) & (size <= batch_tokens)
            row, *columns = graph.branch(fits, directly, in_batches)
        else:
            row, *columns = in_batches()
        found, base = Candidates(*columns), starts.take(row)
        spans = graph.columns(row, found.start - base, found.end - base, found.label)
        level = (found.prob.cast(np.float64) * np.float64(LEVELS)).op("Round").cast(np.int64)
        scores, kept = graph.constant(self.scores).take(level), decode(found, self.decoder, self.labels)
        graph.output("entities", spans[kept], np.int32, ["found", 4])
        graph.output("scores", scores.take(kept), np.float64, ["found"])
        graph.output("candidates", spans, np.int32, ["considered", 4])
        graph.output("candidate_scores", scores, np.float64, ["considered"])
        return graph.finish()

    def _in_batches(
        self, network: Network, batch_tokens: int, ids: Value, lengths: Value, starts: Value, floor: Value
    ) -> list[Value]:
        """The row of each candidate, then its columns. Windows overlap by half, and the longest are read first."""
        graph, stride = ids.graph, self.window // 2
        counts = lengths.minimum(1) + (lengths - (self.window - stride + 1)).maximum(0) // stride
        most = graph.concat(counts, [0]).op("ReduceMax", keepdims=0)
        row, number = (counts.column() > graph.arange(most)).coordinates()
        sizes, order = (lengths.take(row) - number * stride).minimum(self.window).sort(descending=True)
        row, number = row.take(order), number.take(order)
        begins, (low, high) = starts.take(row) + number * stride, owned_starts(self.window, self.max_width)
        lowest, highest = (number > 0).where(low, 0), (number + 1 < counts.take(row)).where(high, self.window)

        def step(done: Value, *so_far: Value) -> list[Value]:
            stop = done + (graph.constant(batch_tokens) // sizes.take(done)).maximum(1)
            batch = Batch(sizes.op("Slice", done, stop), self.window)
            window = batch.row + done
            source = begins.take(window) + batch.place
            found = self._candidates(network, ids.take(source), batch, floor)
            owner, place = window.take(found.start), batch.place.take(found.start)
            owned = ((place >= lowest.take(owner)) & (place < highest.take(owner))).nonzero()
            found = found.at(owned)
            start = source.take(found.start)
            new = row.take(owner.take(owned)), start, start + (found.end - found.start), found.label, found.prob
            more = (stop < sizes.size()).op("Squeeze")
            return [more, stop, *(graph.concat(*parts) for parts in zip(so_far, new, strict=True))]

        empty: list[np.ndarray] = [np.zeros(0, kind) for kind in (*4 * [np.int64], np.float32)]
        _, *columns = graph.loop(sizes.size() > 0, [np.zeros(1, np.int64), *empty], step)
        order = columns[1].sort()[1]
        return [column.take(order) for column in columns]

    def _candidates(self, network: Network, ids: Value, batch: Batch, floor: Value) -> Candidates:
        spans = network(ids, batch, floor)
        span, label, prob = spans.probs.at_least(floor, self.labels)
        return Candidates(spans.first.take(span), spans.last.take(span) + 1, label, prob)
