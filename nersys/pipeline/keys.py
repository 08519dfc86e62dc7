"""Cache keys. They hash content and settings, and never paths, times or the wording of a message."""

from __future__ import annotations

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import orjson

from nersys.storage import Folder

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_CHECKPOINT_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin")


# Declares a field that is no part of the key: a name, a path, or data for which a checksum stands.
type Unkeyed[T] = T


def keyed_fields(value: Any) -> dict[str, object]:
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if not str(field.type).startswith("Unkeyed[")}


def _plain(value: Any) -> object:
    if isinstance(value, tuple):
        return list(value)
    return value.identity() if hasattr(value, "identity") else keyed_fields(value)


def digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, default=_plain, option=_OPTIONS)).hexdigest()[:24]


def checkpoint_identity(name: str) -> str:
    """A hub model's name, or the content of a folder's checkpoint files."""
    if "://" not in name and not Path(name).is_dir():
        return name
    folder, hashes = Folder.at(name), {}
    for file in folder.names():
        if file.endswith(_CHECKPOINT_SUFFIXES):
            with folder.fs.open_input_file(folder.file(file)) as content:
                hashes[file] = hashlib.file_digest(content, "sha256").hexdigest()
    return digest(hashes)
