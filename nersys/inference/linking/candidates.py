"""The candidates of a mention: by name, from the links seen in training, from near names, or as given."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nersys.data.splits import key_hash
from nersys.data.tokenizer import title_key
from nersys.inference.linking.documents import Document, is_nil, right_answers
from nersys.inference.linking.kb import KnowledgeBase, Origin
from nersys.inference.linking.kb_files import Entry


class Candidate(NamedTuple):
    entry: Entry
    origin: Origin


class Question(NamedTuple):
    """A mention, and all that a model is told about it."""

    text: str
    start: int
    end: int
    candidates: list[Candidate]
    answers: Mapping[str, int]  # how often this mention had each answer in training

    @property
    def mention(self) -> str:
        return self.text[self.start : self.end]


# For each folded mention: how often it had each answer, and the names of the entities that it could have had.
History = Mapping[str, tuple[Mapping[str, int], Mapping[str, str]]]


def _links(documents: Iterable[Document]) -> dict[str, Counter[str]]:
    links: dict[str, Counter[str]] = defaultdict(Counter)
    for text, spans, *_ in documents:
        for start, end, label in spans:
            links[title_key(text[start:end])][right_answers(label)[0]] += 1
    return links


@dataclass(frozen=True)
class Finder:
    kb: KnowledgeBase
    most: int
    fuzzy: int
    history: History = field(default_factory=dict)

    def remembering(self, documents: Sequence[Document]) -> Finder:
        """A finder whose priors and mined aliases come from `documents`."""
        plain, links = replace(self, history={}), _links(documents)
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for document in documents:
            for span, given in zip(document.spans, document.given, strict=True):
                key = title_key(document.text[span.start : span.end])
                entries = [*(candidate.entry for candidate in plain._listed(key, given)), self.kb.get(span.label)]
                names[key] |= {entry.id: entry.name for entry in entries if entry}
        return replace(self, history={key: (dict(answers), names[key]) for key, answers in links.items()})

    def _listed(self, key: str, given: Sequence[str] | None) -> list[Candidate]:
        if given is not None:
            return [Candidate(entry, Origin.GIVEN) for entity in given if (entry := self.kb.get(entity))]
        named = [Candidate(*pair) for pair in self.kb.named(key)]
        return named or [Candidate(entry, Origin.FUZZY) for entry in self.kb.near(key, self.fuzzy)]

    def _ask(self, document: Document, i: int, own: Mapping[str, Counter[str]] | None) -> Question:
        (start, end, _), given = document.spans[i], document.given[i]
        key = title_key(document.text[start:end])
        found = self._listed(key, given)
        counts, names = self.history.get(key, ({}, {})) if own is not None else ({}, {})
        answers, linked = {}, []
        for answer, count in counts.items():
            if (count := count - (own[key][answer] if own and key in own else 0)) > 0:
                entry = None if is_nil(answer) else self.kb.get(answer)
                if is_nil(answer) or (entry and entry.name == names.get(answer)):  # another KB may reuse the id
                    answers[answer] = count
                    linked += [entry] if entry else []
        is_new = any(names.get(entry.id) != entry.name for entry, _ in found)
        if given is None:
            found = [candidate for candidate in found if not linked or candidate.origin != Origin.FUZZY]
            listed = {candidate.entry.id for candidate in found}
            found += [Candidate(entry, Origin.MINED) for entry in linked if entry.id not in listed]
            found = sorted(found, key=lambda candidate: -answers.get(candidate.entry.id, 0))[: self.most]
        # Answers from before an entity joined the KB say nothing against it.
        return Question(document.text, start, end, found, {} if is_new else answers)

    def questions(self, document: Document) -> list[Question]:
        return [self._ask(document, i, {}) for i in range(len(document.spans))]

    def training_questions(self, documents: Sequence[Document], forget: float = 0) -> list[list[Question]]:
        """For documents that are in the history: each sees it without its own links, and without its copies'."""
        copies: dict[str, list[Document]] = defaultdict(list)
        for document in documents:
            copies[title_key(document.text)].append(document)
        questions = []
        for document in documents:
            own = _links(copies[title_key(document.text)])
            forgotten = (key_hash(document.text, i) < forget * 2**63 for i in range(len(document.spans)))
            questions.append([self._ask(document, i, None if hide else own) for i, hide in enumerate(forgotten)])
        return questions
