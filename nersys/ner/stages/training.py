"""The teachers and the student of an extraction run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from nersys.data.decoding import Decoder, learn_decoder
from nersys.data.scoring import title_counts
from nersys.data.spans import Ints, Record, SpanTable, are_whole, judged
from nersys.data.tables import from_table, to_table
from nersys.machine import Cost, Machine, Size
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.config import DistillConfig, Recipe
from nersys.ner.schema import Schema
from nersys.ner.stages.data import Data, Shards
from nersys.ner.stages.vectors import Need, Sources
from nersys.pipeline.context import Context
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage
from nersys.pipeline.student import Student
from nersys.pipeline.teachers import Folds, SoftLabels, Teachers
from nersys.runs import OUT_OF_FOLD
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.cluster.finetuning import AnyTask, Setup, TeacherJob
    from nersys.training.supervised import Network

# Training scores dev at this threshold whatever the run's own is, so that changing that trains nothing.
TRAINING_THRESHOLD = 0.45
_CROP_CHARACTERS = 10
_SMALL_NETWORK = 5_000_000  # trained weights, at most


@dataclass(frozen=True)
class Needs:
    """All that some recipes draw on beside the encoder and the labelled titles."""

    trains_encoder: Unkeyed[bool]
    vectors: list[Need]
    dictionaries: WordLists
    unlabeled: Shards | None  # for pseudo-labels

    @classmethod
    def of(cls, recipes: Sequence[Recipe], sources: Sources, lists: WordLists, unlabeled: Shards | None) -> Needs:
        return cls(
            any(recipe.body.trains_encoder for recipe in recipes),
            list({stage.kind: stage for recipe in recipes for stage in recipe.needs(sources)}.values()),
            lists if any(recipe.body.reads_dictionaries for recipe in recipes) else [],
            unlabeled if any(recipe.pseudo.titles for recipe in recipes) else None,
        )

    def features(self, context: Context, encoder: AnyStage) -> Features:
        folders = {stage.kind: context.folder(stage) for stage in self.vectors}
        unlabeled = context.corpus(self.unlabeled) if self.unlabeled else None
        return Features(folders, self.dictionaries, unlabeled, context.encoder(encoder).folder)

    def weights(self, context: Context, base: Encoder) -> int:
        return context.result(base)["parameters"] if self.trains_encoder else _SMALL_NETWORK


@dataclass(frozen=True)
class SpanTeachers(Teachers):
    data: Data
    schema: Schema
    base: Encoder
    encoder: AnyStage  # whichever pretraining leaves
    needs: Needs

    def setup(self, context: Context) -> Setup:
        from nersys.cluster.finetuning import Setup
        from nersys.ner.task import teacher_task

        teacher = partial(
            teacher_task, self.schema, Decoder(TRAINING_THRESHOLD), self.needs.features(context, self.encoder)
        )
        encoders, data = [context.encoder(self.encoder)], self.data
        return Setup(teacher, encoders, data.train, data.dev, self.seed, context.checkpoint_minutes, context.reporter)

    def weights(self, context: Context) -> int:
        return self.needs.weights(context, self.base)

    def sizes(self) -> tuple[Size, Size]:
        return Size.of([r.text for r in self.data.train]), Size.of([r.text for r in self.data.dev])

    def cost(self, recipe: Recipe, machine: Machine) -> Cost:
        return recipe.body.cost(machine.layers)

    def loader(self, context: Context) -> Callable[[Folder], Network]:
        from nersys.ner.model import SpanModel

        return partial(SpanModel.load, features=self.needs.features(context, self.encoder))

    def spans_in(self, folder: Folder, name: str) -> SpanTable:
        return from_table(folder.read_table(name), self.schema.labels)[1]

    def counts(self, records: Sequence[Record], entities: SpanTable) -> Ints:
        found = entities.to_spans(len(records), self.schema.labels)
        return title_counts([record.spans for record in records], judged(records, found))


@dataclass(frozen=True)
class SpanFolds(Folds[SpanTeachers]):
    def out_of_fold(self, folder: Folder) -> SpanTable:
        return self.teachers.spans_in(folder, OUT_OF_FOLD)

    def on_dev(self, folder: Folder) -> SpanTable:
        """The ensemble's candidates."""
        from nersys.cluster.finetuning import DEV

        each = [self.teachers.spans_in(folder / f"fold-{i}", DEV) for i in range(self.count)]
        return SpanTable.mean(each, self.count)

    def decoder(self, folder: Folder, threshold: float = TRAINING_THRESHOLD) -> Decoder:
        """With the overlap rules that the out-of-fold predictions bear out."""
        train, labels, spans = self.teachers.data.train, self.teachers.schema.labels, self.out_of_fold(folder)
        judged = spans[are_whole(train, labels)[spans.row, spans.label]]
        return learn_decoder(judged, SpanTable.from_records(train, labels), threshold)

    def combine(self, jobs: Sequence[TeacherJob], out: Folder) -> tuple[Ints, Ints]:
        from nersys.cluster.finetuning import HELD_OUT

        data, labels = self.teachers.data, self.teachers.schema.labels
        held = [self.teachers.spans_in(job.out, HELD_OUT) for job in jobs]
        placed = [spans.moved(np.flatnonzero(job.held)[spans.row]) for job, spans in zip(jobs, held, strict=True)]
        out_of_fold = SpanTable.concat(placed).sorted()
        out.write_table(OUT_OF_FOLD, to_table([record.text for record in data.train], out_of_fold, labels))
        decoder, counts = self.decoder(out), self.teachers.counts
        return counts(data.train, decoder(out_of_fold)), counts(data.dev, decoder(self.on_dev(out)))


@dataclass(frozen=True)
class SpanLabels(SoftLabels):
    min_prob: float

    def labeller(self, context: Context) -> Callable[[Sequence[Any], pa.Table], pa.Table]:
        from nersys.ner.distill import soft_labels

        return partial(soft_labels, DistillConfig(teachers_per_title=self.teachers_per_title, min_prob=self.min_prob))


@dataclass(frozen=True)
class SpanStudent(Student[SpanFolds]):
    recipe: Recipe
    distill: DistillConfig
    unlabeled: Shards | None  # for its vocabulary
    needs: Needs

    def size(self) -> Size:
        gold = self.folds.teachers.sizes()[0].times(self.distill.gold_repeats)
        texts, tokens = gold.plus(self.labels.size) if self.labels else gold
        return Size(texts * (1 + self.distill.crops), tokens + texts * self.distill.crops * _CROP_CHARACTERS)

    def weights(self, context: Context) -> int:
        return self.needs.weights(context, self.folds.teachers.base)

    def task(self, context: Context) -> Callable[[], AnyTask]:
        from nersys.ner.distill import student_task

        teachers, folds = self.folds.teachers, context.folder(self.folds)
        return partial(
            student_task,
            self.recipe,
            self.distill,
            teachers.seed,
            teachers.schema,
            self.folds.decoder(folds),
            context.encoder(teachers.encoder),
            teachers.data.train,
            teachers.data.dev,
            self.folds.out_of_fold(folds),
            context.corpus(self.labels),
            context.corpus(self.unlabeled),
            self.needs.features(context, teachers.encoder),
        )
