"""The stages that find the teachers' recipe, train one teacher a fold, and have them label a corpus."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from nersys.config.loading import override
from nersys.config.resources import Precision
from nersys.config.schema import Finetuning, RunConfig
from nersys.config.space import Space
from nersys.data.scoring import bootstrap
from nersys.data.spans import Ints
from nersys.data.splits import assign_folds, shuffled_ranks
from nersys.machine import Cost, Machine, Size
from nersys.pipeline.context import Context
from nersys.pipeline.stage import CorpusStage, Stage
from nersys.report.summary import fold_line, search_line
from nersys.results import CorpusResult, FoldResult, FoldsResult, SearchResult
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.cluster.finetuning import Setup, TeacherJob
    from nersys.training.supervised import Network

_UNPRUNED = 0.75  # the share of the trials' steps that ASHA lets them take


@dataclass(frozen=True)
class Teachers(ABC):
    """All that a task's teachers depend on but their recipe."""

    seed: int
    precision: Precision

    @abstractmethod
    def setup(self, context: Context) -> Setup: ...

    @abstractmethod
    def weights(self, context: Context) -> int:
        """How many one of them trains, which decides how many fit in memory at once."""

    @abstractmethod
    def sizes(self) -> tuple[Size, Size]:
        """Of train and dev."""

    @abstractmethod
    def cost(self, recipe: Any, machine: Machine) -> Cost: ...

    def seconds(self, recipe: Finetuning, train: Size, machine: Machine) -> float:
        """For one network on one worker: building it, training it and scoring dev."""
        cost, dev = self.cost(recipe, machine), self.sizes()[1]
        scoring = machine.reading(cost._replace(frozen_layers=0), dev.times(recipe.evaluations + 2))
        return machine.fixed(4) + machine.training(cost, recipe, train) + scoring

    @abstractmethod
    def loader(self, context: Context) -> Callable[[Folder], Network]:
        """What opens a saved one on a worker."""


def trial_config[C: RunConfig](config: C, share: float) -> C:
    """For trials on that share of the titles."""
    epochs, min_steps = config.tune.epochs or config.train.epochs, int(config.train.min_steps * share)
    return override(config, {"train": {"epochs": epochs, "min_steps": min_steps}})


@dataclass(frozen=True)
class Search(Stage[SearchResult]):
    name = "tune"
    teachers: Teachers
    space: Space

    def seconds(self, machine: Machine) -> float:
        tune, whole = self.space.config.tune, self.teachers.sizes()[0]
        train = whole.at_most(tune.titles)
        trial = self.teachers.seconds(trial_config(self.space.config, train.texts / whole.texts).train, train, machine)
        return machine.fixed(15) + trial * max(1, _UNPRUNED * tune.trials / machine.workers)

    def run(self, context: Context) -> SearchResult:
        from nersys.cluster.search import search
        from nersys.cluster.study import Study

        setup, config, seed = self.teachers.setup(context), self.space.config, self.teachers.seed
        chosen = shuffled_ranks(setup.train, seed) < (config.tune.titles or len(setup.train))
        short = trial_config(config, float(chosen.mean()))
        subset = replace(setup, train=[setup.train[i] for i in np.flatnonzero(chosen).tolist()])
        study = Study(self.space, context.out, seed)
        with context.progress(config.tune.trials):
            search(study, short, subset, context.resources.share(config.tune.trials, self.teachers.weights(context)))
        return study.verdict()

    def summary(self, result: SearchResult) -> Iterator[str]:
        yield f"tune: {search_line(result)}"


