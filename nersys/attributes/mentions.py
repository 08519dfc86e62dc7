"""The places where a title may name an attribute's value, and the features by which they are ranked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nersys.attributes.titles import LETTER, Titles
from nersys.attributes.vocabulary import Counts, Origin, Vocabulary
from nersys.data.spans import Bools, Floats, Ints, SpanTable, ragged_range

# The weight of each feature before any example is seen. With these, a listed name is taken unless it is a fragment
# of something else, and the model's scores and the order of the names decide between several.
NAME_WEIGHTS = {
    "bias": 1.0,
    "length": 0.3,
    "one_character": -1.0,
    "two_characters": 0.0,
    "latin": 0.0,
    "short_latin": -1.0,
    "number": -2.5,
    "part": -3.5,
    "mined": -0.5,
    "namesakes": 0.0,
    "later_namesake": -0.5,
    "times_right": 0.3,
    "times_wrong": -0.3,
    "share_right": 0.0,
    "never_seen": 0.0,
    "prior": 0.1,
    "no_prior": 0.0,
}
PLACE_WEIGHTS = {
    "span_score": 3.0,
    "span_score_root": 2.0,
    "start_score": 0.5,
    "end_score": 0.5,
    "inside_own_type": 0.0,
    "inside_other_type": -4.5,
    "is_other_type": -0.5,
    "cuts_entity": -1.5,
    "opens_title": 1.0,
    "offset": 0.0,
    "names_before": -0.3,
    "chinese_before": 0.0,
    "chinese_after": 0.0,
    "joins_number": -4.0,
    "has_gap": -4.0,
    "nested": -6.0,
    "second_name": 0.5,
    "share_of_names": 0.0,
    "repeats": 0.0,
    "unlisted_before": 0.0,
    "unlisted_after": 0.0,
}
DEFAULT_WEIGHTS = NAME_WEIGHTS | PLACE_WEIGHTS


class Batch:
    """Titles with what the model found in them, by position."""

    def __init__(self, texts: Sequence[str], entities: SpanTable, candidates: SpanTable) -> None:
        titles = Titles(texts)
        self.titles, self.entities, self.candidates = titles, titles.place(entities), titles.place(candidates)
        widths = entities.end - entities.start
        self.owner = np.full(len(titles.text), -1, np.int32)  # the entity that each character is in
        self.owner[ragged_range(self.entities.start, widths)] = np.repeat(np.arange(len(entities)), widths)
        # Indexed by an owner, these have a last item for "no entity".
        self.label, self.score = np.append(entities.label, -1), np.append(entities.prob, np.float32(0))

    def holder(self, start: Ints, end: Ints) -> Ints:
        """The entity that holds each span whole, or -1."""
        first = self.owner[start]
        return np.where(first == self.owner[end - 1], first, -1)


class Matches(NamedTuple):
    name: Ints  # an index into the vocabulary's names
    start: Ints
    end: Ints

    def only(self, kept: Bools | Ints) -> Matches:
        return Matches(self.name[kept], self.start[kept], self.end[kept])


def blocked_by(phrases: Matches, start: Ints, end: Ints) -> Bools:
    """Which spans share a character with a phrase, unless they hold it and more: `红` does not block `红色`."""
    blocked = np.zeros(len(start), bool)
    if len(phrases.start):
        phrases = phrases.only(np.argsort(phrases.start))
        first = np.maximum.accumulate(phrases.end).searchsorted(start, "right")
        counts = np.maximum(phrases.start.searchsorted(end) - first, 0)
        span, (_, a, b) = np.repeat(np.arange(len(start)), counts), phrases.only(ragged_range(first, counts))
        holds = (start[span] <= a) & (b <= end[span]) & (b - a < (end - start)[span])
        blocked[span[(b > start[span]) & ~holds]] = True
    return blocked


def has_gap(vocabulary: Vocabulary, matches: Matches) -> Bools:
    """Whether the title has a separator inside a name that was listed with none, as `米 白` has for `米白`."""
    return (matches.end - matches.start > vocabulary.lengths[matches.name]) & (vocabulary.spaced[matches.name] == 0)


def _columns(features: dict[str, NDArray[np.generic]], order: dict[str, float]) -> Floats:
    return np.array([features[name] for name in order], np.float32).T


def name_features(vocabulary: Vocabulary, counts: Counts) -> Floats:
    """What is the same wherever a name occurs: [names, len(NAME_WEIGHTS)]."""
    lengths, word, (seen, right, prior) = vocabulary.lengths, vocabulary.word, counts
    latin = np.fromiter(map(str.isascii, vocabulary.keys), bool, len(word))
    features: dict[str, NDArray[np.generic]] = {
        "bias": np.ones(len(word)),
        "length": np.log(lengths),
        "one_character": lengths == 1,
        "two_characters": lengths == 2,
        "latin": latin,
        "short_latin": latin & (lengths < 3),
        "number": np.fromiter(map(str.isdigit, vocabulary.keys), bool, len(word)),
        "part": vocabulary.origin == Origin.PART,
        "mined": vocabulary.origin == Origin.MINED,
        "namesakes": np.log(np.bincount(word, vocabulary.active(counts))[word].clip(1)),
        "later_namesake": word != np.arange(len(word)),
        "times_right": np.log1p(right),
        "times_wrong": np.log1p(seen - right),
        "share_right": (right + 0.5) / (seen + 1) - 0.5,
        "never_seen": seen == 0,
        "prior": np.log1p(prior),
        "no_prior": prior == 0,
    }
    return _columns(features, NAME_WEIGHTS)


def edge_scores(batch: Batch, label: int, matches: Matches) -> tuple[Floats, Floats]:
    """The model's belief that an entity of this type starts where each match starts, and ends where it ends."""
    own, size = batch.candidates[batch.candidates.label == label], len(batch.owner)
    starts, ends = np.zeros((2, size), np.float32)
    np.add.at(starts, own.start, own.prob)
    np.add.at(ends, own.end, own.prob)
    return np.minimum(starts[matches.start], 1), np.minimum(ends[matches.end], 1)


