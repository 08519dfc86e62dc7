"""The stages of an entity-extraction run."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np

from nersys.cluster.corpus import build_corpus
from nersys.cluster.finetuning import DEV, HELD_OUT, FoldJob, Setup
from nersys.cluster.launch import run_jobs
from nersys.cluster.pretraining import ElmoJob, NgramJob, PretrainJob
from nersys.data.decoding import Decoder, learn_decoder
from nersys.data.recombination import recombine
from nersys.data.scoring import score, title_counts
from nersys.data.spans import Ints, Record, SpanTable, are_partial
from nersys.data.splits import keys_of
from nersys.data.tables import from_table, to_table
from nersys.formats.source import PARTIAL, Row
from nersys.formats.writing import WRITERS
from nersys.inference.predictor import Predictor
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.ngram.vectors import PAIRS, WORDS
from nersys.ner.config import Config, Recipe
from nersys.ner.distill import soft_labels, student_task
from nersys.ner.export import export
from nersys.ner.inputs import Inputs, RawTitles, load_inputs
from nersys.ner.model import SpanModel
from nersys.ner.previous import compare
from nersys.ner.task import teacher_task
from nersys.pipeline.folds import fold_scores
from nersys.pipeline.stages import Stage, digest
from nersys.pipeline.steps import Steps, corpus_of, encoder_of
from nersys.pretrain.vectors import Vectors
from nersys.report.pages import run_page
from nersys.runs import OUT_OF_FOLD
from nersys.storage import Folder

_EXPORT_TITLES = 2000
_RECOMBINATIONS_A_TITLE = 8
_SMALL_NETWORK = 5_000_000  # trained weights, at most


class SpanSteps(Steps[Config]):
    inputs: Inputs
    read = staticmethod(load_inputs)

    @cached_property
    def base(self) -> Stage:
        return self._encoder("pretrain/base", self.config.encoder, self.config.data.window)

    def store_data(self) -> Stage:
        inputs = self.inputs

        def build(out: Folder) -> dict[str, Any]:
            with out.staging() as local:
                for name, records in (("train", inputs.train), ("dev", inputs.dev)):
                    with (local / f"{name}.jsonl").open("wb") as file:
                        rows = (Row(r.text, r.spans, {PARTIAL: True} if r.partial else {}) for r in records)
                        WRITERS["jsonl"](rows, file)
            return {**inputs.facts, "dev_used_for_selection": "agreement" not in inputs.facts}

        return self.run.stage("data", [inputs.train, inputs.dev, str(inputs.facts)], build)

    def _shards(self, name: str, *raws: RawTitles) -> Stage:
        shard_titles, tokenizer = self.config.data.shard_titles, encoder_of(self.base).tokenizer()
        count = sum(raw.count for raw in raws)

        def build(out: Folder) -> dict[str, Any]:
            with self._progress(out):
                for i, raw in enumerate(raws):
                    for file in raw.folder.names():
                        out.write(f"raw/{i}-{file}", raw.folder.read(file))
                shards = build_corpus(out / "raw", count, shard_titles, tokenizer, out / "shards")
            out.delete("raw")
            self.say(f"{name}: {sum(shards.values()):,} distinct titles of {count:,}, in {len(shards)} shards")
            return {"shards": shards}

        inputs = [*(raw.checksum for raw in raws), shard_titles, tokenizer.to_json()]
        return self.run.stage(f"pretrain/{name}", inputs, build)

    @cached_property
    def _unlabeled(self) -> Stage:
        raw = self.inputs.unlabeled
        return self._shards("unlabeled", raw) if raw.count else Stage(self.run.folder, "none", {"shards": {}})

    def _phase(self, name: str, start: Stage, corpus: Stage) -> Stage:
        config, phase = self.config, getattr(self.config.pretrain, name)

        def build(out: Folder) -> dict[str, Any]:
            job = PretrainJob(
                name, config, phase, encoder_of(start), corpus_of(corpus), self.inputs.held_out, out, self.reporter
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
            stage = self._phase("dapt", stage, self._unlabeled)
        if self.config.pretrain.tapt.epochs and inputs.train:
            stage = self._phase("tapt", stage, self._shards("train", inputs.train_texts))
        return stage

    def _vector_stage(self, kind: str, own: list[Any], build: Callable[[list[str], Folder], dict[str, Any]]) -> Stage:
        config, inputs, source = self.config, self.inputs, self._unlabeled

        def from_titles(out: Folder) -> dict[str, Any]:
            titles = corpus_of(source).sample(config.vectors.titles or inputs.unlabeled.count)
            return build([record.text for record in inputs.train] + titles, out)

        depends = [source.key, inputs.train_texts.checksum, config.seed, own]
        return self.run.stage(f"pretrain/vectors-{kind}", depends, from_titles)

    @cached_property
    def _vectors(self) -> Callable[[str], Stage]:
        """By kind. Teachers and student may both ask for one."""
        return cache(self._learn_vectors)

    def _learn_vectors(self, kind: str) -> Stage:
        config, reporter = self.config, self.reporter
        titles = config.vectors.titles or max(self.inputs.unlabeled.count, 200_000)  # as stored runs hashed it
        settings = [titles, config.vectors.epochs]

        def word2vec(texts: list[str], out: Folder) -> dict[str, Any]:
            (vectors := Vectors.skipgram(texts, kind, config.vectors.epochs, config.seed)).save(out)
            return {"tokens": len(vectors.tokens)}

        def elmo(words: Folder, texts: list[str], out: Folder) -> dict[str, Any]:
            with self._progress(out):
                job = ElmoJob(config, words, texts, self.inputs.held_out, out, reporter)
                result: dict[str, Any] = run_jobs([job], self._slot(1), out)[0]
            return result

        def ngrams(encoder: Stage, texts: list[str], out: Folder) -> dict[str, Any]:
            jobs = [NgramJob(unit, config, encoder_of(encoder), texts, out, reporter) for unit in (WORDS, PAIRS)]
            with self._progress(out, len(jobs)):
                return dict(zip((WORDS, PAIRS), run_jobs(jobs, self._slot(len(jobs)), out), strict=True))

        if kind == "elmo":
            words = self._vectors("words")
            return self._vector_stage(kind, [words.key, config.vectors.elmo], partial(elmo, words.folder))
        if kind == "ngrams":
            return self._vector_stage(kind, [*settings, self.pretrain.key], partial(ngrams, self.pretrain))
        return self._vector_stage(kind, settings, word2vec)

    def _weights(self) -> int:
        """Other bodies only borrow the encoder's vectors."""
        bodies = [recipe.body for recipe in (*self._teacher_recipes, self.config.student)]
        return super()._weights() if any(body.trains_encoder for body in bodies) else _SMALL_NETWORK

    @cached_property
    def _teacher_recipes(self) -> list[Recipe]:
        return [self.config.train, *cast(Iterable[Recipe], self.space.recipes() if self.space else ())]

    def _materials(self, recipes: Sequence[Recipe]) -> tuple[Features, list[str]]:
        """What `recipes` draw on, and its keys."""
        needs, pseudo = set().union(*(r.needs() for r in recipes)), any(r.pseudo.titles for r in recipes)
        stages = {kind: self._vectors(kind) for kind in sorted(needs - {"dictionaries"})}
        lists = self.inputs.dictionaries if "dictionaries" in needs else []
        keys = (
            [stage.key for stage in stages.values()]
            + [digest(lists)] * bool(lists)
            + ([self._unlabeled.key] if pseudo else [])
        )
        folders = {kind: stage.folder for kind, stage in stages.items()}
        return Features(folders, lists, corpus_of(self._unlabeled) if pseudo else None), keys

    @cached_property
    def _teacher_materials(self) -> tuple[Features, list[str]]:
        return self._materials(self._teacher_recipes)

    @cached_property
    def _setup(self) -> Setup:
        inputs = self.inputs
        teacher = partial(teacher_task, inputs.schema, Decoder(self.config.threshold), self._teacher_materials[0])
        return Setup(self.config, teacher, [encoder_of(self.pretrain)], inputs.train, inputs.dev, self.reporter)

    @cached_property
    def _foundation(self) -> list[str]:
        inputs, config = self.inputs, self.config
        common = [inputs.train, inputs.dev, inputs.schema, config.seed, config.threshold, config.resources.precision]
        flagged = np.flatnonzero(are_partial([*inputs.train, *inputs.dev])).tolist()
        return [self.pretrain.key, digest([*common, *flagged]), *self._teacher_materials[1]]

    def _combine(self, jobs: Sequence[FoldJob], out: Folder) -> dict[str, Any]:
        """Also learns the overlap rules."""
        train, labels = self.inputs.train, self.inputs.schema.labels
        held, dev = ([from_table(job.out.read_table(name), labels)[1] for job in jobs] for name in (HELD_OUT, DEV))
        placed = [spans.moved(np.flatnonzero(job.held)[spans.row]) for job, spans in zip(jobs, held, strict=True)]
        out_of_fold = SpanTable.concat(placed).sorted()
        out.write_table(OUT_OF_FOLD, to_table([record.text for record in train], out_of_fold, labels))
        judged = out_of_fold[~are_partial(train)[out_of_fold.row]]
        decoder = learn_decoder(judged, SpanTable.from_records(train, labels), self.config.threshold)

        def counts(records: list[Record], candidates: SpanTable) -> Ints:
            return title_counts([r.spans for r in records], decoder(candidates).to_spans(len(records), labels))

        scores = fold_scores(jobs, counts(train, out_of_fold), counts(self.inputs.dev, SpanTable.mean(dev, len(jobs))))
        return {**scores, "decoder": decoder.to_json()}

    @cached_property
    def _transfer(self) -> Stage:
        """The titles that the teachers label."""
        inputs, real = self.inputs, self.inputs.unlabeled
        missing = min(self.config.distill.fill - real.count, _RECOMBINATIONS_A_TITLE * len(inputs.train))
        if missing < len(inputs.train):  # too few to matter
            return self._unlabeled
        with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
            texts = recombine(inputs.train, missing, self.config.seed)
            made = RawTitles.write(texts, keys_of([*inputs.dev, *inputs.test]), Folder.at(scratch))
            return self._shards("recombined", real, made)

    @cached_property
    def _labels(self) -> Stage:
        distill = self.config.distill
        return self._label(self._transfer, SpanModel.load, partial(soft_labels, distill), distill.min_prob)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(**self.train.result["decoder"])

    @cached_property
    def distill(self) -> Stage:
        config, inputs, folds, labels = self.config, self.inputs, self.train, self._labels
        _, out_of_fold = from_table(folds.folder.read_table(OUT_OF_FOLD), inputs.schema.labels)
        model = partial(student_task, config, inputs.schema, self._decoder, encoder_of(self.pretrain))
        corpora, (features, keys) = map(corpus_of, (labels, self._unlabeled)), self._materials([config.student])
        task = partial(model, inputs.train, inputs.dev, out_of_fold, *corpora, features)
        return self._student([folds.key, labels.key, config.student, config.distill, *keys], task)

    @cached_property
    def export(self) -> Stage:
        student, decoder, dev, max_loss = self.distill, self._decoder, self.inputs.dev, self.config.export.max_loss
        texts = (corpus_of(self._labels).sample(_EXPORT_TITLES) + [r.text for r in self.inputs.train])[:_EXPORT_TITLES]
        return self._export(
            student, lambda saved, out: export(SpanModel.load(saved), decoder, dev, texts, max_loss, out)
        )

    def finish(self, exported: Stage) -> str:
        predictor, dev, test = Predictor.load(exported.folder, "cpu"), self.inputs.dev, self.inputs.test
        if test:
            gold, texts = [record.spans for record in test], [record.text for record in test]
            self.run.stage("test", [exported.key, test], lambda _: score(gold, predictor.spans(texts)))
        if self.config.previous:
            found = compare(self.config.previous, predictor, {"dev": dev, "test": test})
            self.run.results["comparison"] = {"previous": self.config.previous, "scores": found}
        return run_page(self.run.results, dev, predictor.spans(record.text for record in dev))
