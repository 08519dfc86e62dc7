"""Ray Data stores a frozen encoder's states, a shard of texts at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from nersys.cluster.events import Event
from nersys.cluster.pool import Handler, map_shards
from nersys.cluster.resources import Slot
from nersys.cluster.worker import set_up_worker
from nersys.nn.states import StateCache
from nersys.pipeline.context import Context
from nersys.training.device import autocast

_SHARD_TEXTS = 2400


def _start[T](cache: StateCache[T], shards: Mapping[str, Sequence[T]], slot: Slot) -> Handler:
    worker = set_up_worker(slot)

    def store(name: str) -> None:
        with autocast(*worker):
            cache.store(name, shards[name], worker.device)

    return store


def store_states[T](cache: StateCache[T], texts: Sequence[T], context: Context) -> None:
    """Encode the shards of `texts` that are not stored yet."""
    count, done = -(-len(texts) // _SHARD_TEXTS), cache.stored_names()
    shards = {name: texts[i::count] for i in range(count) if (name := f"{i:05d}.parquet") not in done}
    if shards:
        slot = context.resources.share(len(shards), 0)
        with context.progress(len(shards)):
            for name in map_shards(partial(_start, cache, shards, slot), list(shards), slot):
                context.reporter.post(Event(name, 1))
