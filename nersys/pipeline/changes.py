"""Saying how a plan differs from the run in a folder: which settings, which stages, and why."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from nersys.config.loading import dump, flatten, parse_yaml
from nersys.config.schema import RunConfig
from nersys.pipeline.runner import is_done
from nersys.pipeline.stage import AnyStage
from nersys.runs import CONFIG, MANIFEST, Manifest, Run, key_in


def superseded(run: Run, stages: Sequence[AnyStage]) -> list[str]:
    """The run's stages, finished or begun, that a plan has no use for."""
    keys = {stage.name: stage.key for stage in stages}
    return [
        name for name, key in run.marker["stages"].items() if keys.get(name) != key and key_in(run.locate(name, key))
    ]


def changed_settings(run: Run, config: RunConfig) -> Iterator[str]:
    """A group of settings that an earlier release lacked was, in effect, at its defaults."""
    stored = parse_yaml(run.config() or b"", CONFIG) or {}
    defaults = type(config).model_validate({}).model_dump() if stored else {}
    old, new = dict(flatten(defaults | stored)), dict(flatten(parse_yaml(dump(config), CONFIG)))
    for key in new:
        if key in old and old[key] != new[key]:
            before, after = (json.dumps(settings[key], ensure_ascii=False) for settings in (old, new))
            yield f"{key} was {before}, and is now {after}"


def _state(run: Run, stage: AnyStage) -> str:
    if is_done(run, stage):
        return "done" if run.marker["stages"].get(stage.name) == stage.key else "done, and comes back from aside"
    if key_in(run.locate(stage.name, stage.key)):
        return "will resume"
    if not (current := run.finished(stage.name)):
        return "will run"
    manifest: Manifest = current.read_json(MANIFEST)
    changed = [name for name, part in stage.parts.items() if manifest.get("parts", stage.parts).get(name) != part]
    if changed == ["version"]:
        return "will run again: this release has a new version of it"
    return f"will run again, for a change in its {', '.join(changed).replace('_', ' ') or 'inputs'}"


def plan_lines(run: Run, stages: Sequence[AnyStage]) -> Iterator[str]:
    width = max(len(stage.name) for stage in stages)
    for number, stage in enumerate(stages, start=1):
        yield f"{number:>2}. {stage.name:<{width}}  {_state(run, stage)}"
