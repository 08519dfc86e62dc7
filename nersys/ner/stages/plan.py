"""An extraction run, stage by stage."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from nersys.config.space import Space
from nersys.data.splits import keys_of
from nersys.inference.bundle import read_description
from nersys.ner.config import Config, Recipe
from nersys.ner.inputs import Inputs
from nersys.ner.stages.data import Data, Recombined, Shards
from nersys.ner.stages.finetuned import Finetuned, MixedLabels
from nersys.ner.stages.pretraining import Pretraining
from nersys.ner.stages.results import Comparison, SpanExport, SpanReport, SpanTest
from nersys.ner.stages.training import Needs, SpanFolds, SpanLabels, SpanStudent, SpanTeachers
from nersys.ner.stages.vectors import Sources, Texts
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.keys import digest
from nersys.pipeline.stage import AnyStage, Plan
from nersys.pipeline.teachers import Search
from nersys.runs import MODEL
from nersys.storage import Folder

_RECOMBINATIONS_A_TITLE = 8


def plan(config: Config, inputs: Inputs, space: Space | None) -> Plan:
    distill, size = config.distill, config.data.shard_titles
    base = Encoder.of("pretrain/base", config.encoder.name, config.encoder.layers, config.data.window)
    data = Data(inputs.train, inputs.dev)
    unlabeled = Shards("pretrain/unlabeled", inputs.unlabeled, size, base) if inputs.unlabeled.count else None
    train_texts = Shards("pretrain/train", inputs.train_texts, size, base) if inputs.train else None
    dapt = _pretraining("dapt", base, unlabeled, config, inputs)
    tapt = _pretraining("tapt", dapt or base, train_texts, config, inputs)
    pretrain: list[AnyStage | None] = [base, data, unlabeled, dapt, train_texts if tapt else None, tapt]
    if not inputs.train:
        return Plan(inputs.facts, {"pretrain": pretrain})

    encoder = tapt or dapt or base
    texts, precision = _texts(config, inputs, unlabeled), config.resources.precision
    sources = Sources(
        texts, encoder, config.vectors, inputs.held_out, base.window, config.seed, config.pretrain, precision
    )
    recipes = cast(list[Recipe], [config.train, *(space.recipes() if space else ())])
    needs, student_needs = (Needs.of(r, sources, inputs.dictionaries, unlabeled) for r in (recipes, [config.student]))
    teachers = SpanTeachers(config.seed, precision, data, inputs.schema, base, encoder, needs)
    search = Search(teachers, space) if space else None
    folds = SpanFolds(teachers, config.train, search, config.folds)

    corpus = _recombined(config, inputs, base, data) or unlabeled
    most = distill.most_titles(len(inputs.train))
    labels = SpanLabels(folds, corpus, most, distill.teachers_per_title, distill.min_prob) if corpus else None
    finetuned = _finetuned(config, inputs, folds, sources) if labels else None
    mixed = MixedLabels(folds, labels, None, None, distill.min_prob, finetuned) if labels and finetuned else None
    student = SpanStudent(folds, mixed or labels, config.student, distill, unlabeled, student_needs)

    export = SpanExport(student, config.export.max_loss, config.resources.export_accelerator, config.threshold)
    test = SpanTest(export, inputs.test) if inputs.test else None
    comparison = _comparison(config.previous, export, inputs) if config.previous else None
    return Plan(
        inputs.facts,
        {
            "pretrain": pretrain,
            "tune": [*needs.vectors, search],
            "train": [folds, *(finetuned.teachers.needs.vectors if finetuned else ()), finetuned],
            "distill": [corpus, labels, mixed, *student_needs.vectors, student],
            "export": [export, test, comparison, SpanReport(inputs.facts, export, [test, comparison])],
        },
    )


def _pretraining(
    name: str, start: Encoder | Pretraining, corpus: Shards | None, config: Config, inputs: Inputs
) -> Pretraining | None:
    pretrain = config.pretrain
    if not corpus or not (phase := getattr(pretrain, name)).epochs:
        return None
    settings = pretrain.mask_rate, pretrain.max_ngram, pretrain.zero_stage, config.seed, config.resources.precision
    return Pretraining(f"pretrain/{name}", inputs.held_out, start, corpus, phase, *settings)


def _finetuned(config: Config, inputs: Inputs, folds: SpanFolds, sources: Sources) -> Finetuned | None:
    """None where labels are many, or word lists labelled dev, which then cannot tell what vote it deserves."""
    recipe = config.finetuned.recipe
    if folds.teachers.sizes()[0].tokens > config.finetuned.most_characters or "agreement" in inputs.facts:
        return None
    needs = Needs.of([recipe], sources, inputs.dictionaries, sources.texts.unlabeled)
    return Finetuned(folds, replace(folds.teachers, needs=needs), recipe)


def _texts(config: Config, inputs: Inputs, unlabeled: Shards | None) -> Texts:
    most = config.vectors.titles
    limit = most if most and most < inputs.unlabeled.count else None
    return Texts([record.text for record in inputs.train], inputs.train_texts, unlabeled, limit)


def _recombined(config: Config, inputs: Inputs, base: Encoder, data: Data) -> Recombined | None:
    missing = min(config.distill.fill - inputs.unlabeled.count, _RECOMBINATIONS_A_TITLE * len(inputs.train))
    if missing < len(inputs.train):  # too few to matter
        return None
    size, held_out = config.data.shard_titles, sorted(keys_of([*inputs.dev, *inputs.test]))
    return Recombined("pretrain/recombined", inputs.unlabeled, size, base, held_out, data, missing, config.seed)


def _comparison(previous: str, export: SpanExport, inputs: Inputs) -> Comparison:
    return Comparison(previous, digest(read_description(Folder.at(previous) / MODEL)["graphs"]), export, inputs.test)
