"""A phase of MLM under DeepSpeed, as a worker runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from nersys.cluster.events import Reporter
from nersys.cluster.worker import Worker
from nersys.cluster.zero import ZeroEngine
from nersys.config.schema import PretrainConfig, PretrainPhase
from nersys.data.corpus import Corpus
from nersys.pretrain.task import MaskedNetwork, MlmTask
from nersys.results import PretrainResult
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import inference
from nersys.training.loop import Trainer


@dataclass(frozen=True)
class PretrainJob:
    name: str
    config: PretrainConfig
    phase: PretrainPhase
    model: Callable[[], MaskedNetwork]
    corpus: Corpus
    held_out: list[str]
    window: int
    seed: int
    checkpoint_minutes: float
    out: Folder
    reporter: Reporter

    def __call__(self, worker: Worker) -> PretrainResult:
        config, phase = self.config, self.phase
        shards = self.corpus.shards()
        torch.manual_seed(self.seed)
        task = MlmTask(self.model(), shards, self.held_out, config, phase.batch_size, self.window, self.seed)
        with inference(task.model.to(worker.device), worker.dtype):
            before = task.evaluate()["mlm_loss"]
        engine = ZeroEngine(task.model, phase, worker.dtype, config.zero_stage)
        checkpoints = Checkpoints(self.out / "checkpoints", self.checkpoint_minutes)
        trainer = Trainer(task, engine, phase, self.seed, checkpoints=checkpoints)
        for _ in self.reporter.follow(self.name, trainer):
            pass
        weights = engine.full_weights()
        engine.close()
        if trainer.rank == 0:
            task.model.to("cpu", torch.float32).load_state_dict(weights, strict=False)  # tied weights are listed once
            task.model.save(self.out)
        history = trainer.state.history
        return {"mlm_loss_before": before, "mlm_loss": history[-1]["mlm_loss"], "history": history}
