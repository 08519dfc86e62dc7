"""From a linker's logits to its answers. A score is the tanh of a logit, and twice the logit is its log-odds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nersys.data.spans import Floats
from nersys.inference.linking.candidates import Question
from nersys.inference.linking.documents import NIL, Belief
from nersys.inference.linking.layout import Featurizer, Layout

STRATEGIES = ("threshold", "candidate", "classifier")
# Gives the logits of the options, of NIL [mentions, strategies] and of the types [mentions, types].
Scorer = Callable[[Layout], Sequence[Floats]]
_OPTIONS_AT_ONCE = 2048
_LEAST_BELIEF = 1e-3


class Verdict(NamedTuple):
    question: Question
    logits: list[float]  # of the candidates
    nil_logits: list[float]  # under each strategy
    strategy: int
    nil_answers: Belief  # the chance of each type, if it is NIL

    def margin(self, strategy: int | None = None) -> float:
        """How far NIL is ahead of the best candidate."""
        nil = self.nil_logits[self.strategy if strategy is None else strategy]
        return nil - max(self.logits, default=-math.inf)

    @property
    def nil_answer(self) -> str:
        return max(self.nil_answers, key=self.nil_answers.__getitem__)

    @property
    def answer(self) -> str:
        if self.margin() > 0:
            return self.nil_answer
        return self.question.candidates[self.logits.index(max(self.logits))].entry.id

    @property
    def belief(self) -> Belief:
        """It lists every candidate, and the types of NIL that have a chance."""
        logits = np.array([self.nil_logits[self.strategy], *self.logits])
        odds = np.exp(2 * (logits - logits.max()))
        nil, *chances = (odds / odds.sum()).tolist()
        belief = {answer: nil * chance for answer, chance in self.nil_answers.items() if chance >= _LEAST_BELIEF}
        return belief | {c.entry.id: chance for c, chance in zip(self.question.candidates, chances, strict=True)}


def _chunks(questions: Sequence[Question]) -> Iterator[Sequence[Question]]:
    first = size = 0
    for last, question in enumerate(questions, start=1):
        size += 1 + len(question.candidates)
        if size >= _OPTIONS_AT_ONCE or last == len(questions):
            yield questions[first:last]
            first, size = last, 0


def decide(
    texts: Sequence[Sequence[Question]], featurizer: Featurizer, score: Scorer, strategy: str
) -> list[list[Verdict]]:
    """A verdict for each question of each text."""
    spec, verdicts = featurizer.spec, []
    columns = [spec.types.index(name) + 1 for name in spec.nil_types] or [0]
    answers = [f"NIL_{name}" for name in spec.nil_types] or [NIL]
    for chunk in _chunks([question for questions in texts for question in questions]):
        layout = featurizer(chunk)
        logits, nils, types = score(layout)
        odds = np.exp(types[:, columns] - types[:, columns].max(axis=1, keepdims=True))
        chances = (odds / odds.sum(axis=1, keepdims=True)).tolist()
        for question, first, nil, row in zip(chunk, layout.options["grid"][:, 0], nils.tolist(), chances, strict=True):
            own = logits[first + 1 : first + 1 + len(question.candidates)].tolist()
            verdicts.append(
                Verdict(question, own, nil, STRATEGIES.index(strategy), dict(zip(answers, row, strict=True)))
            )
    stream = iter(verdicts)
    return [[next(stream) for _ in questions] for questions in texts]
