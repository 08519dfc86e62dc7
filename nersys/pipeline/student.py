"""The stages that train the student, export it and report on the run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nersys.config.schema import Finetuning
from nersys.machine import Cost, Machine, Size
from nersys.pipeline.context import Context, results_of
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage, Stage
from nersys.pipeline.teachers import Folds, SoftLabels
from nersys.results import DataResult, ExportResult, Result, RunResults, TrainingResult
from nersys.runs import REPORT, SUMMARY
from nersys.storage import Folder

if TYPE_CHECKING:
    from nersys.cluster.finetuning import AnyTask


@dataclass(frozen=True)
class Student[F: Folds[Any]](Stage[TrainingResult]):
    name = "student"
    folds: F
    labels: SoftLabels | None
    recipe: Finetuning

    @abstractmethod
    def task(self, context: Context) -> Callable[[], AnyTask]:
        """What builds the untrained student, with its examples, on a worker."""

    @abstractmethod
    def size(self) -> Size:
        """Of an epoch."""

    def cost(self, machine: Machine) -> Cost:
        cost: Cost = self.folds.teachers.cost(self.recipe, machine)
        return cost

    def seconds(self, machine: Machine) -> float:
        alone: float = self.folds.teachers.seconds(self.recipe, self.size(), machine)
        return alone / machine.together

    def weights(self, context: Context) -> int:
        count: int = self.folds.teachers.weights(context)
        return count

    def run(self, context: Context) -> TrainingResult:
        from nersys.cluster.finetuning import StudentJob

        slot = context.resources.share(1, self.weights(context), context.resources.config.train_workers)
        job = StudentJob(self.folds.teachers.setup(context), self.task(context), context.out, context.deadline)
        result: TrainingResult = context.run_job(job, slot)
        return result


@dataclass(frozen=True)
class Export[S: Student[Any]](Stage[ExportResult]):
    name = "export"
    student: S
    max_loss: float
    accelerator: str | None

    @abstractmethod
    def writer(self, context: Context) -> Callable[[Folder, Folder], object]:
        """What turns the student's saved network into a model folder, on a worker."""

    def seconds(self, machine: Machine) -> float:
        teachers = self.student.folds.teachers
        return machine.fixed(10) + 10 * machine.reading(self.student.cost(machine), teachers.sizes()[1])

    def run(self, context: Context) -> ExportResult:
        write, network, out = self.writer(context), context.folder(self.student) / "network", context.out
        result: ExportResult = context.run_job(lambda _: write(network, out), context.resources.for_export.share(1, 0))
        return result

    def summary(self, result: ExportResult) -> Iterator[str]:
        for target, graph in result["graphs"].items():
            for refused in graph["refused"]:
                loses = f"{refused['precision']} loses {refused['loss']:.4f} F1"
                yield f"export: {loses}, so the {target} graph is {graph['precision']}"


@dataclass(frozen=True)
class Report[E: Export[Any]](Stage[Result]):
    name = "report"
    needs_ray = False
    facts: Unkeyed[DataResult]
    export: E
    scores: Sequence[AnyStage | None]

    @abstractmethod
    def page(self, model: Folder, results: RunResults) -> str: ...

    def seconds(self, machine: Machine) -> float:
        return machine.fixed(4)

    def run(self, context: Context) -> Result:
        results = results_of(context.finished, self.facts)
        context.out.write(REPORT, self.page(context.folder(self.export), results).encode())
        context.out.write_json(SUMMARY, results)
        return {}
