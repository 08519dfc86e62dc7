"""Changing a run folder without losing work: a new plan is built aside, and then takes the old one's place."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.inference.bundle import DESCRIPTION, publish
from nersys.pipeline.keys import digest
from nersys.pipeline.lock import exclusive
from nersys.runs import (
    ASIDE,
    BUDGETS,
    CONFIG,
    FORMAT,
    MARKER,
    MODEL,
    REPORT,
    STARTED,
    SUMMARY,
    Marker,
    Run,
    Switch,
    key_in,
)
from nersys.storage import Folder

CURVES = "tensorboard"
_COMMANDS = {"ner": "nersys fit", "link": "nersys link fit"}


def open_or_new(folder: Folder, task: str) -> Run:
    """Writes nothing."""
    if not folder.has(MARKER):
        return Run(folder, {"format": FORMAT, "task": task, "stages": {}})
    if (run := Run.open(folder)).task != task:
        raise NersysError(f"{folder} is a run of `{_COMMANDS[run.task]}`, not of `{_COMMANDS[task]}`.")
    return run


def refuse_others_files(run: Run, stages: list[str]) -> None:
    """A run replaces nothing that it did not write."""
    folder = run.folder
    if not folder.has(MARKER):
        owned = {BUDGETS, CONFIG, MODEL, REPORT, SUMMARY, ASIDE, CURVES, *(name.partition("/")[0] for name in stages)}
        if clashes := owned & set(folder.names()):
            raise NersysError(
                f"{folder} is not a nersys run, and a run would replace its {min(clashes)}. Choose another --out."
            )
    for name in (name for name in stages if name not in run.marker["stages"] and "switch" not in run.marker):
        if folder.has(name) and not key_in(folder / name):
            raise NersysError(f"The run needs the name {folder / name}, which holds something else. Move that away.")


def _files(folder: Folder) -> list[pafs.FileInfo]:
    return [info for info in folder.fs.get_file_info(pafs.FileSelector(folder.path, True, True)) if info.is_file]


def move(run: Folder, source: str, target: str) -> None:
    """An object store must copy. A copy counts while it has its key, which comes last and goes first."""
    if not (files := _files(run / source)):
        return
    run.delete(target)
    if run.is_local:
        (run / posixpath.dirname(target)).create()
        run.fs.move(run.file(source), run.file(target))
        return
    for file in sorted(files, key=lambda file: file.base_name == STARTED):
        name = target + file.path.removeprefix(run.file(source))
        (run / posixpath.dirname(name)).create()
        run.fs.copy_file(file.path, run.file(name))
    run.delete(f"{source}/{STARTED}")
    run.delete(source)


def _put_in_place(run: Folder, name: str, key: str | None) -> None:
    if (found := key_in(run / name)) and found != key:
        move(run, f"{CURVES}/{name}", f"{name}/{CURVES}")
        move(run, name, f"{ASIDE}/{name}/{found}")
    if key and found != key and key_in(run / ASIDE / name / key):
        move(run, f"{ASIDE}/{name}/{key}", name)
    move(run, f"{name}/{CURVES}", f"{CURVES}/{name}")


def _publish(run: Run) -> Folder | None:
    """Gives the folder to which an earlier model went."""
    folder, earlier = run.folder, None
    if exported := run.finished("export"):
        model = folder / MODEL
        if model.has(DESCRIPTION) and (description := model.read(DESCRIPTION)) != exported.read(DESCRIPTION):
            earlier = folder / ASIDE / MODEL / digest(description.hex())
            with model.local() as local:
                earlier.upload(local)
        publish(exported, model)
    if report := run.finished("report"):
        for name in (REPORT, SUMMARY):
            folder.write(name, report.read(name))
    return earlier


def finish_switch(run: Run) -> tuple[Run, Folder | None]:
    """Move the files to where `run.json` says that they belong. Any part of this may have been done already."""
    if not (change := run.marker.get("switch")):
        return run, None
    for name in dict.fromkeys([*change["leaving"], *run.marker["stages"]]):
        _put_in_place(run.folder, name, run.marker["stages"].get(name))
    run.folder.write(CONFIG, change["config"].encode())
    earlier, marker = _publish(run), run.marker.copy()
    del marker["switch"]
    run.folder.write_json(MARKER, marker)
    return replace(run, marker=marker), earlier


def switch(run: Run, stages: dict[str, str], config: str) -> tuple[Run, Folder | None]:
    """Make these stages and settings the run's, in one write. Also gives where an earlier model was set aside."""
    change: Switch = {"config": config, "leaving": list(run.marker["stages"])}
    marker: Marker = {**run.marker, "stages": stages, "switch": change}
    run.folder.write_json(MARKER, marker)
    try:
        return finish_switch(Run(run.folder, marker))
    except KeyboardInterrupt:
        finish_switch(Run(run.folder, marker))
        raise


def prune(folder: Folder, dry_run: bool = False) -> dict[str, int]:
    """Delete all that was set aside. Gives its bytes, by the run's folder that it came from."""
    Run.open(folder)
    with exclusive(folder):
        finish_switch(Run.open(folder))
        sizes: dict[str, int] = {}
        for file in _files(folder / ASIDE):
            name = file.path.removeprefix(folder.file(ASIDE)).split("/")[1]
            sizes[name] = sizes.get(name, 0) + file.size
        if not dry_run:
            folder.delete(ASIDE)
    return dict(sorted(sizes.items()))
