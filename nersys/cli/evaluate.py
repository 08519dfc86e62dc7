"""`nersys evaluate`."""

from __future__ import annotations

import json
import time
from argparse import Namespace
from dataclasses import replace
from typing import Any

from nersys.cli.files import read_options, report_notes
from nersys.data.scoring import SpanLists, bootstrap, latency_penalty, score, title_counts
from nersys.data.spans import Record
from nersys.data.tokenizer import fold_text
from nersys.deploy.predictor import Predictor
from nersys.errors import NersysError
from nersys.formats.reading import read_records
from nersys.formats.source import ReadOptions

_TIMED_TITLES = 200


def _read(location: str, options: ReadOptions) -> list[Record]:
    """Without empty titles, which column files cannot hold and no score depends on."""
    with report_notes(location) as notes:
        return [record for record in read_records(location, options, notes) if record.text]


def _from_file(location: str, gold: list[Record], options: ReadOptions) -> SpanLists:
    # The JSON lines that `predict` writes are UTF-8, whatever the gold file is.
    predicted = _read(location, replace(options, encoding="utf-8") if location.endswith(".jsonl") else options)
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


def _show(result: dict[str, Any]) -> None:
    from nersys.cli.terminal import show_lines, show_table
    from nersys.report.summary import score_rows

    for system in result.get("systems", [result]):
        show_table(score_rows(system))
        low, high = system["interval"]
        lines = [f"{system['name']}: F1 {system['f1']:.4f}, 95% interval {low:.4f} to {high:.4f}"]
        if "penalised_f1" in system:
            lines.append(
                f"At {system['latency_ms']:.2f} ms a title, F1 after the penalty: {system['penalised_f1']:.4f}"
            )
        show_lines(lines)
    if gain := result.get("difference"):
        verdict = "" if gain["significant"] else ", which chance can explain"
        interval = f"paired 95% interval {gain['low']:+.4f} to {gain['high']:+.4f}"
        show_lines([f"Second minus first: {gain['f1']:+.4f} F1, {interval}{verdict}"])


def run(args: Namespace) -> None:
    if not args.systems or len(args.systems) > 2:
        raise NersysError("Give one --model or --pred to score, or two to compare.")
    if args.latency_penalty and args.latency_ms is None and any(kind == "pred" for kind, _ in args.systems):
        raise NersysError("A prediction file cannot be timed. Give its time a title with --latency-ms.")
    options = read_options(args)
    gold = _read(args.gold, options)
    if not gold:
        raise NersysError(f"{args.gold} holds no labelled titles.")
    truth = [record.spans for record in gold]
    systems, counts = [], []
    for kind, location in args.systems:
        if kind == "model":
            predicted, measured = _from_model(location, gold, args.latency_penalty)
        else:
            predicted, measured = _from_file(location, gold, options), None
        counts.append(title_counts(truth, predicted))
        scores = {"name": location, **score(truth, predicted), "interval": bootstrap(counts[-1])[1:]}
        if (latency := measured if args.latency_ms is None else args.latency_ms) is not None:
            scores |= {"latency_ms": latency, "penalised_f1": scores["f1"] * latency_penalty(latency)}
        systems.append(scores)
    result = systems[0]
    if len(systems) == 2:
        gain, low, high = bootstrap(counts[1], counts[0])
        result = {
            "systems": systems,
            "difference": {"f1": gain, "low": low, "high": high, "significant": low * high > 0},
        }
    if args.json:
        print(json.dumps(result, ensure_ascii=False))
    else:
        _show(result)
