"""What a linker learns from: questions, each with the chances of its answers, gold or soft."""

from __future__ import annotations

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nersys.data.spans import Floats, Ints
from nersys.data.tokenizer import title_key
from nersys.inference.linking.candidates import Question
from nersys.inference.linking.documents import Belief, certain, is_nil
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.layout import Featurizer, Layout

LinkExample = Sequence[tuple[Question, Belief]]  # of one text
_EXAMPLE_CHARACTERS = 40  # on each side of a name in a description
_ENTITIES_AN_EXAMPLE = 5  # looked at, at most


class Targets(NamedTuple):
    chances: Floats  # [options]
    types: Floats  # [mentions, 1 + types]; a row of zeros teaches nothing


@dataclass(frozen=True)
class LinkExamples:
    """A data set, or a batch of one."""

    texts: Sequence[LinkExample]
    featurizer: Featurizer
    kb: KnowledgeBase

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def lengths(self) -> Ints:
        return np.array([len(example[0][0].text) for example in self.texts])

    def take(self, rows: Ints) -> LinkExamples:
        return LinkExamples([self.texts[row] for row in rows], self.featurizer, self.kb)

    def _types(self, answer: str) -> list[int]:
        if is_nil(answer):
            return self.featurizer.type_ids([answer.removeprefix("NIL_")] if "_" in answer else [])
        entry = self.kb.get(answer)
        return self.featurizer.type_ids(entry.types if entry else ())

    @cached_property
    def arrays(self) -> tuple[Layout, Targets]:
        """Whatever chance the candidates leave over goes to NIL, which stands for "none of these"."""
        pairs = [pair for example in self.texts for pair in example]
        chances, types = [], np.zeros((len(pairs), 1 + len(self.featurizer.spec.types)), np.float32)
        for row, (question, belief) in enumerate(pairs):
            own = [belief.get(candidate.entry.id, 0.0) for candidate in question.candidates]
            chances += [max(0.0, 1 - sum(own)), *own]
            for answer, chance in belief.items():
                if columns := self._types(answer):
                    types[row, columns] += chance / len(columns)
        return self.featurizer([question for question, _ in pairs]), Targets(np.array(chances, np.float32), types)


def kb_examples(kb: KnowledgeBase, count: int, types: Collection[str], forbidden: Collection[str]) -> list[LinkExample]:
    """Sentences of descriptions that name their entity, as mentions without candidates, to be given its type."""
    sentences: dict[str, list[tuple[Question, Belief]]] = {}
    for row in random.Random(0).sample(range(len(kb)), min(len(kb), _ENTITIES_AN_EXAMPLE * count) if types else 0):
        entry = kb.entry(row)
        answers = "|".join(f"NIL_{name}" for name in entry.types if name in types)
        for line in entry.description.split("\n") if answers else ():
            start = line.find(entry.name)
            if start >= 0 and len(line) > len(entry.name) + 2 and title_key(line) not in forbidden:
                offset = max(0, start - _EXAMPLE_CHARACTERS)
                text, start = line[offset : start + len(entry.name) + _EXAMPLE_CHARACTERS], start - offset
                question = Question(text, start, start + len(entry.name), [], {})
                sentences.setdefault(text, []).append((question, certain(answers)))
                break  # one an entity, so that rare ones weigh as much as they do among NILs
        if len(sentences) >= count:
            break
    return list(sentences.values())
