"""Write rows in any supported format. A new format is a writer and a line in `WRITERS`."""

from __future__ import annotations

import gzip
import os
import posixpath
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa
from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.formats import columns, delimited, entities, jsonl, parquet, xlsx
from nersys.formats.source import Header, Row, peek
from nersys.formats.tables import distinct
from nersys.formats.tags import SCHEMES
from nersys.storage import resolve

_ROWS_SEEN = 1000  # a table has the columns of this many first rows
_SHEETS: dict[str, Callable[[Sequence[str], Iterable[Sequence[Any]], IO[bytes]], None]] = {
    "csv": partial(delimited.write_delimited, delimiter=","),
    "tsv": partial(delimited.write_delimited, delimiter="\t"),
    "xlsx": xlsx.write_sheet,
}


def _write_sheet(rows: Iterable[Row], out: IO[bytes], format: str) -> None:
    _SHEETS[format](*entities.native_table(*peek(rows, _ROWS_SEEN)), out)


WRITERS: dict[str, Callable[[Iterable[Row], IO[bytes]], None]] = {
    "jsonl": partial(jsonl.write_lines, shape=entities.native),
    **{format: partial(_write_sheet, format=format) for format in _SHEETS},
    "parquet": parquet.write_parquet,
    **{scheme: partial(columns.write_tagged, scheme=scheme) for scheme in SCHEMES},
    "doccano": partial(jsonl.write_lines, shape=entities.doccano),
    "cluener": partial(jsonl.write_lines, shape=entities.cluener),
    "label-studio": partial(jsonl.write_array, shape=entities.label_studio),
}
TABLES = (*_SHEETS, "parquet")
WITH_COLUMNS = ("jsonl", *TABLES)  # which write a row's "entities" and other columns as they are
_SUFFIXES = {"txt": "bio", "conll": "bio"}


def format_for(location: str | None) -> str:
    suffix = posixpath.splitext((location or "").lower().removesuffix(".gz"))[1][1:]
    if suffix in ("xls", "xlsm", "xlsb", "ods", "zip"):
        raise NersysError(f"{location}: nersys does not write .{suffix} files. Write .xlsx, .csv or .jsonl.")
    return suffix if suffix in WRITERS else _SUFFIXES.get(suffix, "jsonl")


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    """A file beside `target` that takes its place, and its permissions, once it is whole."""
    if target.exists() and not os.access(target, os.W_OK):
        raise NersysError(f"{target} is read-only.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".nersys-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there may be no target yet, or no permissions on this disk
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise NersysError(f"Cannot write {target}: {error.strerror}. Nothing there was changed.") from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _spooled(open_target: Callable[[], IO[bytes]]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        with open_target() as file:
            shutil.copyfileobj(spool, file)


@contextmanager
def open_output(location: str | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that is replaced whole or not at all."""
    if location in (None, "-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    fs, path = resolve(str(location))
    if fs.get_file_info(path).type == pafs.FileType.Directory:
        raise NersysError(f"{location} is a folder. Name a file to write.")
    if not isinstance(fs, pafs.LocalFileSystem):  # an object store replaces a file whole by itself
        output = _spooled(partial(fs.open_output_stream, path, compression=None))
    elif path.startswith(("/dev/fd/", "/dev/stderr")) or (os.path.exists(path) and not os.path.isfile(path)):
        output = _spooled(lambda: open(path, "ab"))  # noqa: SIM115 (a device or a pipe cannot be replaced)
    else:
        output = _replacing(Path(path).resolve())
    with output as file:
        if path.endswith(".gz"):
            with gzip.GzipFile("", "wb", 3, file) as compressed:
                yield cast(IO[bytes], compressed)
        else:
            yield file


def write_rows(rows: Iterable[Row], location: str | None, format: str | None = None) -> None:
    if (writer := WRITERS.get(format or format_for(location))) is None:
        raise NersysError(f"There is no format {format!r}. Choose from {', '.join(WRITERS)}.")
    with open_output(location) as out:
        writer(rows, out)


def write_titles(rows: Iterable[Row], location: str | None, format: str | None = None) -> None:
    """Write titles that have no labels, so that they do not pass for titles without entities."""
    format = format or format_for(location)
    if format in TABLES:
        header, types, rows = with_header(rows)
        write_table(header.names, map(header.cells, rows), location, format, types)
    elif format in ("jsonl", "doccano"):
        with open_output(location) as out:
            jsonl.write_lines(rows, out, entities.unlabelled)
    elif format == "label-studio":
        with open_output(location) as out:
            jsonl.write_array(rows, out, lambda row: {"data": entities.unlabelled(row)})
    else:
        raise NersysError(f"No labels were found in the input, and the {format} format needs them.")


def with_header(rows: Iterable[Row]) -> tuple[Header, dict[str, pa.DataType], Iterator[Row]]:
    """The columns that the rows came with, the types that their file states, and the rows."""
    first, rest = peek(rows, _ROWS_SEEN)
    plain = Header(("text",), (None,))
    headers = dict.fromkeys(row.header or plain for row in first) or {plain: None}
    names = {key: name for header in headers for name, key in zip(header.names, header.keys, strict=True)}

    def checked() -> Iterator[Row]:
        for number, row in enumerate(rest, start=1):
            if row.header and row.header not in headers and (new := set(row.header.keys) - names.keys()):
                raise NersysError(
                    f"Record {number} has a field {new.pop()!r} that earlier ones lack. Write .jsonl instead."
                )
            yield row

    stated = parquet.types_of(first)
    types = {name: stated[key] for key, name in names.items() if key in stated}
    return Header(tuple(names.values()), tuple(names)), types, checked()


def write_table(
    names: Sequence[str],
    rows: Iterable[Sequence[Any]],
    location: str | None,
    format: str | None = None,
    types: Mapping[str, pa.DataType] | None = None,
) -> None:
    """Write cells under `names`, which may repeat. Only Parquet uses `types`. Standard output gets CSV."""
    format = format or (format_for(location) if location and posixpath.splitext(location)[1] else "csv")
    if format not in WITH_COLUMNS:
        raise NersysError(f"A table is written as {', '.join(WITH_COLUMNS)}, not as {format}.")
    with open_output(location) as out:
        if format == "parquet":
            parquet.write_columns(names, rows, out, types or {})
        elif format == "jsonl":
            keys = distinct(names)
            jsonl.write_records((dict(zip(keys, cells, strict=True)) for cells in rows), out)
        else:
            _SHEETS[format](names, rows, out)
