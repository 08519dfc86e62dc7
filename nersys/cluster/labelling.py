"""The teachers label the corpus through Ray Data, one Parquet file for each of its shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from nersys.cluster.events import Event, Reporter
from nersys.cluster.pool import Handler, map_shards
from nersys.cluster.resources import Slot
from nersys.cluster.worker import set_up_worker
from nersys.data.corpus import Corpus
from nersys.storage import Folder
from nersys.training.device import inference
from nersys.training.supervised import Network


@dataclass(frozen=True)
class Ensemble:
    folders: list[Folder]
    load: Callable[[Folder], Network]
    label: Callable[[Sequence[Any], pa.Table], pa.Table]  # the loaded teachers' soft labels for a shard


def _start(teachers: Ensemble, source: Folder, slot: Slot, out: Folder) -> Handler:
    worker = set_up_worker(slot)
    models = [teachers.load(folder).to(worker.device) for folder in teachers.folders]

    def label(name: str) -> None:
        with inference(models[0], worker.dtype):
            out.write_table(name, teachers.label(models, source.read_table(name)))

    return label


def label_corpus(teachers: Ensemble, corpus: Corpus, slot: Slot, out: Folder, reporter: Reporter) -> None:
    """Label the shards that `out` does not have yet."""
    done = corpus.sizes.keys() & set(out.names())
    pending = [name for name in corpus.sizes if name not in done]
    for name in done:
        reporter.post(Event(name, 1, earlier=1))
    for name in map_shards(partial(_start, teachers, corpus.folder, slot, out), pending, slot):
        reporter.post(Event(name, 1))
