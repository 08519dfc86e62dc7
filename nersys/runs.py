"""Reading a run folder. `run.json` lists the run's stages with their keys, and so says which work belongs to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from nersys.data.spans import Record
from nersys.errors import NersysError
from nersys.formats.reading import READERS, as_records
from nersys.formats.source import ReadOptions, Source
from nersys.migrations.runs import EarlierSettings, upgrade_marker
from nersys.results import Result
from nersys.storage import Folder

FORMAT = 3
MARKER, CONFIG, SUMMARY, REPORT, MODEL = "run.json", "config.yaml", "summary.json", "report.html", "model"
MANIFEST, STARTED = "manifest.json", "started.json"  # of a stage: written last, and first with its key
ASIDE = "aside"  # holds NAME/KEY for all work that is not, or not yet, the run's
BUDGETS = "budgets.json"  # the settings that each --time-budget came to
OUT_OF_FOLD = "out_of_fold.parquet"


class Switch(TypedDict):
    """A change of plan whose files may not all have been moved yet."""

    config: str
    leaving: list[str]  # the stages of the plan before


class Marker(TypedDict):
    format: int
    task: str
    stages: dict[str, str]
    switch: NotRequired[Switch]
    hardware_preset: NotRequired[str]
    earlier: NotRequired[EarlierSettings]


class Manifest(TypedDict):
    key: str
    parts: NotRequired[dict[str, str]]  # a hash of each field, which tells why a stage must run again
    result: Result


def key_in(folder: Folder) -> str | None:
    key: str | None = folder.read_json(STARTED) if folder.has(STARTED) else None
    return key


@dataclass(frozen=True)
class Run:
    folder: Folder
    marker: Marker

    @classmethod
    def open(cls, folder: Folder) -> Run:
        if not folder.has(MARKER):
            raise NersysError(f"{folder} is not a nersys run: it has no {MARKER}. Give the --out folder of a `fit`.")
        try:
            marker = folder.read_json(MARKER)
            newer = marker["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise NersysError(f"{folder.file(MARKER)} is damaged. Restore it from a copy of the run.") from None
        if newer:
            raise NersysError(f"{folder} has run format {marker['format']}; this nersys reads {FORMAT}. Upgrade it.")
        return cls(folder, upgrade_marker(folder, marker))

    @property
    def task(self) -> str:
        return self.marker["task"]

    def config(self) -> bytes | None:
        """The run's settings, as YAML."""
        if switch := self.marker.get("switch"):
            return switch["config"].encode()
        return self.folder.read(CONFIG) if self.folder.has(CONFIG) else None

    def locate(self, name: str, key: str) -> Folder:
        """Where that version of a stage is, or would be built."""
        usual, aside = self.folder / name, self.folder / ASIDE / name / key
        is_own = self.marker["stages"].get(name) == key and "switch" not in self.marker
        return usual if is_own or key_in(usual) == key else aside

    def finished(self, name: str) -> Folder | None:
        """The folder of one of the run's stages, if that is complete."""
        key = self.marker["stages"].get(name)
        return folder if key and (folder := self.locate(name, key)).has(MANIFEST) else None

    def titles(self, split: str) -> list[Record]:
        """What an extraction run has as "train" or "dev"."""
        if not (data := self.finished("data")):
            return []
        path = data.file(f"{split}.jsonl")
        return as_records(
            READERS["json"].read(Source(path, data.fs, path, ReadOptions(empty_titles="keep"), labelled=True))
        )

    def dev_was_held_out(self) -> bool:
        """Whether the run took its dev titles from the training file."""
        import yaml

        return not yaml.safe_load(self.config() or b"")["data"]["dev"]


def run_folder_at(location: str) -> Folder:
    """The folder there if it is a run, or else the one whose model would be there."""
    folder = Folder.at(location)
    return folder if folder.has(MARKER) else Folder(folder.fs, folder.path.rstrip("/").removesuffix(f"/{MODEL}"))
