"""Training batches: grouped by length, in a new seeded order each epoch, one shard in memory at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from nersys.data.spans import Floats, Ints, SpanTable
from nersys.data.tokenizer import Tokens
from nersys.data.windows import split_windows

_BATCHES_SORTED_TOGETHER = 24


@dataclass(frozen=True)
class Batch:
    ids: Ints  # [windows, length]
    lengths: Ints  # [windows]
    targets: SpanTable  # entities, or masked positions with their true ids as labels
    trust: Floats | None = None  # [windows, labels]: that there is no entity of a type beyond the targets. Default: 1

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Ints) -> Batch:
        lengths = self.lengths[rows]
        trust = None if self.trust is None else self.trust[rows]
        return Batch(self.ids[rows, : lengths.max()], lengths, self.targets.of_rows(rows), trust)


@dataclass(frozen=True)
class Examples:
    """Tokenised titles, none of them empty, and their spans in row order."""

    tokens: Tokens
    spans: SpanTable = field(default_factory=lambda: SpanTable.of([]))
    trust: Floats | None = None

    @property
    def lengths(self) -> Ints:
        return self.tokens.lengths

    def batch(self, titles: Ints, window: int) -> Batch:
        row, offset, length = split_windows(self.lengths[titles], window)
        spans = self.spans.of_rows(titles[row])
        spans = spans.moved(spans.row, -offset[spans.row])
        whole = (spans.start >= 0) & (spans.end <= length[spans.row])
        trust = None if self.trust is None else self.trust[titles[row]]
        return Batch(self.tokens.padded(titles[row], offset, length), length, spans[whole], trust)


def group_by_length(lengths: Ints, batch_size: int, rng: np.random.Generator) -> list[Ints]:
    """Every index once, in shuffled batches whose members have similar lengths."""
    shuffled = rng.permutation(len(lengths))
    pool = np.arange(len(lengths)) // (batch_size * _BATCHES_SORTED_TOGETHER)
    order = shuffled[np.lexsort((lengths[shuffled], pool))]
    return [order[start : start + batch_size] for start in rng.permutation(np.arange(0, len(order), batch_size))]


class _Measured(Protocol):
    @property
    def lengths(self) -> Ints: ...


@dataclass(frozen=True)
class Shards[E: _Measured]:
    """A data set in pieces that are loaded on demand."""

    sizes: Sequence[int]
    load: Callable[[int], E]

    @classmethod
    def of(cls, examples: E) -> Shards[E]:
        return cls([len(examples.lengths)], lambda _: examples)

    def steps_per_epoch(self, batch_size: int) -> int:
        return sum(-(-size // batch_size) for size in self.sizes)

    def picks(self, batch_size: int, seed: int, skip: int) -> Iterator[tuple[E, Ints]]:
        """A shard and its rows for each step from `skip` on. Only the seed decides them, so all workers agree."""
        for epoch in itertools.count():
            for shard in np.random.default_rng([seed, epoch]).permutation(len(self.sizes)).tolist():
                steps = -(-self.sizes[shard] // batch_size)
                if skip < steps:
                    examples = self.load(shard)
                    rng = np.random.default_rng([seed, epoch, shard])
                    for rows in group_by_length(examples.lengths, batch_size, rng)[skip:]:
                        yield examples, rows
                skip = max(0, skip - steps)

    def batches(self: Shards[Examples], batch_size: int, window: int, seed: int, skip: int = 0) -> Iterator[Batch]:
        return (examples.batch(titles, window) for examples, titles in self.picks(batch_size, seed, skip))


def spread(count: int, repeats: int, shards: int) -> list[Ints]:
    """Share `count` labelled rows out over the shards of soft labels, so that both kinds are seen throughout."""
    return np.array_split(np.tile(np.random.default_rng(0).permutation(count), repeats), shards or 1)
