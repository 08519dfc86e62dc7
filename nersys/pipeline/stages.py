"""The run folder, and the rule by which a stage is skipped, resumed or run afresh."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

from nersys.errors import NersysError
from nersys.pipeline.display import Display
from nersys.runs import CONFIG, FORMAT, MANIFEST, MARKER, SUMMARY, task_of
from nersys.storage import Folder

_STARTED = "started.json"
_OWNED = {CONFIG, "data", "pretrain", "tune", "folds", "labels", "student", "export", "model", "test", "tensorboard"}
_COMMANDS = {"ner": "nersys fit", "link": "nersys link fit"}


def digest(value: Any) -> str:
    def plain(other: Any) -> Any:
        return list(other) if isinstance(other, tuple) else other.identity()

    return hashlib.sha256(orjson.dumps(value, default=plain, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


@dataclass(frozen=True)
class Stage:
    """A finished stage. Those that use it put its `key` among their own inputs."""

    folder: Folder
    key: str
    result: dict[str, Any]


def check_run_folder(folder: Folder, task: str) -> None:
    """Refuse a folder where a run would replace something that it did not write."""
    if folder.has(MARKER):
        if (other := task_of(folder)) != task:
            raise NersysError(f"{folder} is a run of `{_COMMANDS[other]}`, not of `{_COMMANDS[task]}`.")
    elif clashes := (_OWNED | {SUMMARY, "report.html", "clean", "encoders"}) & set(folder.names()):
        raise NersysError(
            f"{folder} is not a nersys run, and a run would replace its {min(clashes)}. Choose another --out."
        )


class RunFolder:
    def __init__(self, folder: Folder, task: str, display: Display) -> None:
        self.folder, self.display = folder, display
        self.results: dict[str, dict[str, Any]] = {}
        check_run_folder(folder, task)
        folder.write_json(MARKER, {"format": FORMAT, "task": task})

    def is_done(self, name: str, inputs: Any) -> bool:
        folder = self.folder / name
        return folder.has(MANIFEST) and folder.read_json(MANIFEST)["key"] == digest(inputs)

    def stage(self, name: str, inputs: Any, build: Callable[[Folder], dict[str, Any]]) -> Stage:
        """Run `build` unless the stage has finished with these inputs. It keeps the files of an interrupted attempt."""
        folder, key = self.folder / name, digest(inputs)
        if self.is_done(name, inputs):
            self.display.say(f"{name}: up to date")
        else:
            if not folder.has(_STARTED) or folder.read_json(_STARTED) != key:
                for stale in (f"{name}/{MANIFEST}", f"{name}/{_STARTED}", name, f"tensorboard/{name}"):
                    self.folder.delete(stale)
                folder.write_json(_STARTED, key)
            started = time.monotonic()
            result = build(folder)
            folder.write_json(MANIFEST, {"key": key, "result": {**result, "seconds": time.monotonic() - started}})
            folder.delete("checkpoints")
        self.results[name] = folder.read_json(MANIFEST)["result"]
        return Stage(folder, key, self.results[name])
