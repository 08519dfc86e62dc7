"""The teachers label the corpus through Ray Data, one Parquet file for each of its shards."""

from __future__ import annotations

from typing import Any

import ray.data

from nersys.cluster.corpus import Corpus
from nersys.cluster.events import Event, Reporter
from nersys.cluster.launch import set_up_worker
from nersys.cluster.resources import Slot
from nersys.config.schema import DistillConfig
from nersys.data.tables import to_table
from nersys.ner.distill import soft_labels
from nersys.ner.model import SpanModel
from nersys.storage import Folder
from nersys.training.device import inference


class _Labeller:
    def __init__(self, teachers: list[Folder], corpus: Corpus, config: DistillConfig, slot: Slot, out: Folder) -> None:
        self.worker = set_up_worker(slot)
        self.teachers = [SpanModel.load(folder).to(self.worker.device) for folder in teachers]
        self.corpus, self.config, self.out = corpus, config, out

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        texts = self.corpus.texts(row["name"])
        with inference(self.teachers[0], self.worker.dtype):
            spans = soft_labels(self.teachers, texts, self.config)
        self.out.write_table(row["name"], to_table(texts, spans, self.teachers[0].schema.labels))
        return row


def label_corpus(
    teachers: list[Folder], corpus: Corpus, config: DistillConfig, slot: Slot, out: Folder, reporter: Reporter
) -> None:
    """Label the shards that `out` does not have yet."""
    done = set(out.names())
    for name in done & corpus.sizes.keys():
        reporter.post(Event(name, 1))
    if pending := [{"name": name} for name in corpus.sizes if name not in done]:
        labelled = ray.data.from_items(pending, override_num_blocks=len(pending)).map(
            _Labeller,
            fn_constructor_args=(teachers, corpus, config, slot, out),
            compute=ray.data.ActorPoolStrategy(size=min(slot.parallel, len(pending)), max_tasks_in_flight_per_actor=1),
            num_cpus=slot.cpus,
            num_gpus=slot.gpus,
        )
        for batch in labelled.iter_batches(batch_size=None, prefetch_batches=0):
            for name in batch["name"]:
                reporter.post(Event(str(name), 1))
