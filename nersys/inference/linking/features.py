"""The statistical features of a mention with one of its options, each a small whole number to embed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from nersys.data.tokenizer import fold_text
from nersys.inference.linking.candidates import Question
from nersys.inference.linking.documents import is_nil
from nersys.inference.linking.kb import Origin

FEATURES, BUCKETS, TYPES = 11, 16, 3
_CONTEXT, _DESCRIPTION = 150, 400  # characters in which shared terms are counted
_TERM = re.compile(r"(?=([\u3400-\u9fff]{2}))|([a-z]{4,}|\d+)")


@lru_cache(maxsize=2**13)
def _terms(text: str) -> frozenset[str]:
    """Pairs of Chinese characters, numbers, and Latin words that are too long to be function words."""
    return frozenset(pair or word for pair, word in _TERM.findall(fold_text(text)))


def jaccard(first: str, second: str) -> float:
    a, b = set(fold_text(first)), set(fold_text(second))
    return len(a & b) / max(len(a | b), 1)


def _usual_types(question: Question) -> tuple[str, ...]:
    types = {entry.id: entry.types for entry, _ in question.candidates}
    counts: Counter[str] = Counter()
    for answer, count in question.answers.items():
        counts.update(dict.fromkeys([answer[4:]] if is_nil(answer) else types.get(answer, ()), count))
    return tuple(name for name, _ in counts.most_common(1))


def options(question: Question) -> Iterator[tuple[list[int], tuple[str, ...]]]:
    """The features and types of NIL, then of each candidate. NIL's type is the one that this mention usually had."""
    text, start, end, candidates, answers = question
    mention, seen = question.mention, sum(answers.values())
    common = [len(mention), len(candidates), seen.bit_length()]

    def row(origin: Origin, links: int, *of_entity: int) -> list[int]:
        prior = 1 + 10 * links // seen if seen else 0
        values = [origin, prior, *common, *of_entity]
        return [min(value, BUCKETS - 1) for value in values] + [0] * (FEATURES - len(values))

    yield row(Origin.NIL, sum(count for answer, count in answers.items() if is_nil(answer))), _usual_types(question)
    context = _terms(f"{text[max(0, start - _CONTEXT) : start]} {text[end : end + _CONTEXT]}") if candidates else set()
    for entry, origin in candidates:
        qualifiers = _terms(entry.name) - _terms(mention)
        of_entity = (
            len(entry.name),
            len(entry.description).bit_length(),
            round(10 * jaccard(mention, entry.name)),
            entry.name == mention,
            len(context & _terms(entry.description[:_DESCRIPTION])),
            1 + 4 * len(qualifiers & context) // len(qualifiers) if qualifiers else 0,
        )
        yield row(origin, answers.get(entry.id, 0), *of_entity), entry.types
