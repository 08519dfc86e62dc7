"""The stages that export an extraction model, score it and report on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from nersys.data.scoring import score
from nersys.data.spans import Record
from nersys.errors import redact
from nersys.ner.stages.training import SpanStudent
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import Stage
from nersys.pipeline.student import Export, Report
from nersys.results import ComparisonResult, RunResults, ScoreResult
from nersys.storage import Folder

_EXPORT_TITLES = 2000


@dataclass(frozen=True)
class SpanExport(Export[SpanStudent]):
    version = 2
    threshold: float

    @property
    def dev(self) -> Sequence[Record]:
        return self.student.folds.teachers.data.dev

    def writer(self, context: Context) -> Callable[[Folder, Folder], object]:
        from nersys.ner.export import export
        from nersys.ner.model import SpanModel

        folds, dev, max_loss = self.student.folds, self.dev, self.max_loss
        decoder = folds.decoder(context.folder(folds), self.threshold)
        texts = context.corpus(self.student.labels).sample(_EXPORT_TITLES) + [r.text for r in folds.teachers.data.train]
        texts = texts[:_EXPORT_TITLES]
        return lambda saved, out: export(SpanModel.load(saved), decoder, dev, texts, max_loss, out)


@dataclass(frozen=True)
class SpanTest(Stage[ScoreResult]):
    name = "test"
    needs_ray = False
    export: SpanExport
    titles: Sequence[Record]

    def run(self, context: Context) -> ScoreResult:
        from nersys.inference.predictor import Predictor

        found = Predictor.load(context.folder(self.export), "cpu").spans(record.text for record in self.titles)
        return cast(ScoreResult, score([record.spans for record in self.titles], found))


@dataclass(frozen=True)
class Comparison(Stage[ComparisonResult]):
    name = "comparison"
    needs_ray = False
    previous: Unkeyed[str]
    earlier_model: str
    export: SpanExport
    test: Sequence[Record]

    def run(self, context: Context) -> ComparisonResult:
        from nersys.inference.predictor import Predictor
        from nersys.ner.previous import compare

        model, held_out = (
            Predictor.load(context.folder(self.export), "cpu"),
            {"dev": self.export.dev, "test": self.test},
        )
        return {"previous": redact(self.previous), "scores": compare(self.previous, model, held_out)}


@dataclass(frozen=True)
class SpanReport(Report[SpanExport]):
    def page(self, model: Folder, results: RunResults) -> str:
        from nersys.inference.predictor import Predictor
        from nersys.ner.report import run_page

        dev, predictor = self.export.dev, Predictor.load(model, "cpu")
        found = predictor.find([record.text for record in dev])
        return run_page(results, dev, found, predictor.labels)
