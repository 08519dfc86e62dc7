"""Read any supported input. A new format is a reader and a line in `READERS`."""

from __future__ import annotations

import gc
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nersys.data import checks
from nersys.data.checks import FileLayout
from nersys.data.spans import Record, Span
from nersys.errors import NersysError
from nersys.formats import brat, columns, delimited, jsonl, parquet, sequences, tables, xlsx
from nersys.formats.labels import DOCCANO, LABEL_STUDIO
from nersys.formats.options import ReadOptions
from nersys.formats.records import read_items
from nersys.formats.shapes import json_items
from nersys.formats.source import MAX_TITLE, NoLabels, Row, Source, check_title, find_sources
from nersys.formats.tag_names import is_tag_list
from nersys.formats.tags import are_plausible, standard
from nersys.formats.unfinished import one_row_a_task, without_unfinished

_DEFAULTS = ReadOptions()
_LAST_CELL = re.compile(r".{1,40}[,\t](?P<tag>[^,\t]+)")


class Reader(NamedTuple):
    claims: Callable[[Source], bool]
    read: Callable[[Source], Iterator[Row]]


def _read_lines(source: Source) -> Iterator[Row]:
    for number, line in source.lines():
        if source.labelled and line.strip():
            raise NoLabels(
                f"{source.name}: labels are needed here, and it reads as plain titles such as {line[:40]!r}. "
                "Labelled files have a tag for each token, or a start, an end and a type for each entity."
            )
        if len(line) > MAX_TITLE:
            check_title(line, source.at(number))
        if not source.labelled:
            yield Row(line, (), {}, None, None, f"{source.name}, line {number}")


def _is_table(source: Source) -> bool:
    if source.suffix in (".csv", ".tsv") or (source.options.text_column is not None and source.fs is None):
        return True
    # Under any name, rows that end in a tag or in a list of entities.
    lines = [line for line in source.sample[1:] if line.strip(" ,\t")]
    tags = [tag for match in map(_LAST_CELL.fullmatch, lines) if match and (tag := standard(match["tag"]))]
    listed = sum(bool(re.search(r'[\t,]"?\[([\[{(].*)?\]"?$', line[:5000])) for line in lines)
    return len(lines) > 1 and max(len(tags) * are_plausible(tags), listed) >= 0.9 * len(lines)


# The first reader that claims a file gets it.
READERS = {
    "parquet": Reader(parquet.is_parquet, parquet.read_parquet),
    "xlsx": Reader(xlsx.is_workbook, lambda source: tables.read_table(source, xlsx.open_sheet(source))),
    "brat": Reader(brat.has_annotations, brat.read_brat),
    "json": Reader(jsonl.looks_like_json, lambda source: read_items(source, json_items(source))),
    "tags-beside": Reader(lambda source: sequences.tags_beside(source) is not None, sequences.read_tags_beside),
    "tags-after": Reader(sequences.has_tags_after, sequences.read_tags_after),
    "word/tag": Reader(sequences.has_slashed_tags, sequences.read_slashed_tags),
    "columns": Reader(columns.looks_tagged, columns.read_tagged),
    "csv": Reader(_is_table, lambda source: tables.read_table(source, delimited.open_delimited(source))),
    "characters": Reader(columns.looks_like_characters, columns.read_characters),
    "lines": Reader(lambda _: True, _read_lines),
}


def format_of(source: Source) -> str:
    return source.options.format or next(name for name, reader in READERS.items() if reader.claims(source))


def _with_titles(source: Source) -> Source:
    """The file whose titles `source` labels, or else `source` itself."""
    if source.suffix == ".ann":
        if text := brat.with_suffix(source, ".txt"):
            return text
        raise NersysError(f"{source.name} holds brat's labels, and the .txt of the same name is not beside it.")
    plain = source.options.format is None and not (parquet.is_parquet(source) or xlsx.is_workbook(source))
    return sequences.titles_beside(source) if plain and sequences.holds_only_tags(source) else source


def _sources(location: str, options: ReadOptions, labelled: bool) -> Iterator[Source]:
    seen = set()
    for source in find_sources(location, options, labelled):
        if is_tag_list(source):
            continue
        source = _with_titles(source)
        if (key := (source.archive, source.path)) not in seen:
            seen.add(key)
            yield source


