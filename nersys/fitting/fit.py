"""Read a run's files, make its plan, and carry that out or describe it."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import cast

from nersys.config.loading import dump, override
from nersys.config.schema import RunConfig
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.fitting.budget import Budget
from nersys.fitting.settings import Settings
from nersys.linking.config import LinkConfig
from nersys.machine import Machine
from nersys.ner.config import Config
from nersys.pipeline.changes import changed_settings, plan_lines, superseded
from nersys.pipeline.context import Cluster, results_of
from nersys.pipeline.display import Display
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.lock import exclusive
from nersys.pipeline.runner import is_done, run_stages, started_cluster
from nersys.pipeline.stage import Plan
from nersys.pipeline.store import finish_switch, open_or_new, refuse_others_files, switch
from nersys.results import DataResult, RunResults
from nersys.runs import ASIDE, MODEL, Run
from nersys.storage import Folder

type Planner = Callable[[RunConfig], Plan]


def _search_space(config: RunConfig, facts: DataResult) -> Space | None:
    """None where a search would reward learning word lists by heart, or dev is too small to choose by."""
    searches = config.tune.trials > 1 and "agreement" not in facts and facts["counts"]["dev"] >= config.tune.fewest_dev
    return Space.load(config) if searches else None


def _say_inputs(facts: DataResult, display: Display) -> None:
    display.say(f"Titles: {', '.join(f'{count:,} {name}' for name, count in facts['counts'].items() if count)}")
    for note in facts["notes"]:
        display.say(f"Note: {note}")


def _say_cuts(config: RunConfig, origin: str, facts: DataResult, display: Display) -> None:
    if config.tune.trials > 1 and (dev := facts["counts"]["dev"]) < config.tune.fewest_dev:
        display.say(f"Note: {dev} dev texts are too few to choose by (tune.fewest_dev), so there is no search")
    carried_out = config if _search_space(config, facts) else override(config, {"tune.trials": 0})
    cuts = "; ".join(cut for cut, applies in carried_out.cuts().items() if applies)
    display.say(f"Settings: {origin}. Cut from the full recipe: {cuts or 'nothing'}.")


@contextmanager
def planner(config: RunConfig) -> Iterator[Planner]:
    """Reads the config's files, for plans of any size. The unlabelled texts are on the local disk meanwhile."""
    with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
        match config:
            case Config():
                from nersys.ner.inputs import load_inputs
                from nersys.ner.stages import plan as extraction

                titles = load_inputs(config, Folder.at(scratch))
                yield lambda sized: extraction.plan(cast(Config, sized), titles, _search_space(sized, titles.facts))
            case LinkConfig():
                from nersys.linking import plan as linking
                from nersys.linking.inputs import load_link_inputs

                texts = load_link_inputs(config, Folder.at(scratch))
                yield lambda sized: linking.plan(cast(LinkConfig, sized), texts, _search_space(sized, texts.facts))


def _opened(settings: Settings, plan: Plan, write: bool) -> Run:
    run = open_or_new(settings.out, settings.config.task)
    refuse_others_files(run, [stage.name for stage in plan.until()])
    run = finish_switch(run)[0] if write else run
    if "earlier" in run.marker:
        from nersys.migrations.stage_keys import adopt

        run = adopt(run, plan.until(), settings.config, write)
    if settings.hardware_preset:
        run = replace(run, marker={**run.marker, "hardware_preset": settings.hardware_preset})
    return run


def _differences(run: Run, settings: Settings, plan: Plan) -> Iterator[str]:
    if left := superseded(run, plan.until()):
        yield f"This differs from the run in {run.folder}:"
        yield from [f"  {line}" for line in changed_settings(run, settings.config)] or [
            "  the settings are the same, but the content of a file or the version of a stage is not"
        ]
        yield (
            f"Its {', '.join(left)} will be set aside in {run.folder / ASIDE}. "
            "The earlier settings bring them back, until `nersys prune` deletes them."
        )


def describe(settings: Settings) -> list[str]:
    """What is done, what would run and why. Writes nothing."""
    try:
        with planner(settings.config) as plan_for:
            run = _opened(settings, plan := plan_for(settings.config), write=False)
            unsized = ["This is the plan before --time-budget has sized it to the cluster."] * bool(settings.budget)
            return [*unsized, *_differences(run, settings, plan), *plan_lines(run, plan.until(settings.until))]
    except (NersysError, OSError) as error:  # settings are often checked far from the data
        return [f"There is no plan, because this would stop the run: {error}"]


def _measure(plan: Plan, cluster: Cluster, scratch: Folder) -> Machine:
    from nersys.cluster.resources import Resources
    from nersys.cluster.speed import measure

    encoder = next(stage for stage in plan.until() if isinstance(stage, Encoder))
    return measure(Resources.of_cluster(cluster.config), *encoder.shape(), scratch)


def execute(settings: Settings, display: Display) -> RunResults:
    """Run the stages up to `settings.until`. Gives each one's result by its name."""
    started = time.time()
    with planner(settings.config) as plan_for, exclusive(settings.out), ExitStack() as stack:
        _say_inputs((plan := plan_for(settings.config)).facts, display)
        run = _opened(settings, plan, write=True)
        # Neither is needed where every stage is done.
        cluster = cache(lambda: stack.enter_context(started_cluster(settings.config.resources, display)))
        machine = cache(lambda: _measure(plan, cluster(), run.folder))
        budget = Budget(settings, run, plan_for, machine, started, display)
        if budget.config != settings.config:
            settings, plan = replace(settings, config=budget.config), plan_for(budget.config)
        _say_cuts(settings.config, settings.origin, plan.facts, display)

        stages, config = plan.until(settings.until), dump(settings.config)
        keys = {stage.name: stage.key for stage in plan.until()}
        if differences := list(_differences(run, settings, plan)):
            for line in [*differences, *plan_lines(run, stages)]:
                display.say(line)
        ray = cluster() if any(stage.needs_ray and not is_done(run, stage) for stage in stages) else None
        # A plan that replaces no finished stage is the run's from the start, and any other once it is done.
        if not any(map(run.finished, superseded(run, plan.until()))):
            run, _ = switch(run, keys, config)
        deadline = budget.begin(run, stages) if ray else None
        results = results_of(run_stages(run, stages, ray, display, deadline), plan.facts)
        run, earlier = switch(run, keys, config)
    if earlier:
        display.say(f"The earlier model is in {earlier}")
    if settings.until == "pretrain":
        last = next(name for name in ("pretrain/tapt", "pretrain/dapt", "pretrain/base") if name in keys)
        display.say(f"Encoder: {run.folder / last / 'encoder'}")
    if run.folder.has(MODEL) and not run.finished("export"):
        display.say(f"{run.folder / MODEL} is still the earlier model. `export` replaces it.")
    return results
