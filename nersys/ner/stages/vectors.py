"""What the stages that learn vectors from the titles have in common, and word2vec's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed
from nersys.pipeline.stage import AnyStage, Stage
from nersys.results import CorpusResult, Result

if TYPE_CHECKING:
    from nersys.ner.config import VectorsConfig
    from nersys.ner.inputs import RawTitles


@dataclass(frozen=True)
class Texts:
    """The training texts, and all unlabelled titles or about `titles` of them."""

    train_texts: Unkeyed[list[str]]
    train: RawTitles
    unlabeled: Stage[CorpusResult] | None
    titles: int | None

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
class Word2Vec(VectorStage):
    needs_ray = False
    epochs: int

    def run(self, context: Context) -> Result:
        from nersys.pretrain.vectors import Vectors

        Vectors.skipgram(self.texts.read(context), self.kind, self.epochs, self.seed).save(context.out)
        return {}
