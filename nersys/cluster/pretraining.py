"""Pretraining as a worker runs it: a phase of MLM under DeepSpeed, ELMo's language model, or n-gram vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from nersys.cluster.events import Event, Reporter
from nersys.cluster.worker import Worker
from nersys.cluster.zero import ZeroEngine
from nersys.config.schema import PretrainPhase
from nersys.data.corpus import Corpus
from nersys.ner.bodies.lstm.elmo import BiLmTask
from nersys.ner.bodies.ngram.vectors import ENCODED, WORDS, encode_words, learn_ngrams
from nersys.ner.config import Config
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.task import MlmTask
from nersys.pretrain.vectors import Vectors
from nersys.storage import Folder
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import inference
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer


@dataclass(frozen=True)
class PretrainJob:
    name: str
    config: Config
    phase: PretrainPhase
    start: Pretrained
    corpus: Corpus
    held_out: list[str]
    out: Folder
    reporter: Reporter

    def __call__(self, worker: Worker) -> dict[str, Any]:
        config, phase = self.config, self.phase
        shards = self.corpus.shards()
        task = MlmTask(
            self.start, shards, self.held_out, config.pretrain, phase.batch_size, config.data.window, config.seed
        )
        with inference(task.model.to(worker.device), worker.dtype):
            before = task.evaluate()["mlm_loss"]
        engine = ZeroEngine(task.model, phase, worker.dtype, config.pretrain.zero_stage)
        checkpoints = Checkpoints(self.out / "checkpoints", config.resources.checkpoint_minutes)
        trainer = Trainer(task, engine, phase, config.seed, checkpoints=checkpoints)
        for _ in self.reporter.follow(self.name, trainer):
            pass
        weights = engine.full_weights()
        if trainer.rank == 0:
            task.model.to("cpu", torch.float32).load_state_dict(weights, strict=False)  # tied weights are listed once
            self.start.save_with(task.model.network, self.out / "encoder")
        history = trainer.state.history
        return {"mlm_loss_before": before, "mlm_loss": history[-1]["mlm_loss"], "history": history}


@dataclass(frozen=True)
class ElmoJob:
    config: Config
    words: Folder
    texts: list[str]
    held_out: list[str]
    out: Folder
    reporter: Reporter

    def __call__(self, worker: Worker) -> dict[str, Any]:
        config, recipe = self.config, self.config.vectors.elmo
        torch.manual_seed(config.seed)
        task = BiLmTask(Vectors.load(self.words), self.texts, self.held_out, recipe.batch_size, config.seed)
        engine = TorchEngine(task.model.to(worker.device), recipe, worker.dtype)
        checkpoints = Checkpoints(self.out / "checkpoints", config.resources.checkpoint_minutes)
        trainer = Trainer(task, engine, recipe, config.seed, checkpoints=checkpoints)
        for _ in self.reporter.follow("elmo", trainer):
            pass
        task.save(self.out)
        return {"history": trainer.state.history}


@dataclass(frozen=True)
class NgramJob:
    unit: str
    config: Config
    encoder: Pretrained
    texts: list[str]
    out: Folder
    reporter: Reporter

    def __call__(self, worker: Worker) -> int:
        tokens = learn_ngrams(self.texts, self.unit, self.config.seed, self.out)
        if self.unit == WORDS:
            encode_words(tokens, self.encoder, *worker).save(self.out / ENCODED)
        self.reporter.post(Event(self.unit, 1))
        return len(tokens)
