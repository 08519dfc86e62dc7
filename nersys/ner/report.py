"""The report of an extraction run."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from nersys.data.mistakes import KINDS, confusions, mistakes
from nersys.data.scoring import SpanLists, bootstrap, score, title_counts
from nersys.data.spans import Record, Span, SpanTable, are_whole, judged
from nersys.data.tradeoff import curves
from nersys.ner.advice import advise
from nersys.report import plots
from nersys.report.pages import MOST_ROWS, Piece, data_section, render_run
from nersys.report.summary import decimals, score_rows
from nersys.report.tradeoff import tradeoff_section
from nersys.results import RunResults

_WORST_TITLES = 20


def _pieces(text: str, spans: Collection[Span], others: Collection[Span]) -> list[Piece]:
    """The text cut at the spans, each marked as right if `others` has it too. An overlapping span repeats its text."""
    pieces, reached = [], 0
    for span in sorted(spans):
        pieces += [Piece(text[reached : span.start]), Piece(text[span.start : span.end], span.label, span in others)]
        reached = max(reached, span.end)
    return [*pieces, Piece(text[reached:])]


def _of_type(spans: SpanLists, label: str) -> SpanLists:
    return [[span for span in title if span.label == label] for title in spans]


def _accuracy(dev: Sequence[Record], predicted: SpanLists) -> dict[str, Any]:
    gold = [record.spans for record in dev]
    scores, places = score(gold, predicted), min(decimals(len(dev)), 3)
    by_type = {
        label: bootstrap(title_counts(_of_type(gold, label), _of_type(predicted, label)))
        for label in scores["per_type"]
    }
    everything = [*by_type.values(), bootstrap(title_counts(gold, predicted))]
    ends = ["95% interval of F1", *(f"{low:.{places}f} to {high:.{places}f}" for _, low, high in everything)]
    found = [list(mistakes(*pair)) for pair in zip(gold, predicted, strict=True)]
    kinds = Counter(mistake.kind for title in found for mistake in title)
    worst = [i for i in sorted(range(len(dev)), key=lambda i: -len(found[i]))[:_WORST_TITLES] if found[i]]
    confused = {f"{a} → {b}": count for (a, b), count in confusions(gold, predicted).most_common(15)}
    return {
        "rows": [[*row, end] for row, end in zip(score_rows(scores, places), ends, strict=True)],
        "figure": plots.intervals("F1 by type", dict(itertools.islice(by_type.items(), MOST_ROWS))),
        "figures": [
            plots.bars("Errors by kind", {kind: kinds[kind] for kind in KINDS}, "errors"),
            plots.bars("Type confusions, gold → predicted", confused, "entities"),
        ],
        "worst": [
            (_pieces(dev[i].text, gold[i], predicted[i]), _pieces(dev[i].text, predicted[i], gold[i])) for i in worst
        ],
    }


def run_page(results: RunResults, dev: Sequence[Record], found: SpanTable, labels: Sequence[str]) -> str:
    """`found` is what the exported model finds in `dev`."""
    predicted, facts = judged(dev, found.to_spans(len(dev), labels)), results["data"]
    known = found[are_whole(dev, labels)[found.row, found.label]]
    tradeoff = tradeoff_section(curves([record.spans for record in dev], known, labels))
    advice = list(advise(results, bootstrap(title_counts([record.spans for record in dev], predicted))))
    data = {**data_section(facts["check"]), "warnings": facts["notes"]}
    return render_run(
        "ner.html", results, advice=advice, accuracy=_accuracy(dev, predicted), tradeoff=tradeoff, data=data
    )