@dataclass(frozen=True)
class Folds[T: Teachers](Stage[FoldsResult]):
    name = "folds"
    teachers: T
    recipe: Finetuning
    search: Search | None
    count: int

    @abstractmethod
    def combine(self, jobs: Sequence[TeacherJob], out: Folder) -> tuple[Ints, Ints]:
        """Store the out-of-fold predictions.

        Gives the right, predicted and gold answers for each training text out of fold, and the ensemble's on dev.
        """

    def seconds(self, machine: Machine) -> float:
        fold = self.teachers.seconds(self.recipe, self.teachers.sizes()[0].times(1 - 1 / self.count), machine)
        return machine.fixed(8) + fold * max(1, self.count / machine.workers)

    def recipes(self, context: Context) -> list[Finetuning]:
        """Those that the folds take in turn, the search's winner first."""
        if not self.search:
            return [self.recipe]
        result = context.result(self.search)
        params = {trial["number"]: trial["params"] for trial in result["trials"]}
        chosen = result.get("recipes", [result["winner"]])
        return [override(self.search.space.config, params[number]).train for number in chosen]

    def run(self, context: Context) -> FoldsResult:
        from nersys.cluster.events import Event
        from nersys.cluster.finetuning import RESULT, TeacherJob
        from nersys.cluster.launch import run_jobs

        setup, out, resources = self.teachers.setup(context), context.out, context.resources
        recipes = zip(range(self.count), itertools.cycle(self.recipes(context)), strict=False)
        fold_of = assign_folds(setup.train, self.count, setup.seed)
        jobs = [
            TeacherJob(f"fold-{i}", setup, recipe, out / f"fold-{i}", i, (fold_of == i).tolist())
            for i, recipe in recipes
        ]
        with context.progress(len(jobs)):
            pending = [job for job in jobs if not job.out.has(RESULT)]
            for name in {job.name for job in jobs} - {job.name for job in pending}:
                context.reporter.post(Event(name, 1, earlier=1))
            if pending:
                slot = resources.share(len(pending), self.teachers.weights(context), resources.config.train_workers)
                run_jobs(pending, slot, out)
        out_of_fold, ensemble = self.combine(jobs, out)
        folds: list[FoldResult] = [job.out.read_json(RESULT) for job in jobs]
        for job, fold in zip(jobs, folds, strict=True):
            fold["held_out_f1"], *interval = bootstrap(out_of_fold[job.held])
            fold["held_out_interval"] = interval
        return {
            "folds": folds,
            "out_of_fold_f1": bootstrap(out_of_fold).value,
            "ensemble_f1": bootstrap(ensemble).value,
        }

    def summary(self, result: FoldsResult) -> Iterator[str]:
        return (f"fold-{i}: {fold_line(fold)}" for i, fold in enumerate(result["folds"]))


@dataclass(frozen=True)
class SoftLabels(CorpusStage):
    name = "labels"
    folds: Folds[Any]
    corpus: CorpusStage
    titles: int | None
    teachers_per_title: int | None

    @abstractmethod
    def labeller(self, context: Context) -> Callable[[Sequence[Any], pa.Table], pa.Table]:
        """What takes the loaded teachers and a shard to its soft labels."""

    @property
    def size(self) -> Size:
        return self.corpus.size.at_most(self.titles)

    def seconds(self, machine: Machine) -> float:
        cost, votes = self.folds.teachers.cost(self.folds.recipe, machine), self.teachers_per_title or self.folds.count
        each = machine.reading(cost._replace(frozen_layers=0), self.size.times(min(votes, self.folds.count)))
        shared = machine.reading(Cost(frozen_layers=cost.frozen_layers), self.size)
        return machine.fixed(20) + (each + shared) / machine.workers

    def voters(self, context: Context) -> tuple[Teachers, list[Folder]]:
        """The teachers that label, and the folder of each."""
        return self.folds.teachers, [context.folder(self.folds) / f"fold-{i}" for i in range(self.folds.count)]

    def run(self, context: Context) -> CorpusResult:
        from nersys.cluster.labelling import Ensemble, label_corpus

        corpus, (teachers, folders) = context.corpus(self.corpus).first(self.titles), self.voters(context)
        networks = [folder / "network" for folder in folders]
        ensemble = Ensemble(networks, teachers.loader(context), self.labeller(context))
        slot = context.resources.share(len(corpus.sizes), teachers.weights(context))
        with context.progress(len(corpus.sizes)):
            label_corpus(ensemble, corpus, slot, context.out / "shards", context.reporter)
        return {"shards": corpus.sizes}
