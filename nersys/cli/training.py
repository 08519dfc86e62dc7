"""`fit`, its stages as commands of their own, and `demo`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from nersys.cli.terminal import show_entities, show_table
from nersys.config.loading import dump, parse_override
from nersys.inference.predictor import Predictor
from nersys.pipeline.display import Display
from nersys.pipeline.settings import Request
from nersys.report.summary import comparison_rows, summary_rows
from nersys.sample import SAMPLE
from nersys.storage import Folder

_FLAGS = {
    **{name: f"data.{name}" for name in ("train", "dev", "test", "unlabeled", "encoding", "text_column")},
    **{"kb": "kb.files", "synonyms": "kb.synonyms", "hypernyms": "kb.hypernyms"},
}


def _carry_out(request: Request, dry_run: bool) -> None:
    plan = request.plan()
    if dry_run:
        print(dump(plan.config), end="")
        return
    from nersys.pipeline.fit import execute

    results = execute(plan, Display())
    if "folds" in results:
        show_table(summary_rows(results))
    if "comparison" in results:
        show_table(comparison_rows(results["comparison"]))
    if plan.until == "export":
        print(f"Model:  {plan.out / 'model'}\nReport: {plan.out.file('report.html')}")


def _overrides(args: Namespace, defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {**defaults, **dict(map(parse_override, args.set))}


def run(args: Namespace) -> None:
    flags = {key: getattr(args, name, None) for name, key in _FLAGS.items()}
    overrides = _overrides(args, {key: value for key, value in flags.items() if value is not None})
    more = (args.previous, args.add) if args.task == "ner" else ()
    _carry_out(Request(args.out, args.until, args.preset, args.config, overrides, args.task, *more), args.dry_run)


def demo(args: Namespace) -> None:
    files = {"data.train": str(SAMPLE / "train.jsonl"), "data.unlabeled": str(SAMPLE / "unlabeled.txt")}
    config = args.config or str(SAMPLE / "demo.yaml")
    print("The sample is synthetic: its titles come from templates, so its scores say nothing about real ones.")
    _carry_out(Request(args.out, "export", "quick", config, _overrides(args, files)), args.dry_run)
    if not args.dry_run:
        titles = (SAMPLE / "show.txt").read_text("utf-8").splitlines()
        show_entities(zip(titles, Predictor.load(Folder.at(args.out) / "model").predict(titles), strict=True))
