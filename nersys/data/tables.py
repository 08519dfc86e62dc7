"""Titles with spans as Arrow tables: the form in which teachers hand their labels to the student."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nersys.data.spans import SpanTable


def by_title(entries: pa.Array, spans: SpanTable, titles: int) -> pa.Array:
    """One list a title, from one entry a span. `spans` must be in row order."""
    return pa.ListArray.from_arrays(np.searchsorted(spans.row, np.arange(titles + 1)).astype(np.int32), entries)


def to_table(texts: Sequence[str], spans: SpanTable, labels: Sequence[str]) -> pa.Table:
    """One row a title: `text`, and `spans` as a list of start, end, label and prob."""
    fields = [spans.start.astype(np.int32), spans.end.astype(np.int32), pa.array(labels).take(spans.label), spans.prob]
    entries = pa.StructArray.from_arrays(fields, ["start", "end", "label", "prob"])
    return pa.table({"text": pa.array(texts, pa.string()), "spans": by_title(entries, spans, len(texts))})


def from_table(table: pa.Table, labels: Sequence[str]) -> tuple[list[str], SpanTable]:
    lists = table["spans"].combine_chunks()
    start, end, label, prob = lists.flatten().flatten()
    indexes = (lists.value_parent_indices(), start, end, pc.index_in(label, pa.array(labels)))
    row, start, end, label = (column.to_numpy().astype(np.int64) for column in indexes)
    return table["text"].to_pylist(), SpanTable(row, start, end, label, prob.to_numpy())
