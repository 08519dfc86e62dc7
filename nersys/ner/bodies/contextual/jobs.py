"""The work of the stage that stores the encoder's states: one job for the projection, then Ray Data for the titles."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from functools import partial

from nersys.cluster.events import Event
from nersys.cluster.pool import Handler, map_shards
from nersys.cluster.resources import Slot
from nersys.cluster.worker import Worker, set_up_worker
from nersys.ner.bodies.contextual.reader import Reader
from nersys.pipeline.context import Context
from nersys.training.device import autocast

_SAMPLE_CHARACTERS = 16_384
_SHARD_TITLES = 2048


def learn_projection(
    reader: Reader, texts: Sequence[str], window: int, components: int, seed: int, worker: Worker
) -> None:
    count = min(len(texts), 1 + _SAMPLE_CHARACTERS * len(texts) // sum(map(len, texts)))
    with autocast(*worker):
        reader.learn_projection(random.Random(seed).sample(texts, count), window, components, worker.device)


def _start(reader: Reader, shards: Mapping[str, Sequence[str]], window: int, slot: Slot) -> Handler:
    worker = set_up_worker(slot)

    def store(name: str) -> None:
        with autocast(*worker):
            reader.store(name, shards[name], window, worker.device)

    return store


def store_states(reader: Reader, texts: Sequence[str], window: int, context: Context) -> None:
    """Encode the shards of `texts` that are not stored yet."""
    count, done = -(-len(texts) // _SHARD_TITLES), reader.stored_names()
    shards = {name: texts[i::count] for i in range(count) if (name := f"{i:05d}.parquet") not in done}
    if shards:
        slot = context.resources.share(len(shards), 0)
        with context.progress(len(shards)):
            for name in map_shards(partial(_start, reader, shards, window, slot), list(shards), slot):
                context.reporter.post(Event(name, 1))
