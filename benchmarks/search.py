"""From a poor recipe, the search against plain Optuna: TPE in one process, with whole trials and no pruning."""

from __future__ import annotations

import itertools
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import optuna

from benchmarks.common import DEVICE, DTYPE, RESOURCES, features, now, parser, report
from nersys.cluster.events import open_mailbox
from nersys.cluster.finetuning import Setup
from nersys.cluster.resources import Resources
from nersys.cluster.runtime import connect
from nersys.cluster.search import search
from nersys.cluster.study import Study, distribution
from nersys.cluster.worker import Worker
from nersys.config.loading import override, preset_config
from nersys.config.space import Space
from nersys.cores import usable_cores
from nersys.data.decoding import Decoder
from nersys.formats.reading import read_records
from nersys.ner.config import Config
from nersys.ner.schema import Schema
from nersys.ner.task import teacher_task
from nersys.nn.pretrained import Pretrained
from nersys.pipeline.teachers import trial_config
from nersys.storage import Folder
from nersys.training.device import keep_freed_memory

POOR = {"train.lr": 1e-4, "train.body.dropout": 0.5, "train.rdrop.weight": 10.0}


def whole_trial(config: Config, setup: Setup, params: dict[str, Any]) -> float:
    recipe = override(config, {**params, "train.evaluations": 1}).train
    return list(setup.task(Worker(DEVICE, DTYPE), recipe, setup.train).trainer(DTYPE).run())[-1]["f1"]


def with_nersys(config: Config, setup: Setup) -> dict[str, Any]:
    """The winner's settings. Ray's start counts towards its time."""
    with tempfile.TemporaryDirectory() as scratch, connect():
        study = Study(Space.load(config), Folder.at(scratch), setup.seed)
        slot = Resources.of_cluster(RESOURCES).share(config.tune.trials, 0)
        search(study, trial_config(config, 1), replace(setup, reporter=open_mailbox()), slot)
        return study.verdict()["params"]


def with_optuna(config: Config, setup: Setup) -> dict[str, Any]:
    space = {key: distribution(dimension) for key, dimension in Space.load(config).dimensions.items()}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=setup.seed))
    for _ in range(config.tune.trials):
        trial = study.ask(space)
        study.tell(trial, whole_trial(config, setup, trial.params))
    return study.best_params


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    args = arguments.parse_args()
    keep_freed_memory()
    config, shared = override(preset_config("cpu", Config()), POOR), features(args.work / "cpu")
    train, dev = (read_records(str(args.data / f"{name}.txt")) for name in ("train", "dev"))
    schema = Schema(sorted({span.label for record in train for span in record.spans}), 128, 16)
    teacher = partial(teacher_task, schema, Decoder(config.threshold), shared)
    systems = {"The poor recipe": lambda *_: {}, "Optuna": with_optuna, "nersys": with_nersys}
    scores, times = ({name: [] for name in systems} for _ in range(2))
    # The systems take turns, so that a change in the machine's speed falls on all of them.
    for seed, (name, system) in itertools.product(range(args.seeds), systems.items()):
        setup = Setup(teacher, [Pretrained(shared.encoder)], train[: config.tune.titles], dev, seed, 5, None)
        started, params = now(), system(config, setup)
        times[name].append((now() - started) * usable_cores())  # a worker that ends takes its CPU time with it
        # With another seed, or the luck that made a trial the best would count for its recipe.
        scores[name].append(100 * whole_trial(config, replace(setup, seed=seed + 100), params))
        print(f"{name}, seed {seed}: {scores[name][-1]:.1f} in {times[name][-1]:.0f} s", flush=True)
    rows = [["", "Dev F1 of the winner, trained anew", "Each seed", "Core-seconds"]]
    for name, found in scores.items():
        each = ", ".join(f"{score:.1f}" for score in found)
        rows.append([name, f"{statistics.mean(found):.1f}", each, f"{statistics.mean(times[name]):.0f}"])
    report(rows)


if __name__ == "__main__":
    main()
