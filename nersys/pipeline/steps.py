"""The stages of `fit`. Each names what it depends on, and asking for one runs those before it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nersys.cluster.corpus import Corpus, build_corpus
from nersys.cluster.events import Event, listening, open_mailbox
from nersys.cluster.finetuning import RESULT, Setup, StudentJob
from nersys.cluster.labelling import label_corpus
from nersys.cluster.launch import Worker, run_jobs
from nersys.cluster.pretraining import PretrainJob
from nersys.cluster.resources import Resources, Slot
from nersys.cluster.search import search
from nersys.cluster.study import Study
from nersys.config.loading import override
from nersys.config.schema import Config, Recipe
from nersys.config.space import Space
from nersys.data.decoding import Decoder
from nersys.data.splits import shuffled_ranks
from nersys.data.tables import from_table
from nersys.deploy.export import export
from nersys.ner.model import SpanModel
from nersys.nn.pretrained import Pretrained, copy_checkpoint
from nersys.pipeline.display import tracking
from nersys.pipeline.folds import OUT_OF_FOLD, combine_folds, fold_jobs
from nersys.pipeline.inputs import Inputs, RawTitles
from nersys.pipeline.stages import RunFolder, Stage, digest
from nersys.report.summary import fold_line, search_line
from nersys.storage import Folder

_EXPORT_TITLES = 2000


def _pretrained(stage: Stage) -> Pretrained:
    return Pretrained(stage.folder / "encoder")


def _corpus(stage: Stage) -> Corpus:
    return Corpus(stage.folder / "shards", stage.result["shards"])


def _export(student: Folder, settings: dict[str, Any], worker: Worker) -> dict[str, Any]:
    return export(SpanModel.load(student), **settings)


class Steps:
    def __init__(
        self, config: Config, inputs: Inputs, space: Space | None, run: RunFolder, resources: Resources
    ) -> None:
        self.config, self.inputs, self.space, self.run, self.resources = config, inputs, space, run, resources
        self.say = run.display.say
        self.reporter = open_mailbox()
        # What every trained span model depends on.
        self.common = digest(
            [inputs.train, inputs.dev, inputs.schema, config.seed, config.threshold, config.resources.precision]
        )

    @contextmanager
    def _progress(self, out: Folder, jobs: int = 1) -> Iterator[None]:
        name = out.path.removeprefix(self.run.folder.path).strip("/")
        curves = self.run.folder / "tensorboard" / name
        with tracking(self.run.display, name, jobs, curves) as handle, listening(self.reporter, handle):
            yield

    def _slot(self, jobs: int, workers: int = 1) -> Slot:
        return self.resources.share(jobs, self.base.result["parameters"], workers)

    @cached_property
    def base(self) -> Stage:
        """The encoder as published, cut to size, where every worker can read it."""
        encoder, local = self.config.encoder, Path(self.config.encoder.name)
        files = [(f.name, f.stat().st_size, f.stat().st_mtime) for f in sorted(local.glob("*")) if f.is_file()]

        name, inputs = "pretrain/base", [encoder, files, self.config.data.window]
        if self.run.is_done(name, inputs):
            return self.run.stage(name, inputs, lambda _: {})
        with tempfile.TemporaryDirectory(prefix="nersys-") as copy:  # so that a wrong name replaces nothing
            self.say(f"Loading {encoder.name}")
            facts = copy_checkpoint(encoder.name, encoder.layers, self.config.data.window, Folder.at(copy))

            def build(out: Folder) -> dict[str, Any]:
                (out / "encoder").upload(copy)
                return facts

            return self.run.stage(name, inputs, build)

    def _shards(self, name: str, raw: RawTitles) -> Stage:
        shard_titles, tokenizer = self.config.data.shard_titles, _pretrained(self.base).tokenizer()

        def build(out: Folder) -> dict[str, Any]:
            with self._progress(out), raw.folder.local() as local:
                (out / "raw").upload(local)
                shards = build_corpus(out / "raw", raw.count, shard_titles, tokenizer, out / "shards")
            out.delete("raw")
            self.say(f"{name}: {sum(shards.values()):,} distinct titles of {raw.count:,}, in {len(shards)} shards")
            return {"shards": shards}

        return self.run.stage(f"pretrain/{name}", [raw.checksum, shard_titles, tokenizer.to_json()], build)

    @cached_property
    def unlabeled(self) -> Stage:
        return self._shards("unlabeled", self.inputs.unlabeled)

    def _phase(self, name: str, start: Stage, corpus: Stage) -> Stage:
        config, phase = self.config, getattr(self.config.pretrain, name)

        def build(out: Folder) -> dict[str, Any]:
            job = PretrainJob(
                name, config, phase, _pretrained(start), _corpus(corpus), self.inputs.held_out, out, self.reporter
            )
            with self._progress(out):
                result: dict[str, Any] = run_jobs([job], self.resources.pretraining(), out, group=True)[0]
            self.say(f"{name}: held-out MLM loss {result['mlm_loss_before']:.3f} -> {result['mlm_loss']:.3f}")
            return result

        masking = config.pretrain.model_dump(exclude={"dapt", "tapt"})
        inputs = [start.key, corpus.key, phase, masking, config.seed, config.resources.precision]
        return self.run.stage(f"pretrain/{name}", inputs, build)

    @cached_property
    def pretrain(self) -> Stage:
        """The last encoder: after TAPT, after DAPT, or as published."""
        stage, inputs = self.base, self.inputs
        if self.config.pretrain.dapt.epochs and inputs.unlabeled.count:
            stage = self._phase("dapt", stage, self.unlabeled)
        if self.config.pretrain.tapt.epochs and inputs.train:
            stage = self._phase("tapt", stage, self._shards("train", inputs.train_texts))
        return stage

    @cached_property
    def _setup(self) -> Setup:
        inputs = self.inputs
        return Setup(self.config, inputs.schema, _pretrained(self.pretrain), inputs.train, inputs.dev, self.reporter)

    @cached_property
    def tune(self) -> Recipe:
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
                subset = replace(setup, config=short, train=[setup.train[i] for i in np.flatnonzero(chosen)])
                search(study, subset, self._slot(config.tune.trials))
            return study.verdict()

        settings = config.tune.model_dump(exclude={"space"})
        result = self.run.stage(
            "tune", [self.pretrain.key, self.common, config.train, settings, space.dimensions], build
        ).result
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
            return combine_folds(self._setup, jobs, out)

        stage = self.run.stage("folds", [self.pretrain.key, self.common, self.tune, self.config.folds], build)
        for i, fold in enumerate(stage.result["folds"]):
            self.say(f"fold-{i}: {fold_line(fold)}")
        return stage

    @cached_property
    def _labels(self) -> Stage:
        distill, folds = self.config.distill, self.train
        if not self.inputs.unlabeled.count:
            return Stage(folds.folder, "none", {"shards": {}})
        corpus = _corpus(self.unlabeled).first(distill.titles)

        def build(out: Folder) -> dict[str, Any]:
            teachers = [folds.folder / f"fold-{i}/network" for i in range(self.config.folds)]
            with self._progress(out, len(corpus.sizes)):
                label_corpus(teachers, corpus, distill, self._slot(len(corpus.sizes)), out / "shards", self.reporter)
            return {"shards": corpus.sizes}

        inputs = [folds.key, self.unlabeled.key, corpus.sizes, distill.teachers_per_title, distill.min_prob]
        return self.run.stage("labels", inputs, build)

    @cached_property
    def distill(self) -> Stage:
        config, folds, labels = self.config, self.train, self._labels

        def build(out: Folder) -> dict[str, Any]:
            _, out_of_fold = from_table(folds.folder.read_table(OUT_OF_FOLD), self.inputs.schema.labels)
            job = StudentJob(self._setup, Decoder(**folds.result["decoder"]), out_of_fold, _corpus(labels), out)
            with self._progress(out):
                result: dict[str, Any] = run_jobs([job], self._slot(1, config.resources.train_workers), out)[0]
            return result

        return self.run.stage("student", [folds.key, labels.key, config.student, config.distill], build)

    @cached_property
    def export(self) -> Stage:
        student = self.distill

        def build(out: Folder) -> dict[str, Any]:
            soft = _corpus(self._labels).first(_EXPORT_TITLES)
            texts = [text for name in soft.sizes for text in soft.texts(name)] + [r.text for r in self.inputs.train]
            settings = {
                "decoder": Decoder(**self.train.result["decoder"]),
                "dev": self.inputs.dev,
                "unlabelled": texts[:_EXPORT_TITLES],
                "max_loss": self.config.export.max_loss,
                "out": out,
            }
            with self._progress(out):
                job = partial(_export, student.folder / "network", settings)
                result: dict[str, Any] = run_jobs([job], self.resources.for_export.share(1, 0), out)[0]
            return result

        stage = self.run.stage(
            "export", [student.key, self.config.export, self.config.resources.export_accelerator], build
        )
        for target, graph in stage.result["graphs"].items():
            for refused in graph["refused"]:
                loses = f"{refused['precision']} loses {refused['loss']:.4f} F1"
                self.say(f"export: {loses}, so the {target} graph is {graph['precision']}")
        return stage
