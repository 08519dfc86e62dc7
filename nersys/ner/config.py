"""Every setting of an extraction run, beside those of the bodies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from nersys.config.node import ADDED, EvenSize, Node, Rate
from nersys.config.schema import (
    AttackConfig,
    AwpConfig,
    Distillation,
    Files,
    Finetuning,
    Optimization,
    PretrainConfig,
    RunConfig,
)
from nersys.ner.bodies import AnyBody
from nersys.ner.bodies.encoder import EncoderBody

if TYPE_CHECKING:
    from nersys.ner.stages.vectors import Need, Sources
    from nersys.results import Setting

_MANY_LABELLED = 4000  # titles


def _as_text(name: object) -> object:
    """YAML reads a name such as 2024 as a number."""
    return str(name) if type(name) is int else name


class DataConfig(Files):
    additions: list[str] = []
    """More labelled files. A title in one replaces its copies in `train`, unless only word lists labelled it."""
    dictionaries: list[str] = []
    """Word lists for the `flat` and `lattice` bodies."""
    text_column: Annotated[str | None, BeforeValidator(_as_text)] = None
    """Column of a table that holds the titles: its name, or its number in a table without a header."""
    sheet: Annotated[str | None, BeforeValidator(_as_text), ADDED] = None
    """Sheet of a workbook."""
    label_column: Annotated[str | None, BeforeValidator(_as_text), ADDED] = None
    """Field that holds the labels, where several disagree."""
    offsets: Annotated[Literal["code-points", "utf-16", "inclusive"] | None, ADDED] = None
    """What offsets count, where a file does not show it."""
    empty_titles: Annotated[Literal["keep", "skip"] | None, ADDED] = None
    """Whether titles without entities truly have none (`keep`), or are not labelled yet (`skip`)."""
    tag_names: Annotated[str | None, ADDED] = None
    """Names of integer tags, in order and separated by commas, such as `O,B-brand,I-brand`."""
    window: Annotated[int, Field(ge=8, multiple_of=2)] = 128
    """Characters that a model reads at once. Longer titles are read in overlapping windows."""
    max_width: PositiveInt | None = None
    """Longest entity that a model can find, at most half a window. Default: 99.9% of train's, and at least 16."""
    shard_titles: PositiveInt = 4096
    """Titles in one Parquet shard of the corpus."""


class VectorsConfig(Node):
    titles: PositiveInt | None = None
    """Unlabelled titles, about, that vectors are learned from, beside the training texts. Default: all."""
    epochs: PositiveInt = 10
    """Passes of word2vec."""
    elmo: Optimization = Optimization(epochs=2, batch_size=64, encoder_lr=4e-3, evaluations=4)
    """The training of ELMo's language model, with the keys of `pretrain.dapt`."""


class HeadConfig(Node):
    type: Literal["global_pointer", "two_step", "crf"] = "global_pointer"
    """`global_pointer` scores each span for each type; `two_step` finds spans, then types those; `crf` tags."""
    size: EvenSize = 64
    """Size of the query and key vectors."""


class RDropConfig(Node):
    weight: NonNegativeFloat = 0.4
    """Lambda, the weight of the symmetric KL between two dropout draws; 0 turns R-Drop off."""
    start: Rate = 0.1
    """Share of the steps after which R-Drop begins."""


class AugmentConfig(Node):
    token_mask: Rate = 0
    """Chance that a character is read as unknown."""
    entity_mask: Rate = 0
    """Chance that a whole entity is, keeping its label."""
    entity_drop: Rate = 0
    """Chance that an entity is cut out of its title."""
    synonyms: Rate = 0
    """Chance that a word gives way to a word2vec neighbour."""
    punctuation: Rate = 0
    """AEDA: chance of a punctuation mark at each place outside entities."""


