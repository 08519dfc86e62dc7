"""What the loop needs to know about the thing it trains."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol, Self

from torch import Tensor, nn

from nersys.data.spans import Ints


class Divisible(Protocol):
    """A batch, which workers and micro-batches share out by its rows."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> Self: ...


class Task[B: Divisible](Protocol):
    """A task owns the data and the maths; the loop owns time and state."""

    if TYPE_CHECKING:  # at run time a property would stand in the way of a subclass's field

        @property
        def model(self) -> nn.Module: ...

    def steps_per_epoch(self) -> int: ...

    def batches(self, skip: int) -> Iterator[B]:
        """Whole batches from step `skip` on, the same on every worker."""

    def normaliser(self, batch: B) -> float:
        """What the summed loss of a whole batch is divided by."""

    def loss(self, forward: Callable[..., Tensor], batch: B, progress: float, clean: bool = True) -> Tensor:
        """The summed loss of part of a batch. `forward` calls the model, whose weights are perturbed unless `clean`."""

    def evaluate(self) -> dict[str, float]:
        """Held-out scores. An "f1" among them picks the best weights and gates AWP."""
