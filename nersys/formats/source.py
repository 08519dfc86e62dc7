"""Where input comes from: a file, a folder, a glob, a URI or standard input."""

from __future__ import annotations

import codecs
import fnmatch
import glob
import io
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, NamedTuple

import pyarrow as pa
from pyarrow import fs as pafs

from nersys.data.spans import Span
from nersys.errors import NersysError
from nersys.storage import resolve

MAX_TITLE = 100_000
MAX_RECORD = 16_000_000
PARTIAL = "partial"  # the field that is true where a title may hold entities beyond its labels
_SAMPLE_LINES = 200
_CHARACTERS_A_ROW = 64  # a chunk of long titles ends early


class Row(NamedTuple):
    text: str
    spans: tuple[Span, ...] = ()
    columns: Mapping[str, Any] = {}  # the row's other fields
    types: pa.Schema | None = None  # their types, where the file states them


def chunks(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row.text)
        if len(chunk) == most or size >= most * _CHARACTERS_A_ROW:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    text_column: str | None = None
    format: str | None = None


def check_title(text: str, place: str) -> str:
    if len(text) > MAX_TITLE:
        raise NersysError(f"{place}: a title of {len(text):,} characters is over the limit of {MAX_TITLE:,}. Split it.")
    return text


@dataclass
class Source:
    """One file, read once from start to end."""

    name: str
    fs: pafs.FileSystem | None  # None for standard input
    path: str
    options: ReadOptions
    labelled: bool  # whether the caller needs its labels
    notes: Counter[str] = field(default_factory=Counter)  # what reading repaired or skipped, with counts

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path.lower().removesuffix(".gz"))[1]

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    @cached_property
    def _stream(self) -> IO[str]:
        try:
            encoding = codecs.lookup(self.options.encoding).name
            binary = self.fs.open_input_stream(self.path) if self.fs else sys.stdin.buffer
            return io.TextIOWrapper(binary, "utf-8-sig" if encoding == "utf-8" else encoding)
        except LookupError:
            raise NersysError(
                f"--encoding: {self.options.encoding!r} is unknown. Try utf-8, gb18030 or utf-16."
            ) from None
        except OSError as error:
            raise NersysError(f"{self.name}: {error}") from None

    def _read_line(self) -> str:
        try:
            return self._stream.readline(MAX_RECORD + 1)
        except UnicodeError:
            raise NersysError(
                f"{self.name} is not {self.options.encoding} text. Name its encoding with --encoding, "
                "such as gb18030 (for GBK) or utf-16. Save a workbook as CSV first."
            ) from None
        except OSError as error:
            raise NersysError(f"{self.name}: {error}") from None

    @cached_property
    def _head(self) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < _SAMPLE_LINES and size <= MAX_RECORD and (line := self._read_line()):
            lines.append(line)
            size += len(line)
        return lines

    @cached_property
    def sample(self) -> list[str]:
        """The first lines, from which readers recognise their format."""
        return [line.removesuffix("\n") for line in self._head]

    def _raw_lines(self) -> Iterator[str]:
        yield from self._head
        yield from iter(self._read_line, "")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines. Only CR and LF end one."""
        for number, line in enumerate(self._raw_lines(), start=1):
            if len(line) > MAX_RECORD:
                raise NersysError(f"{self.at(number)}: the line is over the limit of {MAX_RECORD:,} characters.")
            yield number, line.removesuffix("\n")

    def text(self) -> str:
        return "".join(self._raw_lines())


def _natural(path: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _expand(fs: pafs.FileSystem, path: str) -> list[str]:
    kind = fs.get_file_info(path).type
    if kind == pafs.FileType.Directory:
        found = [info.path for info in fs.get_file_info(pafs.FileSelector(path, recursive=True)) if info.is_file]
        # Hidden files, and markers such as _SUCCESS, hold no data.
        return [file for file in found if not re.search(r"/[._]", file[len(path.rstrip("/")) :])]
    if kind != pafs.FileType.NotFound:
        return [path]
    if isinstance(fs, pafs.LocalFileSystem):
        return [file for match in glob.glob(path, recursive=True) for file in _expand(fs, match)]
    root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
    return fnmatch.filter(_expand(fs, root), path) if glob.has_magic(path) else []


def find_sources(location: str, options: ReadOptions, labelled: bool) -> Iterator[Source]:
    if location in ("-", "/dev/stdin"):
        yield Source("standard input", None, "", options, labelled)
        return
    fs, path = resolve(location)
    files = sorted(set(_expand(fs, path)), key=_natural)
    if not files:
        raise NersysError(f"{location}: no such file, or no files in it.")
    for file in files:
        yield Source(location if file == path else file, fs, file, options, labelled)