def _layout(source: Source, format: str) -> FileLayout:
    return FileLayout(f"{format} ({source.tool})" if source.tool else format, source.title_field, source.label_fields)


def _unlabelled(location: str, options: ReadOptions, notes: Counter[str], how: list[FileLayout]) -> Iterator[Row]:
    for source in _sources(location, options, labelled=False):
        yield from READERS[format := format_of(source)].read(source)
        notes.update(+source.notes)
        how += [] if (layout := _layout(source, format)) in how else [layout]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes many small objects and no cycles. Searching them for garbage would take a third of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def _labelled(location: str, options: ReadOptions, notes: Counter[str], how: list[FileLayout]) -> list[Row]:
    rows: list[Row] = []
    shared: dict[Span, Span] = {}  # a few thousand spans make up millions, which would be most of the memory
    found, without, vouched, from_tool = Counter[str](), list[NoLabels](), True, False
    for source in _sources(location, options, labelled=True):
        try:
            for row in READERS[format := format_of(source)].read(source):
                rows.append(row._replace(spans=tuple(map(shared.setdefault, row.spans, row.spans))))
        except NoLabels as error:
            without.append(error)
            continue
        found.update(source.notes)
        how += [] if (layout := _layout(source, format)) in how else [layout]
        vouched, from_tool = vouched and source.vouches_for_empty, from_tool or source.tool in (DOCCANO, LABEL_STUDIO)
    if without and not rows:
        raise without[0]
    if without and any(layout.format != "brat" for layout in how):
        raise NersysError(f"{without[0]} The files beside it are labelled, so move it, or name them with a glob.")
    found["texts have no .ann file, and were left out"] += len(without)
    if not rows and (left_out := +found) and from_tool:
        raise NoLabels(
            f"{location}: labels are needed here, and {'; '.join(f'{n:,} {s}' for s, n in left_out.items())}."
        )
    rows = one_row_a_task(rows, found) if from_tool else rows
    rows = without_unfinished(location, rows, vouched, options.empty_titles, found)
    notes.update(+found)
    return rows


def read_rows(
    location: str,
    options: ReadOptions = _DEFAULTS,
    labelled: bool = False,
    notes: Counter[str] | None = None,
    how: list[FileLayout] | None = None,
) -> Iterator[Row]:
    """The rows at `location`, which stream unless they are labelled.

    What reading repaired or skipped is counted in `notes`, and `how` gains the ways in which the files were read.
    """
    read = _labelled if labelled else _unlabelled
    yield from read(location, options, Counter() if notes is None else notes, [] if how is None else how)


def as_records(rows: Iterable[Row]) -> list[Record]:
    return [row.record() for row in rows]


def read_records(location: str, options: ReadOptions = _DEFAULTS, notes: Counter[str] | None = None) -> list[Record]:
    return as_records(read_rows(location, options, labelled=True, notes=notes))


def read_any(
    location: str, options: ReadOptions, notes: Counter[str], how: list[FileLayout]
) -> tuple[Iterable[Row], bool]:
    """The rows with their labels if they have any, and whether they do."""
    try:
        return list(read_rows(location, options, True, notes, how)), True
    except NoLabels:
        if location in ("-", "/dev/stdin"):  # which cannot be read twice
            raise
    how.clear()
    return read_rows(location, options, False, notes, how), False


@contextmanager
def noting(location: str, say: Callable[[str], None]) -> Iterator[Counter[str]]:
    """Tell the user what reading `location` repaired or skipped."""
    notes: Counter[str] = Counter()
    yield notes
    for note, count in notes.items():
        say(f"{location}: {count:,} {note}")


def check_files(locations: Sequence[str], options: ReadOptions) -> dict[str, Any]:
    def contents(location: str) -> checks.Contents:
        notes, how = Counter[str](), list[FileLayout]()
        rows, labelled = read_any(location, options, notes, how)
        records = as_records(rows) if labelled else [Record(row.text) for row in rows]
        return checks.Contents(records, notes, labelled, how)

    return checks.check({location: contents(location) for location in locations})
