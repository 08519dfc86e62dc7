"""CSV and TSV, as spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from nersys.errors import NersysError
from nersys.formats.jsonl import as_text
from nersys.formats.source import MAX_RECORD, Source
from nersys.formats.tables import HEADER_ROWS, Table, named_header, records_of, split_header, width
from nersys.formats.xlsx import is_workbook, open_sheet

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def _dialect(source: Source) -> tuple[str, bool]:
    """The delimiter, and whether the table was typed with a space after each."""
    delimiters = ",;\t|" if source.suffix == ".csv" else "\t,;|"
    lines = [line[: MAX_RECORD // 1000] for line in source.sample]
    rows = {d: list(itertools.islice(csv.reader(lines, delimiter=d), HEADER_ROWS)) for d in delimiters}
    if headers := {d: rows[d][i] for d in delimiters if (i := named_header(source, rows[d])) is not None}:
        delimiter = max(headers, key=lambda d: width(headers[d]))
        return delimiter, {cell[:1] for cell in headers[delimiter][1:]} == {" "}
    # Delimiters occur inside titles too, but only the real one splits row after row into as many cells.
    # Where both commas and semicolons do, the commas are the decimal ones.
    shapes = Counter((d, len(cells)) for d in delimiters for cells in rows[d] if len(cells) > 1)
    shape = max(shapes, key=lambda shape: (shapes[shape], shape[0] == ";"), default=None)
    if not shape or (shapes[shape] == 1 and sum(map(bool, lines)) > 1):
        return delimiters[0], False
    delimiter, count = shape
    return delimiter, {cell[:1] for cell in next(row for row in rows[delimiter] if len(row) == count)[1:]} == {" "}


def _rows(source: Source, delimiter: str, spaced: bool) -> Iterator[tuple[str, list[str]]]:
    lines = itertools.chain.from_iterable(io.StringIO(block, newline="") for _, block in source.blocks())
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    ours = source.opening.startswith(codecs.BOM_UTF8) or "entities" in "".join(source.sample[:1])
    line = 1
    try:
        for cells in reader:
            if ours and "'" in "".join(cells):  # see `_cell`
                cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
            yield source.at(line), cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise NersysError(
            f"{source.at(line)}: broken quoting ({error}). Put a cell that holds quotes in quotes, and double them."
        ) from None


def open_delimited(source: Source) -> Table:
    csv.field_size_limit(MAX_RECORD)
    delimiter, spaced = _dialect(source)
    return Table(_rows(source, delimiter, spaced), delimiter)


def open_table(source: Source) -> Table:
    """The rows of a CSV file or a workbook as they are, the header among them."""
    return open_sheet(source) if is_workbook(source) else open_delimited(source)


def table_records(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    """The header of a CSV file or workbook, and then each row under it, as their place and their cells by column."""
    if split := split_header(source, open_table(source)):
        columns, rows = split
        yield columns.place, {key: key for key in columns.keys if key not in columns.blank}
        yield from records_of(source, columns, rows)


def _cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_delimited(names: Sequence[str], rows: Iterable[Sequence[Any]], out: IO[bytes], delimiter: str) -> None:
    writer = csv.writer(codecs.getwriter("utf-8-sig")(out, "replace"), delimiter=delimiter)  # Excel needs the BOM
    writer.writerows(map(_cell, cells) for cells in itertools.chain([names], rows))
