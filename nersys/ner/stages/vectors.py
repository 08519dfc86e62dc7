"""What the stages that learn vectors from the titles have in common, and word2vec's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nersys.config.resources import Precision
from nersys.config.schema import PretrainConfig
from nersys.machine import Machine, Size
from nersys.ner.stages.pretraining import Pretraining
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage, Stage
from nersys.results import Result

if TYPE_CHECKING:
    from nersys.ner.config import VectorsConfig
    from nersys.ner.inputs import RawTitles
    from nersys.ner.stages.data import Shards


@dataclass(frozen=True)
class Texts:
    """The training texts, and all unlabelled titles or about `titles` of them."""

    train_texts: Unkeyed[list[str]]
    train: RawTitles
    unlabeled: Shards | None
    titles: int | None

    @property
    def size(self) -> Size:
        train = Size.of(self.train_texts)
        return train.plus(self.unlabeled.size.at_most(self.titles)) if self.unlabeled else train

    def read(self, context: Context) -> list[str]:
        corpus = context.corpus(self.unlabeled)
        return self.train_texts + corpus.sample(self.titles or sum(corpus.sizes.values()))


@dataclass(frozen=True)
class Sources:
    """What a body makes the stages that it needs from."""

    texts: Texts
    encoder: AnyStage  # whichever pretraining leaves
    config: VectorsConfig
    held_out: list[str]
    window: int
    seed: int
    pretrain: PretrainConfig
    precision: Precision

    def word2vec(self, kind: str) -> Word2Vec:
        return Word2Vec(kind, self.texts, self.seed, self.config.epochs)


@dataclass(frozen=True)
class VectorStage(Stage[Result]):
    kind: str  # under which a body finds its folder in `Features.vectors`
    texts: Texts
    seed: int

    @property
    def name(self) -> str:
        return f"pretrain/vectors-{self.kind}"


@dataclass(frozen=True)
class BodyPretraining(Pretraining):
    """MLM of a network other than the encoder."""

    kind: str


type Need = VectorStage | BodyPretraining


@dataclass(frozen=True)
class Word2Vec(VectorStage):
    needs_ray = False
    epochs: int

    def seconds(self, machine: Machine) -> float:
        return machine.fixed(self.epochs * self.texts.size.tokens / 200_000)

    def run(self, context: Context) -> Result:
        from nersys.pretrain.vectors import Vectors

        Vectors.skipgram(self.texts.read(context), self.kind, self.epochs, self.seed).save(context.out)
        return {}
