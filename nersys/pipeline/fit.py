"""Carry out a plan: check the inputs, run the stages on Ray, publish the model, and score it."""

from __future__ import annotations

import tempfile
from functools import partial
from typing import Any

from nersys.cluster.resources import Resources, check_storage
from nersys.cluster.runtime import connect
from nersys.config.loading import cuts, dump
from nersys.data.scoring import score
from nersys.deploy.bundle import publish
from nersys.deploy.predictor import Predictor
from nersys.formats.source import Row
from nersys.formats.writing import WRITERS
from nersys.pipeline.display import Display
from nersys.pipeline.inputs import Inputs, load_inputs
from nersys.pipeline.lock import exclusive
from nersys.pipeline.settings import Plan
from nersys.pipeline.stages import CONFIG, RunFolder, Stage
from nersys.pipeline.steps import Steps
from nersys.report.pages import run_page
from nersys.storage import Folder


def _store_splits(inputs: Inputs, out: Folder) -> dict[str, Any]:
    with out.staging() as local:
        for name, records in (("train", inputs.train), ("dev", inputs.dev)):
            with (local / f"{name}.jsonl").open("wb") as file:
                WRITERS["jsonl"]((Row(*record) for record in records), file)
    return {**inputs.facts, "dev_used_for_selection": True}


def _finish(run: RunFolder, exported: Stage, inputs: Inputs) -> None:
    publish(exported.folder, run.folder / "model")
    predictor, test = Predictor.load(exported.folder, "cpu"), inputs.test
    if test:
        gold, texts = [record.spans for record in test], [record.text for record in test]
        run.stage("test", [exported.key, test], lambda _: score(gold, predictor.spans(texts)))
    page = run_page(run.results, inputs.dev, predictor.spans(record.text for record in inputs.dev))
    run.folder.write("report.html", page.encode())
    run.folder.write_json("summary.json", run.results)


def execute(plan: Plan, display: Display) -> dict[str, Any]:
    """Run up to `plan.until`. Gives each stage's results by its name."""
    config = plan.config
    with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
        inputs = load_inputs(config, Folder.at(scratch))
        counts = (f"{count:,} {name}" for name, count in inputs.facts["counts"].items() if count)
        display.say(f"Titles: {', '.join(counts)}")
        for note in inputs.facts["notes"]:
            display.say(f"Note: {note}")
        display.say(f"Settings: {plan.origin}. Cut from the full recipe: {'; '.join(cuts(config)) or 'nothing'}.")
        with exclusive(plan.out), connect():
            resources = Resources.of_cluster(config.resources)
            resources.check()
            run = RunFolder(plan.out, display)
            check_storage(plan.out)
            steps = Steps(config, inputs, plan.space, run, resources)
            _ = steps.base  # the last thing that a wrong setting can break, before the run's config is replaced
            plan.out.write(CONFIG, dump(config).encode())
            run.stage("data", [inputs.train, inputs.dev, str(inputs.facts)], partial(_store_splits, inputs))
            reached = getattr(steps, plan.until)
            if plan.until == "pretrain":
                display.say(f"Encoder: {reached.folder / 'encoder'}")
            if plan.until == "export":
                _finish(run, reached, inputs)
    return run.results
