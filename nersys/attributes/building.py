"""From `attributes.yaml` and examples to a customization, with a report on each attribute."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from nersys.attributes import thresholds
from nersys.attributes.attribute import Attribute
from nersys.attributes.customization import Customization, claimed_by_others
from nersys.attributes.known import Known
from nersys.attributes.learning import Truths, learn, mine_aliases, outcomes
from nersys.attributes.mentions import DEFAULT_WEIGHTS, Batch
from nersys.attributes.spec import Spec, read_items
from nersys.attributes.titles import name_key, search_key
from nersys.attributes.vocabulary import Counts, Origin, VocabularyBuilder, words_of
from nersys.data.lexicon import Listed
from nersys.data.spans import SpanTable
from nersys.data.tokenizer import fold_text
from nersys.data.tradeoff import Outcomes, Shares
from nersys.errors import NersysError

_MOST_UNLISTED = 50

type Analyse = Callable[[Sequence[str]], tuple[SpanTable, SpanTable]]


class Report(TypedDict):
    values: int
    aliases: dict[str, str]  # those mined from the examples, each with its value
    threshold: float
    precision_wanted: float | None
    verdict: thresholds.Verdict | None
    scored_on: str | None  # "dev", or "examples" out of fold
    scores: Shares | None
    unlisted: dict[str, int]  # the commonest values that the list lacks, in the known titles and their cells


class _Sample(NamedTuple):
    """Known titles, with what the model found in them."""

    known: Sequence[Known]
    batch: Batch

    @classmethod
    def of(cls, known: Sequence[Known], analyse: Analyse) -> _Sample:
        texts = [title.text for title in known]
        return cls(known, Batch(texts, *analyse(texts)))

    def names(self, attribute: Attribute) -> list[list[str] | None]:
        return [
            attribute.vocabulary.split_cells(title.names[attribute.name], attribute.single)
            if attribute.name in title.names
            else None
            for title in self.known
        ]

    def truths(self, attribute: Attribute) -> Truths:
        vocabulary = attribute.vocabulary
        return [None if names is None else vocabulary.truth(names, attribute.single) for names in self.names(attribute)]

    def knows(self, attribute: Attribute) -> bool:
        return any(attribute.name in title.names for title in self.known)


def _listed(name: str, spec: Spec, encoding: str) -> VocabularyBuilder:
    builder = VocabularyBuilder()
    values, always, never = (read_items(items, name, encoding) for items in (spec.values, spec.always, spec.never))
    for listed in values:
        builder.add(listed, Origin.LIST)
    forbidden = {search_key(word): word for listed in never for word in words_of(listed)}
    vocabulary = builder.build() if always else None
    for listed in always:
        if both := [word for word in words_of(listed) if search_key(word) in forbidden]:
            raise NersysError(f"{name}: {both[0]!r} is under both always and never.")
        known = vocabulary.listed_as(listed.name) if vocabulary else ()
        builder.add(listed, Origin.ALWAYS, min((builder.ids[key] for key in known), default=None))
    for listed in never:
        for word in words_of(listed):
            builder.add_name(word, -1, Origin.NEVER)
    return builder


def _with_examples(attribute: Attribute, builder: VocabularyBuilder, examples: _Sample) -> Attribute:
    """With the examples' own values if unlisted ones are kept, and every alias that their titles suggest."""
    cells = Counter(name for names in examples.names(attribute) for name in names or ())
    for name, _ in reversed(cells.most_common()):  # of a list's two spellings, the one that the catalogue uses
        if name in builder.spellings:
            builder.values[builder.ids[name_key(name)]] = name
    if attribute.keeps_unlisted:
        for name, _ in cells.most_common():
            if not attribute.vocabulary.listed_as(name):
                builder.add(Listed(name), Origin.EXAMPLE)
    attribute = attribute.with_vocabulary(builder.build())
    for text, key in mine_aliases(attribute, examples.batch, examples.truths(attribute)):
        if key in builder.ids:
            builder.add_name(fold_text(text), builder.ids[key], Origin.MINED)
    return attribute.with_vocabulary(builder.build())


