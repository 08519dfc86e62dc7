"""Excel workbooks."""

from __future__ import annotations

import datetime
import io
import itertools
import math
import re
import tempfile
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

from nersys.data.tokenizer import SURROGATE
from nersys.errors import NersysError
from nersys.formats.jsonl import as_text
from nersys.formats.source import Source, peek
from nersys.formats.tables import SAMPLE_ROWS, Table, named_header, width

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL = 1_048_576, 16_384, 32_767
_EXACT = 10**15  # a spreadsheet rounds longer numbers
_FIXED = re.compile(r"(0+)(?:\.(0+))?(?:_.| )*")  # number formats such as 000000 and 0.00
_ESCAPE = re.compile("_x(00[0-9A-Fa-f]{2}|FFF[EF])_")  # how a workbook holds what XML cannot


class Shown(str):
    """A number, date or truth value as text. Written to a workbook, it becomes what it was."""

    value: Any
    number_format: str


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value or "")
    if isinstance(value, bool):
        text = str(value).upper()
    elif isinstance(value, int | float):
        digits = f"{value:.15g}" if abs(value) < _EXACT else f"{value:.0f}" if isinstance(value, float) else str(value)
        if (fixed := _FIXED.fullmatch(cell.number_format)) and value >= 0 and "e" not in digits:
            whole, _, decimals = digits.partition(".")
            digits = f"{whole.zfill(len(fixed[1]))}.{decimals.ljust(len(fixed[2] or ''), '0')}".removesuffix(".")
        text = digits
    else:
        text = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)
    shown = Shown(text)
    shown.value, shown.number_format = value, cell.number_format
    return shown


def is_workbook(source: Source) -> bool:
    """Other zip archives have been opened before readers see them."""
    zipped = source.fs is not None and source.opening.startswith(b"PK\x03\x04") and source.suffix != ".zip"
    return zipped or source.suffix in (".xlsx", ".xlsm", ".xls")


@contextmanager
def _naming_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except NersysError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise NersysError(f"{source.name} cannot be read as a workbook ({error}). Save it again as .xlsx.") from None


def _rows(source: Source, sheet: Any) -> Iterator[tuple[str, list[str]]]:
    with _naming_damage(source):
        sheet.reset_dimensions()  # some programs state a wrong size
        blank = 0
        for number, row in enumerate(itertools.islice(sheet.iter_rows(), _MAX_ROWS), start=1):
            cells = list(map(_text, row))
            while cells and not cells[-1]:
                cells.pop()
            blank = 0 if cells else blank + 1
            if blank < 2:  # formatting alone can leave a million empty rows
                yield f"{source.name}, row {number}", cells


def open_sheet(source: Source) -> Table:
    """The sheet that `--sheet` names, or else the first with a column of titles, or else the fullest."""
    import openpyxl

    if not source.opening.startswith(b"PK"):
        source.refuse_other_binary()
        raise NersysError(f"{source.name} is not a workbook, whatever its name says. Open it, and save it as .xlsx.")
    with _naming_damage(source), warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        book = openpyxl.load_workbook(source.open_zip().fp, read_only=True, data_only=True, keep_links=False)
    wanted = source.options.sheet
    sheets = [s for s in book.worksheets if (s.title == wanted if wanted else s.sheet_state == "visible")]
    if wanted and not sheets:
        raise NersysError(f"{source.name} has no sheet {wanted!r}, only {', '.join(book.sheetnames)}. Check --sheet.")
    opened = {sheet.title: peek(_rows(source, sheet), SAMPLE_ROWS) for sheet in sheets}
    samples = {name: [cells for _, cells in first] for name, (first, _) in opened.items()}
    if not (filled := [name for name, sample in samples.items() if any(map(width, sample))]):
        return Table(iter(()))
    named = (name for name in filled if named_header(source, samples[name]) is not None)
    chosen = next(named, None) or max(filled, key=lambda name: sum(map(width, samples[name])))
    if len(filled) > 1:
        source.notes[f"sheets beside {chosen!r} were not read; --sheet names another"] += len(filled) - 1
    return Table(opened[chosen][1])


def write_sheet(names: Sequence[str], rows: Iterable[Sequence[Any]], out: IO[bytes]) -> None:
    """Text is written as text, so it is never a formula, a link or a number."""
    import xlsxwriter

    if len(names) > _MAX_COLUMNS:
        raise NersysError(f"A workbook holds at most {_MAX_COLUMNS:,} columns. Write .csv or .parquet instead.")
    with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "remove_timezone": True, "use_zip64": True}
        book = xlsxwriter.Workbook(packed := io.BytesIO(), options)
        sheet = book.add_worksheet()
        style = cache(lambda number_format: book.add_format({"num_format": number_format}))

        def write(row: int, column: int, value: Any) -> None:
            if isinstance(value, Shown):
                sheet.write(row, column, value.value, style(value.number_format))
            elif isinstance(value, int | float) and math.isfinite(value) and abs(value) < _EXACT:
                sheet.write(row, column, value)
            elif len(text := SURROGATE.sub("?", as_text(value))) > _MAX_CELL:
                raise NersysError(
                    f"Row {row + 1} has a cell of {len(text):,} characters, and a workbook holds at most "
                    f"{_MAX_CELL:,}. Write .csv or .parquet instead."
                )
            elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            elif text:
                sheet.write_string(row, column, text, style("@"))

        sheet.freeze_panes(1, 0)
        try:
            for row, cells in enumerate(itertools.chain([names], rows)):
                if row == _MAX_ROWS:
                    raise NersysError(f"A workbook holds at most {_MAX_ROWS:,} rows. Write .csv or .parquet instead.")
                for column, value in enumerate(cells):
                    write(row, column, value)
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the unfinished zip while that is possible
            raise error.args[0] from None
        finally:
            sheet.row_data_fh.close()
    out.write(packed.getbuffer())
