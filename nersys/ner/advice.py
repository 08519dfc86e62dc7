"""The sentences that a report opens with: how far its scores hold, and what would raise them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from nersys.data.scoring import Interval
from nersys.data.splits import FEWEST_DEV
from nersys.report.summary import ensemble_f1
from nersys.results import RunResults

_TRUSTED = 0.02  # half the width of dev's interval
_ERRORS_A_DOUBLING = 0.04, 0.1  # the least and the most that twice the labels removed, in docs/benchmarks.md
_TRAILING = 0.01
_ENOUGH_UNLABELED = 30_000


class Advice(NamedTuple):
    sentence: str
    command: str = ""


def _dev(f1: Interval, titles: int) -> Advice:
    margin = (f1.high - f1.low) / 2
    if margin <= _TRUSTED and titles >= FEWEST_DEV:
        return Advice(
            f"Dev is large enough: on its {titles:,} titles, F1 is {f1.value:.3f}, give or take {margin:.3f}."
        )
    spread = f", and could be anywhere from {f1.low:.2f} to {f1.high:.2f}" * (margin > _TRUSTED)
    wanted = max(titles * (margin / _TRUSTED) ** 2, FEWEST_DEV)
    return Advice(
        f"Dev is too small to trust: on its {titles:,} titles, F1 is {f1.value:.2f}{spread}. "
        f"About {-(-wanted // 100) * 100:,.0f} would tell it within {_TRUSTED}. Give them as --dev."
    )


def _more_labels(f1: float, titles: int) -> Advice:
    least, most = (share * (1 - f1) for share in _ERRORS_A_DOUBLING)
    return Advice(
        f"Twice the labels, {2 * titles:,} titles, would probably add {least:.3f} to {most:.3f} to F1, "
        "to judge by the share of errors that doubling them removed on JD product titles."
    )


def _student(results: RunResults, f1: float) -> Advice:
    teachers, unlabeled = ensemble_f1(results), results["data"]["counts"]["unlabeled"]
    if teachers - f1 <= _TRAILING:
        return Advice(f"The student keeps up with its teachers, whose ensemble scores {teachers:.3f} on dev.")
    trails = f"The student trails its teachers by {teachers - f1:.3f} on dev."
    again = "nersys export --out RUN --set "
    if unlabeled < _ENOUGH_UNLABELED:
        cause = f"It learns from them on unlabelled titles, and had {unlabeled:,}. Give it your whole catalogue:"
        return Advice(f"{trails} {cause}", again + "data.unlabeled=TITLES.txt")
    steps = 2 * results["student"]["steps"]  # more epochs would change nothing where a bound has set the steps
    longer = f"{again}student.min_steps={steps} --set student.max_steps={steps}"
    return Advice(f"{trails} Train it for twice as long, on the same labels:", longer)


def advise(results: RunResults, f1: Interval) -> Iterator[Advice]:
    """`f1` is the exported model's on dev."""
    counts = results["data"]["counts"]
    if "agreement" in results["data"]:
        yield Advice(
            "Dev is only partly labelled, so accuracy is unknown. Label 200 titles wholly, and give them as --dev."
        )
        return
    yield _dev(f1, counts["dev"])
    if f1.value < 1:
        yield _more_labels(f1.value, counts["train"])
    yield _student(results, f1.value)
