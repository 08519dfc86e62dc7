"""The search's record of its trials, and the Optuna study that is built from it.

Each finished trial is one JSON file. The study is derived from those, so the two cannot disagree after a crash.
"""

from __future__ import annotations

import itertools
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nersys.config.space import Dimension, Space
from nersys.data.scoring import bootstrap
from nersys.errors import NersysError
from nersys.results import Gain, SearchResult, Setting
from nersys.storage import Folder

STUDY = "nersys"
_RANDOM_TRIALS, _REDRAWS = 4, 20
_FEWEST_FOR_IMPORTANCES, _TRIALS_A_SETTING = 12, 3


@dataclass(frozen=True)
class Trial:
    number: int  # 0 is the default recipe
    params: dict[str, Setting]
    state: str  # COMPLETE, PRUNED or FAIL
    history: list[dict[str, float]] = field(default_factory=list)
    counts: list[list[int]] = field(default_factory=list)  # right, predicted and gold spans of each dev title
    awp_step: int | None = None
    error: str | None = None

    @property
    def f1(self) -> float:
        return max((scores["f1"] for scores in self.history), default=0.0)


def distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(dimension.choices)
    low, high = dimension.extremes
    whole = isinstance(low, int) and isinstance(high, int)
    return (IntDistribution if whole else FloatDistribution)(low, high, log=dimension.log)


class Study:
    def __init__(self, space: Space, folder: Folder, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.folder, self.seed = space, folder, seed
        self.distributions = {key: distribution(dimension) for key, dimension in space.dimensions.items()}
        saved = folder / "trials"
        trials = (Trial(**saved.read_json(name)) for name in saved.names() if name.endswith(".json"))
        self.trials = {trial.number: trial for trial in trials}

    def to_optuna(self, **settings: Any) -> optuna.Study:
        study = optuna.create_study(study_name=STUDY, direction="maximize", **settings)
        for number, trial in sorted(self.trials.items()):
            params = trial.params if number else self.space.default_point()
            frozen = optuna.trial.create_trial(
                state=optuna.trial.TrialState[trial.state],
                value=None if trial.state == "FAIL" else trial.f1,
                params=params,
                distributions={key: self.distributions[key] for key in params},
                intermediate_values={i: scores["f1"] for i, scores in enumerate(trial.history, start=1)},
                user_attrs={"default": number == 0, "awp_step": trial.awp_step, "error": trial.error},
            )
            study.add_trial(frozen)
        return study

    def ask(self, number: int) -> dict[str, Any]:
        """The settings of trial `number`, as changes to the default recipe.

        A repeated trial would give the same scores, so a point that was tried is drawn again at random.
        """
        if not number:
            return {}
        seed, tried = (1000 * self.seed + number) % 2**32, [trial.params for trial in self.trials.values()]
        chosen = self._draw(optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed))
        at_random = optuna.samplers.RandomSampler(seed)
        redrawn = (self._draw(at_random) for _ in range(_REDRAWS))
        return next((point for point in itertools.chain([chosen], redrawn) if point not in tried), chosen)

    def _draw(self, sampler: optuna.samplers.BaseSampler) -> dict[str, Any]:
        drawn = self.to_optuna(sampler=sampler).ask(self.distributions).params
        chosen: dict[str, Any] = {}
        for key in self.distributions:
            if self.space.applies(key, chosen):
                chosen[key] = drawn[key]
        return chosen

    def add(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        (self.folder / "trials").write_json(f"{trial.number:04d}.json", trial)
        self.write_database()

    def write_database(self) -> None:
        with self.folder.staging() as local:
            storage = optuna.storages.RDBStorage(f"sqlite:///{local}/study.db")
            self.to_optuna(storage=storage)
            storage.engine.dispose()

    def verdict(self) -> SearchResult:
        """The winner: the default, unless a paired bootstrap puts the best other trial above it."""
        complete = [trial for _, trial in sorted(self.trials.items()) if trial.state == "COMPLETE"]
        if not complete:
            raise NersysError(f"Every trial failed. The default recipe's error: {self.trials[0].error}")
        default = self.trials[0]
        best = max((trial for trial in complete if trial.number), key=lambda trial: trial.f1, default=default)
        winner, gain = best, None
        if default.state == "COMPLETE" and best is not default:
            gain = bootstrap(np.array(best.counts), np.array(default.counts))
            winner = best if gain.low > 0 else default
        return {
            "winner": winner.number,
            "params": winner.params,
            "recipes": self._recipes(winner, complete),
            "default": self.space.default_values(),
            "challenger": best.number,
            "gain": Gain(value=gain.value, low=gain.low, high=gain.high) if gain else None,
            "trials": [
                {"number": t.number, "state": t.state, "f1": t.f1, "params": t.params, "error": t.error}
                for _, t in sorted(self.trials.items())
            ],
            "importances": self._importances(),
        }

    def _recipes(self, winner: Trial, complete: list[Trial]) -> list[int]:
        """Recipes that dev cannot tell apart make different mistakes, which an ensemble of them evens out."""
        chosen = [winner]
        for trial in sorted(complete, key=lambda trial: -trial.f1):
            is_new = all(trial.params != other.params for other in chosen)
            if is_new and bootstrap(np.array(trial.counts), np.array(winner.counts)).high >= 0:
                chosen.append(trial)
        return [trial.number for trial in chosen[: self.space.config.tune.recipes]]

    def _importances(self) -> dict[str, float]:
        """By dev F1 at the last evaluation that every trial reached, so that pruned trials count too."""
        trials = [trial for trial in self.to_optuna().trials if trial.value is not None]
        if len(trials) < max(_FEWEST_FOR_IMPORTANCES, _TRIALS_A_SETTING * len(self.distributions)):
            return {}
        reached = min(len(trial.intermediate_values) for trial in trials)
        study = optuna.create_study(direction="maximize")
        for t in trials:
            f1 = t.intermediate_values[reached]
            study.add_trial(optuna.trial.create_trial(params=t.params, distributions=t.distributions, value=f1))
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
            found = optuna.importance.get_param_importances(study, evaluator=evaluator)
        return {key: float(value) for key, value in found.items()}
