"""Training batches: grouped by length, in a new seeded order each epoch, one shard in memory at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nersys.data.spans import Ints, SpanTable
from nersys.data.tokenizer import Tokens
from nersys.data.windows import split_windows

_BATCHES_SORTED_TOGETHER = 24


@dataclass(frozen=True)
class Batch:
    ids: Ints  # [windows, length]
    lengths: Ints  # [windows]
    targets: SpanTable  # entities, or masked positions with their true ids as labels

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Ints) -> Batch:
        lengths = self.lengths[rows]
        return Batch(self.ids[rows, : lengths.max()], lengths, self.targets.of_rows(rows))


@dataclass(frozen=True)
class Examples:
    """Tokenised titles, none of them empty, and their spans in row order."""

    tokens: Tokens
    spans: SpanTable = field(default_factory=lambda: SpanTable.of([]))

    def __len__(self) -> int:
        return len(self.tokens.lengths)

    def batch(self, titles: Ints, window: int) -> Batch:
        row, offset, length = split_windows(self.tokens.lengths[titles], window)
        spans = self.spans.of_rows(titles[row])
        spans = spans.moved(spans.row, -offset[spans.row])
        whole = (spans.start >= 0) & (spans.end <= length[spans.row])
        return Batch(self.tokens.padded(titles[row], offset, length), length, spans[whole])


def group_by_length(lengths: Ints, batch_size: int, rng: np.random.Generator) -> list[Ints]:
    """Every index once, in shuffled batches whose members have similar lengths."""
    shuffled = rng.permutation(len(lengths))
    pool = np.arange(len(lengths)) // (batch_size * _BATCHES_SORTED_TOGETHER)
    order = shuffled[np.lexsort((lengths[shuffled], pool))]
    return [order[start : start + batch_size] for start in rng.permutation(np.arange(0, len(order), batch_size))]


@dataclass(frozen=True)
class Shards:
    """A data set in pieces that are loaded on demand."""

    sizes: Sequence[int]
    load: Callable[[int], Examples]

    @classmethod
    def of(cls, examples: Examples) -> Shards:
        return cls([len(examples)], lambda _: examples)

    def steps_per_epoch(self, batch_size: int) -> int:
        return sum(-(-size // batch_size) for size in self.sizes)

    def batches(self, batch_size: int, window: int, seed: int, skip: int = 0) -> Iterator[Batch]:
        """Endless batches from step `skip` on. They depend on the seed alone, so every worker sees the same ones."""
        for epoch in itertools.count():
            for shard in np.random.default_rng([seed, epoch]).permutation(len(self.sizes)).tolist():
                steps = -(-self.sizes[shard] // batch_size)
                if skip < steps:
                    examples = self.load(shard)
                    rng = np.random.default_rng([seed, epoch, shard])
                    for titles in group_by_length(examples.tokens.lengths, batch_size, rng)[skip:]:
                        yield examples.batch(titles, window)
                skip = max(0, skip - steps)
