"""What is in a run folder, for the stages that write it and for the commands that only read it."""

from __future__ import annotations

from nersys.data.spans import Record
from nersys.errors import NersysError
from nersys.formats.jsonl import read_json
from nersys.formats.reading import as_records
from nersys.formats.source import ReadOptions, Source
from nersys.storage import Folder

FORMAT = 2
MARKER, MANIFEST, CONFIG, SUMMARY = "run.json", "manifest.json", "config.yaml", "summary.json"
OUT_OF_FOLD = "out_of_fold.parquet"


def task_of(folder: Folder) -> str:
    if not folder.has(MARKER):
        raise NersysError(f"{folder} is not a nersys run: it has no {MARKER}. Give the --out folder of a `fit`.")
    marker = folder.read_json(MARKER)
    if not isinstance(found := marker.get("format"), int) or found > FORMAT:
        raise NersysError(f"{folder} has run format {found}; this nersys reads {FORMAT}. Upgrade it.")
    task: str = marker.get("task", "ner")  # format 1 had no other
    return task


def run_at(location: str) -> Folder:
    """The run there, or the one whose model is there."""
    folder = Folder.at(location)
    return folder if folder.has(MARKER) else Folder(folder.fs, folder.path.rstrip("/").removesuffix("/model"))


def dev_was_held_out(run: Folder) -> bool:
    """Whether the run took its dev titles from the training file."""
    import yaml

    return not yaml.safe_load(run.read(CONFIG))["data"]["dev"]


def titles_of(run: Folder, split: str) -> list[Record]:
    """What an extraction run had as "train" or "dev"."""
    path = run.file(f"data/{split}.jsonl")
    return as_records(read_json(Source(path, run.fs, path, ReadOptions(), labelled=True)))
