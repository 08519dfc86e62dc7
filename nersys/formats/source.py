"""Where input comes from (a file, a folder, a glob, a zip, a URI or standard input), and the rows that it gives."""

from __future__ import annotations

import codecs
import fnmatch
import glob
import io
import itertools
import lzma
import posixpath
import re
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any, NamedTuple

import pyarrow as pa
from pyarrow import fs as pafs

from nersys.data.spans import Record, Span
from nersys.data.tokenizer import SURROGATE
from nersys.errors import NersysError
from nersys.formats.options import ReadOptions
from nersys.storage import resolve

MAX_TITLE = 100_000
MAX_RECORD = 16_000_000
# A compressed file may expand to the larger of a size and a multiple of its own. Labelled files are held in memory.
MAX_EXPANDED, MAX_EXPANSION, MAX_EXPANDED_LABELLED = 64_000_000, 100, 512_000_000
PARTIAL = "partial"  # the field that is true where a title may hold entities beyond its labels
WHOLE_FOR = "whole_for"  # the field that lists the types of which a partial title holds no more
HALF_A_PAIR = "holds half of a UTF-16 pair, as when an emoji is cut in two"
_SAMPLE_LINES = 200
_BYTES_AT_ONCE = 1 << 16
_CHARACTERS_A_ROW = 64  # a chunk of long titles ends early
_UNPACKING_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
# Hidden files, markers such as _SUCCESS, Excel's lock files, and what describes a data set or configures brat.
_NOT_DATA = re.compile(r"/([._]|~\$)|/((readme|license)(\.\w+)?|dataset_infos?\.json|\w+\.conf)$", re.IGNORECASE)
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook. Give its path, with a name that ends in .zip or .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it, or give it a name that ends in .gz",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password. Save it as .xlsx, without a password",
    b"PAR1\x15": "a Parquet file. Give its path",
    b"Rar!\x1a": "a RAR archive. Unpack it",
    b"7z\xbc\xaf": "a 7z archive. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"%PDF-": "a PDF document. Export its titles as text or as a table",
    b"\xff\xff\xff\xff": "an Arrow file. Save the data set with its `to_parquet`",
    b"ARROW1\0": "an Arrow file. Save the table as Parquet",
}


class NoLabels(NersysError):
    """Labels were needed, and the file shows no sign of any."""


class Header(NamedTuple):
    """The user's columns, in their order."""

    names: tuple[str, ...]  # as the file has them, so they may repeat or be empty
    keys: tuple[str | None, ...]  # where `Row.columns` has each. None stands for the title

    def cells(self, row: Row) -> list[Any]:
        return [row.text if key is None else row.columns.get(key) for key in self.keys]


class Row(NamedTuple):
    text: str
    spans: tuple[Span, ...] = ()
    columns: Mapping[str, Any] = {}  # the row's other fields
    types: pa.Schema | None = None  # their types, where the file states them
    header: Header | None = None  # where the file names its fields
    place: str = ""  # the file and line, for messages

    @classmethod
    def of(cls, record: Record, **columns: Any) -> Row:
        """The row that reads back as `record`, with further columns."""
        marks = {PARTIAL: record.partial, WHOLE_FOR: list(record.whole_for)}
        return cls(record.text, record.spans, columns | {name: mark for name, mark in marks.items() if mark})

    @property
    def partial(self) -> bool:
        return PARTIAL in self.columns and str(self.columns[PARTIAL]).strip().lower() in ("true", "1")

    def record(self) -> Record:
        if not self.partial:
            return Record(self.text, self.spans)
        return Record(self.text, self.spans, True, tuple(self.columns.get(WHOLE_FOR) or ()))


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


def peek[T](items: Iterable[T], count: int) -> tuple[list[T], Iterator[T]]:
    """The first items, and all of them. A list is in memory anyway, so it is seen whole."""
    if isinstance(items, list):
        return items, iter(items)
    rest = iter(items)
    first = list(itertools.islice(rest, count))
    return first, itertools.chain(first, rest)


def check_title(text: str, place: str) -> str:
    if len(text) > MAX_TITLE:
        raise NersysError(f"{place}: a title of {len(text):,} characters is over the limit of {MAX_TITLE:,}. Split it.")
    return text


