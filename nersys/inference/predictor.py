"""Titles in, entities out, on ONNX Runtime and numpy alone. The model's graph holds all the logic."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from nersys.cores import usable_cores
from nersys.data.spans import Entity, Span, SpanTable, spans_of
from nersys.data.tokenizer import Tokenizer, code_points
from nersys.inference.bundle import model_id, read_description, read_graph
from nersys.inference.sessions import device_in_use, in_threads, on_best_device, open_session
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath

_TITLES_A_CALL = 2048
_ENTITIES, _CANDIDATES = ["entities", "scores"], ["candidates", "candidate_scores"]
_NO_FLOOR = np.ones(1, np.float32)


def scores(spans: SpanTable) -> NDArray[np.float64]:
    return spans.prob.astype(np.float64).round(4)


def checked_titles(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise TypeError("predict takes a list of titles; write predict([title]) for one.")
    titles = list(texts)
    for i, title in enumerate(titles):
        if not isinstance(title, str):
            raise TypeError(f"Title {i} is {title!r}, not a string.")
    return titles


def _entities(texts: Sequence[str], labels: Sequence[str], *columns: list[Any]) -> list[list[Entity]]:
    entities: list[list[Entity]] = [[] for _ in texts]
    for row, start, end, label, score in zip(*columns, strict=True):
        text = texts[row][start:end]
        entities[row].append({"start": start, "end": end, "label": labels[label], "text": text, "score": score})
    return entities


def entities_of(texts: Sequence[str], spans: SpanTable, labels: Sequence[str]) -> list[list[Entity]]:
    return _entities(texts, labels, *(column.tolist() for column in (*spans.columns[:4], scores(spans))))


class Predictor:
    """An exported model. One instance can serve many threads."""

    def __init__(
        self, description: dict[str, Any], graph: bytes, device: str = "cpu", threads: int | None = None
    ) -> None:
        self.description, self.id = description, model_id(description)
        self.labels: list[str] = description["labels"]
        self.threshold: float = description["decoder"]["threshold"]
        self.threads = threads or usable_cores()
        self._session = open_session(graph, device)
        self.device = device_in_use(self._session)

    @classmethod
    def load(cls, location: StrPath | Folder, device: str = "auto", threads: int | None = None) -> Self:
        folder = Folder.at(location)
        description = read_description(folder, "ner")
        return on_best_device(
            device, threads, lambda on: cls(description, read_graph(folder, description, on), on, threads)
        )

    def predict(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities of each title, in order of their start. They never overlap."""
        return in_threads(self._entities, checked_titles(texts), self.threads)

    def spans(self, texts: Iterable[str]) -> list[list[Span]]:
        """As `predict`, in the form that the scorers take."""
        return [spans_of(entities) for entities in self.predict(texts)]

    def find(self, texts: Sequence[str]) -> SpanTable:
        """The entities as arrays."""
        return self._tables(_ENTITIES, texts, _NO_FLOOR)[0]

    def analyse(self, texts: Sequence[str], floor: float = 0.02) -> tuple[SpanTable, SpanTable]:
        """The entities, and every span and label with a score of at least `floor` or the threshold. Both are sorted."""
        entities, candidates = self._tables(_ENTITIES + _CANDIDATES, texts, np.full(1, floor, np.float32))
        return entities, candidates

    def count_unknown(self, texts: Sequence[str]) -> int:
        """How many of their characters are outside the model's vocabulary."""
        return int(np.count_nonzero(self._tokenizer.encode(texts).ids == self._tokenizer.unknown))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(**self.description["tokenizer"])

    def _run(self, outputs: list[str], texts: Sequence[str], floor: NDArray[np.float32]) -> list[NDArray[Any]]:
        codes, lengths = code_points("".join(texts)).view(np.int32), np.fromiter(map(len, texts), np.int32, len(texts))
        arrays: list[NDArray[Any]] = self._session.run(outputs, {"codes": codes, "lengths": lengths, "floor": floor})
        return arrays

    def _tables(self, outputs: list[str], texts: Sequence[str], floor: NDArray[np.float32]) -> list[SpanTable]:
        parts: list[list[SpanTable]] = [[] for _ in outputs[::2]]
        for first in range(0, len(texts), _TITLES_A_CALL):
            arrays = self._run(outputs, texts[first : first + _TITLES_A_CALL], floor)
            for tables, (spans, probs) in zip(parts, itertools.batched(arrays, 2), strict=True):
                row, start, end, label = spans.T.astype(np.int64, order="C")
                tables.append(SpanTable(row + first, start, end, label, probs.astype(np.float32)))
        return [SpanTable.concat(tables) for tables in parts]

    def _entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        spans, probs = self._run(_ENTITIES, texts, _NO_FLOOR)
        return _entities(texts, self.labels, *spans.T.tolist(), probs.tolist())
