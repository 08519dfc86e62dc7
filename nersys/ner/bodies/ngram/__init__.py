"""The ngram body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nersys.config.node import ADDED, EvenSize, Rate
from nersys.config.schema import PretrainPhase
from nersys.machine import Cost, Machine, Size
from nersys.ner.bodies.base import Body
from nersys.ner.stages.vectors import BodyPretraining, Need, Sources, VectorStage
from nersys.pipeline.context import Context
from nersys.pipeline.stage import AnyStage
from nersys.results import Result

if TYPE_CHECKING:
    from nersys.cluster.worker import Worker
    from nersys.ner.bodies.network import BodyNetwork
    from nersys.pretrain.task import MaskedNetwork


@dataclass(frozen=True)
class NgramVectors(VectorStage):
    encoder: AnyStage

    def seconds(self, machine: Machine) -> float:
        tokens = self.texts.size.tokens
        words = min(2**15, tokens**0.7)
        return machine.fixed(4 + tokens / 150_000) + machine.reading(Cost(0, machine.layers), Size(words, 3 * words))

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


@dataclass(frozen=True)
class NgramPretraining(BodyPretraining):
    vectors: NgramVectors
    body: NgramBody

    def model(self, context: Context) -> Callable[[], MaskedNetwork]:
        from nersys.ner.bodies.ngram.mlm import NgramLm

        texts = self.vectors.texts.train_texts
        return partial(NgramLm, self.body, context.encoder(self.start), texts, context.folder(self.vectors))

    def cost(self, machine: Machine) -> Cost:
        return self.body.cost(0)


class MlmPhase(PretrainPhase):
    epochs: NonNegativeFloat = 0
    """Passes of the body's own masked-language-model pretraining over the unlabelled titles; 0 skips it."""
    batch_size: PositiveInt = 64
    """Titles in one optimizer step, over all workers."""
    encoder_lr: PositiveFloat = 3e-3
    """Peak learning rate."""
    evaluations: PositiveInt = 3
    """Times that the held-out loss is measured."""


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
    mlm: Annotated[MlmPhase, ADDED] = MlmPhase()

    @property
    def mlm_kind(self) -> str:
        """Bodies of one shape share their pretraining."""
        return "-".join(map(str, ["mlm", self.width, self.vector_size, *self.dilations, *["lstm"] * self.lstm]))

    def needs(self, sources: Sources) -> list[Need]:
        vectors = NgramVectors("ngrams", sources.texts, sources.seed, sources.encoder)
        if not (self.mlm.epochs and (corpus := sources.texts.unlabeled)):
            return [vectors]
        plain = NgramBody(**self.model_dump(include={"width", "dilations", "lstm", "vector_size"}), dropout=0.0)
        pretrain, kind = sources.pretrain, self.mlm_kind
        settings = pretrain.mask_rate, pretrain.max_ngram, pretrain.zero_stage, sources.seed, sources.precision
        common = f"pretrain/{kind}", sources.held_out, sources.encoder, corpus, self.mlm, *settings
        return [vectors, NgramPretraining(*common, kind, vectors, plain)]

    def cost(self, layers: int) -> Cost:
        blocks = 6 * len(self.dilations) + 12 * self.lstm  # an LSTM's small products run at half the speed
        return Cost(self.width * (blocks * self.width + 6 * self.vector_size + 2000))

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.ngram.network import NgramNetwork

        return NgramNetwork
