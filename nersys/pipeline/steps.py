"""The stages that every task's `fit` has. Each names what it depends on, and asking for one runs those before it."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nersys.cluster.events import Event, listening, open_mailbox
from nersys.cluster.finetuning import RESULT, AnyTask, FoldJob, Setup, StudentJob
from nersys.cluster.labelling import Teachers, label_corpus
from nersys.cluster.launch import run_jobs
from nersys.cluster.resources import Resources, Slot
from nersys.cluster.search import search
from nersys.cluster.study import Study
from nersys.config.loading import override
from nersys.config.schema import EncoderConfig, Finetuning, RunConfig
from nersys.config.space import Space
from nersys.data.corpus import Corpus
from nersys.data.splits import shuffled_ranks
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.pipeline.display import tracking
from nersys.pipeline.folds import fold_jobs
from nersys.pipeline.stages import RunFolder, Stage
from nersys.report.summary import fold_line, search_line
from nersys.storage import Folder


def encoder_of(stage: Stage) -> Pretrained:
    return Pretrained(stage.folder / "encoder")


def corpus_of(stage: Stage) -> Corpus:
    return Corpus(stage.folder / "shards", stage.result["shards"])


class Steps[C: RunConfig](ABC):
    def __init__(self, config: C, inputs: Any, space: Space | None, run: RunFolder, resources: Resources) -> None:
        self.config, self.inputs, self.run, self.resources = config, inputs, run, resources
        self.space, self.say = space, run.display.say
        self.reporter = open_mailbox()

    @staticmethod
    @abstractmethod
    def read(config: Any, scratch: Folder) -> Any:
        """The inputs, read and checked before Ray starts. Their `facts` hold counts and notes."""

    @cached_property
    @abstractmethod
    def base(self) -> Stage:
        """The encoder as published, cut to size, where every worker can read it."""

    @abstractmethod
    def store_data(self) -> Stage: ...

    @cached_property
    @abstractmethod
    def _setup(self) -> Setup: ...

    @cached_property
    @abstractmethod
    def _foundation(self) -> list[str]:
        """The keys of all that a teacher depends on but its recipe."""

    @abstractmethod
    def _combine(self, jobs: Sequence[FoldJob], out: Folder) -> dict[str, Any]:
        """Store the out-of-fold predictions, and score the folds and their ensemble."""

    @abstractmethod
    def finish(self, exported: Stage) -> str:
        """Score the exported model on test. Gives the report."""

    @contextmanager
    def _progress(self, out: Folder, jobs: int = 1) -> Iterator[None]:
        name = out.path.removeprefix(self.run.folder.path).strip("/")
        curves = self.run.folder / "tensorboard" / name
        with tracking(self.run.display, name, jobs, curves) as handle, listening(self.reporter, handle):
            yield

    def _weights(self) -> int:
        """How many a job trains, which decides how many jobs fit in memory."""
        count: int = self.base.result["parameters"]
        return count

    def _slot(self, jobs: int, workers: int = 1) -> Slot:
        return self.resources.share(jobs, self._weights(), workers)

    def _encoder(
        self, name: str, encoder: EncoderConfig, window: int, check: Callable[[Pretrained], object] = bool
    ) -> Stage:
        local = Path(encoder.name)
        files = [(f.name, f.stat().st_size, f.stat().st_mtime) for f in sorted(local.glob("*")) if f.is_file()]
        if self.run.is_done(name, inputs := [encoder, files, window]):
            return self.run.stage(name, inputs, lambda _: {})
        with tempfile.TemporaryDirectory(prefix="nersys-") as copy:  # so that a wrong name replaces nothing
            self.say(f"Loading {encoder.name}")
            with Folder.at(encoder.name).local() if "://" in encoder.name else nullcontext(encoder.name) as source:
                facts = copy_checkpoint(str(source), encoder.layers, window, Folder.at(copy))
            check(Pretrained(Folder.at(copy)))

            def build(out: Folder) -> dict[str, Any]:
                (out / "encoder").upload(copy)
                return facts

            return self.run.stage(name, inputs, build)

    @cached_property
    def tune(self) -> Finetuning:
        """The winning recipe."""
        config, space, setup = self.config, self.space, self._setup
        if space is None:
            return config.train

        def build(out: Folder) -> dict[str, Any]:
            chosen = shuffled_ranks(setup.train, config.seed) < (config.tune.titles or len(setup.train))
            length = {"epochs": config.tune.epochs or config.train.epochs}
            short = override(config, {"train": {**length, "min_steps": int(config.train.min_steps * chosen.mean())}})
            study = Study(space, out, config.seed)
            with self._progress(out, config.tune.trials):
                subset = replace(setup, config=short, train=[setup.train[i] for i in np.flatnonzero(chosen).tolist()])
                search(study, subset, self._slot(config.tune.trials))
            return study.verdict()

        settings = config.tune.model_dump(exclude={"space", "fewest_dev"})
        result = self.run.stage("tune", [*self._foundation, config.train, settings, space.dimensions], build).result
        self.say(f"tune: {search_line(result)}")
        return override(config, result["params"]).train

    @cached_property
    def train(self) -> Stage:
        def build(out: Folder) -> dict[str, Any]:
            jobs = fold_jobs(self._setup, self.tune, out)
            with self._progress(out, len(jobs)):
                pending = [job for job in jobs if not job.out.has(RESULT)]
                for name in {job.name for job in jobs} - {job.name for job in pending}:
                    self.reporter.post(Event(name, 1))
                if pending:
                    run_jobs(pending, self._slot(len(pending), self.config.resources.train_workers), out)
            return self._combine(jobs, out)

        stage = self.run.stage("folds", [*self._foundation, self.tune, self.config.folds], build)
        for i, fold in enumerate(stage.result["folds"]):
            self.say(f"fold-{i}: {fold_line(fold)}")
        return stage

    def _label(self, source: Stage, load: Callable[..., Any], label: Callable[..., Any], *settings: Any) -> Stage:
        """The teachers' soft labels for the shards of `source`."""
        distill, folds = self.config.distill, self.train
        corpus = corpus_of(source).first(distill.titles)
        if not corpus.sizes:
            return Stage(folds.folder, "none", {"shards": {}})

        def build(out: Folder) -> dict[str, Any]:
            teachers = Teachers([folds.folder / f"fold-{i}/network" for i in range(self.config.folds)], load, label)
            with self._progress(out, len(corpus.sizes)):
                label_corpus(teachers, corpus, self._slot(len(corpus.sizes)), out / "shards", self.reporter)
            return {"shards": corpus.sizes}

        inputs = [folds.key, source.key, corpus.sizes, distill.teachers_per_title, *settings]
        return self.run.stage("labels", inputs, build)

    def _student(self, inputs: list[Any], task: Callable[[], AnyTask]) -> Stage:
        def build(out: Folder) -> dict[str, Any]:
            slot = self._slot(1, self.config.resources.train_workers)
            with self._progress(out):
                result: dict[str, Any] = run_jobs([StudentJob(self._setup, task, out)], slot, out)[0]
            return result

        return self.run.stage("student", inputs, build)

    def _export(self, student: Stage, write: Callable[[Folder, Folder], dict[str, Any]]) -> Stage:
        """`write` turns the student's saved network into a model folder, on a worker."""

        def build(out: Folder) -> dict[str, Any]:
            network, slot = student.folder / "network", self.resources.for_export.share(1, 0)
            with self._progress(out):
                result: dict[str, Any] = run_jobs([lambda _: write(network, out)], slot, out)[0]
            return result

        config = self.config
        stage = self.run.stage("export", [student.key, config.export, config.resources.export_accelerator], build)
        for target, graph in stage.result["graphs"].items():
            for refused in graph["refused"]:
                loses = f"{refused['precision']} loses {refused['loss']:.4f} F1"
                self.say(f"export: {loses}, so the {target} graph is {graph['precision']}")
        return stage
