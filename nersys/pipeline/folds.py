"""The jobs of the folds, and what their predictions add up to."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from nersys.cluster.finetuning import RESULT, FoldJob, Setup
from nersys.config.schema import Recipe
from nersys.data.decoding import learn_decoder
from nersys.data.scoring import Interval, bootstrap, title_counts
from nersys.data.spans import Record, SpanTable
from nersys.data.splits import assign_folds
from nersys.data.tables import from_table, to_table
from nersys.storage import Folder

OUT_OF_FOLD = "out_of_fold.parquet"


def fold_jobs(setup: Setup, recipe: Recipe, out: Folder) -> list[FoldJob]:
    folds, seed = setup.config.folds, setup.config.seed
    fold_of = assign_folds(setup.train, folds, seed)
    return [
        FoldJob(f"fold-{i}", setup, recipe, (fold_of == i).tolist(), seed + i, out / f"fold-{i}") for i in range(folds)
    ]


def combine_folds(setup: Setup, jobs: Sequence[FoldJob], out: Folder) -> dict[str, Any]:
    """Store the out-of-fold predictions, learn the overlap rules from them, and score the folds and their ensemble."""
    labels = setup.schema.labels
    held, dev = (
        [from_table(job.out.read_table(n), labels)[1] for job in jobs] for n in ("held_out.parquet", "dev.parquet")
    )
    placed = [spans.moved(np.flatnonzero(job.held)[spans.row]) for job, spans in zip(jobs, held, strict=True)]
    out_of_fold = SpanTable.concat(placed).sorted()
    out.write_table(OUT_OF_FOLD, to_table([record.text for record in setup.train], out_of_fold, labels))
    decoder = learn_decoder(out_of_fold, SpanTable.from_records(setup.train, labels), setup.config.threshold)

    def f1(records: list[Record], candidates: SpanTable) -> Interval:
        predicted = decoder(candidates).to_spans(len(records), labels)
        return bootstrap(title_counts([record.spans for record in records], predicted))

    folds = []
    for job, spans in zip(jobs, held, strict=True):
        value, *interval = f1(list(compress(setup.train, job.held)), spans)
        folds.append({**job.out.read_json(RESULT), "held_out_f1": value, "held_out_interval": interval})
    return {
        "folds": folds,
        "decoder": decoder.to_json(),
        "out_of_fold_f1": f1(setup.train, out_of_fold).value,
        "ensemble_f1": f1(setup.dev, SpanTable.mean(dev, len(jobs))).value,
    }
