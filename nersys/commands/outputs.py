"""The guard that keeps a command from writing over, or into, what it, its run or its model reads."""

from __future__ import annotations

import fnmatch
import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pyarrow import fs as pafs

from nersys.commands.declaring import each_path
from nersys.errors import NersysError
from nersys.formats.source import ReadOptions, find_sources
from nersys.inference.bundle import read_description
from nersys.runs import ASIDE, CONFIG, MARKER, MODEL, SUMMARY, Run
from nersys.storage import Folder

_STANDARD_INPUT = ("-", "/dev/stdin")
_FILE_SETTINGS = {
    "data": ("train", "dev", "test", "unlabeled", "additions", "dictionaries"),
    "kb": ("files", "synonyms", "hypernyms"),
}


@dataclass(frozen=True)
class _Place:
    """A location with its links resolved."""

    fs: pafs.FileSystem
    path: PurePosixPath

    @classmethod
    def at(cls, location: str) -> _Place:
        folder = Folder.at(location)
        return cls(folder.fs, PurePosixPath(os.path.realpath(folder.path) if folder.is_local else folder.path))

    @property
    def folder(self) -> Folder:
        return Folder(self.fs, str(self.path))

    def parents(self) -> list[_Place]:
        return [_Place(self.fs, parent) for parent in self.path.parents if parent.name]

    def parts_within(self, other: _Place) -> tuple[str, ...] | None:
        """The names that lead from `other` to this place, if it is `other` or inside it."""
        inside = self.fs.type_name == other.fs.type_name and self.path.is_relative_to(other.path)
        return self.path.relative_to(other.path).parts if inside else None

    def is_model(self) -> bool:
        with suppress(NersysError, OSError):
            return bool(read_description(self.folder))
        return False

    def as_run(self) -> Run | None:
        with suppress(NersysError, OSError):  # the folders above a user's own may be closed to them
            return Run.open(self.folder)
        return None


def files_in_settings(settings: Mapping[str, Any]) -> list[str]:
    """The data files that a run's settings name."""
    named = (settings.get(section, {}).get(key) for section, keys in _FILE_SETTINGS.items() for key in keys)
    return [path for path in each_path(named) if path not in _STANDARD_INPUT]


def _training_files(place: _Place) -> list[str]:
    """Those of the run at `place`, or of the run whose model is there."""
    for folder in (place, *place.parents()[: place.path.name == MODEL]):
        if (run := folder.as_run()) and (config := run.config()):
            import yaml

            return files_in_settings(yaml.load(config, yaml.CSafeLoader))
    return []


def _owner(target: _Place) -> _Place | None:
    """The model or the run whose own files `target` is among."""
    parents = target.parents()
    if parents and parents[0].is_model():
        return parents[0]
    for entry, folder in zip([target, *parents], parents, strict=False):
        if run := folder.as_run():  # the rest of its folder is the user's, for reviews and reports
            stages = (name.partition("/")[0] for name in run.marker["stages"])
            if entry.path.name in (MARKER, CONFIG, SUMMARY, MODEL, ASIDE, *stages):
                return folder
    return None


def _is_listed(parts: Sequence[str] | None) -> bool:
    """Whether a reader that is given a folder takes the file that these names lead to."""
    return parts is not None and not any(part.startswith((".", "_")) for part in parts)


def _would_read(source: _Place, target: _Place) -> bool:
    if source.fs.type_name != target.fs.type_name:
        return False
    if _is_listed(target.parts_within(source)):
        return True
    if not glob.has_magic(pattern := str(source.path)):
        return False
    if not source.folder.is_local:
        return fnmatch.fnmatchcase(str(target.path), pattern)
    matches = (place for place in (target, *target.parents()) if place.path.full_match(pattern))
    return any(_is_listed(target.parts_within(match)) for match in matches)


def _identities(location: str) -> Iterator[os.stat_result]:
    """What tells the local files at `location` from all others, whatever links lead to them."""
    with suppress(NersysError, OSError):  # reading reports a missing input
        if location in _STANDARD_INPUT:
            yield os.fstat(sys.stdin.fileno())
        elif "://" not in location:
            yield from (os.stat(source.path) for source in find_sources(location, ReadOptions(), labelled=False))


def _conflict(target: _Place, holds: Sequence[str], location: str) -> str | None:
    """What is wrong with writing `target`, as a phrase that the input's name completes."""
    source = None if location in _STANDARD_INPUT else _Place.at(location)
    if source and source.as_run():
        return None  # `_owner` knows which parts of a run are its own
    if target.folder.is_local and os.path.isfile(target.path):
        existing = os.stat(target.path)
        if any(os.path.samestat(existing, found) for found in _identities(location)):
            return "would replace"
    if source is None:
        return None
    written = [target, *(_Place(target.fs, target.path / name) for name in holds)]
    if any(_would_read(source, place) for place in written):
        return "would replace" if source == target else "would become part of"
    if holds and source.parts_within(target) and (not target.as_run() or _owner(source) == target):
        return "would hold, and could replace,"
    return None


def protect_inputs(out: str, inputs: Iterable[str], holds: Sequence[str] = ()) -> None:
    """Refuse an output that is, or would become, one of `inputs`, a file of their runs, or part of a model or a run.

    `out` is a folder if `holds` gives examples of the files that will be written in it.
    """
    if out == "-":
        return
    target = _Place.at(out)
    if owner := _owner(target):
        kind = "model" if owner.is_model() else "run"
        raise NersysError(f"{out} would be among the files of the {kind} {owner.folder}. Write somewhere else.")
    for location in inputs:
        names = {location: "standard input" if location in _STANDARD_INPUT else f"the input {location}"}
        if location not in _STANDARD_INPUT:
            trained_on = _training_files(_Place.at(location))
            names |= {file: f"{file}, which {location} was trained on" for file in trained_on if _near(file, out)}
        for source, name in names.items():
            if problem := _conflict(target, holds, source):
                raise NersysError(f"The output {out} {problem} {name}. Write somewhere else.")


def _near(first: str, second: str) -> bool:
    """Whether both are local, or in one kind of store. A run's old bucket is not contacted for a local output."""
    return first.rpartition("://")[0] == second.rpartition("://")[0]