class PseudoConfig(Node):
    titles: NonNegativeInt = 0
    """Unlabelled titles that a teacher labels, to train again on those too; 0 leaves out this second round."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.8
    """Least probability of an entity that is kept. A title is kept if most of its entities are."""


class Recipe(Finetuning):
    """A span model and how it is trained."""

    body: AnyBody = EncoderBody()
    head: HeadConfig = HeadConfig()
    poly: list[Annotated[float, Field(ge=-1)]] = [2.5, 1.5]
    """Poly-N's epsilons; an empty list is plain cross-entropy."""
    rdrop: RDropConfig = RDropConfig()
    augment: Annotated[AugmentConfig, ADDED] = AugmentConfig()
    pseudo: Annotated[PseudoConfig, ADDED] = PseudoConfig()
    unmatched_weight: Annotated[float, Field(gt=0, le=1), ADDED] = 0.05
    """In a partly labelled title, how much text without a label counts as "no entity"."""

    def settled_by(self) -> float:
        return max(super().settled_by(), self.rdrop.start if self.rdrop.weight else 0)

    def passes(self) -> tuple[float, float]:
        passes, draws = super().passes()
        return passes, draws + bool(self.rdrop.weight) * (1 - self.rdrop.start)

    def needs(self, sources: Sources) -> list[Need]:
        """The stages that must run before it trains."""
        return [*self.body.needs(sources), *[sources.word2vec("words")] * bool(self.augment.synonyms)]


def _plain_encoder(**settings: Any) -> Recipe:
    """The encoder under the two-step head, with none of the methods that make a step dearer."""
    return Recipe(
        body=EncoderBody(lstm_layers=0, dropout=0.1),
        head=HeadConfig(type="two_step"),
        poly=[],
        rdrop=RDropConfig(weight=0),
        attack=AttackConfig(type="none"),
        awp=AwpConfig(gate="never"),
        **settings,
    )


class FinetunedConfig(Node):
    most_characters: NonNegativeInt = 0
    """If `train` has at most this many, the encoder is fine-tuned on all of it, as one more teacher."""
    recipe: Recipe = _plain_encoder(epochs=5, min_steps=100, batch_size=32, encoder_lr=1e-4, lr=2e-3, evaluations=2)
    """How it is trained, with the keys of `train`."""


class DistillConfig(Distillation):
    fill: Annotated[NonNegativeInt, ADDED] = 0
    """With fewer unlabelled titles than this, recombine training titles to make up the rest, 8 for each at most."""
    crops: Annotated[NonNegativeFloat, ADDED] = 0
    """For each of the student's titles, how many more are cut from it: a stretch, or a few of its words shuffled."""
    min_prob: Annotated[float, Field(gt=0, le=0.2)] = 0.02
    """Soft labels below this probability are left out."""
    gold_repeats: PositiveInt = 1
    """Times that the student sees each labelled title in an epoch."""


class Config(RunConfig):
    task = "ner"
    data: DataConfig = DataConfig()
    previous: str | None = None
    """The run whose model this one's is compared with. `--from` sets it."""
    pretrain: PretrainConfig = PretrainConfig()
    vectors: VectorsConfig = VectorsConfig()
    train: Recipe = Recipe()
    """The teachers' recipe, and the first trial of the search."""
    finetuned: Annotated[FinetunedConfig, ADDED] = FinetunedConfig()
    threshold: Annotated[float, Field(ge=0.1, lt=1)] = 0.4
    """Least probability of an entity."""
    distill: DistillConfig = DistillConfig()
    student: Recipe = _plain_encoder(epochs=3, batch_size=64, encoder_lr=5e-5)
    """The deployed model's recipe."""

    def without_extras(self) -> dict[str, Setting]:
        return {"finetuned.most_characters": 0} if self.finetuned.most_characters else {}

    def economies(self, labelled: int) -> dict[str, Setting]:
        """With many labels, the encoder's states, MLM and R-Drop add less than the epochs that their time would buy."""
        if labelled < _MANY_LABELLED or not (plain := self.train.body.cheaper()):
            return {}
        body = {f"train.body.{key}": value for key, value in plain.items()}
        return {**body, "train.rdrop.weight": 0, "tune.trials": 0, "distill.teachers_per_title": 2}

    def cuts(self) -> dict[str, object]:
        dapt, tapt, full = self.pretrain.dapt.epochs, self.pretrain.tapt.epochs, PretrainConfig()
        return {
            **super().cuts(),
            f"DAPT epochs: {dapt:g}": dapt < full.dapt.epochs,
            f"TAPT epochs: {tapt:g}": tapt < full.tapt.epochs,
            f"{self.train.body.type} teachers": not self.train.body.trains_encoder,
            "two-step head": self.train.head.type == "two_step",
            "no Poly loss": not any(self.train.poly),
            "no R-Drop": not self.train.rdrop.weight,
            "no AWP": self.train.awp.gate == "never",
        }
