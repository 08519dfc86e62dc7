"""The contextual body: its settings, and what it needs."""

from __future__ import annotations

import builtins
import math
import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.machine import Cost, Machine, Size
from nersys.ner.bodies.base import Body
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.stages.vectors import Need, Sources, VectorStage
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage
from nersys.results import Result, Setting

if TYPE_CHECKING:
    from nersys.cluster.worker import Worker
    from nersys.ner.bodies.network import BodyNetwork

_SAMPLE_CHARACTERS = 16_384  # from which the principal components are found
_AMPLE_CHARACTERS, _MOST_GAIN = 400_000, 8


@dataclass(frozen=True)
class EncoderStates(VectorStage):
    """Of the labelled titles. Those of the others are needed once, so the labellers compute them as they go."""

    encoder: AnyStage
    layers: list[int]
    components: int
    window: int
    dev: Unkeyed[list[str]]  # a title that is not stored is encoded when it is read

    def seconds(self, machine: Machine) -> float:
        size, cost = (
            Size.of(self.texts.train_texts + self.dev),
            Cost(frozen_layers=min(self.layers[-1], machine.layers)),
        )
        return machine.fixed(20) + machine.reading(cost, size.plus(Size(0, 2 * _SAMPLE_CHARACTERS))) / machine.workers

    @property
    def gain(self) -> float:
        """The map that reads the states starts at zero, and few labels give it few steps to grow."""
        return min(max(1, math.sqrt(_AMPLE_CHARACTERS / Size.of(self.texts.train_texts).tokens)), _MOST_GAIN)

    def run(self, context: Context) -> Result:
        from nersys.ner.bodies.contextual.reader import Reader
        from nersys.pipeline.states import store_states
        from nersys.training.device import autocast

        (*earlier, last), train = self.layers, self.texts.train_texts
        reader = Reader(context.encoder(self.encoder), last, context.out, earlier, self.window)
        count = min(len(train), 1 + _SAMPLE_CHARACTERS * len(train) // sum(map(len, train)))
        sample, components, gain = random.Random(self.seed).sample(train, count), self.components, self.gain

        def learn_projection(worker: Worker) -> None:
            with autocast(*worker):
                reader.learn_projection(sample, components, worker.device, gain)

        if not reader.has_projection():
            context.run_job(learn_projection, context.resources.share(1, 0))
        store_states(reader, train + self.dev, context)
        return {}


class ContextualBody(NgramBody, Body):
    exportable = False
    type: Literal["contextual"] = "contextual"  # type: ignore[assignment]
    """The `ngram` body, which also reads the frozen encoder's state at each character. For teachers only."""
    layer: PositiveInt = 8
    """The encoder's layer whose states are read, or its last if it has fewer."""
    stored_layers: list[PositiveInt] = []
    """More layers whose states are stored from the same pass, for a search to choose among."""
    components: PositiveInt = 256
    """Principal components that are kept of the states, at a byte each."""

    @property
    def layers(self) -> list[int]:
        return sorted({self.layer, *self.stored_layers})

    @property
    def kind(self) -> str:
        return "-".join(map(str, ["states", *self.layers, self.components]))

    def needs(self, sources: Sources) -> list[Need]:
        own = sources.encoder, self.layers, self.components, sources.window, sources.held_out
        return [*super().needs(sources), EncoderStates(self.kind, sources.texts, sources.seed, *own)]

    def cost(self, layers: int) -> Cost:
        return Cost(
            super().cost(layers).weights + self.width * self.components, frozen_layers=min(self.layers[-1], layers)
        )

    def cheaper(self) -> dict[str, Setting]:
        return {"type": "ngram"}

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.contextual.network import ContextualNetwork

        return ContextualNetwork
