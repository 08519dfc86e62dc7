"""Read any supported input. A new format is a reader and a line in `READERS`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nersys.data import checks
from nersys.data.spans import Record
from nersys.errors import NersysError
from nersys.formats import columns, delimited, jsonl, parquet, tables, xlsx
from nersys.formats.source import ReadOptions, Row, Source, check_title, find_sources

_DEFAULTS = ReadOptions()


class Reader(NamedTuple):
    claims: Callable[[Source], bool]
    read: Callable[[Source], Iterator[Row]]


def _read_lines(source: Source) -> Iterator[Row]:
    if source.labelled:
        raise NersysError(f"{source.name}: labels are needed here, and plain titles have none.")
    for number, line in source.lines():
        yield Row(check_title(line, place := source.at(number)), place=place)


def _is_table(source: Source) -> bool:
    return source.suffix in (".csv", ".tsv") or (source.options.text_column is not None and source.fs is None)


# The first reader that claims a file gets it.
READERS = {
    "parquet": Reader(parquet.is_parquet, parquet.read_parquet),
    "xlsx": Reader(xlsx.is_workbook, lambda source: tables.read_table(source, xlsx.open_sheet(source))),
    "json": Reader(jsonl.looks_like_json, jsonl.read_json),
    "columns": Reader(
        lambda source: columns.looks_tagged(source) or (source.labelled and not _is_table(source)), columns.read_tagged
    ),
    "csv": Reader(_is_table, lambda source: tables.read_table(source, delimited.open_delimited(source))),
    "characters": Reader(columns.looks_like_characters, columns.read_characters),
    "lines": Reader(lambda _: True, _read_lines),
}


def format_of(source: Source) -> str:
    return source.options.format or next(name for name, reader in READERS.items() if reader.claims(source))


def has_labels(location: str, options: ReadOptions) -> bool:
    """Whether the first file at `location` is labelled. Standard input cannot be read twice, so it must be."""
    source = next(find_sources(location, options, labelled=False))
    if source.fs is None or (format := format_of(source)) == "columns":
        return True
    first = next(READERS[format].read(source), Row(""))
    return "input_entities" in first.columns or (format == "json" and jsonl.mentions_labels(source))


def read_rows(
    location: str, options: ReadOptions = _DEFAULTS, labelled: bool = False, notes: Counter[str] | None = None
) -> Iterator[Row]:
    """Stream the rows at `location`. What reading repaired or skipped is counted in `notes`."""
    for source in find_sources(location, options, labelled):
        yield from READERS[format_of(source)].read(source)
        if notes is not None:
            notes.update(source.notes)


def as_records(rows: Iterable[Row]) -> list[Record]:
    return [row.record() for row in rows]


def read_records(location: str, options: ReadOptions = _DEFAULTS, notes: Counter[str] | None = None) -> list[Record]:
    return as_records(read_rows(location, options, labelled=True, notes=notes))


@contextmanager
def noting(location: str, say: Callable[[str], None]) -> Iterator[Counter[str]]:
    """Tell the user what reading `location` repaired or skipped."""
    notes: Counter[str] = Counter()
    yield notes
    for note, count in notes.items():
        say(f"{location}: {count:,} {note}")


def check_files(locations: Sequence[str], options: ReadOptions) -> dict[str, Any]:
    def contents(location: str) -> checks.Contents:
        notes, labelled = Counter[str](), has_labels(location, options)
        records = [Record(row.text, row.spans) for row in read_rows(location, options, labelled, notes)]
        return checks.Contents(records, notes, labelled)

    return checks.check({location: contents(location) for location in locations})
