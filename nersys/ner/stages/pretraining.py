"""The stages that adapt the encoder to the titles: DAPT and TAPT."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nersys.config.resources import Precision
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.ner.stages.data import Shards
from nersys.pipeline.context import Context
from nersys.pipeline.encoder import Encoder
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import Stage
from nersys.results import PretrainResult


@dataclass(frozen=True)
class Pretraining(Stage[PretrainResult]):
    name: Unkeyed[str]
    held_out: Unkeyed[list[str]]  # on which the loss is measured, which changes no weight
    start: Encoder | Pretraining
    corpus: Shards
    phase: PretrainPhase
    mask_rate: float
    max_ngram: int
    zero_stage: Literal[1, 2]
    seed: int
    precision: Precision

    def run(self, context: Context) -> PretrainResult:
        from nersys.cluster.pretraining import PretrainJob

        job = PretrainJob(
            self.name.removeprefix("pretrain/"),
            PretrainConfig(mask_rate=self.mask_rate, max_ngram=self.max_ngram, zero_stage=self.zero_stage),
            self.phase,
            context.encoder(self.start),
            context.corpus(self.corpus),
            self.held_out,
            self.corpus.encoder.window,
            self.seed,
            context.checkpoint_minutes,
            context.out,
            context.reporter,
        )
        result: PretrainResult = context.run_job(job, context.resources.pretraining(), group=True)
        return result

    def summary(self, result: PretrainResult) -> Iterator[str]:
        yield f"{self.name}: held-out MLM loss {result['mlm_loss_before']:.3f} -> {result['mlm_loss']:.3f}"
