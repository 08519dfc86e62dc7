"""Ray Tune runs the trials that Optuna proposes, and ASHA stops the weak ones early."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from nersys.cluster.events import Event
from nersys.cluster.finetuning import Setup
from nersys.cluster.resources import RETRIES, Slot, wait_for_node
from nersys.cluster.runtime import quieten
from nersys.cluster.study import Study, Trial
from nersys.cluster.worker import set_up_worker
from nersys.config.loading import override
from nersys.config.schema import RunConfig
from nersys.errors import NersysError
from nersys.training.device import inference


def _job_name(number: int) -> str:
    return f"trial-{number}"


def _run_trial(point: dict[str, Any], config: RunConfig, setup: Setup, slot: Slot) -> None:
    worker = set_up_worker(slot)
    last = config.train.evaluations
    try:
        recipe = override(config, dict(point["params"])).train
        task = setup.task(worker, recipe, setup.train)
        trainer = task.trainer(worker.dtype)
        state = trainer.state

        def report(f1: float, **more: Any) -> None:
            found = {"history": list(state.history), "awp_step": state.awp_step, **more}
            tune.report({"evaluation": len(state.history), "f1": f1, "trial": found})

        for scores in setup.reporter.follow(_job_name(point["number"]), trainer):
            if len(state.history) < last:
                report(scores["f1"], state="PRUNED")  # which it is, if ASHA ends it here
        with inference(task.model, worker.dtype):
            counts = task.dev_counts()
        report(state.history[-1]["f1"], state="COMPLETE", counts=counts.tolist())
    except NersysError as error:
        tune.report({"evaluation": last, "f1": 0.0, "trial": {"state": "FAIL", "error": str(error)}})


class _OptunaSearcher(Searcher):
    """Proposes the trials that the study lacks, the default first, and records each as it ends."""

    def __init__(self, study: Study, pending: list[int], setup: Setup) -> None:
        super().__init__(metric="f1", mode="max")
        self.study, self.pending, self.reporter = study, list(pending), setup.reporter
        self.running: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        number = self.pending.pop(0)
        params = self.study.ask(number)
        self.running[trial_id] = Trial(number, params, "FAIL", error="Its worker failed; Ray's logs have the cause.")
        return {"number": number, "params": list(params.items())}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial = self.running.pop(trial_id)
        if result and not error:
            found = {key.removeprefix("trial/"): value for key, value in result.items() if key.startswith("trial/")}
            trial = Trial(trial.number, trial.params, **found)
        self.study.add(trial)
        self.reporter.post(Event(_job_name(trial.number), 1))

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for snapshots, but the study's own files are what a search resumes from."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Asha(ASHAScheduler):
    """Never stops the default recipe, against which every other trial is measured."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config["number"] == 0 else decision

    def replay(self, trial: Trial) -> None:
        """Put a trial from before an interruption back on the rungs."""
        past: Any = SimpleNamespace(trial_id=_job_name(trial.number), config={"number": trial.number})
        self.on_trial_add(None, past)
        for evaluation, scores in enumerate(trial.history, start=1):
            self.on_trial_result(None, past, {"evaluation": evaluation, "f1": scores["f1"]})


def search(study: Study, config: RunConfig, setup: Setup, slot: Slot) -> None:
    """Run the trials that `study` does not have yet. Each changes the recipe of `config`."""
    last = config.train.evaluations
    asha = _Asha(
        time_attr="evaluation",
        metric="f1",
        mode="max",
        max_t=last,
        grace_period=min(study.space.first_rung(), last),
        reduction_factor=config.tune.reduction,
    )
    for trial in study.trials.values():
        asha.replay(trial)
        setup.reporter.post(Event(_job_name(trial.number), 1, earlier=1))
    if pending := [number for number in range(config.tune.trials) if number not in study.trials]:
        trainable = tune.with_parameters(_run_trial, config=config, setup=setup, slot=slot)
        study.folder.delete("ray")
        quieten()
        wait_for_node(slot)
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([slot.bundle])),
            tune_config=tune.TuneConfig(
                search_alg=_OptunaSearcher(study, pending, setup),
                scheduler=asha,
                num_samples=len(pending),
                max_concurrent_trials=slot.parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="ray",
                storage_path=study.folder.path,
                storage_filesystem=study.folder.fs,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()
    study.folder.delete("ray")
    study.write_database()
