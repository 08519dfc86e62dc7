"""The search against Optuna with no pruning and a new process a trial. Both run the same trials on the same cores."""

from __future__ import annotations

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import optuna

from benchmarks.common import RESOURCES, encoder, features, now, parser, report
from nersys.cluster.events import open_mailbox
from nersys.cluster.finetuning import Setup
from nersys.cluster.resources import Resources, Slot
from nersys.cluster.runtime import connect
from nersys.cluster.search import search
from nersys.cluster.study import Study
from nersys.cluster.worker import set_up_worker
from nersys.config.loading import override, preset_config
from nersys.config.space import Space
from nersys.data.decoding import Decoder
from nersys.formats.reading import read_records
from nersys.ner.config import Config
from nersys.ner.schema import Schema
from nersys.ner.task import teacher_task
from nersys.storage import Folder


def full_trial(config: Config, setup: Setup, slot: Slot, params: dict[str, Any]) -> float:
    worker, recipe = set_up_worker(slot), override(config, params).train
    task = setup.task(worker, recipe, setup.train)
    return max(scores["f1"] for scores in task.trainer(worker.dtype).run() if scores)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--preset", default="cpu", help="its vectors come from benchmarks.accuracy's run")
    arguments.add_argument("--trials", type=int, default=12)
    arguments.add_argument("--titles", type=int, default=1000)
    args = arguments.parse_args()
    config = override(
        preset_config(args.preset, Config()), {"tune.trials": args.trials, "train.evaluations": 8, "train.epochs": 2}
    )
    train, dev = (
        read_records(str(args.data / "train.txt"))[: args.titles],
        read_records(str(args.data / "dev.txt"))[:250],
    )
    schema = Schema(sorted({span.label for record in train for span in record.spans}), 128, 16)
    vectors = features(args.work / args.preset, config.train)
    pretrained, started = encoder(args.work, config.encoder.layers), now()
    with tempfile.TemporaryDirectory() as scratch, connect():  # Ray's start-up counts against nersys
        setup = Setup(
            partial(teacher_task, schema, Decoder(config.threshold), vectors),
            [pretrained],
            train,
            dev,
            config.seed,
            config.resources.checkpoint_minutes,
            open_mailbox(),
        )
        slot = Resources.of_cluster(RESOURCES).share(args.trials, 0)
        study = Study(Space.load(config), Folder.at(scratch), config.seed)
        search(study, config, setup, slot)
        best = max(trial.f1 for trial in study.trials.values() if trial.state == "COMPLETE")
        ours, started = now() - started, now()

    run, peer = (
        partial(full_trial, config, replace(setup, reporter=None), slot),
        optuna.create_study(direction="maximize"),
    )
    with ProcessPoolExecutor(slot.parallel, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:

        def objective(trial: optuna.Trial) -> float:
            return pool.submit(run, study.trials[trial.number].params).result()

        peer.optimize(objective, args.trials, n_jobs=slot.parallel)
    theirs, pruned = now() - started, sum(trial.state == "PRUNED" for trial in study.trials.values())
    report(
        [
            ["System", "Seconds", "Share of the peer's time", "Pruned", "Best dev F1"],
            ["nersys", f"{ours:.0f}", f"{ours / theirs:.2f}", str(pruned), f"{100 * best:.2f}"],
            ["Optuna", f"{theirs:.0f}", "1.00", "0", f"{100 * peer.best_value:.2f}"],
        ]
    )


if __name__ == "__main__":
    main()
