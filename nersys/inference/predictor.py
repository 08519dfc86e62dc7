"""Titles in, entities out, on ONNX Runtime and numpy alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from nersys.cores import usable_cores
from nersys.data.decoding import Decoder
from nersys.data.spans import Entity, Ints, Span, SpanTable, spans_of
from nersys.data.tokenizer import Tokenizer
from nersys.data.windows import find_spans, from_candidates
from nersys.inference.bundle import model_id, read_description, read_stored
from nersys.inference.sessions import BATCH_TOKENS, device_in_use, in_threads, on_best_device, open_session
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath


def scores(spans: SpanTable) -> NDArray[np.float64]:
    return spans.prob.astype(np.float64).round(4)


def entities_of(texts: Sequence[str], spans: SpanTable, labels: Sequence[str]) -> list[list[Entity]]:
    entities: list[list[Entity]] = [[] for _ in texts]
    columns = (*spans.columns[:4], scores(spans))
    for row, start, end, label, score in zip(*(column.tolist() for column in columns), strict=True):
        text = texts[row][start:end]
        entities[row].append({"start": start, "end": end, "label": labels[label], "text": text, "score": score})
    return entities


class Predictor:
    """An exported model. One instance can serve many threads."""

    def __init__(
        self, description: dict[str, Any], graph: bytes, device: str = "cpu", threads: int | None = None
    ) -> None:
        self.labels: list[str] = description["labels"]
        self.description, self.id = description, model_id(description)
        self.threshold: float = description["decoder"]["threshold"]
        self._window, self._max_width = description["window"], description["max_width"]
        self._tokenizer = Tokenizer(**description["tokenizer"])
        self._decoder = Decoder(**description["decoder"])
        self.threads = threads or usable_cores()
        self._session = open_session(graph, device)
        self.device = device_in_use(self._session)

    @classmethod
    def load(cls, location: StrPath | Folder, device: str = "auto", threads: int | None = None) -> Self:
        folder = Folder.at(location)
        description = read_description(folder, "ner")
        graphs = description["graphs"]
        return on_best_device(
            device, threads, lambda on: cls(description, read_stored(folder, graphs[on]), on, threads)
        )

    def predict(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities of each title, in order of their start. They never overlap."""
        if isinstance(texts, str):
            raise TypeError("predict takes a list of titles; write predict([title]) for one.")
        titles = list(texts)
        for i, title in enumerate(titles):
            if not isinstance(title, str):
                raise TypeError(f"Title {i} is {title!r}, not a string.")
        return in_threads(self._entities, titles, self.threads)

    def spans(self, texts: Iterable[str]) -> list[list[Span]]:
        """As `predict`, in the form that the scorers take."""
        return [spans_of(entities) for entities in self.predict(texts)]

    def find(self, texts: Sequence[str]) -> SpanTable:
        """The entities as arrays."""
        return self.analyse(texts, self.threshold)[0]

    def analyse(self, texts: Sequence[str], floor: float = 0.02) -> tuple[SpanTable, SpanTable]:
        """The entities, and every span and label with a score of at least `floor`. Both are sorted."""
        score = partial(self._score, floor=min(floor, self.threshold))
        tokens = self._tokenizer.encode(texts)
        candidates = find_spans(tokens, score, self._window, self._max_width, BATCH_TOKENS[self.device])
        return self._decoder(candidates), candidates

    def count_unknown(self, texts: Sequence[str]) -> int:
        """How many of their characters are outside the model's vocabulary."""
        return int(np.count_nonzero(self._tokenizer.encode(texts).ids == self._tokenizer.unknown))

    def _score(self, ids: Ints, lengths: Ints, floor: float) -> SpanTable:
        spans, probs = self._session.run(None, {"ids": ids, "lengths": lengths})
        return from_candidates(spans, probs, floor)

    def _entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        return entities_of(texts, self.find(texts), self.labels)
