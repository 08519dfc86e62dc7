"""The jobs of the folds, and the scores that their predictions add up to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nersys.cluster.finetuning import RESULT, FoldJob, Setup
from nersys.config.schema import Finetuning
from nersys.data.scoring import bootstrap
from nersys.data.spans import Ints
from nersys.data.splits import assign_folds
from nersys.storage import Folder


def fold_jobs(setup: Setup, recipe: Finetuning, out: Folder) -> list[FoldJob]:
    fold_of = assign_folds(setup.train, setup.config.folds, setup.config.seed)
    return [FoldJob(i, setup, recipe, (fold_of == i).tolist(), out / f"fold-{i}") for i in range(setup.config.folds)]


def fold_scores(jobs: Sequence[FoldJob], out_of_fold: Ints, ensemble: Ints) -> dict[str, Any]:
    """From the right, predicted and gold answers of each training title out of fold, and of each dev title."""
    folds = []
    for job in jobs:
        value, *interval = bootstrap(out_of_fold[job.held])
        folds.append({**job.out.read_json(RESULT), "held_out_f1": value, "held_out_interval": interval})
    return {"folds": folds, "out_of_fold_f1": bootstrap(out_of_fold).value, "ensemble_f1": bootstrap(ensemble).value}
