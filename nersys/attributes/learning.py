"""What examples teach an attribute: aliases, how far each name can be trusted, and the ranker's weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nersys.attributes import ranking
from nersys.attributes.attribute import Attribute, Found, Mentions
from nersys.attributes.mentions import DEFAULT_WEIGHTS, Batch, Matches
from nersys.attributes.titles import name_key
from nersys.attributes.vocabulary import Counts, Origin, Truth
from nersys.data.spans import Bools, Ints
from nersys.data.splits import key_hash
from nersys.data.tradeoff import Outcomes

_FOLDS = 5
_NEW_VALUES = 0.3  # the share of values whose examples all go to one fold, where they are as new as some will be
_LEAST_ALIAS_SCORE = 0.1
_OPENING = 12  # titles that begin with as many equal characters are variants of one product, and share a fold

type Truths = Sequence[Truth | None]  # None where a title's values are not known


def mine_aliases(attribute: Attribute, batch: Batch, truths: Truths) -> Iterator[tuple[str, str]]:
    """Pairs of a span that the model found and the key of the value that it may stand for."""
    vocabulary, titles = attribute.vocabulary, batch.titles
    rows, keys = _named(attribute, attribute.find(batch), batch)
    named = {row for row, key in zip(rows.tolist(), keys, strict=True) if is_right(key, truths[row])}
    forbidden = {vocabulary.keys[name] for name in np.flatnonzero(vocabulary.origin == Origin.NEVER)}
    listed, spans = set(vocabulary.keys), batch.candidates
    spans = spans[(spans.label == attribute.label) & (spans.prob >= _LEAST_ALIAS_SCORE)]
    for row, text in zip(spans.row.tolist(), titles.quote(spans.start, spans.end), strict=True):
        if (truth := truths[row]) and len(truth) == 1 and len(key := name_key(text)) > 1:
            # Beside a listed name, an unlisted one is likely its translation if a title has only one value.
            plausible = row not in named or (attribute.single and key not in listed)
            if plausible and len(truth[0]) == 1 and not (forbidden and forbidden & vocabulary.names_of(*truth[0])):
                yield text, next(iter(truth[0]))


def is_right(key: str, truth: Truth | None) -> bool:
    return any(key in keys for keys in truth or ())


def _named(attribute: Attribute, found: Found, batch: Batch) -> tuple[Ints, list[str]]:
    keys = attribute.vocabulary.value_keys
    return batch.titles.rows(found.names.start), [
        keys[v] for v in attribute.vocabulary.value[found.names.name].tolist()
    ]


def _folds(texts: Sequence[str], truths: Truths) -> Ints:
    def group(text: str, truth: Truth | None) -> str:
        value = min(truth[0]) if truth else ""
        return value if value and key_hash(value, 1) < _NEW_VALUES * 2**63 else name_key(text[:_OPENING])

    return np.array([-1 if t is None else key_hash(group(x, t)) % _FOLDS for x, t in zip(texts, truths, strict=True)])


def _counts_by_fold(attribute: Attribute, batch: Batch, found: Found, truths: Truths, fold: Ints) -> Ints:
    """[folds, 3, names]: the `Counts` of each fold."""
    vocabulary, size = attribute.vocabulary, len(attribute.vocabulary.keys)
    rows, keys = _named(attribute, found, batch)
    right = np.array([is_right(key, truths[row]) for row, key in zip(rows.tolist(), keys, strict=True)], bool)
    once = np.unique(rows * size + found.names.name, return_index=True)[1]
    once = once[fold[rows[once]] >= 0]
    counts, priors = np.zeros((_FOLDS, 3, size), np.int64), np.zeros((_FOLDS, len(vocabulary.values) + 1), np.int64)
    for column, own in enumerate((once, once[right[once]])):
        np.add.at(counts[:, column], (fold[rows[own]], found.names.name[own]), 1)
    ids = {key: i for i, key in enumerate(vocabulary.value_keys)}
    for own_fold, truth in zip(fold.tolist(), truths, strict=True):
        for key in frozenset[str]().union(*truth or ()) & ids.keys():
            priors[own_fold, ids[key]] += 1
    counts[:, 2] = priors[:, vocabulary.value]
    return counts


def _right(attribute: Attribute, batch: Batch, mentions: Mentions, chosen: Ints, truths: Truths) -> Bools:
    pairs = zip(mentions.row[chosen].tolist(), attribute.spell(batch, mentions, chosen), strict=True)
    return np.array([is_right(name_key(name), truths[row]) for row, name in pairs], bool)


def outcomes(attribute: Attribute, batch: Batch, mentions: Mentions, truths: Truths, rows: Bools) -> Outcomes:
    """Every value that some threshold would give to the titles of `rows`."""
    chosen, scores = replace(attribute, threshold=0).choose(mentions, attribute.logits(mentions))
    order = np.argsort(-scores, kind="stable")
    order = order[rows[mentions.row[chosen[order]]]]
    pairs = mentions.row[chosen[order]] * (mentions.value.max(initial=0) + 1) + mentions.value[chosen[order]]
    order = order[np.unique(pairs, return_index=True)[1]]
    gold = sum(len(truth or ()) for truth, counted in zip(truths, rows.tolist(), strict=True) if counted)
    return Outcomes(scores[order], _right(attribute, batch, mentions, chosen[order], truths), gold)


class _Fold(NamedTuple):
    attribute: Attribute  # as the other folds have taught it
    mentions: Mentions
    rows: Bools


def _fit_weights(folds: Sequence[_Fold], batch: Batch, truths: Truths) -> dict[str, float]:
    parts = []
    for attribute, mentions, rows in folds:
        features = np.zeros((len(mentions.row), len(DEFAULT_WEIGHTS)), np.float32)
        features[: len(mentions.name)] = np.hstack([attribute.name_features[mentions.name], mentions.places])
        # A title that `always` decides says nothing about the weights.
        own = np.flatnonzero(rows[mentions.row] & ~np.isin(mentions.row, mentions.row[mentions.always]))
        right = _right(attribute, batch, mentions, own, truths)
        parts.append((features[own], mentions.offset[own], mentions.row[own], right))
    features, offsets, row, right = map(np.concatenate, zip(*parts, strict=True))
    if not len(order := np.argsort(row, kind="stable")):
        return DEFAULT_WEIGHTS
    group = row[order] if folds[0].attribute.single else np.arange(len(row))
    weights = ranking.fit(features[order], offsets[order], group, right[order], np.array([*DEFAULT_WEIGHTS.values()]))
    return dict(zip(DEFAULT_WEIGHTS, weights.round(4).tolist(), strict=True))


def learn(
    attribute: Attribute, batch: Batch, claimed: Matches, texts: Sequence[str], truths: Truths
) -> tuple[Attribute, Outcomes]:
    """The attribute with counts and weights, and its outcomes on the examples.

    The ranker sees each example with counts and aliases from the other folds only, as it will see a new title.
    """
    found, fold = attribute.find(batch), _folds(texts, truths)
    counts = _counts_by_fold(attribute, batch, found, truths, fold)
    total, folds = counts.sum(axis=0), []
    for i, own in enumerate(counts):
        taught = replace(attribute, counts=Counts(*(total - own)))
        folds.append(_Fold(taught, taught.mentions(batch, found, claimed), fold == i))
    weights = _fit_weights(folds, batch, truths)
    held_out = [outcomes(replace(own, weights=weights), batch, mentions, truths, rows) for own, mentions, rows in folds]
    kept = attribute.vocabulary.active(Counts(*total))
    counted = Counts(*np.ascontiguousarray(total[:, kept]))
    learned = replace(attribute, vocabulary=attribute.vocabulary.only(kept), counts=counted, weights=weights)
    return learned, Outcomes.concat(held_out)
