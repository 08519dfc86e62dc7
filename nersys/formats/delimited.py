"""CSV and TSV, as spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from nersys.errors import NersysError
from nersys.formats.entities import native
from nersys.formats.fields import names_a_title, title_field, to_rows
from nersys.formats.jsonl import dumps
from nersys.formats.source import MAX_RECORD, Row, Source

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_HEADER_ROWS = 20


class _Header(NamedTuple):
    delimiter: str
    row: int
    names: list[str]
    spaced: bool  # typed with a space after each delimiter


def _find_header(source: Source) -> _Header:
    """The widest of the first rows that names a title column or, if none does, the first row of the table proper."""
    wanted = source.options.text_column
    rows = [
        _Header(delimiter, index, [cell.strip() for cell in cells], {cell[:1] for cell in cells[1:]} == {" "})
        for delimiter in ("\t,;|" if source.suffix == ".tsv" else ",;\t|")
        for index, cells in enumerate(itertools.islice(csv.reader(source.sample, delimiter=delimiter), _HEADER_ROWS))
    ]

    def width(row: _Header) -> int:
        return sum(map(bool, row.names))

    if named := [row for row in rows if wanted in row.names or (wanted is None and any(map(names_a_title, row.names)))]:
        return max(named, key=width)
    # Delimiters occur inside titles too, but only the real one splits row after row into as many cells.
    shapes = Counter((row.delimiter, len(row.names)) for row in rows if len(row.names) > 1).most_common(1)
    (delimiter, cells), repeats = shapes[0] if shapes else ((",", 1), 0)
    filled = [row for row in rows if row.delimiter == (delimiter if repeats > 1 else ",") and width(row)]
    if not filled:
        raise NersysError(f"{source.name}: there is no header in the first {_HEADER_ROWS} rows.")
    header = next((row for row in filled if repeats > 1 and width(row) >= max(2, cells / 2)), filled[0])
    if wanted is None and not all(re.fullmatch(r"([A-Za-z_][\w ]*)?", name, re.ASCII) for name in header.names):
        line = header.delimiter.join(header.names)[:60]
        raise NersysError(
            f"{source.at(header.row + 1)}: cannot tell whether {line!r} is a header. "
            "Name the titles' column with --text-column, add a header row, or use --format lines for plain titles."
        )
    return header


def _cells(source: Source, header: _Header) -> Iterator[tuple[str, list[str]]]:
    lines = (f"{line}\n" for _, line in source.lines())
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            yield source.at(line), cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise NersysError(
            f"{source.at(line)}: broken quoting ({error}). Put a cell that holds quotes in quotes, and double them."
        ) from None


def _records(source: Source, header: _Header) -> Iterator[tuple[str, dict[str, Any]]]:
    names = header.names
    for place, cells in itertools.islice(_cells(source, header), header.row + 1, None):
        if not "".join(cells).strip():
            source.notes["empty rows were skipped"] += 1
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise NersysError(
                f"{place}: {len(cells)} cells under a header of {len(names)}. "
                f"Put a cell that holds {header.delimiter!r} in quotes."
            )
        cells += [""] * (len(names) - len(cells))
        yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def table_records(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    """The header, and then each row under it, as their place and their cells by column."""
    csv.field_size_limit(MAX_RECORD)
    if not "".join(source.sample).strip(' ,;|\t"'):
        return
    header = _find_header(source)
    names, place = header.names, source.at(header.row + 1)
    body = list(csv.reader(source.sample, delimiter=header.delimiter))[header.row + 1 :]
    for i in range(len(names)):  # a column with no name is kept if it holds anything
        if not names[i] and any(cells[i:] and cells[i].strip() for cells in body):
            names[i] = f"column_{i + 1}"
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise NersysError(f"{place}: the header names {repeated[0]!r} twice. Rename one of the columns.")
    yield place, {name: name for name in names if name}
    yield from _records(source, header)


def read_delimited(source: Source) -> Iterator[Row]:
    records = table_records(source)
    place, names = next(records, ("", {}))
    if not names:
        return
    first = list(itertools.islice(records, 100))
    title = title_field(source, names, [fields for _, fields in first], place)
    for place, fields in itertools.chain(first, records):
        if "entities" in fields:  # written by us
            fields = {k: v[1:] if v[:1] == "'" and _FORMULA.match(v) else v for k, v in fields.items()}
            if source.labelled:
                try:
                    fields["entities"] = json.loads(fields["entities"])
                except ValueError:
                    raise NersysError(f'{place}: the "entities" cell is not JSON.') from None
        yield from to_rows(source, fields, title, place)


def _cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    text = dumps(value).decode() if isinstance(value, list | dict) else "" if value is None else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_delimited(rows: Iterable[Row], out: IO[bytes], delimiter: str) -> None:
    writer = csv.writer(codecs.getwriter("utf-8-sig")(out), delimiter=delimiter)  # Excel needs the BOM
    records = map(native, rows)
    first = list(itertools.islice(records, 1000))
    names = dict.fromkeys(name for record in first for name in record) or {"text": None, "entities": None}
    writer.writerow(map(_cell, names))
    for number, record in enumerate(itertools.chain(first, records), start=1):
        if new := record.keys() - names.keys():
            raise NersysError(f"Record {number} has a field {min(new)!r} that earlier ones lack. Write .jsonl instead.")
        writer.writerow([_cell(record.get(name)) for name in names])
