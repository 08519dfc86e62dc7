"""What a model found in many titles, and how that differs from what it found in titles like its training ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nersys.data.spans import SpanTable
from nersys.inference.predictor import Predictor

LARGE_INPUT = 1000  # titles
_RATE_CHANGE, _SCORE_CHANGE, _UNKNOWN_RISE = 0.15, 0.08, 0.01  # the least that is worth a note
_STANDARD_ERRORS = 4  # wide, because a model has dozens of types
_MOST_NOTES = 5  # of each kind
_MOST_UNLISTED, _SHOWN_UNLISTED = 10_000, 10


@dataclass(frozen=True)
class Profile:
    """Counts that add up over batches. Empty titles do not count."""

    titles: int = 0
    characters: int = 0
    unknown: int = 0  # characters outside the model's vocabulary
    titles_with: Counter[str] = field(default_factory=Counter)  # these three are by type
    entities: Counter[str] = field(default_factory=Counter)
    score_sums: Counter[str] = field(default_factory=Counter)  # in ten-thousandths, so that sums are exact
    unlisted: Mapping[str, Counter[str]] = field(default_factory=dict)  # by attribute, the entities that its list lacks

    @classmethod
    def of(cls, predictor: Predictor, texts: Sequence[str], entities: SpanTable | None = None) -> Profile:
        found, labels = predictor.find(texts) if entities is None else entities, predictor.labels
        present = np.zeros((len(texts), len(labels)), bool)
        present[found.row, found.label] = True
        sums = np.bincount(found.label, (found.prob * 1e4).round()).astype(np.int64)
        by_type = (present.sum(axis=0), np.bincount(found.label), sums)
        titles, counts, scores = (+Counter(dict(zip(labels, own.tolist(), strict=False))) for own in by_type)
        return cls(sum(map(bool, texts)), sum(map(len, texts)), predictor.count_unknown(texts), titles, counts, scores)

    def __add__(self, other: Profile) -> Profile:
        unlisted = {}
        for name in {**self.unlisted, **other.unlisted}:
            counts = Counter(self.unlisted.get(name, ()))
            counts.update(other.unlisted.get(name, ()))
            unlisted[name] = (
                Counter(dict(counts.most_common(_MOST_UNLISTED))) if len(counts) > 2 * _MOST_UNLISTED else counts
            )
        sums = {name: value + getattr(other, name) for name, value in self.to_json().items()}
        return Profile(**sums, unlisted=unlisted)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "unlisted"}

    def mean_score(self, label: str) -> float:
        return self.score_sums[label] / 1e4 / self.entities[label]


def _differ(first: float, second: float, sizes: tuple[int, int], least: float) -> bool:
    """Whether two means of numbers between 0 and 1 differ by `least`, and by more than chance can explain."""
    pooled = (first * sizes[0] + second * sizes[1]) / sum(sizes)
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / sizes[0] + 1 / sizes[1]))
    return abs(first - second) > max(least, _STANDARD_ERRORS * error)


def _differences(usual: Profile, now: Profile) -> Iterator[str]:
    rates, scores = [], []
    for label in sorted({*usual.entities, *now.entities}):
        before, after = (profile.titles_with[label] / profile.titles for profile in (usual, now))
        if _differ(before, after, (usual.titles, now.titles), _RATE_CHANGE):
            # Ranked by the change in log-odds, so that a type that every title should have comes first.
            odds = [math.log((rate + 0.005) / (1.005 - rate)) for rate in (before, after)]
            line = f"{1 - after:.1%} of the titles have no entity of type {label}, against {1 - before:.1%}"
            rates.append((abs(odds[0] - odds[1]), line))
        sizes = usual.entities[label], now.entities[label]
        if all(sizes) and _differ(
            before := usual.mean_score(label), after := now.mean_score(label), sizes, _SCORE_CHANGE
        ):
            scores.append((abs(before - after), f"the mean score of type {label} is {after:.2f}, against {before:.2f}"))
    for lines in (rates, scores):
        yield from (line for _, line in sorted(lines, reverse=True)[:_MOST_NOTES])
    before, after = (profile.unknown / profile.characters for profile in (usual, now))
    if after > before and _differ(before, after, (usual.characters, now.characters), _UNKNOWN_RISE):
        yield f"{after:.1%} of the characters are unknown to the model, against {before:.1%}"


def drift_notes(description: Mapping[str, Any], profile: Profile) -> list[str]:
    """What to tell the user once an input is through: how it differs from the model's own, and what the lists lack."""
    stored: dict[str, Any] = {
        k: Counter(v) if isinstance(v, dict) else v for k, v in description.get("profile", {}).items()
    }
    usual = Profile(**stored)
    notes = []
    if usual.titles and profile.titles >= LARGE_INPUT and (differences := list(_differences(usual, profile))):
        notes.append(
            f"these titles look different from the model's dev titles: {'; '.join(differences)}. "
            "Check a sample; `nersys suggest` picks titles to label"
        )
    return notes + [unlisted_note(name, counts) for name, counts in profile.unlisted.items() if counts]


def unlisted_note(name: str, counts: Counter[str]) -> str:
    commonest = ", ".join(f"{text[:40]} ({count:,})" for text, count in counts.most_common(_SHOWN_UNLISTED))
    return f"{name}: the commonest values that its list lacks are {commonest}"
