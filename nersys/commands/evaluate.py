"""`nersys evaluate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from cyclopts import Parameter, Token

from nersys.commands.declaring import Bounds, StrPath, command, each_path
from nersys.commands.options import Input
from nersys.commands.reading import LabelOptions, read_options
from nersys.terminal import note, say, show_table

if TYPE_CHECKING:
    from nersys.data.tradeoff import Shares


class _NamedAsModel(str):
    """A location given by `--model`, which must therefore be one."""


def _systems(_: Any, tokens: Sequence[Token]) -> list[str]:
    return [_NamedAsModel(token.value) if token.keyword == "--model" else token.value for token in tokens]


System = Annotated[Input, Parameter(name=("--model", "--pred"), converter=_systems)]


def is_model(system: StrPath) -> bool:
    from nersys.inference.bundle import DESCRIPTION
    from nersys.storage import Folder

    return isinstance(system, _NamedAsModel) or Folder.at(system).has(DESCRIPTION)


SHARES = ["Precision (95% interval)", "Recall (95% interval)", "F1", "Gold"]


def share_cells(scores: Shares) -> list[str]:
    pairs = (scores["precision"], *scores["precision_interval"]), (scores["recall"], *scores["recall_interval"])
    return [*("{:.3f} ({:.3f} to {:.3f})".format(*p) for p in pairs), f"{scores['f1']:.4f}", f"{scores['support']:,}"]


def _show(result: dict[str, Any]) -> None:
    from nersys.data.tradeoff import curve_rows
    from nersys.report.summary import score_rows

    for system in result.get("systems", [result]):
        if curves := system.get("curves"):
            show_table(curve_rows(curves))
        if system["scored"] == "spans":
            show_table(score_rows(system))
        if columns := system.get("attributes"):
            show_table([["Attribute", *SHARES], *([name, *share_cells(own)] for name, own in columns.items())])
        low, high = system["interval"]
        say(f"{system['name']}: F1 {system['f1']:.4f}, 95% interval {low:.4f} to {high:.4f}")
        if "penalised_f1" in system:
            say(f"At {system['latency_ms']:.2f} ms a title, F1 after the penalty: {system['penalised_f1']:.4f}")
    if gain := result.get("difference"):
        verdict = "" if gain["significant"] else ", which chance can explain"
        interval = f"paired 95% interval {gain['low']:+.4f} to {gain['high']:+.4f}"
        say(f"Second minus first: {gain['f1']:+.4f} F1, {interval}{verdict}")


@command("gold", show=_show)
def evaluate(
    gold: Input,
    *systems: System,
    latency_penalty: bool = False,
    latency_ms: Annotated[float | None, Bounds(0), Parameter(metavar="MS")] = None,
    **reading: Unpack[LabelOptions],
) -> dict[str, Any]:
    """Score a model or predictions; given two, compare them.

    Args:
        gold: Labelled titles, or a table with attribute columns.
        systems: An exported model, or a file of predictions for GOLD. Give one or two.
        latency_penalty: Time each model, and apply GAIIC's penalty.
        latency_ms: Apply the penalty for this time a title.
    """
    from nersys.inference.evaluation import score_systems

    wanted = [("model" if is_model(system) else "pred", str(system)) for system in each_path(systems)]
    options = read_options(reading)
    return score_systems(os.fspath(gold), wanted, options, note, latency_penalty, latency_ms)
