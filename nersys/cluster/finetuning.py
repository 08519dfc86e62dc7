"""A fold and the student, as a worker trains them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from nersys.cluster.corpus import Corpus
from nersys.cluster.events import Reporter
from nersys.cluster.launch import Worker
from nersys.config.schema import Config, Recipe
from nersys.data.batching import Shards
from nersys.data.decoding import Decoder
from nersys.data.spans import Record, SpanTable
from nersys.data.tables import to_table
from nersys.ner.distill import student_shards
from nersys.ner.model import Schema, SpanModel
from nersys.ner.task import SpanTask, gold_shards
from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import device_of, inference
from nersys.training.loop import Trainer

RESULT = "result.json"
_VOCABULARY_TITLES = 100_000


@dataclass(frozen=True)
class Setup:
    """What trials, folds and the student have in common."""

    config: Config
    schema: Schema
    pretrained: Pretrained
    train: list[Record]
    dev: list[Record]
    reporter: Reporter

    def task(
        self,
        worker: Worker,
        recipe: Recipe,
        shards: Callable[[SpanModel], Shards],
        seed: int,
        decoder: Decoder | None = None,
        more_texts: Sequence[str] = (),
    ) -> SpanTask:
        torch.manual_seed(seed)
        texts = [*(record.text for record in self.train), *more_texts]
        model = SpanModel.start(recipe, self.schema, self.pretrained, texts).to(worker.device)
        return SpanTask(model, shards(model), self.dev, decoder or Decoder(self.config.threshold), seed)

    def fit(self, name: str, task: SpanTask, worker: Worker, out: Folder) -> Trainer:
        trainer = task.trainer(worker.dtype, Checkpoints(out / "checkpoints", self.config.resources.checkpoint_minutes))
        for _ in self.reporter.follow(name, trainer):
            pass
        if trainer.rank == 0:
            task.model.save(out / "network")
        return trainer


def outcome(task: SpanTask, trainer: Trainer) -> dict[str, Any]:
    """What a finished model scored, how large it is, and how fast it runs in torch on one core or one GPU."""
    state, on_gpu = trainer.state, device_of(task.model).type == "cuda"
    clock = time.perf_counter if on_gpu else time.process_time  # other folds may be sharing the cores
    with inference(task.model, trainer.engine.dtype):
        started = clock()
        speed = len(task.predict_dev()) / (clock() - started)
    return {
        "f1": max(scores["f1"] for scores in state.history),
        "bytes": sum(parameter.nbytes for parameter in task.model.parameters()),
        "titles_a_second": speed,
        "steps": trainer.steps,
        **vars(state),
    }


@dataclass(frozen=True)
class FoldJob:
    """Trains on all but one fold, then predicts that fold and dev."""

    name: str
    setup: Setup
    recipe: Recipe
    held: list[bool]  # for each training title, whether it is in this fold
    seed: int
    out: Folder

    def __call__(self, worker: Worker) -> None:
        setup = self.setup
        train = [record for record, held in zip(setup.train, self.held, strict=True) if not held]
        task = setup.task(worker, self.recipe, lambda model: gold_shards(model, train), self.seed)
        trainer = setup.fit(self.name, task, worker, self.out)
        if trainer.rank == 0:
            for name, records in (("held_out", itertools.compress(setup.train, self.held)), ("dev", setup.dev)):
                texts = [record.text for record in records]
                with inference(task.model, worker.dtype):
                    spans = task.model.find(texts, floor=0.01)
                self.out.write_table(f"{name}.parquet", to_table(texts, spans, setup.schema.labels))
            self.out.write_json(RESULT, outcome(task, trainer))
            self.out.delete("checkpoints")


@dataclass(frozen=True)
class StudentJob:
    setup: Setup
    decoder: Decoder
    out_of_fold: SpanTable
    soft: Corpus
    out: Folder

    def __call__(self, worker: Worker) -> dict[str, Any]:
        setup, config = self.setup, self.setup.config
        texts = [text for name in self.soft.first(_VOCABULARY_TITLES).sizes for text in self.soft.texts(name)]

        def shards(model: SpanModel) -> Shards:
            return student_shards(
                model, setup.train, self.out_of_fold, self.soft.folder, self.soft.sizes, config.distill
            )

        task = setup.task(worker, config.student, shards, config.seed, self.decoder, texts)
        return outcome(task, setup.fit("student", task, worker, self.out))
