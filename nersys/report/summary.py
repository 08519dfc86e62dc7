"""The table that a run ends with."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from typing import Any

from nersys.data.splits import FEWEST_DEV
from nersys.results import ComparisonResult, FoldResult, GraphResult, RunResults, SearchResult, TrainingResult


def decimals(titles: int) -> int:
    """Of an F1 on that many titles: one more than its interval makes sure of."""
    return 2 if titles < FEWEST_DEV else 3 if titles < 10_000 else 4


def _size(model: TrainingResult | GraphResult) -> list[str]:
    speed = model.get("titles_a_second")
    return [f"{model['bytes'] / 1e6:.1f} MB", f"{speed:,.0f}" if speed else ""]


def ensemble_f1(results: RunResults) -> float:
    """Of all the teachers, on dev."""
    return (results.get("finetuned") or results["folds"])["ensemble_f1"]


def summary_rows(results: RunResults) -> list[list[str]]:
    """A header, and a row for each model that the run has made so far."""

    def shown(f1: float, split: str = "dev") -> str:
        return f"{f1:.{decimals(results['data']['counts'][split])}f}"

    folds, agreement = results["folds"], "agreement" in results["data"]
    dev = "dev (agreement with the lists)" if agreement else "dev (used for selection)"
    train = "train, out of fold" + " (agreement with the lists)" * agreement
    scores = [fold["f1"] for fold in folds["folds"]]
    teacher = folds["folds"][0]
    rows = [
        ["Model", "Scored on", "F1", "Size", "Titles/s, one core or GPU"],
        ["Folds", train, shown(folds["out_of_fold_f1"], "train"), "", ""],
        ["Folds, mean", dev, f"{shown(statistics.mean(scores))} ± {shown(statistics.stdev(scores))}", *_size(teacher)],
    ]
    if finetuned := results.get("finetuned"):
        rows.append(["Fine-tuned encoder", dev, shown(finetuned["f1"]), *_size(finetuned)])
    rows.append(["Ensemble", dev, shown(ensemble_f1(results)), "", ""])
    if student := results.get("student"):
        rows.append(["Student", dev, shown(student["f1"]), *_size(student)])
    graphs = results["export"]["graphs"] if "export" in results else {}
    for target, graph in graphs.items():
        where = "" if graph["scored_on"] == target else ", checked on a CPU"
        rows.append(
            [f"Exported {graph['precision']} ({target.upper()}{where})", dev, shown(graph["f1"]), *_size(graph)]
        )
    if test := results.get("test"):
        rows.append([f"Exported {graphs['cpu']['precision']} (CPU)", "test", shown(test["f1"], "test"), "", ""])
    return rows


def comparison_rows(comparison: ComparisonResult) -> list[list[str]]:
    rows = [["Titles new to the old model", "Types", "Old F1", "New F1", "Paired 95% interval of the gain"]]
    for found in comparison["scores"]:
        scores = f"{found['old']:.4f}", f"{found['new']:.4f}", "{:+.4f} to {:+.4f}".format(*found["interval"])
        rows.append([f"{found['titles']:,} of {found['split']}", found["types"], *scores])
    return rows if comparison["scores"] else [["No wholly labelled dev or test title is new to the old model."]]


def score_rows(scores: Mapping[str, Any], places: int = 4) -> list[list[str]]:
    named = [*scores["per_type"].items(), ("All (micro)", scores)]
    rows = [
        [name, *(f"{s[key]:.{places}f}" for key in ("precision", "recall", "f1")), f"{s['support']:,}"]
        for name, s in named
    ]
    return [["Type", "Precision", "Recall", "F1", "Gold"], *rows]


def link_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    names = {
        "f1": "F1",
        "in_kb_accuracy": "Accuracy on mentions that are in the KB",
        "nil_accuracy": "Accuracy on NILs, with their type",
        "nil_auc": "AUC of NIL detection",
        "candidate_recall": "Candidate recall",
    }
    rows = [[name, "" if scores[key] is None else f"{scores[key]:.4f}"] for key, name in names.items()]
    rows.insert(1, ["95% interval of F1", "{:.4f} to {:.4f}".format(*scores["interval"])])
    counts = [["Gold mentions", f"{scores['mentions']:,}"], ["Of those, unanswered", f"{scores['unanswered']:,}"]]
    return [["Measure", "Score"], *rows, *counts]


def check_rows(found: Mapping[str, Any]) -> list[list[str]]:
    rows = [["File", "Records", "Entities", "Types", "Longest title", "Duplicates", "Conflicting"]]
    for file in found["files"]:
        longest = max(map(int, file["text_lengths"]), default=0)
        counts = file["records"], file["entities"], len(file["types"]), longest
        rows.append([file["file"], *(f"{n:,}" for n in (*counts, file["duplicates"], file["conflicting_duplicates"]))])
    return rows


def search_line(tune: SearchResult) -> str:
    line, best = "the default recipe stays", "the best other trial"
    if tune["winner"]:
        params = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in tune["params"].items())
        line, best = f"trial {tune['winner']} wins with {', '.join(params)}", "it"
    if gain := tune["gain"]:
        line += f"; {best} differs from the default by {gain['value']:+.4f} F1"
        line += f" (paired 95% interval {gain['low']:+.4f} to {gain['high']:+.4f})"
    if len(recipes := tune.get("recipes", [])) > 1:
        line += f"; the folds take trials {', '.join(map(str, recipes))} in turn"
    failed = [trial for trial in tune["trials"] if trial["error"]]
    return line + (f"; {len(failed)} failed, the first with: {failed[0]['error']}" if failed else "")


def fold_line(fold: FoldResult) -> str:
    awp = "AWP was off" if fold["awp_step"] is None else f"AWP began at step {fold['awp_step']} of {fold['steps']}"
    return f"out-of-fold F1 {fold['held_out_f1']:.3f}, dev F1 {fold['f1']:.3f}; {awp}"
