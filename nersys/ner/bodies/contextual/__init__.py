"""The contextual body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.ner.bodies.base import Body
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.stages.vectors import Sources, VectorStage
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage
from nersys.results import Result

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork


@dataclass(frozen=True)
class EncoderStates(VectorStage):
    """Of the labelled titles. Those of the others are needed once, so the labellers compute them as they go."""

    encoder: AnyStage
    layer: int
    components: int
    window: int
    dev: Unkeyed[list[str]]  # a title that is not stored is encoded when it is read

    def run(self, context: Context) -> Result:
        from nersys.ner.bodies.contextual.jobs import learn_projection, store_states
        from nersys.ner.bodies.contextual.reader import Reader

        reader, train = Reader(context.encoder(self.encoder), self.layer, context.out), self.texts.train_texts
        if not reader.has_projection():
            job = partial(learn_projection, reader, train, self.window, self.components, self.seed)
            context.run_job(job, context.resources.share(1, 0))
        store_states(reader, train + self.dev, self.window, context)
        return {}


class ContextualBody(NgramBody, Body):
    exportable = False
    type: Literal["contextual"] = "contextual"  # type: ignore[assignment]
    """The `ngram` body, which also reads the frozen encoder's state at each character. For teachers only."""
    layer: PositiveInt = 8
    """The encoder's layer whose states are read, or its last if it has fewer."""
    components: PositiveInt = 256
    """Principal components that are kept of the states, at a byte each."""

    @property
    def kind(self) -> str:
        return f"states-{self.layer}-{self.components}"

    def needs(self, sources: Sources) -> list[VectorStage]:
        own = sources.encoder, self.layer, self.components, sources.window, sources.held_out
        return [*super().needs(sources), EncoderStates(self.kind, sources.texts, sources.seed, *own)]

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.contextual.network import ContextualNetwork

        return ContextualNetwork
