"""A stage is a frozen value. Its fields are all that its output depends on, and so they are its cache key."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from nersys.pipeline.keys import digest, keyed_fields
from nersys.results import CorpusResult, DataResult, Result

if TYPE_CHECKING:
    from nersys.machine import Machine, Size
    from nersys.pipeline.context import Context

COMMANDS = ("pretrain", "tune", "train", "distill", "export")


@dataclass(frozen=True)
class Stage[R: Result](ABC):
    """`run` imports torch and Ray itself, so that a plan is made without them."""

    version: ClassVar[int] = 1  # raised by a release whose output should replace what stored runs have
    needs_ray: ClassVar[bool] = True

    if TYPE_CHECKING:  # at run time a property would stand in the way of a subclass's field

        @property
        def name(self) -> str:
            """Its folder in the run."""

    @abstractmethod
    def run(self, context: Context) -> R:
        """Write to `context.out`, which may hold the files of an interrupted attempt with the same key."""

    def seconds(self, machine: Machine) -> float:
        """About how long it will run."""
        return machine.fixed(1)

    def summary(self, result: R) -> Iterable[str]:
        """The lines to show once it is done."""
        return ()

    @cached_property
    def parts(self) -> dict[str, str]:
        return {"version": str(self.version), **{name: digest(value) for name, value in keyed_fields(self).items()}}

    @cached_property
    def key(self) -> str:
        return digest([self.name, self.parts])

    def identity(self) -> str:
        return self.key


type AnyStage = Stage[Any]


@dataclass(frozen=True)
class CorpusStage(Stage[CorpusResult]):
    @property
    @abstractmethod
    def size(self) -> Size: ...


@dataclass(frozen=True)
class Plan:
    """A run's stages in order, under the command that brings each about. None stands for one that is left out."""

    facts: DataResult
    by_command: Mapping[str, Sequence[AnyStage | None]]

    def until(self, last: str = COMMANDS[-1]) -> list[AnyStage]:
        def listed() -> Iterator[AnyStage | None]:
            for command in COMMANDS[: COMMANDS.index(last) + 1]:
                yield from self.by_command.get(command, ())

        return list({stage.name: stage for stage in listed() if stage}.values())
