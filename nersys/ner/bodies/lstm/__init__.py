"""The lstm body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.config.node import Rate
from nersys.config.schema import Optimization
from nersys.ner.bodies.base import Body
from nersys.ner.stages.vectors import Need, Sources, VectorStage, Word2Vec
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.results import History, Result, VectorsResult

if TYPE_CHECKING:
    from nersys.cluster.worker import Worker
    from nersys.ner.bodies.network import BodyNetwork


@dataclass(frozen=True)
class ElmoVectors(VectorStage):
    held_out: Unkeyed[list[str]]  # on which the loss is measured, which changes no weight
    words: Word2Vec
    recipe: Optimization

    def run(self, context: Context) -> Result:
        import torch

        from nersys.ner.bodies.lstm.elmo import BiLmTask
        from nersys.pretrain.vectors import Vectors
        from nersys.training.checkpoints import Checkpoints
        from nersys.training.engine import TorchEngine
        from nersys.training.loop import Trainer

        words, texts, held_out = context.folder(self.words), self.texts.read(context), self.held_out
        recipe, seed, out, reporter, minutes = (
            self.recipe,
            self.seed,
            context.out,
            context.reporter,
            context.checkpoint_minutes,
        )

        def train(worker: Worker) -> History:
            torch.manual_seed(seed)
            task = BiLmTask(Vectors.load(words), texts, held_out, recipe.batch_size, seed)
            engine = TorchEngine(task.model.to(worker.device), recipe, worker.dtype)
            trainer = Trainer(task, engine, recipe, seed, checkpoints=Checkpoints(out / "checkpoints", minutes))
            for _ in reporter.follow("elmo", trainer):
                pass
            task.save(out)
            return trainer.state.history

        return VectorsResult(history=context.run_job(train, context.resources.share(1, 0)))


class LstmBody(Body):
    type: Literal["lstm"] = "lstm"
    """A BiLSTM over vectors that are learned from your titles. For teachers only."""
    vectors: Literal["random", "folded", "characters", "words", "elmo"] = "characters"
    """`random` and `folded` read all digits as one and all letters as one; from `folded` on, word2vec starts them."""
    size: PositiveInt = 128
    """Units in each direction."""
    layers: PositiveInt = 1
    """Layers of the BiLSTM."""
    dropout: Rate = 0.3
    """Dropout on the vectors and before the head."""

    def needs(self, sources: Sources) -> list[Need]:
        if self.vectors in ("random", "folded", "characters"):
            return [] if self.vectors == "random" else [sources.word2vec(self.vectors)]
        words = sources.word2vec("words")
        elmo = ElmoVectors("elmo", sources.texts, sources.seed, sources.held_out, words, sources.config.elmo)
        return [sources.word2vec("characters"), words, *[elmo] * (self.vectors == "elmo")]

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.lstm.network import RecurrentNetwork

        return RecurrentNetwork
