"""How fast the cluster is, and so how long a piece of work will take on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nersys.config.schema import Optimization

_REFERENCE_PASS = 0.004  # seconds, on the machine where the fixed times of the stages were taken
_TRAINING = 3  # a forward and a backward pass, in forward passes
_CALLS = 6  # how many times as many operations a real pass and its update call as the measured pass does
_UPDATE_TOKENS = 250  # updating an encoder's weights takes as long as reading this many
_FRAME = 2  # tokens that an encoder adds to each text


class Size(NamedTuple):
    """Of a data set."""

    texts: float
    tokens: float

    @classmethod
    def of(cls, texts: Sequence[str]) -> Size:
        return cls(len(texts), sum(map(len, texts)))

    def times(self, factor: float) -> Size:
        return Size(self.texts * factor, self.tokens * factor)

    def plus(self, other: Size) -> Size:
        return Size(self.texts + other.texts, self.tokens + other.tokens)

    def at_most(self, texts: float | None) -> Size:
        return self.times(texts / self.texts) if texts and texts < self.texts else self


class Cost(NamedTuple):
    """What a network does for each token."""

    weights: float = 0  # outside the encoder
    trained_layers: int = 0  # of the encoder
    frozen_layers: int = 0  # whose states are stored for the labelled texts


@dataclass(frozen=True)
class Machine:
    workers: int  # the cores or the GPUs
    together: float  # the speed of one job that has a whole node, in workers
    layers: int  # of the encoder, as the run cuts it
    a_pass: float  # seconds of a training pass over one token
    a_weight: float  # seconds for a token and a weight of a small network, forward
    a_layer: float  # seconds for a token and a layer of the encoder, forward
    frozen_gain: float = 1  # how many times as fast a frozen layer is, in int8

    def fixed(self, seconds: float) -> float:
        """For work in Python, such as starting workers, that took that long on the reference machine."""
        return seconds * (self.a_pass / _REFERENCE_PASS) ** 0.5

    def reading(self, cost: Cost, size: Size) -> float:
        """The seconds of forward passes on one worker, the frozen layers included."""
        layers = cost.trained_layers + cost.frozen_layers / self.frozen_gain
        framed = size.tokens + _FRAME * size.texts
        return size.tokens * cost.weights * self.a_weight + framed * layers * self.a_layer

    def training(self, cost: Cost, recipe: Optimization, size: Size) -> float:
        """The seconds on one worker."""
        steps, (passes, draws) = recipe.steps(size.texts / recipe.batch_size), recipe.passes()
        forward = self.reading(cost._replace(frozen_layers=0), size.at_most(recipe.batch_size))
        update = _UPDATE_TOKENS * cost.trained_layers * self.a_layer
        return steps * (passes * _CALLS * self.a_pass + draws * _TRAINING * forward + update)
