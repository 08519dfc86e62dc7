"""How workers tell the driver about their progress."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

if TYPE_CHECKING:
    from nersys.training.loop import Trainer

_INTERVAL = 0.5


class Event(NamedTuple):
    job: str
    done: float  # the share of the job that is complete
    scores: dict[str, float] | None = None
    earlier: float = 0  # the share that an interrupted attempt did, which says nothing of the time that is left


class _Mailbox:
    def __init__(self) -> None:
        self.events: list[Event] = []

    def post(self, event: Event) -> None:
        self.events.append(event)

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events


@dataclass(frozen=True)
class Reporter:
    """The workers' end of the mailbox."""

    mailbox: Any

    def post(self, event: Event) -> None:
        ray.get(self.mailbox.post.remote(event))

    def follow(self, job: str, trainer: Trainer) -> Iterator[dict[str, float]]:
        """Run `trainer`, report its progress, and yield its evaluations."""
        posted, earlier = 0.0, trainer.state.step / trainer.steps
        for scores in trainer.run():
            if trainer.rank == 0 and (scores or time.monotonic() - posted > 2 * _INTERVAL):
                self.post(Event(job, trainer.state.step / trainer.steps, scores, earlier))
                posted = time.monotonic()
            if scores:
                yield scores


def open_mailbox() -> Reporter:
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    return Reporter(ray.remote(_Mailbox).options(num_cpus=0, scheduling_strategy=here).remote())


@contextmanager
def listening(reporter: Reporter, handle: Callable[[Event], None]) -> Iterator[None]:
    """Hand each event to `handle`, on another thread, while the block runs."""
    stop = threading.Event()

    def poll() -> None:
        stopping = False
        while not stopping:
            stopping = stop.wait(_INTERVAL)
            for event in ray.get(reporter.mailbox.drain.remote()):
                handle(event)

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=30)
