"""Titles in, entities out, on ONNX Runtime and numpy alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from nersys.cores import usable_cores
from nersys.data.decoding import Decoder
from nersys.data.spans import Entity, Ints, Span, SpanTable, spans_of
from nersys.data.tokenizer import Tokenizer
from nersys.data.windows import find_spans, from_candidates
from nersys.deploy.bundle import read_description, read_graph
from nersys.errors import NersysError
from nersys.storage import Folder

if TYPE_CHECKING:
    from _typeshed import StrPath

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_BATCH_TOKENS = {"cpu": 512, "cuda": 16384}  # on a CPU, what keeps the activations in its cache
_TITLES_A_THREAD = 32, 2048  # fewest and most at a time


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def scores(spans: SpanTable) -> NDArray[np.float64]:
    return spans.prob.astype(np.float64).round(4)


class Predictor:
    """An exported model. One instance can serve many threads."""

    def __init__(
        self, description: dict[str, Any], graph: bytes, device: str = "cpu", threads: int | None = None
    ) -> None:
        self.labels: list[str] = description["labels"]
        self._window, self._max_width = description["window"], description["max_width"]
        self._tokenizer = Tokenizer(**description["tokenizer"])
        self._decoder = Decoder(**description["decoder"])
        self._threads = threads or usable_cores()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # whole batches in parallel scale better than single operators
        options.enable_mem_pattern = False  # it plans anew for each shape, and shapes rarely repeat
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, [_CUDA, _CPU] if device == "cuda" else [_CPU])
        self.device = "cuda" if _CUDA in self._session.get_providers() else "cpu"

    @classmethod
    def load(cls, location: StrPath | Folder, device: str = "auto", threads: int | None = None) -> Predictor:
        if device not in ("auto", "cpu", "cuda") or (threads is not None and threads < 1):
            raise NersysError(
                f"Expected a device of auto, cpu or cuda and 1 or more threads, found {device!r} and {threads}."
            )
        folder = Folder.at(location)
        description = read_description(folder)
        if device != "cpu" and has_cuda():
            predictor = cls(description, read_graph(folder, description["graphs"]["cuda"]), "cuda", threads)
            if predictor.device == "cuda":
                return predictor
        if device == "cuda":
            raise NersysError("ONNX Runtime cannot use a GPU here. Install onnxruntime-gpu in place of onnxruntime.")
        return cls(description, read_graph(folder, description["graphs"]["cpu"]), "cpu", threads)

    def predict(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities of each title, in order of their start. They never overlap."""
        if isinstance(texts, str):
            raise TypeError("predict takes a list of titles; write predict([title]) for one.")
        titles = list(texts)
        for i, title in enumerate(titles):
            if not isinstance(title, str):
                raise TypeError(f"Title {i} is {title!r}, not a string.")
        fewest, most = _TITLES_A_THREAD
        size = min(max(fewest, -(-len(titles) // self._threads)), most)
        if len(titles) <= size:
            return self._entities(titles)
        with ThreadPoolExecutor(self._threads) as pool:
            parts = pool.map(self._entities, (titles[i : i + size] for i in range(0, len(titles), size)))
            return list(itertools.chain.from_iterable(parts))

    def spans(self, texts: Iterable[str]) -> list[list[Span]]:
        """As `predict`, in the form that the scorers take."""
        return [spans_of(entities) for entities in self.predict(texts)]

    def find(self, texts: Sequence[str]) -> SpanTable:
        """The entities as arrays."""
        score = partial(self._score, floor=self._decoder.threshold)
        tokens = self._tokenizer.encode(texts)
        return self._decoder(find_spans(tokens, score, self._window, self._max_width, _BATCH_TOKENS[self.device]))

    def _score(self, ids: Ints, lengths: Ints, floor: float) -> SpanTable:
        spans, probs = self._session.run(None, {"ids": ids, "lengths": lengths})
        return from_candidates(spans, probs, floor)

    def _entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        spans, labels = self.find(texts), self.labels
        entities: list[list[Entity]] = [[] for _ in texts]
        columns = (*spans.columns[:4], scores(spans))
        for row, start, end, label, score in zip(*(column.tolist() for column in columns), strict=True):
            text = texts[row][start:end]
            entities[row].append({"start": start, "end": end, "label": labels[label], "text": text, "score": score})
        return entities
