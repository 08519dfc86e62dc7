"""`nersys evaluate`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

from nersys.cli.files import note, read_options
from nersys.inference.evaluation import score_systems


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
    result = score_systems(args.gold, args.systems, read_options(args), note, args.latency_penalty, args.latency_ms)
    if args.json:
        print(json.dumps(result, ensure_ascii=False))
    else:
        _show(result)
