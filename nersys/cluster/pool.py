"""A Ray Data actor pool that works through a list of files."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError, WorkerCrashedError

from nersys.cluster.resources import RETRIES, Slot, wait_for_node
from nersys.cluster.runtime import quieten
from nersys.errors import NersysError

type Handler = Callable[[str], Any]
type _Row = dict[str, Any]  # of Ray Data
_WORKER_FAILURES = RayActorError, WorkerCrashedError, NodeDiedError, ObjectLostError, OutOfMemoryError


class _Actor:
    def __init__(self, start: Callable[[], Handler]) -> None:
        self.handle = start()

    def __call__(self, row: _Row) -> _Row:
        return {**row, "result": pickle.dumps(self.handle(row["name"]))}


def _run_one(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[_Row]:
    """A pool takes many seconds to start, and one file leaves it nothing to share out."""
    yield ray.get(slot.task(lambda: _Actor(start)({"name": names[0]})).remote())


def _run_pool(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[_Row]:
    import ray.data

    quieten()
    actors = ray.data.ActorPoolStrategy(size=min(slot.parallel, len(names)), max_tasks_in_flight_per_actor=2)
    rows = ray.data.from_items([{"name": name} for name in names], override_num_blocks=len(names))
    # Ray Data's own restarts never give up, and print an error each time that a pool starts.
    with warnings.catch_warnings(action="ignore"):
        done = rows.map(_Actor, fn_constructor_args=(start,), compute=actors, max_restarts=0, **slot.options)
    for batch in done.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
        yield from batch.to_pylist()


def map_results(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[tuple[str, Any]]:
    """Each actor calls `start` once, and its result on one name after another. Yields them as they are done."""
    pending, failures = dict.fromkeys(names), 0
    while pending:
        wait_for_node(slot)
        try:
            for row in (_run_pool if len(pending) > 1 else _run_one)(start, list(pending), slot):
                del pending[row["name"]]
                failures = 0
                yield row["name"], pickle.loads(row["result"])
        except _WORKER_FAILURES as error:
            if (failures := failures + 1) > RETRIES:
                raise NersysError(f"The workers failed {failures} times. {str(error).splitlines()[-1]}") from None


def map_shards(start: Callable[[], Handler], names: Sequence[str], slot: Slot) -> Iterator[str]:
    return (name for name, _ in map_results(start, names, slot))