def _unlisted(customization: Customization, samples: Sequence[_Sample]) -> dict[str, Counter[str]]:
    counts = {attribute.name: Counter[str]() for attribute in customization.attributes}
    for sample in samples:
        for name, texts in customization.resolve(sample.batch).unlisted.items():
            counts[name] += texts
        for attribute in customization.attributes:
            cells = (name for names in sample.names(attribute) for name in names or () if attribute.has_list)
            counts[attribute.name] |= Counter(name for name in cells if not attribute.vocabulary.listed_as(name))
    return counts


def _settle(attribute: Attribute, spec: Spec, found: Outcomes, scored_on: str | None) -> tuple[Attribute, Report]:
    if spec.threshold is not None:
        choice = thresholds.Choice(spec.threshold)
    else:
        choice = thresholds.for_precision(found, spec.precision) if spec.precision else thresholds.for_f1(found)
    vocabulary = attribute.vocabulary
    mined = np.flatnonzero(vocabulary.origin == Origin.MINED)
    report = Report(
        values=len(vocabulary.values),
        aliases={vocabulary.keys[i]: vocabulary.values[vocabulary.value[i]] for i in mined.tolist()},
        threshold=choice.threshold,
        precision_wanted=spec.precision,
        verdict=choice.verdict,
        scored_on=scored_on,
        scores=found.at(choice.threshold) if scored_on else None,
        unlisted={},
    )
    ordered = attribute.ordered and (spec.precision is None or scored_on is not None)
    return replace(attribute, threshold=choice.threshold, ordered=ordered), report


def build(
    specs: Mapping[str, Spec],
    labels: Sequence[str],
    analyse: Analyse,
    examples: Sequence[Known] = (),
    dev: Sequence[Known] = (),
    encoding: str = "utf-8",
) -> tuple[Customization, dict[str, Report]]:
    """`analyse` gives the model's entities and candidates."""
    builders = {name: _listed(name, spec, encoding) for name, spec in specs.items()}
    attributes = [
        Attribute(
            name,
            labels.index(spec.type),
            spec.single,
            has_list=bool(spec.values),
            keeps_unlisted=spec.keeps_unlisted,
            vocabulary=(vocabulary := builders[name].build()),
            counts=Counts.zero(vocabulary),
            weights=DEFAULT_WEIGHTS,
            ordered=spec.precision is not None or spec.threshold is not None,
        )
        for name, spec in specs.items()
    ]
    taught, held_out = _Sample.of(examples, analyse), _Sample.of(dev, analyse)
    rules = [attribute.find(taught.batch) for attribute in attributes]
    results: dict[str, tuple[Outcomes, str | None]] = dict.fromkeys(specs, (Outcomes.concat([]), None))
    for i, attribute in enumerate(attributes):
        if taught.knows(attribute):
            attribute = _with_examples(attribute, builders[attribute.name], taught)
            claimed, texts = claimed_by_others(attribute, attributes, rules), [title.text for title in examples]
            attributes[i], found = learn(attribute, taught.batch, claimed, texts, taught.truths(attribute))
            results[attribute.name] = found, "examples"
    for attribute, mentions in Customization(attributes).mentions(held_out.batch):
        if held_out.knows(attribute):
            truths = held_out.truths(attribute)
            rows = np.array([truth is not None for truth in truths])
            results[attribute.name] = outcomes(attribute, held_out.batch, mentions, truths, rows), "dev"
    settled = [_settle(attribute, specs[attribute.name], *results[attribute.name]) for attribute in attributes]
    customization = Customization([attribute for attribute, _ in settled])
    reports = {attribute.name: report for attribute, report in settled}
    for name, counts in _unlisted(customization, [taught, held_out]).items():
        reports[name]["unlisted"] = dict(counts.most_common(_MOST_UNLISTED))
    return customization, reports
