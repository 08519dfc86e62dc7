"""Predicting for a stream of rows, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from nersys.attributes.sheets import Filler
from nersys.data.spans import spans_of
from nersys.formats.source import Row, chunks
from nersys.formats.writing import TABLES, WITH_COLUMNS, format_for, with_header, write_rows, write_table
from nersys.inference.drift import Profile, drift_notes
from nersys.inference.extractor import Extractor, Prediction

TABLE = "table"  # the format that keeps the user's columns, and adds one for each attribute
_CHUNK_ROWS = 4096

type Say = Callable[[str], object]


def _predicted(model: Extractor, rows: Iterable[Row], most: int, say: Say) -> Iterator[tuple[Row, Prediction]]:
    total = Profile()
    for chunk in chunks(rows, most):
        records, profile = model.profiled_records([row.text for row in chunk])
        total += profile
        yield from zip(chunk, records, strict=True)
    for line in drift_notes(model.description, total):
        say(line)


def tag_rows(
    model: Extractor, rows: Iterable[Row], with_spans: bool = False, most: int = _CHUNK_ROWS, say: Say = bool
) -> Iterator[Row]:
    """The rows in order, each with its predictions as the columns "entities" and, if there are any, "attributes"."""
    stated, types = None, model.arrow_types()
    for row, record in _predicted(model, rows, most, say):
        if row.types is not stated:
            stated, own = row.types, model.arrow_types()
            types = pa.schema([*(field for field in row.types or () if field.name not in own.names), *own])
        columns = {**row.columns, **record}
        if "attributes" in record and "attributes" in row.columns:
            columns["input_attributes"] = row.columns["attributes"]
        spans = tuple(spans_of(record["entities"])) if with_spans else ()
        yield Row(row.text, spans, columns, types, row.header, row.place)


def _write_filled(model: Extractor, rows: Iterable[Row], out: str | None, say: Say) -> None:
    header, types, rows = with_header(rows)
    filler = Filler(header.names, model.attribute_names or model.labels, model.customization)
    filled = (
        filler.fill(row.text, header.cells(row), model.attributes_in(record))
        for row, record in _predicted(model, rows, _CHUNK_ROWS, say)
    )
    write_table(filler.names, filled, out, types=filler.types(types))
    for line in filler.notes():
        say(line)


def write_tagged(model: Extractor, rows: Iterable[Row], out: str | None, to: str | None, say: Say = bool) -> None:
    format = to or format_for(out)
    if to == TABLE or (not to and (format == "xlsx" or (model.customization and format in TABLES))):
        _write_filled(model, rows, out, say)
    else:
        write_rows(tag_rows(model, rows, with_spans=format not in WITH_COLUMNS, say=say), out, format)
