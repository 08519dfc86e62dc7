"""A linking run, stage by stage."""

from __future__ import annotations

from typing import cast

from nersys.config.space import Space
from nersys.data.splits import keys_of
from nersys.linking import stages
from nersys.linking.config import LinkConfig, LinkRecipe
from nersys.linking.inputs import LinkInputs
from nersys.pipeline.stage import Plan
from nersys.pipeline.teachers import Search


def plan(config: LinkConfig, inputs: LinkInputs, space: Space | None) -> Plan:
    distill, kb, shards = config.distill, config.kb, inputs.unlabeled
    names = [config.encoder.name, *config.other_encoders]
    encoders = [stages.LinkEncoder.of(f"encoders/{i}", name, config.encoder.layers) for i, name in enumerate(names)]
    data = stages.Mentions(inputs, inputs.checksum, inputs.train, inputs.dev)
    held_out, precision = sorted(keys_of([*inputs.dev, *inputs.test])), config.resources.precision
    recipes = cast(list[LinkRecipe], [config.train, *(space.recipes() if space else ())])
    readers = [recipe.reader for recipe in recipes if recipe.reader.frozen_layers and recipe.can_freeze]
    named = {reader.frozen_layers for reader in readers if reader.frozen_layers != "auto"}
    kept = {reader.layers or 0 for reader in readers if reader.frozen_layers == "auto"}
    states = [
        stage(data, number, encoder, layer, config.train.reader.text_tokens)
        for stage, layers in ((stages.FrozenStates, named), (stages.StatesUnderLastLayer, kept))
        for layer in sorted(layers)
        for number, encoder in enumerate(encoders)
    ]
    teachers = stages.LinkTeachers(config.seed, precision, data, encoders, held_out, kb.candidates, kb.fuzzy, states)
    search = Search(teachers, space) if space else None
    folds = stages.LinkFolds(teachers, config.train, search, config.folds)

    cleaning = stages.Cleaning(folds, config.clean)
    corpus = stages.UnlabelledMentions(shards.folder, shards.sizes, data.sizes()[0]) if shards.sizes else None
    most = distill.most_titles(len(inputs.train))
    labels = stages.LinkLabels(folds, corpus, most, distill.teachers_per_title) if corpus else None
    student = stages.LinkStudent(folds, labels, config.student, cleaning, distill.gold_weight)

    export = stages.LinkExport(student, config.export.max_loss, config.resources.export_accelerator)
    test = stages.LinkTest(export, inputs.test) if inputs.test else None
    return Plan(
        inputs.facts,
        {
            "tune": [*encoders, data, *states, search],
            "train": [folds],
            "distill": [cleaning, corpus, labels, student],
            "export": [export, test, stages.LinkReport(inputs.facts, export, [test])],
        },
    )
