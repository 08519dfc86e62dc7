"""The stages of a linking run."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from nersys.cluster.finetuning import DEV, HELD_OUT, FoldJob, Setup
from nersys.data.spans import Ints
from nersys.data.splits import keys_of
from nersys.formats.jsonl import write_records
from nersys.inference.linking.documents import Belief, Document, beliefs_in, documents_table
from nersys.inference.linking.linker import Linker
from nersys.inference.linking.mentions import Parsed, duel_record
from nersys.inference.linking.scoring import answer_counts, best_answer, score_links
from nersys.linking.cleaning import doubts
from nersys.linking.config import LinkConfig, LinkRecipe
from nersys.linking.distill import ensemble, soft_labels, student_task
from nersys.linking.export import export
from nersys.linking.inputs import LinkInputs, load_link_inputs
from nersys.linking.model import check_encoder
from nersys.linking.report import link_page
from nersys.linking.task import KB_FILE, LinkData
from nersys.pipeline.folds import fold_scores
from nersys.pipeline.stages import Stage, digest
from nersys.pipeline.steps import Steps, corpus_of, encoder_of
from nersys.runs import OUT_OF_FOLD
from nersys.storage import Folder


def _write_lines(out: Folder, name: str, records: Iterable[dict[str, Any]]) -> None:
    write_records(records, buffer := io.BytesIO())
    out.write(name, buffer.getvalue())


def _counts(documents: Sequence[Document], beliefs: Sequence[Sequence[Belief]]) -> Ints:
    return answer_counts(documents, (map(best_answer, text) for text in beliefs))


class LinkSteps(Steps[LinkConfig]):
    inputs: LinkInputs
    read = staticmethod(load_link_inputs)

    @cached_property
    def _encoders(self) -> list[Stage]:
        config = self.config
        encoders = [
            config.encoder.model_copy(update={"name": n}) for n in (config.encoder.name, *config.other_encoders)
        ]
        return [self._encoder(f"encoders/{i}", encoder, 0, check_encoder) for i, encoder in enumerate(encoders)]

    @cached_property
    def base(self) -> Stage:
        return self._encoders[0]

    @cached_property
    def _data(self) -> Stage:
        inputs = self.inputs

        def build(out: Folder) -> dict[str, Any]:
            out.write(KB_FILE, inputs.kb.content)
            for name, documents in (("train", inputs.train), ("dev", inputs.dev)):
                _write_lines(out, f"{name}.jsonl", map(duel_record, documents))
            for name in inputs.unlabeled.sizes:
                out.write(f"shards/{name}", inputs.unlabeled.folder.read(name))
            return {**inputs.facts, "shards": inputs.unlabeled.sizes}

        depends = [inputs.checksum, inputs.train, inputs.dev, inputs.unlabeled.sizes, str(inputs.facts)]
        return self.run.stage("data", depends, build)

    def store_data(self) -> Stage:
        return self._data

    @cached_property
    def _link_data(self) -> LinkData:
        inputs = self.inputs
        held_out = frozenset(keys_of([*inputs.dev, *inputs.test]))
        return LinkData(self._data.folder, self.config.kb, inputs.types, inputs.nil_types, held_out)

    @cached_property
    def _setup(self) -> Setup:
        encoders, inputs = [encoder_of(stage) for stage in self._encoders], self.inputs
        return Setup(self.config, self._link_data.teacher, encoders, inputs.train, inputs.dev, self.reporter)

    @cached_property
    def _foundation(self) -> list[str]:
        inputs, config = self.inputs, self.config
        data = [inputs.checksum, inputs.train, inputs.dev, sorted(self._link_data.held_out)]
        settings = [config.kb.candidates, config.kb.fuzzy, config.seed, config.resources.precision]
        return [*(stage.key for stage in self._encoders), digest([data, settings])]

    def _combine(self, jobs: Sequence[FoldJob], out: Folder) -> dict[str, Any]:
        train, dev = self.inputs.train, self.inputs.dev
        held: dict[int, list[Belief]] = {}
        for job in jobs:
            held.update(zip(np.flatnonzero(job.held).tolist(), beliefs_in(job.out.read_table(HELD_OUT)), strict=True))
        out_of_fold = [held[row] for row in range(len(train))]
        out.write_table(OUT_OF_FOLD, documents_table(train, out_of_fold))
        votes = zip(*(beliefs_in(job.out.read_table(DEV)) for job in jobs), strict=True)
        return fold_scores(jobs, _counts(train, out_of_fold), _counts(dev, [ensemble(text) for text in votes]))

    @cached_property
    def _cleaned(self) -> Stage:
        """The out-of-fold predictions without the mentions that confident learning doubts."""
        train, folds = self.inputs.train, self.train

        def build(out: Folder) -> dict[str, Any]:
            beliefs = beliefs_in(folds.folder.read_table(OUT_OF_FOLD))
            places = [(row, i) for row, document in enumerate(train) for i in range(len(document.spans))]
            labels, flat = [train[row].spans[i].label for row, i in places], [beliefs[row][i] for row, i in places]
            removed = {places[doubt.mention]: doubt for doubt in doubts(labels, flat, self.config.clean)}
            records = []
            for (row, i), doubt in removed.items():
                records.append(record := duel_record(train[row]))
                why = {"suggestion": doubt.suggestion, "margin": round(doubt.margin, 4)}
                record["mention_data"] = [record["mention_data"][i] | why]
            _write_lines(out, "removed.jsonl", records)
            kept = [[(row, i) not in removed for i in range(len(text))] for row, text in enumerate(beliefs)]
            documents = [document.only(keep) for document, keep in zip(train, kept, strict=True)]
            rest = [[b for i, b in enumerate(text) if keep[i]] for text, keep in zip(beliefs, kept, strict=True)]
            out.write_table(OUT_OF_FOLD, documents_table(documents, rest))
            return {"removed": len(removed), "mentions": len(labels)}

        stage = self.run.stage("clean", [folds.key, self.config.clean], build)
        if removed := stage.result["removed"]:
            review = stage.folder.file("removed.jsonl")
            self.say(f"clean: {removed:,} of {stage.result['mentions']:,} mentions are doubted and left out: {review}")
        return stage

    @cached_property
    def distill(self) -> Stage:
        config, cleaned, winner = self.config, self._cleaned, self.tune
        assert isinstance(winner, LinkRecipe)
        recipe = config.student.model_copy(update={"nil": winner.nil} if winner.nil != config.train.nil else {})
        labels = self._label(self._data, self._link_data.load, partial(soft_labels, config.distill.teachers_per_title))
        model = partial(student_task, self._link_data, recipe, encoder_of(self.base))
        gold = cleaned.folder.read_table(OUT_OF_FOLD)
        task = partial(model, gold, config.distill.gold_weight, corpus_of(labels), self.inputs.dev, config.seed)
        return self._student([cleaned.key, labels.key, recipe, config.distill], task)

    @cached_property
    def export(self) -> Stage:
        data, dev, max_loss = self._link_data, self.inputs.dev, self.config.export.max_loss
        return self._export(self.distill, lambda saved, out: export(data.load(saved), dev, max_loss, out))

    def finish(self, exported: Stage) -> str:
        linker, dev, test = Linker.load(exported.folder, "cpu"), self.inputs.dev, self.inputs.test

        def scores(documents: Sequence[Document]) -> dict[str, Any]:
            return score_links(documents, linker.relabel([Parsed(d, duel_record(d)) for d in documents]))

        if test:
            self.run.stage("test", [exported.key, test], lambda _: scores(test))
        return link_page(self.run.results, scores(dev), dev, linker.decide(dev))
