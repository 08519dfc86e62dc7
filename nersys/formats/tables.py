"""Tables of text cells, from CSV or a workbook: where the header is, and the records under it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nersys.errors import NersysError
from nersys.formats.annotations import decoded, style_of
from nersys.formats.fields import header_of, names_a_title
from nersys.formats.labels import Item
from nersys.formats.records import read_items
from nersys.formats.source import Header, Row, Source, peek
from nersys.formats.token_tables import find_token_table, read_token_table

HEADER_ROWS = 20  # the header is among this many first rows
SAMPLE_ROWS = 200
_IDENTIFIER = re.compile(r"([A-Za-z_][\w .:#()/-]*)?", re.ASCII)
_NUMBER = re.compile(r"[-+¥￥$]?\d[\d,.]*")


class Table(NamedTuple):
    rows: Iterator[tuple[str, list[str]]]  # each with its place
    delimiter: str | None = None


def width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def named_header(source: Source, rows: Sequence[Sequence[str]]) -> int | None:
    """The widest of the first rows that names a title column."""
    wanted = source.options.text_column

    def names_it(cell: str) -> bool:
        return names_a_title(cell) if wanted is None or wanted.isdecimal() else cell == wanted

    named = [i for i, cells in enumerate(rows[:HEADER_ROWS]) if any(names_it(cell.strip()) for cell in cells)]
    return max(named, key=lambda i: width(rows[i]), default=None)


def _find_header(source: Source, first: list[tuple[str, list[str]]]) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    rows, wanted = [cells for _, cells in first], source.options.text_column
    if (named := named_header(source, rows)) is not None:
        return named, True
    widest = max(map(width, rows[:HEADER_ROWS]))
    if not widest:
        raise NersysError(f"{source.name}: there is no header in the first {HEADER_ROWS} rows.")
    top = next(i for i, cells in enumerate(rows) if width(cells) >= min(widest, max(2, widest / 2)))
    cells = [cell.strip() for cell in rows[top]]
    labelled = [any(c == "[]" or style_of("", decoded(c), {}) for c in row) for row in rows[top : top + HEADER_ROWS]]
    if any(labelled):
        return top, not labelled[0]
    if all(map(_IDENTIFIER.fullmatch, cells)) and not (wanted or "").isdecimal():
        return top, True
    if wanted is None:
        line = ",".join(cells)[:60]
        raise NersysError(
            f"{first[top][0]}: cannot tell whether {line!r} is a header. Name the titles' column with --text-column "
            "(by its number, if there is no header), or use --format lines for plain titles."
        )
    if not wanted.isdecimal():
        return top, True
    # A header has words above the columns that hold numbers.
    below = [row for row in rows[top + 1 :] if width(row)]
    numeric = [
        i for i in range(len(cells)) if below and all(_NUMBER.fullmatch("".join(r[i : i + 1]).strip()) for r in below)
    ]
    return top, bool(numeric) and all(cells[i] and not _NUMBER.fullmatch(cells[i]) for i in numeric)


def distinct(names: Sequence[str]) -> list[str]:
    """A key for each column. One without a name is called by its number, and a repeated name gets that number too."""
    stripped, keys = [name.strip() for name in names], dict[str, None]()
    for number, name in enumerate(stripped, start=1):
        key = name
        while not key or key in keys or (key != name and key in stripped):
            key = f"{key or 'column'}_{number}"
        keys[key] = None
    return list(keys)


class Columns(NamedTuple):
    place: str
    names: list[str]
    keys: list[str]
    blank: list[str]  # the keys of columns that have no name and, at first, no content


def split_header(source: Source, table: Table) -> tuple[Columns, Iterator[tuple[str, list[str]]]] | None:
    """The columns, and the rows under them with a cell for each."""
    first, rows = peek(table.rows, SAMPLE_ROWS)
    if not any(width(cells) for _, cells in first) and not any(width(cells) for _, cells in rows):
        return None
    top, has_header = _find_header(source, first)
    place, names = first[top]
    body = [cells for _, cells in first[top + has_header :]]
    # A workbook's rows end at their last cell; in CSV, a row that is longer than the header has a stray delimiter.
    count = len(names) if has_header and table.delimiter else max(map(len, [names, *body]))
    names = [*names, *[""] * (count - len(names))] if has_header else [""] * count
    keys = distinct(names)
    blank = [
        key for i, key in enumerate(keys) if not width([names[i], *(c for cells in body for c in cells[i : i + 1])])
    ]

    def padded() -> Iterator[tuple[str, list[str]]]:
        for place, cells in itertools.islice(rows, top + has_header, None):
            if len(cells) != count:
                if width(cells[count:]):
                    fix = (
                        f"Put a cell that holds {table.delimiter!r} in quotes"
                        if table.delimiter
                        else "Name each column"
                    )
                    raise NersysError(f"{place}: {len(cells)} cells under a header of {count}. {fix}.")
                cells = [*cells, *[""] * count][:count]
            yield place, cells

    return Columns(place, names if has_header else keys, keys, blank), padded()


def records_of(
    source: Source, columns: Columns, rows: Iterator[tuple[str, list[str]]]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, cells in rows:
        if not "".join(cells).strip():
            source.notes["empty rows were skipped"] += 1
            continue
        record = dict(zip(columns.keys, cells, strict=True))
        for key in columns.blank:
            if not record[key]:
                del record[key]
        yield place, record


def read_table(source: Source, table: Table) -> Iterator[Row]:
    first, rows = peek(table.rows, SAMPLE_ROWS)
    if tokens := find_token_table([cells for _, cells in first]):
        yield from read_token_table(source, tokens, rows)
        return
    if not (split := split_header(source, table._replace(rows=rows))):
        return
    columns, rows = split
    keys, wanted, title = tuple(columns.keys), source.options.text_column or "", None
    if wanted.isdecimal() and len(wanted) < 6 and not (source.labelled and "text" in keys):
        if not 0 < int(wanted) <= len(keys):
            raise NersysError(
                f"{columns.place}: there is no column {wanted}, only 1 to {len(keys)}. Check --text-column."
            )
        title = keys[int(wanted) - 1]
        columns = columns._replace(blank=[key for key in columns.blank if key != title])
    items = itertools.starmap(Item, records_of(source, columns, rows))
    header = None
    for text, spans, fields, _, _, place in read_items(source, items, title, columns.place):
        header = header or Header(tuple(columns.names), header_of(keys, str(source.title_field), source.labelled).keys)
        yield Row(text, spans, fields, None, header, place)
