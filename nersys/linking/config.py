"""Every setting of a linking run. The defaults are the full-size recipe; the presets scale it down."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nersys.config.node import ADDED, Node, Rate
from nersys.config.schema import AttackConfig, AwpConfig, Distillation, Files, Finetuning, RunConfig, TuneConfig
from nersys.errors import NersysError

Tokens = Annotated[int, Field(ge=8, le=250)]


def all_but_last(kept: int | None, depth: int) -> int:
    """The layers under the last one that a reader keeps of an encoder."""
    return min(kept or depth, depth) - 1


class KbConfig(Node):
    files: list[str] = []
    """The knowledge base. Of two entities with one id, the later counts."""
    synonyms: list[str] = []
    """Tables whose rows are names that mean the same."""
    hypernyms: list[str] = []
    """Tables whose rows are a name and then broader names, which it may be linked to."""
    candidates: PositiveInt = 64
    """Most candidates that are looked up for a mention. Given ones are never cut."""
    fuzzy: NonNegativeInt = 3
    """Most candidates that are one edit away, for a mention that has no others."""


class ReaderConfig(Node):
    type: Literal["cross", "shared"] = "cross"
    """`cross` reads the marked text beside each candidate; `shared` reads each text and each entity once."""
    layers: PositiveInt | None = None
    """Keep only the first N layers of the encoder."""
    frozen_layers: Annotated[NonNegativeInt | Literal["auto"], ADDED] = 0
    """The first N of those do not learn, and teachers share their states. `auto`: all but the last, where possible."""
    entity_layers: PositiveInt | None = None
    """Layers that read an entity, for `shared`. They do not learn. Default: all."""
    text_tokens: Tokens = 96
    """Tokens of the text, around the mention."""
    entity_tokens: Tokens = 156
    """Tokens of an entity's name, types and description."""


class NilConfig(Node):
    type: Literal["threshold", "candidate", "classifier"] = "candidate"
    """NIL wins if no score reaches a threshold, is ranked as a candidate, or is a classifier's verdict on the top 3."""
    threshold: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    """Least score of a link, for `threshold`."""
    size: PositiveInt = 128
    """Hidden units of the classifier."""


class LinkRecipe(Finetuning):
    """A linker and how it is trained."""

    epochs: PositiveFloat = 3
    """Passes over the data; fractions work."""
    encoder_lr: PositiveFloat = 5e-5
    """Peak learning rate of the pretrained encoder."""
    decay: Literal["cosine", "exponential"] = "exponential"
    """How the learning rate falls: along a cosine to zero, or exponentially to a fiftieth."""
    awp: AwpConfig = AwpConfig(gate="never")
    reader: ReaderConfig = ReaderConfig()
    nil: NilConfig = NilConfig()
    size: PositiveInt = 256
    """Hidden units of the ranking and typing heads."""
    dropout: Rate = 0.1
    """Dropout before the heads."""
    tasks: Literal["both", "rank", "type"] = "both"
    """Which losses train the encoder. The other task's head learns on top of it, and does not change it."""
    type_weight: PositiveFloat = 1.0
    """Weight of the typing loss against the ranking loss."""
    kb_examples: NonNegativeInt = 20000
    """Most KB descriptions that name their entity to use as further examples for typing NILs."""
    forget: Rate = 0.15
    """Share of training mentions shown without link priors, so that the model also handles new ones."""

    @property
    def can_freeze(self) -> bool:
        return self.reader.type == "shared" and self.attack.type == "none"

    def frozen_layers(self, depth: int) -> int:
        """Of an encoder with that many."""
        if self.reader.frozen_layers != "auto":
            return self.reader.frozen_layers
        return all_but_last(self.reader.layers, depth) if self.can_freeze else 0

    @model_validator(mode="after")
    def _frozen_layers_have_one_reading(self) -> Self:
        if self.reader.frozen_layers not in (0, "auto") and not self.can_freeze:
            raise NersysError("reader.frozen_layers needs the shared reader and no attack. Set it to 0 to use those.")
        return self


class LinkConfig(RunConfig):
    task = "link"
    data: Files = Files()
    kb: KbConfig = KbConfig()
    other_encoders: list[str] = []
    """More encoders for the teachers. The folds take `encoder.name` and these in turn."""
    train: LinkRecipe = LinkRecipe()
    """The teachers' recipe, and the first trial of the search."""
    tune: TuneConfig = TuneConfig(trials=12, space="linking")
    clean: Annotated[float, Field(ge=0, le=0.1)] = 0.1
    """Largest share of the training mentions that confident learning may keep from the student."""
    distill: Distillation = Distillation()
    student: LinkRecipe = LinkRecipe(attack=AttackConfig(type="none"))
    """The deployed model's recipe. It takes `nil` from the teachers if the search changed that."""

    def cuts(self) -> dict[str, object]:
        return {**super().cuts(), "teachers read each text once": self.train.reader.type == "shared"}
