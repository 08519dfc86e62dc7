"""The HTML pages: one offline file each, with no scripts."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from nersys.data.mistakes import KINDS, confusions, mistakes
from nersys.data.scoring import SpanLists, bootstrap, score, title_counts
from nersys.data.spans import Record, Span
from nersys.report import plots
from nersys.report.summary import check_rows, comparison_rows, score_rows, search_line, summary_rows

_WORST_TITLES = 20
_MOST_ROWS = 80  # in a plot of types
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nersys.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


class Piece(NamedTuple):
    text: str
    label: str | None = None
    right: bool = False


def _pieces(text: str, spans: Collection[Span], others: Collection[Span]) -> list[Piece]:
    """The text cut at the spans, each marked as right if `others` has it too. An overlapping span repeats its text."""
    pieces, reached = [], 0
    for span in sorted(spans):
        pieces += [Piece(text[reached : span.start]), Piece(text[span.start : span.end], span.label, span in others)]
        reached = max(reached, span.end)
    return [*pieces, Piece(text[reached:])]


def _data_section(found: dict[str, Any]) -> dict[str, Any]:
    files = found["files"]
    types = sum((Counter(file["types"]) for file in files), Counter[str]())
    figures = [
        plots.histograms("Text length", {file["file"]: file["text_lengths"] for file in files}, "titles"),
        plots.histograms("Entity length", {f["file"]: f["entity_lengths"] for f in files if f["entities"]}, "entities"),
        plots.bars("Label frequency", dict(types.most_common(_MOST_ROWS)), "entities"),
    ]
    conflicts = [text for file in files for text in file["conflict_examples"]]
    return {"rows": check_rows(found), "warnings": found["warnings"], "figures": figures, "conflicts": conflicts}


def check_page(found: dict[str, Any]) -> str:
    return TEMPLATES.get_template("check.html").render(data=_data_section(found))


def explanation_page(explanations: Sequence[tuple[str, str, Sequence[tuple[str, float]]]]) -> str:
    """Each word comes with the noise that it can take. The shade follows its logarithm, the information lost."""
    shaded = []
    for mention, answer, words in explanations:
        kept = [-math.log(noise) for _, noise in words]
        shades = [0.85 * (value - min(kept)) / max(max(kept) - min(kept), 1e-9) for value in kept]
        shaded.append((mention, answer, [(word, shade) for (word, _), shade in zip(words, shades, strict=True)]))
    return TEMPLATES.get_template("explain.html").render(explanations=shaded)


def _curves(results: dict[str, Any]) -> list[Markup]:
    phases = {name.upper(): results[key] for name in ("dapt", "tapt") if (key := f"pretrain/{name}") in results}
    mlm = {name: [{"step": 0, "mlm_loss": r["mlm_loss_before"]}, *r["history"]] for name, r in phases.items()}
    folds = {f"fold-{i}": fold["history"] for i, fold in enumerate(results["folds"]["folds"])}
    student = {"student": results["student"]["history"]}
    return [
        *([plots.curves("Held-out MLM loss", mlm, "mlm_loss")] if mlm else []),
        plots.curves("Training loss", folds | student, "loss"),
        plots.curves("Dev F1", folds | student, "f1"),
    ]


def _search(tune: dict[str, Any]) -> dict[str, Any]:
    def shown(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)

    best = tune["trials"][tune["challenger"]]
    default = tune["trials"][0]
    rows = [["Setting", "Default recipe", f"Trial {best['number']}"]]
    rows += [[key, shown(tune["default"].get(key)), shown(value)] for key, value in best["params"].items()]
    rows.append(["Dev F1", f"{default['f1']:.4f}", f"{best['f1']:.4f}"])
    figures = [plots.search_history("Trials", tune["trials"])]
    if tune["importances"]:
        figures.append(plots.bars("Importance of each setting", tune["importances"], "PED-ANOVA share", "{:.2f}"))
    return {"verdict": search_line(tune), "rows": rows, "figures": figures}


def _of_type(spans: SpanLists, label: str) -> SpanLists:
    return [[span for span in title if span.label == label] for title in spans]


def _accuracy(dev: Sequence[Record], predicted: SpanLists) -> dict[str, Any]:
    gold = [record.spans for record in dev]
    scores = score(gold, predicted)
    by_type = {
        label: bootstrap(title_counts(_of_type(gold, label), _of_type(predicted, label)))
        for label in scores["per_type"]
    }
    everything = [*by_type.values(), bootstrap(title_counts(gold, predicted))]
    ends = ["95% interval of F1", *(f"{low:.3f} to {high:.3f}" for _, low, high in everything)]
    found = [list(mistakes(*pair)) for pair in zip(gold, predicted, strict=True)]
    kinds = Counter(mistake.kind for title in found for mistake in title)
    worst = [i for i in sorted(range(len(dev)), key=lambda i: -len(found[i]))[:_WORST_TITLES] if found[i]]
    confused = {f"{a} → {b}": count for (a, b), count in confusions(gold, predicted).most_common(15)}
    return {
        "rows": [[*row, end] for row, end in zip(score_rows(scores), ends, strict=True)],
        "figure": plots.intervals("F1 by type", dict(itertools.islice(by_type.items(), _MOST_ROWS))),
        "figures": [
            plots.bars("Errors by kind", {kind: kinds[kind] for kind in KINDS}, "errors"),
            plots.bars("Type confusions, gold → predicted", confused, "entities"),
        ],
        "worst": [
            (_pieces(dev[i].text, gold[i], predicted[i]), _pieces(dev[i].text, predicted[i], gold[i])) for i in worst
        ],
    }


def render_run(template: str, results: dict[str, Any], **findings: Any) -> str:
    """The sections that every run's report has, and then the task's own."""
    folds = results["folds"]["folds"]
    spread = {f"fold-{i}": [fold["held_out_f1"], *fold["held_out_interval"]] for i, fold in enumerate(folds)}
    return TEMPLATES.get_template(template).render(
        summary=summary_rows(results),
        agreement="agreement" in results["data"],
        comparison=comparison_rows(results["comparison"]) if "comparison" in results else None,
        curves=[*_curves(results), plots.intervals("Fold spread: out-of-fold F1", spread)],
        search=_search(results["tune"]) if "tune" in results else None,
        **findings,
    )


def run_page(results: dict[str, Any], dev: Sequence[Record], predicted: SpanLists) -> str:
    """The report of a finished extraction run. `predicted` is what its exported model finds in `dev`."""
    data = {**_data_section(results["data"]["check"]), "warnings": results["data"]["notes"]}
    return render_run("ner.html", results, accuracy=_accuracy(dev, predicted), data=data)
