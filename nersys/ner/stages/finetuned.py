"""One more teacher where labels are few: the encoder, fine-tuned on all of train, whose votes join the folds'."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from nersys.data.mixing import best_weight, mix
from nersys.data.scoring import bootstrap
from nersys.data.spans import SpanTable, are_whole
from nersys.machine import Cost, Machine
from nersys.ner.config import Recipe
from nersys.ner.stages.training import SpanFolds, SpanTeachers
from nersys.pipeline.context import Context
from nersys.pipeline.stage import Stage
from nersys.pipeline.teachers import SoftLabels
from nersys.results import CorpusResult, FinetunedResult
from nersys.storage import Folder


@dataclass(frozen=True)
class Finetuned(Stage[FinetunedResult]):
    name = "finetuned"
    folds: SpanFolds
    teachers: SpanTeachers  # with the needs of its own recipe
    recipe: Recipe

    def seconds(self, machine: Machine) -> float:
        return self.teachers.seconds(self.recipe, self.teachers.sizes()[0], machine) / machine.together

    def run(self, context: Context) -> FinetunedResult:
        from nersys.cluster.finetuning import DEV, RESULT, TeacherJob

        out, resources, folds = context.out, context.resources, context.folder(self.folds)
        if not out.has(RESULT):
            slot = resources.share(1, self.teachers.weights(context), resources.config.train_workers)
            context.run_job(TeacherJob(self.name, self.teachers.setup(context), self.recipe, out), slot)
        own, theirs = self.teachers.spans_in(out, DEV), self.folds.on_dev(folds)
        dev, labels = self.teachers.data.dev, self.teachers.schema.labels
        whole, tables = are_whole(dev, labels), (theirs, own, SpanTable.from_records(dev, labels))
        weight = round(best_weight(*(spans[whole[spans.row, spans.label]] for spans in tables)), 1)
        counts = self.teachers.counts(dev, self.folds.decoder(folds)(mix(theirs, own, weight)))
        result: FinetunedResult = out.read_json(RESULT) | {"weight": weight, "ensemble_f1": bootstrap(counts).value}
        return result

    def summary(self, result: FinetunedResult) -> Iterator[str]:
        vote = f"with {result['weight']:.0%} of the vote, the ensemble's is {result['ensemble_f1']:.3f}"
        yield f"{self.name}: dev F1 {result['f1']:.3f}; {vote if result['weight'] else 'the folds do better alone'}"


@dataclass(frozen=True)
class MixedLabels(SoftLabels):
    """`corpus` holds the folds' labels."""

    name = "mixed-labels"
    min_prob: float
    teacher: Finetuned

    def seconds(self, machine: Machine) -> float:
        weights, trained, frozen = self.teacher.teachers.cost(self.teacher.recipe, machine)
        return machine.fixed(20) + machine.reading(Cost(weights, 0, trained + frozen), self.size) / machine.workers

    def voters(self, context: Context) -> tuple[SpanTeachers, list[Folder]]:
        return self.teacher.teachers, [context.folder(self.teacher)]

    def labeller(self, context: Context) -> Callable[[Sequence[Any], pa.Table], pa.Table]:
        from nersys.ner.distill import mixed_labels

        return partial(mixed_labels, context.result(self.teacher)["weight"], self.min_prob)

    def run(self, context: Context) -> CorpusResult:
        if context.result(self.teacher)["weight"]:
            return super().run(context)
        corpus = context.corpus(self.corpus)
        for name in corpus.sizes:
            context.out.write(f"shards/{name}", corpus.folder.read(name))
        return {"shards": corpus.sizes}
