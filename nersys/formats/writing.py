"""Write rows in any supported format. A new format is a writer and a line in `WRITERS`."""

from __future__ import annotations

import gzip
import posixpath
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.formats import columns, delimited, entities, jsonl, parquet
from nersys.formats.source import Row
from nersys.formats.tags import SCHEMES
from nersys.storage import Folder, resolve

WRITERS: dict[str, Callable[[Iterable[Row], IO[bytes]], None]] = {
    "jsonl": partial(jsonl.write_lines, shape=entities.native),
    "csv": partial(delimited.write_delimited, delimiter=","),
    "tsv": partial(delimited.write_delimited, delimiter="\t"),
    "parquet": parquet.write_parquet,
    **{scheme: partial(columns.write_tagged, scheme=scheme) for scheme in SCHEMES},
    "doccano": partial(jsonl.write_lines, shape=entities.doccano),
    "cluener": partial(jsonl.write_lines, shape=entities.cluener),
    "label-studio": partial(jsonl.write_array, shape=entities.label_studio),
}
WITH_COLUMNS = ("jsonl", "csv", "tsv", "parquet")  # which write a row's "entities" and other columns as they are
_SUFFIXES = {"txt": "bio", "conll": "bio"}


def format_for(location: str | None) -> str:
    suffix = posixpath.splitext((location or "").lower().removesuffix(".gz"))[1][1:]
    if suffix in ("xls", "xlsx"):
        raise NersysError(f"{location}: nersys does not write workbooks. Write .csv, which spreadsheets open.")
    return suffix if suffix in WRITERS else _SUFFIXES.get(suffix, "jsonl")


@contextmanager
def open_output(location: str | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that is touched only once all of its content is ready."""
    if location is None or location == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    fs, path = resolve(location)
    if fs.get_file_info(path).type == pafs.FileType.Directory:
        raise NersysError(f"{location} is a folder. Name a file to write.")
    Folder(fs, posixpath.dirname(path)).create()
    with tempfile.TemporaryFile() as spool:
        if path.endswith(".gz"):
            with gzip.GzipFile(fileobj=spool, mode="wb", compresslevel=3) as compressed:
                yield cast(IO[bytes], compressed)
        else:
            yield spool
        spool.seek(0)
        with fs.open_output_stream(path, compression=None) as file:
            shutil.copyfileobj(spool, file)


def write_rows(rows: Iterable[Row], location: str | None, format: str | None = None) -> None:
    if (writer := WRITERS.get(format or format_for(location))) is None:
        raise NersysError(f"There is no format {format!r}. Choose from {', '.join(WRITERS)}.")
    with open_output(location) as out:
        writer(rows, out)
