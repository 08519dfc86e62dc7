"""The ngram body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveInt

from nersys.config.node import EvenSize, Rate
from nersys.ner.bodies.base import Body
from nersys.ner.stages.vectors import Sources, VectorStage
from nersys.pipeline.context import Context
from nersys.pipeline.stage import AnyStage
from nersys.results import Result

if TYPE_CHECKING:
    from nersys.cluster.worker import Worker
    from nersys.ner.bodies.network import BodyNetwork


@dataclass(frozen=True)
class NgramVectors(VectorStage):
    encoder: AnyStage

    def run(self, context: Context) -> Result:
        from nersys.cluster.events import Event
        from nersys.cluster.launch import run_jobs
        from nersys.ner.bodies.ngram.vectors import ENCODED, PAIRS, WORDS, encode_words, learn_ngrams

        texts, encoder, seed = self.texts.read(context), context.encoder(self.encoder), self.seed
        out, reporter = context.out, context.reporter

        def learn(unit: str, worker: Worker) -> None:
            tokens = learn_ngrams(texts, unit, seed, out)
            if unit == WORDS:
                encode_words(tokens, encoder, *worker).save(out / ENCODED)
            reporter.post(Event(unit, 1))

        with context.progress(2):
            run_jobs([partial(learn, WORDS), partial(learn, PAIRS)], context.resources.share(2, 0), out)
        return {}


class NgramBody(Body):
    exportable = wants_unlabeled = True
    type: Literal["ngram"] = "ngram"
    """Characters, and the pairs and words among them with vectors from your titles, under gated convolutions."""
    width: EvenSize = 192
    """Channels."""
    dilations: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2]
    """One convolution block for each entry."""
    lstm: bool = True
    """Whether a residual BiLSTM follows them."""
    vector_size: Annotated[int, Field(gt=0, le=128)] = 96
    """Principal components that are kept of each kind of vector."""
    dropout: Rate = 0.2
    """Dropout on the vectors and in each layer."""

    def needs(self, sources: Sources) -> list[VectorStage]:
        return [NgramVectors("ngrams", sources.texts, sources.seed, sources.encoder)]

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.ngram.network import NgramNetwork

        return NgramNetwork
