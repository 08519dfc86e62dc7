"""Scoring exported models, or files of predictions, against a gold file."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nersys.data.scoring import SpanLists, bootstrap, latency_penalty, score, title_counts
from nersys.data.spans import Record, are_partial
from nersys.data.tokenizer import fold_text
from nersys.errors import NersysError
from nersys.formats.reading import noting, read_records
from nersys.formats.source import ReadOptions
from nersys.inference.predictor import Predictor

_TIMED_TITLES = 200


def _read(location: str, options: ReadOptions, say: Callable[[str], None]) -> list[Record]:
    """Without empty titles, which column files cannot hold and no score depends on."""
    with noting(location, say) as notes:
        return [record for record in read_records(location, options, notes) if record.text]


def _from_file(location: str, gold: list[Record], options: ReadOptions, say: Callable[[str], None]) -> SpanLists:
    # The JSON lines that `predict` writes are UTF-8, whatever the gold file is.
    predicted = _read(location, replace(options, encoding="utf-8") if location.endswith(".jsonl") else options, say)
    for number, (wanted, found) in enumerate(zip(gold, predicted, strict=False), start=1):
        if fold_text(wanted.text) != fold_text(found.text):
            raise NersysError(
                f"{location}: title {number} is {found.text[:40]!r}, but the gold file has {wanted.text[:40]!r}. "
                "Predictions must cover the gold titles in their order."
            )
    if len(predicted) != len(gold):
        raise NersysError(f"{location} has {len(predicted):,} titles, but the gold file has {len(gold):,}.")
    return [record.spans for record in predicted]


def _from_model(location: str, gold: list[Record], timed: bool) -> tuple[SpanLists, float | None]:
    predictor, texts = Predictor.load(location), [record.text for record in gold]
    spans, started = predictor.spans(texts), time.perf_counter()
    alone = [predictor.predict([text]) for text in texts[: _TIMED_TITLES if timed else 0]]
    return spans, 1000 * (time.perf_counter() - started) / len(alone) if alone else None


def score_systems(
    location: str,
    wanted: Sequence[tuple[str, str]],
    options: ReadOptions,
    say: Callable[[str], None],
    timed: bool = False,
    latency_ms: float | None = None,
) -> dict[str, Any]:
    """Each of `wanted` is "model" or "pred", and its location."""
    if not wanted or len(wanted) > 2:
        raise NersysError("Give one --model or --pred to score, or two to compare.")
    if timed and latency_ms is None and any(kind == "pred" for kind, _ in wanted):
        raise NersysError("A prediction file cannot be timed. Give its time a title with --latency-ms.")
    gold = _read(location, options, say)
    if not gold:
        raise NersysError(f"{location} holds no labelled titles.")
    if are_partial(gold).any():
        say(f"{location} is only partly labelled, so these scores are agreement with the lists")
    truth = [record.spans for record in gold]
    systems, counts = [], []
    for kind, name in wanted:
        if kind == "model":
            predicted, measured = _from_model(name, gold, timed)
        else:
            predicted, measured = _from_file(name, gold, options, say), None
        counts.append(title_counts(truth, predicted))
        scores = {"name": name, **score(truth, predicted), "interval": bootstrap(counts[-1])[1:]}
        if (latency := measured if latency_ms is None else latency_ms) is not None:
            scores |= {"latency_ms": latency, "penalised_f1": scores["f1"] * latency_penalty(latency)}
        systems.append(scores)
    result = systems[0]
    if len(systems) == 2:
        gain, low, high = bootstrap(counts[1], counts[0])
        result = {
            "systems": systems,
            "difference": {"f1": gain, "low": low, "high": high, "significant": low * high > 0},
        }
    return result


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
