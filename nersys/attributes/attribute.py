"""One attribute: its mentions in a batch of titles, their scores, and those that give its values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nersys.attributes.mentions import (
    NAME_WEIGHTS,
    PLACE_WEIGHTS,
    Batch,
    Matches,
    blocked_by,
    edge_scores,
    has_gap,
    name_features,
    place_features,
    unlisted_among,
)
from nersys.attributes.ranking import softmax
from nersys.attributes.titles import name_key
from nersys.attributes.vocabulary import Counts, Origin, Vocabulary
from nersys.data.spans import Bools, Floats, Ints, SpanTable
from nersys.data.tradeoff import Doubles

DEFAULT_THRESHOLD = 0.25
_ALWAYS = 40.0  # a logit that nothing else reaches
_SURE_ENOUGH = 0.99  # where one value is chosen, a list and the order of the names decide between surer entities


class Found(NamedTuple):
    """The names of an attribute in a batch."""

    names: Matches
    never: Matches
    always: Matches


@dataclass(frozen=True)
class Mentions:
    """Listed names, and then the model's entities that no list has, if those are kept."""

    row: Ints
    start: Ints
    end: Ints
    name: Ints  # of the listed ones only
    places: Floats  # their features, of the listed ones only
    value: Ints  # past the end of the vocabulary's values for an unlisted one
    offset: Doubles  # the part of the logit that is not learned
    barred: Bools  # for each of the batch's entities, whether a rule removes it
    covered: Bools  # and whether it is of this type and consists of listed names

    @property
    def always(self) -> Bools:
        return self.offset == _ALWAYS


def disjoint(start: Ints, end: Ints, priority: Doubles) -> Ints:
    """The indexes, in order of their starts, of the spans that remain when each removes the lesser ones it overlaps."""
    order = np.argsort(start, kind="stable")
    clash = start[order][1:] < np.maximum.accumulate(end[order])[:-1]
    if not clash.any():
        return order
    rivals, keep = order[np.append(clash, False) | np.append(False, clash)], np.ones(len(start), bool)
    rivals, taken = rivals[np.argsort(-priority[rivals], kind="stable")], set[int]()
    for i, a, b in zip(rivals.tolist(), start[rivals].tolist(), end[rivals].tolist(), strict=True):
        if taken.isdisjoint(range(a, b)):
            taken.update(range(a, b))
        else:
            keep[i] = False
    return order[keep[order]]


