"""Texts with mentions in, ids out, on ONNX Runtime, numpy and tokenizers alone."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
import orjson

from nersys.cores import usable_cores
from nersys.data.spans import Floats
from nersys.errors import NersysError
from nersys.formats.writing import open_output
from nersys.inference.bundle import read_description, read_stored
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.documents import Document
from nersys.inference.linking.kb import SUFFIX, KnowledgeBase, gather
from nersys.inference.linking.layout import Featurizer, InputSpec, Layout, Passage, Passages, distinct, recall
from nersys.inference.linking.mentions import Parsed, parse_document
from nersys.inference.linking.verdicts import Verdict, decide
from nersys.inference.predictor import Predictor
from nersys.inference.sessions import BATCH_TOKENS, device_in_use, in_threads, on_best_device, open_session
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath


def open_kb(
    locations: Sequence[StrPath],
    say: Callable[[str], object],
    synonyms: Sequence[str] = (),
    hypernyms: Sequence[str] = (),
    encoding: str = "utf-8",
) -> KnowledgeBase:
    """As `gather`, where a linker's folder stands for the knowledge base in it."""

    def part(location: str) -> str | KnowledgeBase:
        if not (folder := Folder.at(location)).has("model.json"):
            return location
        return KnowledgeBase.open(folder, read_description(folder, "link")["files"]["entities"])

    kb, notes = gather([part(os.fspath(location)) for location in locations], synonyms, hypernyms, encoding)
    for note in notes:
        say(note)
    return kb


def write_kb(out: str, build: Callable[[], KnowledgeBase]) -> int:
    """Gives the number of entities."""
    if not out.endswith(SUFFIX):
        raise NersysError(f"--out must end in {SUFFIX}, by which a built knowledge base is recognised.")
    kb = build()
    content, entities = kb.content.to_pybytes(), len(kb)  # a copy, since `out` may be the file that is mapped
    with open_output(out) as file:
        file.write(content)
    return entities


def _score(logit: float) -> float:
    return round(math.tanh(logit), 4)


def _answered(item: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    ranked = sorted(zip(verdict.logits, verdict.question.candidates, strict=True), key=lambda pair: -pair[0])
    return {
        **item,
        "offset": str(verdict.question.start),
        "kb_id": verdict.answer,
        "candidates": [{"kb_id": c.entry.id, "name": c.entry.name, "score": _score(logit)} for logit, c in ranked],
        "nil_score": _score(verdict.nil_logits[verdict.strategy]) if ranked else 1.0,
    }


class Linker:
    """An exported linker. One instance can serve many threads."""

    def __init__(
        self,
        featurizer: Featurizer,
        finder: Finder,
        strategy: str,
        graphs: Mapping[str, bytes],
        device: str = "cpu",
        threads: int | None = None,
        ner: Predictor | None = None,
    ) -> None:
        self._featurizer, self._finder, self._strategy, self.ner = featurizer, finder, strategy, ner
        self.threads = threads or usable_cores()
        self._sessions = {part: open_session(graph, device) for part, graph in graphs.items()}
        self._entities: dict[Passage, Floats] = {}
        self.device = device_in_use(self._sessions["texts"])
        self.labels = featurizer.spec.nil_types

    @classmethod
    def load(
        cls,
        location: StrPath | Folder,
        device: str = "auto",
        threads: int | None = None,
        kb: KnowledgeBase | None = None,
        ner: Predictor | None = None,
    ) -> Linker:
        folder = Folder.at(location)
        description = read_description(folder, "link")
        files = description["files"]
        featurizer = Featurizer(InputSpec(**description["reading"]), read_stored(folder, files["tokenizer"]).decode())
        history = orjson.loads(read_stored(folder, files["history"]))
        finder = Finder(kb or KnowledgeBase.open(folder, files["entities"]), **description["finder"], history=history)

        def build(target: str) -> Linker:
            graphs = {part: read_stored(folder, name) for part, name in description["graphs"][target].items()}
            return cls(featurizer, finder, description["nil"], graphs, target, threads, ner)

        return on_best_device(device, threads, build)

    def predict(self, texts: Iterable[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Each text in DuEL's shape, with a `kb_id`, `candidates` and a `nil_score` for each mention.

        A text is a record with its mentions or, if the linker has an NER model, a string.
        """
        if isinstance(texts, str | Mapping):
            raise TypeError("predict takes a list of texts; write predict([text]) for one.")
        return self.link(self.parse(list(texts)))

    def parse(self, texts: Sequence[str | Mapping[str, Any]]) -> list[Parsed]:
        """Check the texts, and have the NER model find the mentions of those that come without any."""
        records: list[dict[str, Any]] = []
        for i, text in enumerate(texts):
            if not isinstance(text, str | Mapping):
                raise TypeError(f"Text {i} is {text!r}, neither a string nor a record.")
            records.append({"text": text} if isinstance(text, str) else dict(text))
        bare = [r for r in records if isinstance(r.get("text"), str) and not r.keys() & {"mention_data", "entities"}]
        if bare and not self.ner:
            raise NersysError('A text has no "mention_data". Give its mentions, or load the linker with an NER model.')
        if self.ner:
            for record, entities in zip(bare, self.ner.predict(record["text"] for record in bare), strict=True):
                record["entities"] = entities
        return [parse_document(record, f"Text {i}") for i, record in enumerate(records)]

    def link(self, texts: Sequence[Parsed]) -> list[dict[str, Any]]:
        verdicts = in_threads(self.decide, [text.document for text in texts], self.threads)
        return [
            {**record, "mention_data": list(map(_answered, record["mention_data"], found))}
            for (_, record), found in zip(texts, verdicts, strict=True)
        ]

    def relabel(self, texts: Sequence[Parsed]) -> Iterator[Parsed]:
        """The texts with this linker's answers as their labels."""
        return (parse_document(record, "", labelled=True) for record in self.link(texts))

    def decide(self, documents: Sequence[Document]) -> list[list[Verdict]]:
        questions = [self._finder.questions(document) for document in documents]
        return decide(questions, self._featurizer, self._logits, self._strategy)

    def _read(self, session: onnxruntime.InferenceSession, passages: Passages) -> Floats:
        # Without padding, a text's int8 arithmetic is the same whatever shares its batch.
        served, feeds = zip(*passages.feeds(BATCH_TOKENS[self.device], padding=self.device == "cuda"), strict=True)
        vectors: Floats = np.concatenate([session.run(None, feed)[0] for feed in feeds])
        return vectors[np.argsort(np.concatenate(served))]

    def _logits(self, layout: Layout) -> list[Floats]:
        feed: dict[str, Any] = {"texts": self._read(self._sessions["texts"], layout.texts)[layout.text_view]}
        if layout.entities:
            session = self._sessions["entities"]
            known = recall(self._entities, layout.entities, lambda new: self._read(session, distinct(new)[0]))
            feed["entities"] = np.stack(known)
        logits: list[Floats] = self._sessions["heads"].run(None, feed | layout.options)
        return logits
