"""Spans of text. Every offset in nersys is a half-open count of code points in the user's own text."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

type Ints = NDArray[np.int64]
type Floats = NDArray[np.float32]
type Bools = NDArray[np.bool_]


class Span(NamedTuple):
    start: int
    end: int
    label: str


class Record(NamedTuple):
    """A labelled title."""

    text: str
    spans: tuple[Span, ...] = ()
    partial: bool = False  # whether it may hold entities beyond its spans, as when word lists have labelled it
    whole_for: tuple[str, ...] = ()  # the types of which a partial title is known to hold no more


def are_partial(records: Sequence[Record]) -> Bools:
    return np.array([record.partial for record in records], np.bool_)


def are_whole(records: Sequence[Record], labels: Sequence[str]) -> Bools:
    """[records, labels]: whether a title is known to hold no entity of a type beyond its spans."""
    rows = [[not record.partial or label in record.whole_for for label in labels] for record in records]
    return np.array(rows, np.bool_).reshape(len(records), len(labels))


def judged(records: Sequence[Record], predicted: Iterable[Collection[Span]]) -> list[list[Span]]:
    """The predictions that a score counts. Those of a type that a title is silent on count only if they are right."""
    return [
        [span for span in spans if not record.whole_for or span.label in record.whole_for or span in record.spans]
        for record, spans in zip(records, predicted, strict=True)
    ]


class Mention(TypedDict):
    """A span with its text, as files hold it."""

    start: int
    end: int
    label: str
    text: str


class Entity(Mention):
    """A predicted span, as users receive it."""

    score: float
    value: NotRequired[str]  # the canonical name, where a customized model has one


def mention_of(text: str, span: Span) -> Mention:
    start, end, label = span
    return {"start": start, "end": end, "label": label, "text": text[start:end]}


def spans_of(entities: Iterable[Entity]) -> list[Span]:
    return [Span(entity["start"], entity["end"], entity["label"]) for entity in entities]


def overlap(a: tuple[int, int, *tuple[object, ...]], b: tuple[int, int, *tuple[object, ...]]) -> bool:
    """Whether two spans, each beginning with its start and end, share a character."""
    return a[0] < b[1] and b[0] < a[1]


def count_overlaps(spans: Sequence[Span]) -> int:
    """How many spans begin inside an earlier one."""
    count = reach = 0
    for start, end, _ in sorted(spans):
        count += start < reach
        reach = max(reach, end)
    return count


def ragged_range(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


@dataclass(frozen=True)
class SpanTable:
    """Character spans with label probabilities, for many titles at once.

    Gold labels, a teacher's soft labels and a model's candidates all take this form. A span may
    appear once for each label; the probability that its entries leave over belongs to "no entity".
    """

    row: Ints  # the title that the span is in
    start: Ints
    end: Ints
    label: Ints  # an index into the run's list of labels
    prob: Floats

    @classmethod
    def of(cls, entries: Sequence[tuple[int, int, int, int, float]]) -> SpanTable:
        table = np.array(entries, np.float64).reshape(-1, 5)
        row, start, end, label = table[:, :4].T.astype(np.int64)
        return cls(row, start, end, label, table[:, 4].astype(np.float32))

    @classmethod
    def from_records(cls, records: Sequence[Record], labels: Sequence[str]) -> SpanTable:
        index = {label: i for i, label in enumerate(labels)}
        return cls.of([(row, s.start, s.end, index[s.label], 1) for row, r in enumerate(records) for s in r.spans])

    @classmethod
    def concat(cls, tables: Sequence[SpanTable]) -> SpanTable:
        if len(tables) < 2:
            return tables[0] if tables else cls.of([])
        return cls(*map(np.concatenate, zip(*(table.columns for table in tables), strict=True)))

    @classmethod
    def mean(cls, tables: Sequence[SpanTable], voters: int) -> SpanTable:
        """The ensemble of `voters` models a title: a span that one of them leaves out counts as zero for it."""
        joined = cls.concat(tables).sorted()
        first = np.flatnonzero(np.diff(np.stack(joined.columns[:4]), prepend=-1).any(axis=0))
        row, start, end, label, _ = joined[first].columns
        return cls(row, start, end, label, np.add.reduceat(joined.prob / voters, first))

    def times(self, factor: float) -> SpanTable:
        return SpanTable(self.row, self.start, self.end, self.label, self.prob * np.float32(factor))

    @property
    def columns(self) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        return self.row, self.start, self.end, self.label, self.prob

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: Ints | Bools) -> SpanTable:
        return SpanTable(self.row[index], self.start[index], self.end[index], self.label[index], self.prob[index])

    def entries(self) -> Iterator[tuple[int, int, int, int]]:
        """The row, start, end and label of each span."""
        return zip(self.row.tolist(), self.start.tolist(), self.end.tolist(), self.label.tolist(), strict=True)

    def sorted(self) -> SpanTable:
        return self[np.lexsort((self.label, self.end, self.start, self.row))]

    def moved(self, row: Ints, shift: Ints | int = 0) -> SpanTable:
        return SpanTable(row, self.start + shift, self.end + shift, self.label, self.prob)

    def of_rows(self, rows: Ints) -> SpanTable:
        """The spans of `rows`, numbered by their place in it. The table must be ordered by row."""
        first = np.searchsorted(self.row, rows)
        counts = np.searchsorted(self.row, rows, side="right") - first
        return self[ragged_range(first, counts)].moved(np.repeat(np.arange(len(rows)), counts))

    def touching(self, others: SpanTable) -> Bools:
        """Which of these spans share a character with one of `others`."""
        starts, ends = (np.sort((others.row << 32) + column) for column in (others.start, others.end))
        base = self.row << 32
        return np.searchsorted(starts, base + self.end) > np.searchsorted(ends, base + self.start, side="right")

    def to_spans(self, rows: int, labels: Sequence[str]) -> list[list[Span]]:
        spans: list[list[Span]] = [[] for _ in range(rows)]
        for row, start, end, label in self.entries():
            spans[row].append(Span(start, end, labels[label]))
        return spans
