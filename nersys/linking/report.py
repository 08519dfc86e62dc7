"""The report of a linking run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nersys.inference.linking.documents import Document, is_nil
from nersys.inference.linking.scoring import auc, is_right, roc
from nersys.inference.linking.verdicts import STRATEGIES, Verdict
from nersys.report import plots
from nersys.report.pages import Piece, render_run
from nersys.report.summary import link_rows
from nersys.results import RunResults

_WORST_MENTIONS = 20
_CONTEXT = 60


def _kind(gold: str, verdict: Verdict) -> str:
    if is_nil(gold):
        return "wrong NIL type" if is_nil(verdict.answer) else "NIL was linked"
    if gold not in (candidate.entry.id for candidate in verdict.question.candidates):
        return "not a candidate"
    return "link was called NIL" if is_nil(verdict.answer) else "wrong entity"


def _shown(answer: str, verdict: Verdict) -> list[Piece]:
    text, start, end, candidates, _ = verdict.question
    name = next((f"{entry.name} ({answer})" for entry, _ in candidates if entry.id == answer != entry.name), answer)
    before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
    return [Piece(before), Piece(text[start:end], name, answer != verdict.answer), Piece(after)]


def link_page(
    results: RunResults, scores: dict[str, Any], dev: Sequence[Document], verdicts: Sequence[Sequence[Verdict]]
) -> str:
    """`scores` and `verdicts` are the exported model's, on `dev`."""
    pairs = [(s.label, v) for d, found in zip(dev, verdicts, strict=True) for s, v in zip(d.spans, found, strict=True)]
    curves = {}
    for i, name in enumerate(STRATEGIES):
        curve = roc([verdict.margin(i) for _, verdict in pairs], [is_nil(gold) for gold, _ in pairs])
        if curve is not None:
            curves[f"{name}{' (in use)' * (i == pairs[0][1].strategy)}, AUC {auc(curve):.3f}"] = curve
    wrong = [(gold, verdict) for gold, verdict in pairs if not is_right(verdict.answer, gold)]
    worst = sorted(wrong, key=lambda pair: -pair[1].belief.get(pair[1].answer, 0))[:_WORST_MENTIONS]
    kinds = dict(Counter(_kind(*pair) for pair in wrong).most_common())
    return render_run(
        "link.html",
        results,
        scores=link_rows(scores),
        errors=[plots.roc_curves("NIL detection", curves), plots.bars("Errors by kind", kinds, "mentions")],
        worst=[(_shown(gold, verdict), _shown(verdict.answer, verdict)) for gold, verdict in worst],
        clean=results["clean"],
        notes=results["data"]["notes"],
    )