def unlisted_among(batch: Batch, spans: SpanTable, matches: Matches) -> Bools:
    """Which spans have a letter, digit or Chinese character that is in no match."""
    loose = batch.titles.kind >= LETTER
    loose[ragged_range(matches.start, matches.end - matches.start)] = False
    widths = spans.end - spans.start
    return np.logical_or.reduceat(loose[ragged_range(spans.start, widths)], np.cumsum(widths) - widths)


def _group_sizes(keys: Ints) -> Ints:
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return sizes[group]


def place_features(
    batch: Batch, label: int, vocabulary: Vocabulary, matches: Matches, unlisted: SpanTable, names_a_value: Ints
) -> Floats:
    """[matches, len(PLACE_WEIGHTS)]. The matches must be in order of their starts, and the longer first."""
    (name, start, end), titles, owner = matches, batch.titles, batch.owner
    row, value = titles.rows(start), vocabulary.value[name]
    start_score, end_score = edge_scores(batch, label, matches)
    span_score = np.minimum(start_score, end_score)
    left, right = (np.where(owner[at - 1] == owner[at], batch.score[owner[at]], 0) for at in (start, end))
    holder = batch.holder(start, end)
    held, own, cut = batch.score[holder], batch.label[holder] == label, left + right > 0
    # Namesakes share a span, and are not nested in each other.
    new_span = (np.diff(start, prepend=-1) != 0) | (np.diff(end, prepend=-1) != 0)
    nested = (end <= np.append(-1, np.maximum.accumulate(end))[:-1])[new_span][np.cumsum(new_span) - 1]
    outer = np.cumsum(new_span & ~nested)
    of_value = row * len(vocabulary.values) + value
    repeats = _group_sizes(row * len(vocabulary.keys) + name)
    _, group = np.unique(of_value, return_inverse=True)
    names = np.bincount(group, 1 / repeats)[group]
    # The model's best entity of this type that no list has, which may be the true value.
    rival, rival_start = np.zeros(titles.count, np.float32), np.zeros(titles.count, np.int64)
    best = unlisted[np.argsort(unlisted.prob, kind="stable")]
    rival[best.row], rival_start[best.row] = best.prob, best.start
    features: dict[str, NDArray[np.generic]] = {
        "span_score": span_score,
        "span_score_root": np.sqrt(span_score),
        "start_score": start_score,
        "end_score": end_score,
        "inside_own_type": held * (own & cut),
        "inside_other_type": held * (~own & cut),
        "is_other_type": held * (~own & ~cut),
        "cuts_entity": (left + right) * (holder < 0),
        "opens_title": start == titles.first[row],
        "offset": np.log1p(start - titles.first[row]),
        "names_before": np.log1p(outer - outer[row.searchsorted(row)]),
        "chinese_before": titles.joins_chinese(start),
        "chinese_after": titles.joins_chinese(end),
        "joins_number": titles.joins_number(start) | titles.joins_number(end),
        "has_gap": has_gap(vocabulary, matches),
        "nested": nested,
        "second_name": names > 1.5,
        "share_of_names": np.minimum(names / names_a_value[value], 1),
        "repeats": np.log(repeats),
        "unlisted_before": rival[row] * (rival_start[row] < start),
        "unlisted_after": rival[row] * (rival_start[row] >= start),
    }
    return _columns(features, PLACE_WEIGHTS)
