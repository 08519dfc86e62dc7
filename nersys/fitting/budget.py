"""A run's time: the estimate that it starts with and, given a budget, its size and the student's deadline."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nersys.config.loading import override
from nersys.config.schema import RunConfig
from nersys.errors import NersysError
from nersys.fitting.settings import Settings
from nersys.fitting.sizing import size_to
from nersys.machine import Machine
from nersys.pipeline.display import Display
from nersys.pipeline.keys import digest
from nersys.pipeline.runner import is_done
from nersys.pipeline.stage import AnyStage, Plan
from nersys.pipeline.student import Student
from nersys.results import Setting
from nersys.runs import BUDGETS, MANIFEST, Run

_TOLERANCE = 0.15
_STUDENT_STRETCH = 2  # a deadline may add this many times the student's steps


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


@dataclass(frozen=True)
class Budget:
    settings: Settings
    run: Run
    plan_for: Callable[[RunConfig], Plan]
    machine: Callable[[], Machine]  # which starts Ray
    started: float
    display: Display

    def _left(self, run: Run, stages: Sequence[AnyStage]) -> float:
        return sum(stage.seconds(self.machine()) for stage in stages if not is_done(run, stage))

    def _stages(self, config: RunConfig) -> list[AnyStage]:
        return self.plan_for(config).until(self.settings.until)

    @cached_property
    def _key(self) -> str:
        return digest([self._stages(self.settings.config), self.settings.budget])

    @cached_property
    def _stored(self) -> dict[str, dict[str, Setting]]:
        """No two measurements agree, so the same command could not resume without what the first one decided."""
        return self.run.folder.read_json(BUDGETS) if self.run.folder.has(BUDGETS) else {}

    @cached_property
    def changes(self) -> dict[str, Setting]:
        config, budget = self.settings.config, self.settings.budget
        if not budget or self._key in self._stored:
            return self._stored[self._key] if budget else {}
        self.machine()
        spent, stages = time.time() - self.started, self._stages(config)
        has_trained = any(stage.name == "folds" and is_done(self.run, stage) for stage in stages)
        if has_trained and spent + self._left(self.run, stages) <= budget:
            return {}
        counts, named = self.plan_for(config).facts["counts"], self.settings.named
        sizing = size_to(budget - spent, config, named, counts, lambda sized: self._left(self.run, self._stages(sized)))
        if (least := spent + sizing.seconds) > budget * (1 + _TOLERANCE):
            raise NersysError(
                f"A run cannot end in {in_words(budget)} here: the smallest one takes about {in_words(least)}. "
                "Raise --time-budget, or set fewer folds or encoder.layers."
            )
        return sizing.changes

    @cached_property
    def config(self) -> RunConfig:
        return override(self.settings.config, self.changes) if self.changes else self.settings.config

    def begin(self, run: Run, stages: Sequence[AnyStage]) -> float | None:
        """Say how long the stages will take. With a budget, gives the time at which the student should end."""
        left, budget = self._left(run, stages), self.settings.budget
        workers = f"{self.machine().workers} workers" if self.machine().workers > 1 else "1 worker"
        self.display.say(f"Estimate: about {in_words(left)} on {workers}.{' --time-budget sets it.' * (not budget)}")
        if not budget:
            return None
        if self.changes:
            self.display.say(f"Sized to the budget: {', '.join(f'{k}={v}' for k, v in self.changes.items())}")
        if self._key in self._stored:  # a resumed run has what its finished stages have left over
            done = (run.locate(stage.name, stage.key) for stage in stages if is_done(run, stage))
            budget -= sum(folder.read_json(MANIFEST)["result"]["seconds"] for folder in done)
        run.folder.write_json(BUDGETS, self._stored | {self._key: self.changes})
        place = next((i for i, stage in enumerate(stages) if isinstance(stage, Student)), len(stages))
        if left + _STUDENT_STRETCH * self._left(run, stages[place : place + 1]) < budget * (1 - _TOLERANCE):
            self.display.say("It will end before the budget does, since more work would hardly add accuracy.")
        return self.started + budget - self._left(run, stages[place + 1 :])
