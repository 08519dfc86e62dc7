"""The run folder under changed plans and interruptions, with stages that only write a file."""

import contextlib
import itertools
from dataclasses import dataclass

import pytest
from pyarrow import fs as pafs

from nersys.errors import NersysError
from nersys.fitting import fit
from nersys.fitting.settings import Settings
from nersys.ner.config import Config
from nersys.pipeline.display import Display
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import Plan, Stage
from nersys.pipeline.store import prune
from nersys.runs import Run
from nersys.storage import Folder


@dataclass(frozen=True)
class Writes(Stage):
    needs_ray = False
    name: Unkeyed[str]
    calls: Unkeyed[list]
    fails: Unkeyed[bool]
    seed: int

    def run(self, context):
        self.calls.append((self.name, self.seed, context.out.has("seed")))
        for folder in (context.out, context.curves):
            folder.write_json("seed", self.seed)
        if self.fails:
            raise KeyboardInterrupt
        return {}


@pytest.fixture(params=["disk", "without renaming"])
def folder(request, tmp_path, monkeypatch):
    """A wrapped filesystem is treated as an object store is: its folders are copied."""
    if request.param == "disk":
        return Folder.at(tmp_path)
    monkeypatch.setattr(Folder, "create", lambda self: self.fs.create_dir(self.path))
    return Folder(pafs.SubTreeFileSystem("/", pafs.LocalFileSystem()), str(tmp_path).lstrip("/"))


@pytest.fixture
def carry_out(folder, monkeypatch):
    def run(seed, fails=None, how=lambda settings: fit.execute(settings, Display())):
        calls = []
        stages = [Writes(name, calls, name == fails, seed * (name != "data")) for name in ("data", "folds", "student")]
        plan = Plan({"counts": {"dev": 0}, "notes": []}, {"train": stages})
        monkeypatch.setattr(fit, "planner", lambda _: contextlib.nullcontext(lambda _: plan))
        with pytest.raises(KeyboardInterrupt) if fails else contextlib.nullcontext():
            result = how(Settings(Config(seed=seed), "", folder, "train", None))
            return result if how is fit.describe else calls

    return run


def seeds(folder):
    """As nersys reads the run."""
    run = Run.open(folder)
    return {int(run.config().split()[1]), *(run.finished(name).read_json("seed") for name in ("folds", "student"))}


def seeds_in_place(folder):
    files = ("folds/seed", "student/seed", "tensorboard/folds/seed")
    return {int(folder.read("config.yaml").split()[1]), *map(folder.read_json, files)}


def test_superseded_work_is_named_set_aside_and_comes_back_free(folder, carry_out, capsys):
    carry_out(1)
    assert "differs" not in capsys.readouterr().err
    assert carry_out(2) == [("folds", 2, False), ("student", 2, False)]
    said = capsys.readouterr().err
    assert all(
        words in said for words in ("seed was 1, and is now 2", "folds, student will be set aside", "Stage 2 of 3")
    )
    assert seeds_in_place(folder) == {2}
    assert carry_out(1) == []
    assert seeds_in_place(folder) == {1}
    assert prune(folder, dry_run=True).keys() == prune(folder).keys() == {"folds", "student"}
    assert (prune(folder), seeds_in_place(folder), len(carry_out(2))) == ({}, {1}, 2)


def test_an_interrupted_second_plan_leaves_the_first_whole_and_resumes(folder, carry_out):
    carry_out(1)
    carry_out(2, fails="student")
    assert seeds(folder) == seeds_in_place(folder) == {1}
    states = [line.split(maxsplit=2)[2] for line in carry_out(2, how=fit.describe)[-3:]]
    assert states == ["done", "done, and comes back from aside", "will resume"]
    assert carry_out(3, how=fit.describe)[-1].endswith("will run again, for a change in its seed")
    assert carry_out(2) == [("student", 2, True)]
    assert seeds_in_place(folder) == {2}


def test_a_crash_at_any_write_leaves_one_run_or_the_other_and_loses_neither(folder, carry_out, monkeypatch):
    def failing(original, allowed):
        def change(self, *arguments):
            if ".leases" not in self.path and next(allowed, None) is None:
                raise OSError("No space left on device")
            original(self, *arguments)

        return change

    carry_out(2), carry_out(1)
    for crash in itertools.count():
        with monkeypatch.context() as patch:
            allowed = iter(range(crash))
            for name in ("write", "delete"):
                patch.setattr(Folder, name, failing(getattr(Folder, name), allowed))
            with contextlib.suppress(OSError):
                carry_out(2)
                break
        assert seeds(folder) in ({1}, {2})
        assert (carry_out(2), seeds_in_place(folder), carry_out(1), seeds_in_place(folder)) == ([], {2}, [], {1})
    assert crash > 5


def test_a_folder_with_the_users_own_files_is_not_taken_over(folder, carry_out):
    folder.write("data/mine.txt", b"")
    with pytest.raises(NersysError, match="would replace its data"):
        carry_out(1)
