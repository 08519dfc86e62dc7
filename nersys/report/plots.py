"""Matplotlib figures as inline SVG. Their text stays text, so the browser draws Chinese with its own fonts."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nersys",
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


def plotted[**P](draw: Callable[Concatenate[Axes, P], None]) -> Callable[Concatenate[str, P], Markup]:
    """Turn a function that draws on axes into one that takes a title and gives SVG."""

    @wraps(draw)
    def render(title: str, /, *args: P.args, **kwargs: P.kwargs) -> Markup:
        svg = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((4.8, 3.0), layout="constrained")
            draw(figure.add_subplot(title=title), *args, **kwargs)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return Markup(re.sub(r"^.*?(?=<svg)", "", svg.getvalue(), flags=re.DOTALL))

    return render


def shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _rows(axes: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top, in a figure as tall as they need."""
    axes.set_yticks(range(len(names)), [shortened(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.figure.set_figheight(max(3.0, 0.8 + 0.16 * len(names)))  # type: ignore[union-attr]


@plotted
def histograms(axes: Axes, counts: Mapping[str, Mapping[Any, int]], unit: str) -> None:
    longest = max((int(length) for histogram in counts.values() for length in histogram), default=1)
    step = longest // 150 + 1
    bins = [edge - 0.5 for edge in range(0, longest + step + 1, step)]
    for name, histogram in counts.items():
        axes.hist([*map(int, histogram)], bins, weights=[*histogram.values()], histtype="step", label=name[-40:])
    axes.set(xlabel="characters", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if counts:
        axes.legend()


@plotted
def bars(axes: Axes, values: Mapping[str, float], unit: str, pattern: str = "{:,.0f}") -> None:
    axes.bar_label(axes.barh(range(len(values)), [*values.values()]), fmt=pattern, padding=2, fontsize=8)
    axes.set_xlabel(unit)
    axes.margins(x=0.15)
    _rows(axes, list(values))


@plotted
def curves(axes: Axes, histories: Mapping[str, Sequence[Mapping[str, float]]], metric: str) -> None:
    for name, history in histories.items():
        axes.plot([point["step"] for point in history], [point[metric] for point in history], ".-", label=name)
    axes.set_xlabel("step")
    axes.legend()


@plotted
def intervals(axes: Axes, values: Mapping[str, Sequence[float]]) -> None:
    """Each value is a score, then the two ends of its interval."""
    for i, (value, low, high) in enumerate(values.values()):
        axes.plot([low, high], [i, i], color="C0", alpha=0.5)
        axes.plot(value, i, "o", color="C0", markersize=4)
    axes.set_xlabel("F1")
    axes.grid(axis="x", alpha=0.3)
    _rows(axes, list(values))


@plotted
def search_history(axes: Axes, trials: Sequence[Mapping[str, Any]]) -> None:
    for state, marker, name in (("COMPLETE", "o", "complete"), ("PRUNED", "x", "stopped early")):
        if chosen := [trial for trial in trials if trial["state"] == state]:
            axes.plot([trial["number"] for trial in chosen], [trial["f1"] for trial in chosen], marker, label=name)
    if trials[0]["state"] == "COMPLETE":
        axes.axhline(trials[0]["f1"], color="grey", linestyle="--", linewidth=1, label="default recipe")
    axes.set(xlabel="trial", ylabel="dev F1")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


@plotted
def roc_curves(axes: Axes, rates: Mapping[str, Any]) -> None:
    for name, (false, true) in rates.items():
        axes.plot(false, true, label=name)
    axes.set(xlabel="links taken for NIL", ylabel="NILs found")
    if rates:
        axes.legend(loc="lower right")
