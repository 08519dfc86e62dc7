"""The report's section on precision against recall."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from markupsafe import Markup
from matplotlib.axes import Axes

from nersys.data.tradeoff import Point, curve_rows
from nersys.report.plots import plotted, shortened

_TYPES_A_FIGURE, _MOST_TYPES = 6, 24


@plotted
def _lines(axes: Axes, curves: Sequence[tuple[str, Sequence[Point]]]) -> None:
    lines = [axes.plot([p["recall"] for p in curve], [p["precision"] for p in curve])[0] for _, curve in curves]
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1))
    axes.legend(lines, [shortened(label) for label, _ in curves], loc="lower left")


def tradeoff_section(curves: Mapping[str, list[Point]]) -> dict[str, list[list[str]] | list[Markup]]:
    """What `tradeoff.html` shows: a row for each type, and figures of the commonest."""
    groups = itertools.batched(list(curves.items())[:_MOST_TYPES], _TYPES_A_FIGURE)
    return {"rows": curve_rows(dict(curves)), "figures": [_lines("Precision against recall", own) for own in groups]}
