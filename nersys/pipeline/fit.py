"""Carry out a plan: check the inputs, run the stages on Ray, publish the model, and score it."""

from __future__ import annotations

import tempfile
from typing import Any

from nersys.cluster.resources import Resources, check_storage
from nersys.cluster.runtime import connect
from nersys.config.loading import dump, override
from nersys.config.schema import RunConfig
from nersys.inference.bundle import publish
from nersys.linking.stages import LinkSteps
from nersys.ner.stages import SpanSteps
from nersys.pipeline.display import Display
from nersys.pipeline.lock import exclusive
from nersys.pipeline.settings import Plan
from nersys.pipeline.stages import RunFolder
from nersys.pipeline.steps import Steps
from nersys.runs import CONFIG, SUMMARY
from nersys.storage import Folder

_STEPS: dict[str, type[Steps[Any]]] = {"ner": SpanSteps, "link": LinkSteps}


def _worth_searching(config: RunConfig, inputs: Any, display: Display) -> bool:
    if "agreement" in inputs.facts:  # a search would reward learning lists by heart, and a note has said so
        return False
    if few := len(inputs.dev) < config.tune.fewest_dev:
        display.say(
            f"Note: {len(inputs.dev)} dev texts are too few to choose by (tune.fewest_dev), so there is no search"
        )
    return not few


def execute(plan: Plan, display: Display) -> dict[str, Any]:
    """Run up to `plan.until`. Gives each stage's results by its name."""
    config, kind = plan.config, _STEPS[plan.config.task]
    with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
        inputs = kind.read(config, Folder.at(scratch))
        counts = (f"{count:,} {name}" for name, count in inputs.facts["counts"].items() if count)
        display.say(f"Titles: {', '.join(counts)}")
        for note in inputs.facts["notes"]:
            display.say(f"Note: {note}")
        space = plan.space if plan.space and _worth_searching(config, inputs, display) else None
        carried_out = config if space else override(config, {"tune.trials": 0})
        cuts = "; ".join(cut for cut, applies in carried_out.cuts().items() if applies)
        display.say(f"Settings: {plan.origin}. Cut from the full recipe: {cuts or 'nothing'}.")
        with exclusive(plan.out), connect():
            resources = Resources.of_cluster(config.resources)
            resources.check()
            run = RunFolder(plan.out, config.task, display)
            check_storage(plan.out)
            steps = kind(config, inputs, space, run, resources)
            _ = steps.base  # the last thing that a wrong setting can break, before the run's config is replaced
            plan.out.write(CONFIG, dump(config).encode())
            steps.store_data()
            reached = getattr(steps, plan.until)
            if plan.until == "pretrain":
                display.say(f"Encoder: {reached.folder / 'encoder'}")
            if plan.until == "export":
                publish(reached.folder, plan.out / "model")
                plan.out.write("report.html", steps.finish(reached).encode())
                plan.out.write_json(SUMMARY, run.results)
    return run.results
