"""Linking scores: DuEL's micro-F1 over the given mentions, and what helps to explain it."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nersys.data.scoring import bootstrap
from nersys.data.spans import Ints
from nersys.errors import NersysError
from nersys.inference.linking.documents import NIL, Belief, Document, is_nil, right_answers
from nersys.inference.linking.mentions import Parsed

_SUREST = 1 - 1e-9


def is_right(answer: str, gold: str) -> bool:
    """A typed NIL needs one of its types. Where the gold gives none, as in DuEL 2019, any NIL will do."""
    return is_nil(answer) if gold == NIL else answer in right_answers(gold)


def best_answer(belief: Belief) -> str:
    """As a linker decides: between the best entity and NIL of any type, and then among NIL's types."""
    nil = sum(chance for answer, chance in belief.items() if is_nil(answer))
    return max(belief, key=lambda answer: (nil if is_nil(answer) else belief[answer], belief[answer]))


def answer_counts(documents: Sequence[Document], answers: Iterable[Iterable[str]]) -> Ints:
    """Right, predicted and gold answers of each text, given an answer for each of its mentions."""
    counts = [
        (sum(is_right(answer, span.label) for answer, span in zip(found, d.spans, strict=True)), *[len(d.spans)] * 2)
        for d, found in zip(documents, answers, strict=True)
    ]
    return np.array(counts, np.int64).reshape(-1, 3)


def roc(margins: Sequence[float], nil: Sequence[bool]) -> NDArray[np.float64] | None:
    """The false and true positive rates [2, points] of calling a mention NIL, or None if all are of one kind."""
    if all(nil) or not any(nil):
        return None
    values, rank = np.unique(-np.array(margins), return_inverse=True)
    counts = [np.bincount(rank[np.array(nil) == kind], minlength=len(values)) for kind in (False, True)]
    return np.array([np.append(0, count.cumsum() / count.sum()) for count in counts])


def auc(curve: NDArray[np.float64] | None) -> float | None:
    return None if curve is None else float(np.trapezoid(curve[1], curve[0]))


def _margin(item: Mapping[str, Any]) -> float:
    def logit(score: float) -> float:
        return math.atanh(min(max(score, -_SUREST), _SUREST))

    return logit(item["nil_score"]) - max((logit(c["score"]) for c in item["candidates"]), default=-math.inf)


def _share(outcomes: Sequence[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None


def score_links(gold: Sequence[Document], predicted: Iterable[Parsed]) -> dict[str, Any]:
    """Predictions are matched to mentions by text and position. Scores that they give no ground for are None."""
    waiting: dict[tuple[str, int, int], deque[tuple[str, Mapping[str, Any]]]] = defaultdict(deque)
    for document, record in predicted:
        for (start, end, label), item in zip(document.spans, record["mention_data"], strict=True):
            waiting[document.text, start, end].append((label, item))
    counts, pairs = np.zeros((len(gold), 3), np.int64), []
    for row, document in enumerate(gold):
        for start, end, label in document.spans:
            queue = waiting[document.text, start, end]
            answer, item = queue.popleft() if queue else ("", {})
            counts[row] += is_right(answer, label), bool(answer), 1
            pairs.append((label, answer, item))
    first_row = {document.text: row for row, document in reversed(list(enumerate(gold)))}
    for (text, _, _), queue in waiting.items():
        counts[first_row.get(text, 0), 1] += len(queue)
    if not any(answer for _, answer, _ in pairs):
        raise NersysError("No prediction has the text and position of a gold mention. Are these the same texts?")
    scored = [(label, item) for label, _, item in pairs if "nil_score" in item]
    try:
        curve = roc([_margin(item) for _, item in scored], [is_nil(label) for label, _ in scored])
        offered = [label in [c["kb_id"] for c in item["candidates"]] for label, item in scored if not is_nil(label)]
    except (KeyError, TypeError):
        raise NersysError('Beside a "nil_score", predictions need "candidates" with a "kb_id" and a "score".') from None
    (right, found, wanted), (f1, *interval) = counts.sum(axis=0).tolist(), bootstrap(counts)
    return {
        "f1": f1,
        "interval": interval,
        "precision": right / found,
        "recall": right / wanted,
        "nil_auc": auc(curve),
        "in_kb_accuracy": _share([answer == label for label, answer, _ in pairs if not is_nil(label)]),
        "nil_accuracy": _share([is_right(answer, label) for label, answer, _ in pairs if is_nil(label)]),
        "candidate_recall": _share(offered),
        "mentions": wanted,
        "unanswered": sum(not answer for _, answer, _ in pairs),
    }
