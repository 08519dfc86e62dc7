"""A teacher and the student, as a worker trains them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from nersys.cluster.events import Reporter
from nersys.cluster.worker import Worker
from nersys.config.schema import Finetuning
from nersys.nn.pretrained import Pretrained
from nersys.results import TrainingResult
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import device_of, inference
from nersys.training.loop import Trainer
from nersys.training.supervised import Supervised

RESULT, HELD_OUT, DEV = "result.json", "held_out.parquet", "dev.parquet"
_FIRST_ROUND = "round-1"
type AnyTask = Supervised[Any, Any]


def _on(worker: Worker, seed: int, build: Callable[[], AnyTask]) -> AnyTask:
    torch.manual_seed(seed)
    task = build()
    task.model.to(worker.device)
    return task


@dataclass(frozen=True)
class Setup:
    """What trials, folds and the student have in common."""

    teacher: Callable[..., AnyTask]  # from a recipe, an encoder, train, dev and a seed
    encoders: Sequence[Pretrained]  # the folds take them in turn
    train: Sequence[Any]
    dev: Sequence[Any]
    seed: int
    checkpoint_minutes: float
    reporter: Reporter

    def task(self, worker: Worker, recipe: Finetuning, train: Sequence[Any], job: TeacherJob | None = None) -> AnyTask:
        """A teacher's last round. Each makes its own pseudo-labels, so none learns of the fold that it must predict."""
        fold = job.fold if job else 0
        seed, encoder = self.seed + fold, self.encoders[fold % len(self.encoders)]
        task = _on(worker, seed, lambda: self.teacher(recipe, encoder, train, self.dev, seed))
        if not task.has_second_round():
            return task
        if job:
            self.fit(job.name, task, worker, job.out / _FIRST_ROUND)
        else:
            list(task.trainer(worker.dtype).run())
        with inference(task.model, worker.dtype):
            more = task.pseudo_labelled()
        return _on(worker, seed, lambda: self.teacher(recipe, encoder, [*train, *more], self.dev, seed))

    def fit(self, name: str, task: AnyTask, worker: Worker, out: Folder, deadline: float | None = None) -> Trainer:
        trainer = task.trainer(worker.dtype, Checkpoints(out / "checkpoints", self.checkpoint_minutes))
        trainer.deadline = deadline
        for _ in self.reporter.follow(name, trainer):
            pass
        if trainer.rank == 0:
            task.model.save(out / "network")
        return trainer


def outcome(task: AnyTask, trainer: Trainer) -> TrainingResult:
    """What a finished model scored, how large it is, and how fast it runs in torch on one core or one GPU."""
    state, on_gpu = trainer.state, device_of(task.model).type == "cuda"
    clock = time.perf_counter if on_gpu else time.process_time  # other folds may be sharing the cores
    with inference(task.model, trainer.engine.dtype):
        started = clock()
        speed = len(task.dev_counts()) / (clock() - started)
    return {
        "f1": max(scores["f1"] for scores in state.history[0 if trainer.keep_best else -1 :]),
        "bytes": sum(parameter.nbytes for parameter in task.model.parameters()),
        "titles_a_second": speed,
        "steps": trainer.steps,
        "awp_step": state.awp_step,
        "history": state.history,
    }


@dataclass(frozen=True)
class TeacherJob:
    """Trains on all but one fold, if it has one, then predicts that fold and dev."""

    name: str
    setup: Setup
    recipe: Finetuning
    out: Folder
    fold: int = 0
    held: Sequence[bool] = ()  # for each training title, whether it is in this fold

    def __call__(self, worker: Worker) -> None:
        setup = self.setup
        train = [record for record, held in itertools.zip_longest(setup.train, self.held) if not held]
        task = setup.task(worker, self.recipe, train, self)
        trainer = setup.fit(self.name, task, worker, self.out)
        if trainer.rank == 0:
            held = {HELD_OUT: list(itertools.compress(setup.train, self.held))} if self.held else {}
            for name, records in {**held, DEV: setup.dev}.items():
                with inference(task.model, worker.dtype):
                    self.out.write_table(name, task.predictions(records))
            self.out.write_json(RESULT, outcome(task, trainer))
            self.out.delete("checkpoints")
            self.out.delete(_FIRST_ROUND)


@dataclass(frozen=True)
class StudentJob:
    setup: Setup
    build: Callable[[], AnyTask]
    out: Folder
    deadline: float | None

    def __call__(self, worker: Worker) -> TrainingResult:
        task = _on(worker, self.setup.seed, self.build)
        return outcome(task, self.setup.fit("student", task, worker, self.out, self.deadline))
