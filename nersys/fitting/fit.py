"""Read a run's files, make its plan, and carry that out or describe it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nersys.config.loading import dump, override
from nersys.config.schema import RunConfig
from nersys.config.space import Space
from nersys.errors import NersysError
from nersys.fitting.settings import Settings
from nersys.linking.config import LinkConfig
from nersys.ner.config import Config
from nersys.pipeline.changes import changed_settings, plan_lines, superseded
from nersys.pipeline.context import results_of
from nersys.pipeline.display import Display
from nersys.pipeline.lock import exclusive
from nersys.pipeline.runner import cluster_for, is_done, run_stages
from nersys.pipeline.stage import Plan
from nersys.pipeline.store import finish_switch, open_or_new, refuse_others_files, switch
from nersys.results import DataResult, RunResults
from nersys.runs import ASIDE, MODEL, Run
from nersys.storage import Folder


def _search_space(settings: Settings, facts: DataResult, display: Display) -> Space | None:
    """Says what was read, and what the run will leave out."""
    config, space, dev = settings.config, settings.space, facts["counts"]["dev"]
    display.say(f"Titles: {', '.join(f'{count:,} {name}' for name, count in facts['counts'].items() if count)}")
    for note in facts["notes"]:
        display.say(f"Note: {note}")
    if "agreement" in facts:  # a search would reward learning lists by heart, and a note has said so
        space = None
    elif space and dev < config.tune.fewest_dev:
        display.say(f"Note: {dev} dev texts are too few to choose by (tune.fewest_dev), so there is no search")
        space = None
    carried_out: RunConfig = config if space else override(config, {"tune.trials": 0})
    cuts = "; ".join(cut for cut, applies in carried_out.cuts().items() if applies)
    display.say(f"Settings: {settings.origin}. Cut from the full recipe: {cuts or 'nothing'}.")
    return space


@contextmanager
def planned(settings: Settings, display: Display) -> Iterator[Plan]:
    """The plan, whose unlabelled texts are on the local disk until the block ends."""
    with tempfile.TemporaryDirectory(prefix="nersys-") as scratch:
        match config := settings.config:
            case Config():
                from nersys.ner.inputs import load_inputs
                from nersys.ner.stages import plan as extraction

                titles = load_inputs(config, Folder.at(scratch))
                yield extraction.plan(config, titles, _search_space(settings, titles.facts, display))
            case LinkConfig():
                from nersys.linking import plan as linking
                from nersys.linking.inputs import load_link_inputs

                mentions = load_link_inputs(config, Folder.at(scratch))
                yield linking.plan(config, mentions, _search_space(settings, mentions.facts, display))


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
        yield from [f"  {line}" for line in changed_settings(run, dump(settings.config))] or [
            "  the settings are the same, but the content of a file or the version of a stage is not"
        ]
        yield (
            f"Its {', '.join(left)} will be set aside in {run.folder / ASIDE}. "
            "The earlier settings bring them back, until `nersys prune` deletes them."
        )


def describe(settings: Settings) -> list[str]:
    """What is done, what would run and why. Writes nothing."""
    try:
        with planned(settings, Display(quiet=True)) as plan:
            run = _opened(settings, plan, write=False)
            return [*_differences(run, settings, plan), *plan_lines(run, plan.until(settings.until))]
    except (NersysError, OSError) as error:  # settings are often checked far from the data
        return [f"There is no plan, because this would stop the run: {error}"]


def execute(settings: Settings, display: Display) -> RunResults:
    """Run the stages up to `settings.until`. Gives each one's result by its name."""
    with planned(settings, display) as plan, exclusive(settings.out):
        run, stages, config = _opened(settings, plan, write=True), plan.until(settings.until), dump(settings.config)
        keys = {stage.name: stage.key for stage in plan.until()}
        if differences := list(_differences(run, settings, plan)):
            for line in [*differences, *plan_lines(run, stages)]:
                display.say(line)
        pending = [stage for stage in stages if not is_done(run, stage)]
        with cluster_for(pending, settings.config.resources, display) as cluster:
            # A plan that replaces no finished stage is the run's from the start, and any other once it is done.
            if not any(map(run.finished, superseded(run, plan.until()))):
                run, _ = switch(run, keys, config)
            results = results_of(run_stages(run, stages, cluster, display), plan.facts)
            run, earlier = switch(run, keys, config)
    if earlier:
        display.say(f"The earlier model is in {earlier}")
    if settings.until == "pretrain":
        last = next(name for name in ("pretrain/tapt", "pretrain/dapt", "pretrain/base") if name in keys)
        display.say(f"Encoder: {run.folder / last / 'encoder'}")
    if run.folder.has(MODEL) and not run.finished("export"):
        display.say(f"{run.folder / MODEL} is still the earlier model. `export` replaces it.")
    return results
