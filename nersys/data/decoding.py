"""From overlapping candidates to entities: a threshold, the overlap rules, then non-maximum suppression."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nersys.data.spans import SpanTable, overlap

_Candidate = tuple[int, int, int, float]  # start, end, label, probability


def _width(candidate: _Candidate) -> int:
    return candidate[1] - candidate[0]


def _clusters(spans: SpanTable) -> Iterator[tuple[int, list[_Candidate]]]:
    """Each run of two or more chained overlaps in a sorted table, with the index of its first span."""
    base = spans.row << 32
    joined = (base + spans.start)[1:] < np.maximum.accumulate(base + spans.end)[:-1]
    if joined.any():
        edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).tolist()
        columns = [column.tolist() for column in spans.columns[1:]]
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            yield first, list(zip(*(column[first : last + 1] for column in columns), strict=True))


@dataclass(frozen=True)
class Decoder:
    threshold: float
    longer: list[int] = field(default_factory=list)  # labels that keep the longer of two overlapping spans
    shorter: list[int] = field(default_factory=list)  # labels that keep the shorter
    triples: bool = False  # of three overlapping spans, keep the longest if they share a label, else the shortest

    def __call__(self, candidates: SpanTable) -> SpanTable:
        """The entities among `candidates`, which must be sorted."""
        spans = candidates[candidates.prob >= self.threshold]
        keep = np.ones(len(spans), bool)
        for first, cluster in _clusters(spans):
            kept = self._resolve(cluster)
            keep[first : first + len(cluster)] = [candidate in kept for candidate in cluster]
        return spans[keep]

    def _resolve(self, cluster: list[_Candidate]) -> list[_Candidate]:
        ranked = sorted(cluster, key=lambda candidate: -candidate[3])
        label = ranked[0][2]
        alike = all(candidate[2] == label for candidate in ranked)
        if len(ranked) == 2 and alike and label in self.longer:
            return [max(ranked, key=_width)]
        if len(ranked) == 2 and alike and label in self.shorter:
            return [min(ranked, key=_width)]
        if len(ranked) == 3 and self.triples:
            winner = max(ranked, key=_width) if alike else min(ranked, key=_width)
            ranked.sort(key=lambda candidate: candidate != winner)
        kept: list[_Candidate] = []
        for candidate in ranked:
            if not any(overlap(candidate, other) for other in kept):
                kept.append(candidate)
        return kept

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def learn_decoder(candidates: SpanTable, gold: SpanTable, threshold: float) -> Decoder:
    """Adopt each overlap rule that gets clearly more out-of-fold spans right than suppression by probability alone."""
    truth = set(gold.entries())
    spans = candidates[candidates.prob >= threshold]
    plain = Decoder(threshold)
    labels = np.unique(spans.label).tolist()
    rules = {
        "longer": replace(plain, longer=labels),
        "shorter": replace(plain, shorter=labels),
        "triples": replace(plain, triples=True),
    }
    gain: dict[tuple[str, int], float] = defaultdict(float)
    noise: dict[tuple[str, int], float] = defaultdict(float)
    for (first, cluster), (name, rule) in itertools.product(_clusters(spans), rules.items()):
        # An entity is worth adding when its chance of being right is above the threshold, so that is its price.
        after, before = (
            sum(((spans.row[first], *kept[:3]) in truth) - threshold for kept in decoder._resolve(cluster))
            for decoder in (rule, plain)
        )
        key = name, -1 if name == "triples" else cluster[0][2]
        gain[key] += after - before
        noise[key] += (after - before) ** 2

    def pays(name: str, label: int) -> bool:
        return bool(gain[name, label] > 2 * noise[name, label] ** 0.5)

    longer = [label for label in labels if pays("longer", label)]
    shorter = [label for label in labels if pays("shorter", label) and label not in longer]
    return Decoder(threshold, longer, shorter, pays("triples", -1))
