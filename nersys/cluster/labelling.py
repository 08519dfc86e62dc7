"""The teachers label the corpus through Ray Data, one Parquet file for each of its shards."""

from __future__ import annotations

import itertools
from functools import partial

from nersys.cluster.corpus import Corpus
from nersys.cluster.events import Event, Reporter
from nersys.cluster.launch import set_up_worker
from nersys.cluster.pool import map_shards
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

    def __call__(self, name: str) -> None:
        texts = self.corpus.texts(name)
        with inference(self.teachers[0], self.worker.dtype):
            spans = soft_labels(self.teachers, texts, self.config)
        self.out.write_table(name, to_table(texts, spans, self.teachers[0].schema.labels))


def label_corpus(
    teachers: list[Folder], corpus: Corpus, config: DistillConfig, slot: Slot, out: Folder, reporter: Reporter
) -> None:
    """Label the shards that `out` does not have yet."""
    done = corpus.sizes.keys() & set(out.names())
    pending = [name for name in corpus.sizes if name not in done]
    for name in itertools.chain(
        done, map_shards(partial(_Labeller, teachers, corpus, config, slot, out), pending, slot)
    ):
        reporter.post(Event(name, 1))
