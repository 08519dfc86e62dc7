"""A Ray Data actor pool that works through a list of files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError, WorkerCrashedError

from nersys.cluster.resources import RETRIES, Slot
from nersys.cluster.runtime import quieten
from nersys.errors import NersysError

type Handler = Callable[[str], None]
_WORKER_FAILURES = RayActorError, WorkerCrashedError, NodeDiedError, OutOfMemoryError


class _Actor:
    def __init__(self, start: Callable[[], Handler]) -> None:
        self.handle = start()

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        self.handle(row["name"])
        return row


def _run_one(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[str]:
    """A pool takes many seconds to start, and one file leaves it nothing to share out."""
    yield ray.get(slot.task(lambda: _Actor(start)({"name": names[0]})).remote())["name"]


def _run_pool(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[str]:
    import ray.data

    quieten()
    actors = ray.data.ActorPoolStrategy(size=min(slot.parallel, len(names)), max_tasks_in_flight_per_actor=2)
    rows = ray.data.from_items([{"name": name} for name in names], override_num_blocks=len(names))
    # Ray Data's own restarts never give up, and print an error each time that a pool starts.
    with warnings.catch_warnings(action="ignore"):
        done = rows.map(_Actor, fn_constructor_args=(start,), compute=actors, max_restarts=0, **slot.options)
    for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
        yield from map(str, batch["name"])


def map_shards(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[str]:
    """Each actor calls `start` once, and its result on one name after another. Yields names as they are done."""
    pending, failures = dict.fromkeys(names), 0
    while pending:
        try:
            for name in (_run_pool if len(pending) > 1 else _run_one)(start, list(pending), slot):
                del pending[name]
                failures = 0
                yield name
        except _WORKER_FAILURES as error:
            if (failures := failures + 1) > RETRIES:
                raise NersysError(f"The workers failed {failures} times. {str(error).splitlines()[-1]}") from None
