"""The HTML pages: one offline file each, with no scripts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import jinja2
from markupsafe import Markup

from nersys.report import plots
from nersys.report.summary import check_rows, comparison_rows, search_line, summary_rows
from nersys.results import PretrainResult, Result, RunResults, SearchResult

MOST_ROWS = 80  # in a plot of types
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nersys.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


class Piece(NamedTuple):
    text: str
    label: str | None = None
    right: bool = False


def data_section(found: Mapping[str, Any]) -> dict[str, Any]:
    files = found["files"]
    types = sum((Counter(file["types"]) for file in files), Counter[str]())
    figures = [
        plots.histograms("Text length", {file["file"]: file["text_lengths"] for file in files}, "titles"),
        plots.histograms("Entity length", {f["file"]: f["entity_lengths"] for f in files if f["entities"]}, "entities"),
        plots.bars("Label frequency", dict(types.most_common(MOST_ROWS)), "entities"),
    ]
    conflicts = [text for file in files for text in file["conflict_examples"]]
    return {"rows": check_rows(found), "warnings": found["warnings"], "figures": figures, "conflicts": conflicts}


def check_page(found: Mapping[str, Any]) -> str:
    return TEMPLATES.get_template("check.html").render(data=data_section(found))


def explanation_page(explanations: Sequence[tuple[str, str, Sequence[tuple[str, float]]]]) -> str:
    """Each word comes with the noise that it can take. The shade follows its logarithm, the information lost."""
    shaded = []
    for mention, answer, words in explanations:
        kept = [-math.log(noise) for _, noise in words]
        shades = [0.85 * (value - min(kept)) / max(max(kept) - min(kept), 1e-9) for value in kept]
        shaded.append((mention, answer, [(word, shade) for (word, _), shade in zip(words, shades, strict=True)]))
    return TEMPLATES.get_template("explain.html").render(explanations=shaded)


def _curves(results: RunResults) -> list[Markup]:
    phases = {name: cast(PretrainResult, own) for name, own in results.items() if "mlm_loss" in cast(Result, own)}
    mlm = {
        name.removeprefix("pretrain/"): [{"step": 0, "mlm_loss": phase["mlm_loss_before"]}, *phase["history"]]
        for name, phase in phases.items()
    }
    models = {f"fold-{i}": fold["history"] for i, fold in enumerate(results["folds"]["folds"])}
    if finetuned := results.get("finetuned"):
        models["finetuned"] = finetuned["history"]
    models["student"] = results["student"]["history"]
    return [
        *([plots.curves("Held-out MLM loss", mlm, "mlm_loss")] if mlm else []),
        plots.curves("Training loss", models, "loss"),
        plots.curves("Dev F1", models, "f1"),
    ]


def _search(tune: SearchResult) -> dict[str, Any]:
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


def render_run(template: str, results: RunResults, **findings: Any) -> str:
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