def split_lines(text: str) -> list[str]:
    """Only CR and LF end a line."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\n").split("\n") if text else []


@dataclass
class Source:
    """One file, read once from start to end."""

    name: str
    fs: pafs.FileSystem | None  # None for standard input
    path: str
    options: ReadOptions
    labelled: bool  # whether the caller needs its labels
    archive: zipfile.ZipFile | None = None  # the zip in which `path` is
    notes: Counter[str] = field(default_factory=Counter)  # what reading repaired or skipped, with counts
    # What reading found out.
    title_field: str | None = None
    label_fields: tuple[str, ...] = ()
    tool: str | None = None  # the annotation tool or data set whose shape the records have
    vouches_for_empty: bool = True  # false if a title without entities may be one that nobody has labelled

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path.lower().removesuffix(".gz"))[1]

    def at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def beside(self, name: str) -> Source | None:
        """The file of that name in the same folder, if there is one."""
        path = posixpath.join(posixpath.dirname(self.path), name)
        if not (path in self.archive.NameToInfo if self.archive else self.fs and self.fs.get_file_info(path).is_file):
            return None
        return replace(self, name=self.name.removesuffix(posixpath.basename(self.path)) + name, path=path)

    def check_expansion(self, size: int, packed: int) -> None:
        limit = max(MAX_EXPANDED, MAX_EXPANSION * packed)
        if size > (limit := min(limit, MAX_EXPANDED_LABELLED) if self.labelled else limit):
            raise NersysError(
                f"{self.name} expands to more than the limit of {limit // 10**6:,} MB for a compressed file "
                "of its size. If it really is that large, unpack it first."
            )

    def seekable(self) -> IO[bytes]:
        """The file for readers that jump about in it."""
        if self.fs is None:
            raise NersysError("Parquet files and workbooks cannot be read from standard input. Give the file's path.")
        if self.archive or self.path.endswith(".gz"):
            return io.BytesIO(b"".join([self.opening, *self._bytes]))
        file: IO[bytes] = self.fs.open_input_file(self.path)
        return file

    def open_zip(self) -> zipfile.ZipFile:
        try:
            archive = zipfile.ZipFile(file := self.seekable())
        except _UNPACKING_ERRORS as error:
            raise NersysError(f"{self.name} is a damaged or unfinished zip archive or workbook ({error}).") from None
        self.check_expansion(sum(member.file_size for member in archive.infolist()), file.seek(0, io.SEEK_END))
        return archive

    @cached_property
    def _bytes(self) -> Iterator[bytes]:
        size = 0
        try:
            if self.archive:
                stream = self.archive.open(self.path)
            else:
                stream = self.fs.open_input_stream(self.path) if self.fs else sys.stdin.buffer
            packed = self.fs and isinstance(stream, pa.CompressedInputStream) and self.fs.get_file_info(self.path).size
            while piece := stream.read(_BYTES_AT_ONCE):
                if packed:
                    self.check_expansion(size := size + len(piece), packed)
                yield piece
        except _UNPACKING_ERRORS as error:
            raise NersysError(f"{self.name}: {error}") from None

    @cached_property
    def opening(self) -> bytes:
        """The first bytes, by which a binary format is known."""
        return next(self._bytes, b"")

    def refuse_other_binary(self) -> None:
        if kind := next((kind for mark, kind in _NOT_TEXT.items() if self.opening.startswith(mark)), None):
            raise NersysError(f"{self.name} is {kind}.")
        if self.opening[257:262] == b"ustar":
            raise NersysError(f"{self.name} is a tar archive. Unpack it.")

    @cached_property
    def _text(self) -> Iterator[str]:
        self.refuse_other_binary()
        encoding = self.options.encoding
        try:
            b" ".decode(encoding, "ignore")  # refuses codecs that do not give text
            name = codecs.lookup(encoding).name
            pieces = itertools.chain([self.opening], self._bytes)
            # Halves of UTF-16 pairs pass here, so that readers can join or name them.
            yield from codecs.iterdecode(pieces, "utf-8-sig" if name == "utf-8" else name, "surrogatepass")
        except LookupError:
            raise NersysError(f"--encoding: {encoding!r} is unknown. Try utf-8, gb18030 or utf-16.") from None
        except UnicodeError:
            raise NersysError(
                f"{self.name} is not {encoding} text. Name its encoding with --encoding, "
                "such as gb18030 (for GBK) or utf-16."
            ) from None

    @cached_property
    def head(self) -> str:
        """The start of the text, from which readers recognise their format."""
        pieces, lines, size = [], 0, 0
        while lines <= _SAMPLE_LINES and size <= MAX_RECORD and (piece := next(self._text, "")):
            pieces.append(piece)
            lines, size = lines + max(piece.count("\n"), piece.count("\r")), size + len(piece)
        return "".join(pieces)

    @cached_property
    def sample(self) -> list[str]:
        """The first lines."""
        return split_lines(self.head)[:_SAMPLE_LINES]

    def pieces(self) -> Iterator[str]:
        """The text, cut anywhere."""
        return itertools.chain([self.head], self._text)

    def blocks(self, halves: bool = False) -> Iterator[tuple[int, str]]:
        """The text in blocks of whole lines, each with the number of its first. `halves` of UTF-16 pairs may pass."""
        number, rest = 1, ""
        for piece in itertools.chain(self.pieces(), [None]):
            if piece is None:
                block = rest
            else:
                # A CR at the very end may be half of a CRLF.
                cut = max(piece.rfind("\n"), piece.rfind("\r", 0, -1)) + 1
                block, rest = (rest + piece[:cut], piece[cut:]) if cut else ("", rest + piece)
            if len(block) + len(rest) > MAX_RECORD:
                for at, line in enumerate(split_lines(block + rest), start=number):
                    if len(line) > MAX_RECORD:
                        raise NersysError(f"{self.at(at)}: the line is over the limit of {MAX_RECORD:,} characters.")
            if not halves and (half := SURROGATE.search(block)):
                raise NersysError(f"{self.at(number + len(split_lines(block[: half.end()])) - 1)}: it {HALF_A_PAIR}.")
            if block:
                yield number, block
                number += block.count("\n") + (block.count("\r") - block.count("\r\n") if "\r" in block else 0)

    def lines(self) -> Iterator[tuple[int, str]]:
        for number, block in self.blocks():
            yield from enumerate(split_lines(block), start=number)


def _natural(path: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _holding_data(files: list[str], folder: str) -> list[str]:
    return [file for file in files if not _NOT_DATA.search(file[len(folder.rstrip("/")) :])]


def _expand(fs: pafs.FileSystem, path: str) -> list[str]:
    kind = fs.get_file_info(path).type
    if kind == pafs.FileType.Directory:
        found = [info.path for info in fs.get_file_info(pafs.FileSelector(path, recursive=True)) if info.is_file]
        return _holding_data(found, path)
    if kind != pafs.FileType.NotFound:
        return [path]
    if isinstance(fs, pafs.LocalFileSystem):
        return [file for match in glob.glob(path, recursive=True) for file in _expand(fs, match)]
    root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
    return fnmatch.filter(_expand(fs, root), path) if glob.has_magic(path) else []


def _unzipped(source: Source) -> Iterator[Source]:
    """The files in a zip archive, or else the file itself."""
    if source.suffix in (".xlsx", ".xlsm") or not source.opening.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield source
        return
    archive = source.open_zip()
    if "xl/workbook.xml" in archive.NameToInfo:
        yield replace(source)
        return
    if {"[Content_Types].xml", "mimetype"} & archive.NameToInfo.keys():
        raise NersysError(f"{source.name} is an office document, but not an .xlsx workbook. Save it as .xlsx or CSV.")
    if not (members := _holding_data([f"/{name}" for name in archive.namelist() if not name.endswith("/")], "")):
        raise NersysError(f"{source.name}: the zip archive holds no files.")
    for member in sorted(members, key=_natural):
        yield replace(source, name=source.name + member, path=member[1:], archive=archive, notes=Counter())


def find_sources(location: str, options: ReadOptions, labelled: bool) -> Iterator[Source]:
    if location in ("-", "/dev/stdin"):
        yield Source("standard input", None, "", options, labelled)
        return
    fs, path = resolve(location)
    files = sorted(set(_expand(fs, path)), key=_natural)
    if not files:
        raise NersysError(f"{location}: no such file, or no files in it.")
    for file in files:
        yield from _unzipped(Source(location if file == path else file, fs, file, options, labelled))
