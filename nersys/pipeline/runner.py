"""Running the stages of a plan that are not done yet."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nersys.config.resources import ResourceConfig
from nersys.pipeline.context import Cluster, Context, Finished
from nersys.pipeline.display import Display
from nersys.pipeline.stage import AnyStage
from nersys.pipeline.store import CURVES
from nersys.runs import MANIFEST, STARTED, Manifest, Run
from nersys.storage import Folder


def is_done(run: Run, stage: AnyStage) -> bool:
    return run.locate(stage.name, stage.key).has(MANIFEST)


@contextmanager
def started_cluster(config: ResourceConfig, display: Display) -> Iterator[Cluster]:
    from nersys.cluster.events import open_mailbox
    from nersys.cluster.resources import Resources
    from nersys.cluster.runtime import connect

    with connect(say=display.say):
        Resources.of_cluster(config).check()
        yield Cluster(config, open_mailbox())


def _build(stage: AnyStage, context: Context) -> None:
    context.out.write_json(STARTED, stage.key)
    started = time.monotonic()
    result = stage.run(context)
    manifest: Manifest = {"key": stage.key, "parts": stage.parts, "result": result}
    manifest["result"]["seconds"] = time.monotonic() - started
    context.out.write_json(MANIFEST, manifest)
    context.out.delete("checkpoints")


def _curves(run: Run, name: str, out: Folder) -> Folder:
    return run.folder / CURVES / name if out == run.folder / name else out / CURVES


def run_stages(
    run: Run, stages: Sequence[AnyStage], cluster: Cluster | None, display: Display, deadline: float | None
) -> dict[str, Finished]:
    if cluster:
        from nersys.cluster.resources import check_storage

        check_storage(run.folder)
    finished: dict[str, Finished] = {}
    for number, stage in enumerate(stages, start=1):
        out, done = run.locate(stage.name, stage.key), is_done(run, stage)
        display.say(f"Stage {number} of {len(stages)}, {stage.name}{': up to date' * done}")
        if not done:
            curves = _curves(run, stage.name, out)
            _build(stage, Context(stage.name, out, curves, display, finished, cluster, deadline))
        finished[stage.name] = Finished(out, out.read_json(MANIFEST)["result"])
        for line in stage.summary(finished[stage.name].result):
            display.say(line)
    return finished