@dataclass(frozen=True)
class Attribute:
    name: str
    label: int
    single: bool
    has_list: bool
    keeps_unlisted: bool
    vocabulary: Vocabulary
    counts: Counts
    weights: dict[str, float]
    threshold: float = DEFAULT_THRESHOLD
    ordered: bool = False  # whether the user asked for this threshold, which then takes the place of the model's

    @cached_property
    def name_features(self) -> Floats:
        return name_features(self.vocabulary, self.counts)

    @cached_property
    def _name_logits(self) -> Doubles:
        return self.name_features @ np.array([self.weights[name] for name in NAME_WEIGHTS])

    @cached_property
    def _place_weights(self) -> Doubles:
        return np.array([self.weights[name] for name in PLACE_WEIGHTS])

    @cached_property
    def _active(self) -> Bools:
        return self.vocabulary.active(self.counts) & (self.vocabulary.origin != Origin.NEVER)

    @cached_property
    def _names_a_value(self) -> Ints:
        own = self._active & (self.vocabulary.origin < Origin.PART)
        return np.bincount(self.vocabulary.value[own], minlength=len(self.vocabulary.values)).clip(1)

    def with_vocabulary(self, vocabulary: Vocabulary) -> Attribute:
        return replace(self, vocabulary=vocabulary, counts=Counts.zero(vocabulary))

    def find(self, batch: Batch) -> Found:
        """Every occurrence of a name, but none inside a Latin word or a number unless the model ends a span there."""
        titles, matches = batch.titles, Matches(*batch.titles.find(self.vocabulary.automaton))
        rules = matches.only(self.vocabulary.origin[matches.name] <= Origin.ALWAYS)
        never = rules.only((self.vocabulary.origin[rules.name] == Origin.NEVER) & ~has_gap(self.vocabulary, rules))
        start_score, end_score = edge_scores(batch, self.label, matches)
        splits = titles.splits_word(matches.start) & (start_score == 0)
        splits |= titles.splits_word(matches.end) & (end_score == 0)
        matches = matches.only(~splits)
        matches = matches.only(~blocked_by(never, matches.start, matches.end))
        always = matches.only(self._is_always(matches))
        return Found(matches, never, always.only(disjoint(always.start, always.end, 1.0 * (always.end - always.start))))

    def _is_always(self, matches: Matches) -> Bools:
        return (self.vocabulary.origin[matches.name] == Origin.ALWAYS) & ~has_gap(self.vocabulary, matches)

    def mentions(self, batch: Batch, found: Found, claimed: Matches) -> Mentions:
        """`claimed` is what `always` gives to other types."""
        entities, vocabulary = batch.entities, self.vocabulary
        matches = found.names.only(self._active[found.names.name])
        matches = matches.only(self._is_always(matches) | ~blocked_by(claimed, matches.start, matches.end))
        matches = matches.only(np.lexsort((matches.name, -matches.end, matches.start)))

        def barred(spans: SpanTable) -> Bools:
            return blocked_by(found.never, spans.start, spans.end) | blocked_by(claimed, spans.start, spans.end)

        own = np.flatnonzero(entities.label == self.label)
        removed, covered = np.zeros((2, len(entities)), bool)
        removed[own] = barred(entities[own])
        own = own[~removed[own]]
        covered[own] = ~unlisted_among(batch, entities[own], matches)
        unlisted = entities[own[~covered[own]]]
        places = place_features(batch, self.label, vocabulary, matches, unlisted, self._names_a_value)
        if not self.keeps_unlisted:
            unlisted = unlisted[np.zeros(0, np.int64)]
        elif self.ordered:
            more = batch.candidates[batch.candidates.label == self.label]
            more = more[~more.touching(entities)]
            unlisted = SpanTable.concat([unlisted, more[~barred(more) & unlisted_among(batch, more, matches)]])
        ids: dict[str, int] = {}
        keys = map(name_key, batch.titles.quote(unlisted.start, unlisted.end))
        new = np.array([ids.setdefault(key, len(vocabulary.values) + len(ids)) for key in keys], np.int64)
        chance = unlisted.prob.astype(np.float64).clip(None, _SURE_ENOUGH if self.single else 1 - 1e-6)
        start = np.append(matches.start, unlisted.start)
        return Mentions(
            row=batch.titles.rows(start),
            start=start,
            end=np.append(matches.end, unlisted.end),
            name=matches.name,
            places=places,
            value=np.append(vocabulary.value[matches.name], new),
            offset=np.append(_ALWAYS * self._is_always(matches), np.log(chance / (1 - chance))),
            barred=removed,
            covered=covered,
        )

    def groups(self, mentions: Mentions) -> Ints:
        """Mentions compete within a title if it has one value, and otherwise each stands alone."""
        return mentions.row if self.single else np.arange(len(mentions.row))

    def logits(self, mentions: Mentions) -> Doubles:
        logits = mentions.offset.copy()
        logits[: len(mentions.name)] += self._name_logits[mentions.name] + mentions.places @ self._place_weights
        return logits

    def choose(self, mentions: Mentions, logits: Doubles) -> tuple[Ints, Doubles]:
        """The mentions that give a value if their scores reach the threshold, in order of their starts."""
        row, always = mentions.row, mentions.always
        scores = softmax(logits, self.groups(mentions))
        # Among `always` names, the longest wins an overlap and the first a title.
        priority = np.where(always, 2 * _ALWAYS + mentions.end - mentions.start, logits)
        kept = np.arange(len(row))
        if self.single:
            _, pair = np.unique(row * (mentions.value.max(initial=0) + 1) + mentions.value, return_inverse=True)
            scores = np.bincount(pair, scores)[pair]
            order = np.lexsort((-priority, mentions.start, -np.where(always, 2, scores), row))
            winner = np.zeros(row.max(initial=0) + 1, np.int64)
            winner[row[order[::-1]]] = pair[order[::-1]]
            kept = np.flatnonzero(pair == winner[row])
        else:
            kept = kept[scores.round(4) >= self.threshold]
        kept = kept[disjoint(mentions.start[kept], mentions.end[kept], priority[kept])]
        scores = np.where(always, 1, scores)[kept].round(4)
        return kept[scores >= self.threshold], scores[scores >= self.threshold]

    def spell(self, batch: Batch, mentions: Mentions, chosen: Ints) -> list[str]:
        """Their canonical names or, where they have none, their text."""
        unlisted = chosen >= len(mentions.name)
        names = self.vocabulary.spellings[np.where(unlisted, -1, mentions.value[chosen])]
        names[unlisted] = batch.titles.quote(mentions.start[chosen[unlisted]], mentions.end[chosen[unlisted]])
        return names.tolist()
