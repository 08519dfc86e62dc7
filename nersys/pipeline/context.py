"""What a stage has while it runs: its folder, the stages before it, and the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from nersys.config.resources import ResourceConfig
from nersys.data.corpus import Corpus
from nersys.pipeline.display import Display, tracking
from nersys.pipeline.stage import AnyStage, Stage
from nersys.results import CorpusResult, DataResult, Result, RunResults
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.cluster.events import Reporter
    from nersys.cluster.resources import Resources, Slot
    from nersys.cluster.worker import Job
    from nersys.nn.pretrained import Pretrained


class Cluster(NamedTuple):
    config: ResourceConfig
    reporter: Reporter


class Finished(NamedTuple):
    folder: Folder
    result: Result


def results_of(finished: Mapping[str, Finished], facts: DataResult) -> RunResults:
    """What was read is told afresh each time, since it names files and is no part of any key."""
    return cast(RunResults, {name: stage.result for name, stage in finished.items()} | {"data": facts})


@dataclass(frozen=True)
class Context:
    name: str
    out: Folder
    curves: Folder
    display: Display
    finished: Mapping[str, Finished]  # by name
    cluster: Cluster | None  # None if no stage that is left needs Ray
    deadline: float | None = None  # the `time.time()` at which a time budget wants the student done

    def folder(self, stage: AnyStage) -> Folder:
        return self.finished[stage.name].folder

    def result[R: Result](self, stage: Stage[R]) -> R:
        return cast(R, self.finished[stage.name].result)

    def corpus(self, stage: Stage[CorpusResult] | None) -> Corpus:
        """Empty without a stage."""
        return Corpus(self.folder(stage) / "shards", self.result(stage)["shards"]) if stage else Corpus(self.out, {})

    def encoder(self, stage: AnyStage) -> Pretrained:
        from nersys.nn.pretrained import Pretrained

        return Pretrained(self.folder(stage) / "encoder")

    @cached_property
    def resources(self) -> Resources:
        """As they are when the stage begins, since a cluster grows and shrinks."""
        from nersys.cluster.resources import Resources

        assert self.cluster
        return Resources.of_cluster(self.cluster.config)

    @property
    def reporter(self) -> Reporter:
        assert self.cluster
        return self.cluster.reporter

    @property
    def checkpoint_minutes(self) -> float:
        return self.resources.config.checkpoint_minutes

    @contextmanager
    def progress(self, jobs: int = 1) -> Iterator[None]:
        """Show what that many jobs tell `reporter` as one bar, and record their curves."""
        from nersys.cluster.events import listening

        with tracking(self.display, self.name, jobs, self.curves) as handle, listening(self.reporter, handle):
            yield

    def run_job(self, job: Job, slot: Slot) -> Any:
        """Run a stage's only job, and give what it returns."""
        from nersys.cluster.launch import run_jobs

        with self.progress():
            return run_jobs([job], slot, self.out)[0]
