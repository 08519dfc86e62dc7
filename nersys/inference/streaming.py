"""Predicting for a stream of rows, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from nersys.data.spans import spans_of
from nersys.formats.source import Row, chunks
from nersys.formats.writing import WITH_COLUMNS, format_for, write_rows
from nersys.inference.predictor import Predictor

_CHUNK_ROWS = 4096


def tag_rows(
    predictor: Predictor, rows: Iterable[Row], with_spans: bool = False, most: int = _CHUNK_ROWS
) -> Iterator[Row]:
    """The rows in order, each with its predictions as the column "entities"."""
    for chunk in chunks(rows, most):
        for row, entities in zip(chunk, predictor.predict(row.text for row in chunk), strict=True):
            spans = tuple(spans_of(entities)) if with_spans else ()
            yield Row(row.text, spans, {**row.columns, "entities": entities}, row.types)


def write_tagged(predictor: Predictor, rows: Iterable[Row], out: str | None, to: str | None) -> None:
    format = to or format_for(out)
    write_rows(tag_rows(predictor, rows, with_spans=format not in WITH_COLUMNS), out, format)
