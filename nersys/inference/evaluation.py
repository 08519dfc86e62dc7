"""Scoring exported models, or files of predictions, against a gold file. Both are scored a chunk at a time."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nersys.attributes.known import cells_of, known_from_cells, known_from_spans
from nersys.attributes.scoring import ColumnScorer
from nersys.data.scoring import TypeCounts, bootstrap, latency_penalty, title_counts
from nersys.data.spans import Ints, Record
from nersys.data.tokenizer import fold_text
from nersys.data.tradeoff import Outcomes, curves_of, outcomes_by_type
from nersys.errors import NersysError
from nersys.formats.reading import noting, read_any, read_rows
from nersys.formats.source import ReadOptions, Row, chunks, peek
from nersys.inference.extractor import Extractor

_TIMED_TITLES = 200
_CHUNK_ROWS = 2048

type Say = Callable[[str], None]


def _read(location: str, options: ReadOptions, labelled: bool | None, say: Say) -> tuple[Iterator[Row], bool]:
    """The rows, and whether they have labels, which `labelled` may say.

    Empty titles are left out: column files cannot hold them, and no score depends on them.
    """
    with noting(location, say) as notes:
        if labelled is None:
            rows, labelled = read_any(location, options, notes, [])
        else:
            rows = list(read_rows(location, options, True, notes)) if labelled else read_rows(location, options)
    return (row for row in rows if row.text), labelled


class _System:
    """What a model or a file has scored so far: on spans if the gold file has them, and otherwise on its columns."""

    def __init__(self, location: str, columns: ColumnScorer) -> None:
        self.location, self.columns, self.types = location, columns, TypeCounts()
        self.counts: list[Ints] = []

    def add_spans(self, gold: Sequence[Record]) -> None:
        raise NotImplementedError

    def add_columns(self, gold: Sequence[Row]) -> None:
        raise NotImplementedError

    def result(self, labelled: bool) -> dict[str, Any]:
        scores = (self.types if labelled else self.columns.types).scores()
        scores |= {
            "scored": "spans" if labelled else "attributes",
            "interval": bootstrap(np.concatenate(self.counts))[1:],
        }
        return {"name": self.location, **scores} | ({"attributes": own} if (own := self.columns.scores()) else {})


class _Model(_System):
    def __init__(self, location: str) -> None:
        self.model = Extractor.load(location)
        self._outcomes: dict[str, list[Outcomes]] = defaultdict(list)
        super().__init__(
            location, ColumnScorer(self.model.attribute_names or self.model.labels, self.model.customization)
        )

    def add_spans(self, gold: Sequence[Record]) -> None:
        model, truth = self.model, [record.spans for record in gold]
        resolved = model.resolve([record.text for record in gold])
        predicted = resolved.entities.to_spans(len(gold), model.labels)
        self.types.add(truth, predicted)
        self.counts.append(title_counts(truth, predicted))
        for label, own in outcomes_by_type(truth, resolved.entities, model.labels).items():
            self._outcomes[label].append(own)
        if model.customization:
            types = {attribute.name: model.labels[attribute.label] for attribute in model.customization.attributes}
            values = [dict(zip(types, own, strict=True)) for own in zip(*resolved.columns.values(), strict=True)]
            self.columns.add([known_from_spans(record, types) for record in gold], values)

    def add_columns(self, gold: Sequence[Row]) -> None:
        known = [known_from_cells(row, self.columns.names) for row in gold]
        self.counts.append(self.columns.add(known, self.model.attributes(row.text for row in gold)))

    def milliseconds(self, texts: Sequence[str]) -> float:
        started = time.perf_counter()
        for text in texts:
            self.model.predict([text])
        return 1000 * (time.perf_counter() - started) / len(texts)

    def result(self, labelled: bool) -> dict[str, Any]:
        by_type = {label: Outcomes.concat(parts) for label, parts in self._outcomes.items()}
        return super().result(labelled) | ({"curves": curves_of(by_type)} if by_type else {})


class _File(_System):
    def __init__(self, location: str, options: ReadOptions, gold: Row, labelled: bool, say: Say) -> None:
        # The JSON lines that `predict` writes are UTF-8, whatever the gold file is.
        encoding = "utf-8" if location.endswith(".jsonl") else options.encoding
        options = replace(options, empty_titles="keep", encoding=encoding)
        first, self._rows = peek(_read(location, options, labelled, say)[0], 1)
        self._read = 0
        shared = [] if labelled or not first else list(cells_of(first[0], gold.columns))
        super().__init__(location, ColumnScorer(shared, None))

    def _beside(self, gold: Sequence[Row | Record]) -> list[Row]:
        rows = list(itertools.islice(self._rows, len(gold)))
        for number, (wanted, found) in enumerate(zip(gold, rows, strict=False), start=self._read + 1):
            if wanted.text != found.text and fold_text(wanted.text) != fold_text(found.text):
                raise NersysError(
                    f"{self.location}: title {number} is {found.text[:40]!r}, but the gold file has "
                    f"{wanted.text[:40]!r}. Predictions must cover the gold titles in their order."
                )
        self._read += len(rows)
        if len(rows) < len(gold):
            raise NersysError(f"{self.location} has {self._read:,} titles, but the gold file has more.")
        return rows

    def add_spans(self, gold: Sequence[Record]) -> None:
        truth, predicted = [record.spans for record in gold], [row.spans for row in self._beside(gold)]
        self.types.add(truth, predicted)
        self.counts.append(title_counts(truth, predicted))

    def add_columns(self, gold: Sequence[Row]) -> None:
        known = [known_from_cells(row, self.columns.names) for row in gold]
        cells = [cells_of(row, self.columns.names) for row in self._beside(gold)]
        self.counts.append(self.columns.add(known, cells))

    def result(self, labelled: bool) -> dict[str, Any]:
        if more := sum(1 for _ in self._rows):
            raise NersysError(
                f"{self.location} has {self._read + more:,} titles, but the gold file has {self._read:,}."
            )
        return super().result(labelled)


def score_systems(
    location: str,
    wanted: Sequence[tuple[str, str]],
    options: ReadOptions,
    say: Say,
    timed: bool = False,
    latency_ms: float | None = None,
) -> dict[str, Any]:
    """Each of `wanted` is "model" or "pred", and its location."""
    if not wanted or len(wanted) > 2:
        raise NersysError("Give one --model or --pred to score, or two to compare.")
    if timed and latency_ms is None and any(kind == "pred" for kind, _ in wanted):
        raise NersysError("A prediction file cannot be timed. Give its time a title with --latency-ms.")
    rows, labelled = _read(location, options, None, say)
    first, gold = peek(rows, _TIMED_TITLES)
    if not first:
        raise NersysError(f"{location} holds no labelled titles.")
    systems = [
        _Model(name) if kind == "model" else _File(name, options, first[0], labelled, say) for kind, name in wanted
    ]
    partial = False
    for chunk in chunks(gold, _CHUNK_ROWS):
        partial |= any(row.partial for row in chunk)
        for system in systems:
            system.add_spans([row.record() for row in chunk]) if labelled else system.add_columns(chunk)
    if partial:
        say(f"{location} is only partly labelled, so these scores are agreement with the lists")
    results = []
    for system in systems:
        if not labelled and not system.columns.scores():
            names = f": {', '.join(system.columns.names)}" if system.columns.names else ""
            raise NersysError(f"{location} has no labels, and no filled column that {system.location} has{names}.")
        scores, latency = system.result(labelled), latency_ms
        if timed and latency is None and isinstance(system, _Model):
            latency = system.milliseconds([row.text for row in first])
        if latency is not None:
            scores |= {"latency_ms": latency, "penalised_f1": scores["f1"] * latency_penalty(latency)}
        results.append(scores)
    if len(systems) == 1:
        return results[0]
    before, after = (np.concatenate(system.counts) for system in systems)
    gain, low, high = bootstrap(after, before)
    return {"systems": results, "difference": {"f1": gain, "low": low, "high": high, "significant": low * high > 0}}


def score_linker(location: str, system: str, is_model: bool, encoding: str) -> dict[str, Any]:
    from nersys.inference.linking.linker import Linker
    from nersys.inference.linking.mentions import read_documents
    from nersys.inference.linking.scoring import score_links

    gold = list(read_documents(location, encoding, labelled=True))
    if not any(text.document.spans for text in gold):
        raise NersysError(f"{location} holds no mentions.")
    # What `predict` writes is UTF-8, whatever the gold file is.
    predicted = Linker.load(system).relabel(gold) if is_model else read_documents(system, labelled=True)
    return score_links([text.document for text in gold], predicted)
