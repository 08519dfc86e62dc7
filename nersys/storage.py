"""A folder on any pyarrow filesystem. All of a run's I/O goes through it."""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
import pyarrow as pa
from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.errors import redact as redact

if TYPE_CHECKING:
    from _typeshed import StrPath


_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE


def resolve(location: StrPath) -> tuple[pafs.FileSystem, str]:
    """The filesystem and path of a local path or a URI such as `s3://bucket/key`."""
    location = os.fspath(location)
    if "://" not in location:
        return pafs.LocalFileSystem(), Path(location).expanduser().absolute().as_posix()
    try:
        filesystem, path = pafs.FileSystem.from_uri(location)
    except (pa.ArrowException, OSError) as error:
        raise NersysError(f"{location}: {error}") from None
    return filesystem, path


def inside(location: str, name: str) -> str:
    """The location of `name` in a folder. A URI keeps its options."""
    folder, mark, options = location.partition("?") if "://" in location else (resolve(location)[1], "", "")
    return f"{folder.rstrip('/')}/{name}{mark}{options}"


@dataclass(frozen=True)
class Folder:
    fs: pafs.FileSystem
    path: str

    @classmethod
    def at(cls, location: StrPath | Folder) -> Folder:
        return location if isinstance(location, Folder) else cls(*resolve(location))

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.fs, self.file(name))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.fs.type_name.replace('gcs', 'gs')}://{self.path}"

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, pafs.LocalFileSystem)

    def file(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def create(self) -> None:
        if self.is_local:  # object stores have no folders to make
            self.fs.create_dir(self.path)

    def has(self, name: str) -> bool:
        return bool(self.fs.get_file_info(self.file(name)).type != pafs.FileType.NotFound)

    def size(self, name: str) -> int | None:
        size: int | None = self.fs.get_file_info(self.file(name)).size
        return size

    def names(self) -> list[str]:
        """On GCS, pyarrow lists a folder only if it has a marker, so there the names come from the files within."""
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=self.fs.type_name == "gcs")
        infos = self.fs.get_file_info(selector)
        if selector.recursive:
            return sorted({posixpath.relpath(info.path, self.path).partition("/")[0] for info in infos})
        return sorted(info.base_name for info in infos)

    def read(self, name: str) -> bytes:
        with self.fs.open_input_file(self.file(name)) as file:
            content: bytes = file.read()
        return content

    def write(self, name: str, content: bytes) -> None:
        """Replace a file whole or not at all. Object stores do that by themselves; a local disk needs a move."""
        path = self.file(name)
        Folder(self.fs, posixpath.dirname(path)).create()
        try:
            with self.fs.open_output_stream(f"{path}.part" if self.is_local else path, compression=None) as file:
                file.write(content)
        except OSError as error:
            if self.is_local:
                self.delete(f"{name}.part")
            raise OSError(f"Cannot write {self}/{name}: {error}") from None
        if self.is_local:
            self.fs.move(f"{path}.part", path)

    def read_json(self, name: str) -> Any:
        return orjson.loads(self.read(name))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, orjson.dumps(value, option=_JSON_OPTIONS))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        import pyarrow.parquet as pq

        return pq.ParquetFile(pa.BufferReader(self.read(name))).read(columns)

    def write_table(self, name: str, table: pa.Table) -> None:
        import pyarrow.parquet as pq

        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, compression="zstd")
        self.write(name, buffer.getvalue())

    def delete(self, name: str) -> None:
        """Delete a file or a folder, if it is there."""
        kind = self.fs.get_file_info(self.file(name)).type
        if kind == pafs.FileType.Directory:
            with suppress(FileNotFoundError):  # on GCS, pyarrow deletes the files and then misses the folder's marker
                self.fs.delete_dir(self.file(name))
        elif kind != pafs.FileType.NotFound:
            self.fs.delete_file(self.file(name))

    def upload(self, local: StrPath) -> None:
        """Copy the content of a local folder into this one."""
        for file in sorted(Path(local).rglob("*")):
            if file.is_file():
                self.write(file.relative_to(local).as_posix(), file.read_bytes())

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A local folder for libraries that write only to disk; what it holds at the end is copied here."""
        with tempfile.TemporaryDirectory(prefix="nersys-") as local:
            yield Path(local)
            self.upload(local)

    @contextmanager
    def local(self) -> Iterator[Path]:
        """This folder on the local disk, for libraries that read only from there."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="nersys-") as local:
            for info in self.fs.get_file_info(pafs.FileSelector(self.path, recursive=True)):
                if info.is_file:  # one by one, since pyarrow's own copy needs a marker for each folder
                    name = posixpath.relpath(info.path, self.path)
                    Folder.at(local).write(name, self.read(name))
            yield Path(local)
