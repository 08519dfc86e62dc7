"""The stages that adapt the encoder to the titles: DAPT and TAPT."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from nersys.config.resources import Precision
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.machine import Cost, Machine
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage, Stage
from nersys.results import PretrainResult

if TYPE_CHECKING:
    from nersys.ner.stages.data import Shards
    from nersys.pretrain.task import MaskedNetwork

_START_SECONDS = 10  # of DeepSpeed


@dataclass(frozen=True)
class Pretraining(Stage[PretrainResult]):
    name: Unkeyed[str]
    held_out: Unkeyed[list[str]]  # on which the loss is measured, which changes no weight
    start: AnyStage  # which holds the encoder
    corpus: Shards
    phase: PretrainPhase
    mask_rate: float
    max_ngram: int
    zero_stage: Literal[1, 2]
    seed: int
    precision: Precision

    def model(self, context: Context) -> Callable[[], MaskedNetwork]:
        """What builds the network on a worker."""
        from nersys.pretrain.task import MaskedLm

        return partial(MaskedLm, context.encoder(self.start))

    def cost(self, machine: Machine) -> Cost:
        return Cost(trained_layers=machine.layers)

    def run(self, context: Context) -> PretrainResult:
        from nersys.cluster.pretraining import PretrainJob

        job = PretrainJob(
            self.name.removeprefix("pretrain/"),
            PretrainConfig(mask_rate=self.mask_rate, max_ngram=self.max_ngram, zero_stage=self.zero_stage),
            self.phase,
            self.model(context),
            context.corpus(self.corpus),
            self.held_out,
            self.corpus.encoder.window,
            self.seed,
            context.checkpoint_minutes,
            context.out,
            context.reporter,
        )
        result: PretrainResult = context.run_job(job, context.resources.pretraining())
        return result

    def seconds(self, machine: Machine) -> float:
        training = machine.training(self.cost(machine), self.phase, self.corpus.size)
        return machine.fixed(_START_SECONDS) + training / machine.together

    def summary(self, result: PretrainResult) -> Iterator[str]:
        yield f"{self.name}: held-out MLM loss {result['mlm_loss_before']:.3f} -> {result['mlm_loss']:.3f}"
