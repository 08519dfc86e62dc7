"""Every setting of a run. The defaults are the full-size recipe; the presets scale it down."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
EvenSize = Annotated[int, Field(gt=0, multiple_of=2)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
# Marks a setting that earlier releases lacked. Its default must do what they did.
ADDED = "added"


class Node(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def identity(self) -> dict[str, Any]:
        """What stage keys hash. Added settings count only where they are changed, so stored runs keep their keys."""
        fields = type(self).model_fields
        return {key: value for key, value in self if ADDED not in fields[key].metadata or value != fields[key].default}


class Files(Node):
    train: str | None = None
    """Labelled titles to train on."""
    dev: str | None = None
    """Labelled titles that select settings and checkpoints."""
    test: str | None = None
    """Labelled titles scored once, by the exported model."""
    unlabeled: str | None = None
    """Unlabelled titles for pretraining and distillation."""
    encoding: str = "utf-8"
    """Encoding of the text files."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """Share of `train` that becomes dev when there is no dev file."""


class DataConfig(Files):
    additions: list[str] = []
    """More labelled files. A title in one replaces its copies in `train`, unless only word lists labelled it."""
    dictionaries: list[str] = []
    """Word lists for the `flat` and `lattice` bodies."""
    text_column: str | None = None
    """Column of a table that holds the titles."""
    window: Annotated[int, Field(ge=8, multiple_of=2)] = 128
    """Characters that a model reads at once. Longer titles are read in overlapping windows."""
    max_width: PositiveInt | None = None
    """Longest entity that a model can find, at most half a window. Default: 99.9% of train's, and at least 16."""
    shard_titles: PositiveInt = 4096
    """Titles in one Parquet shard of the corpus."""


class EncoderConfig(Node):
    name: str = "google-bert/bert-base-chinese"
    """Hub name or folder of a BERT-style encoder."""
    layers: PositiveInt | None = None
    """Keep only the first N layers."""


class Optimization(Node):
    epochs: NonNegativeFloat = 10
    """Passes over the data; fractions work."""
    min_steps: NonNegativeInt = 0
    """Fewest optimizer steps, for data so small that `epochs` would give too few to learn."""
    batch_size: PositiveInt = 16
    """Titles in one optimizer step, over all workers."""
    micro_batch: PositiveInt | None = None
    """Most windows in one forward pass. Default: a worker's share of the batch, and at most 32 on a CPU."""
    encoder_lr: PositiveFloat = 3e-5
    """Peak learning rate of the pretrained encoder."""
    weight_decay: NonNegativeFloat = 0.001
    """AdamW's decay, on weight matrices only."""
    warmup: Rate = 0.1
    """Share of the steps over which the learning rate rises."""
    decay: Annotated[Literal["cosine", "exponential"], ADDED] = "cosine"
    """How it then falls: along a cosine to zero, or exponentially to a fiftieth."""
    clip: PositiveFloat = 1.0
    """Largest gradient norm."""
    evaluations: PositiveInt = 10
    """Times that dev is scored, evenly spaced."""


class PretrainPhase(Optimization):
    batch_size: PositiveInt = 256
    """Titles in one optimizer step, over all workers."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decay, on weight matrices only."""


class PretrainConfig(Node):
    dapt: PretrainPhase = PretrainPhase(epochs=9, encoder_lr=1e-4)
    """Domain-adaptive pretraining, on the unlabelled titles. 0 epochs skips it."""
    tapt: PretrainPhase = PretrainPhase(epochs=50, encoder_lr=5e-5)
    """Task-adaptive pretraining, on the texts of `train`. 0 epochs skips it."""
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """Share of the characters to predict."""
    max_ngram: PositiveInt = 3
    """Longest masked run. A run of n is drawn with a chance proportional to 1/n."""
    zero_stage: Literal[1, 2] = 1
    """DeepSpeed's ZeRO stage."""


class VectorsConfig(Node):
    titles: PositiveInt | None = None
    """Unlabelled titles, about, that vectors are learned from, beside the training texts. Default: all."""
    epochs: PositiveInt = 10
    """Passes of word2vec."""
    elmo: Optimization = Optimization(epochs=2, batch_size=64, encoder_lr=4e-3, evaluations=4)
    """The training of ELMo's language model, with the keys of `pretrain.dapt`."""


class EncoderBody(Node):
    type: Literal["encoder"] = "encoder"
    """The pretrained encoder, with a residual BiLSTM on top."""
    layers: PositiveInt | None = None
    """Keep only the first N layers of the pretrained encoder."""
    lstm_layers: NonNegativeInt = 2
    """Layers of the BiLSTM; 0 leaves it out."""
    lstm_size: PositiveInt | None = None
    """Units in each direction. Default: half the encoder's width."""
    dropout: Rate = 0.5
    """Dropout before the head."""


class CompactBody(Node):
    type: Literal["compact"] = "compact"
    """Character and bigram embeddings under gated convolutions."""
    width: EvenSize = 192
    """Channels."""
    dilations: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2, 4, 1]
    """One convolution block for each entry."""
    bigram_buckets: PositiveInt = 65536
    """Rows of the hashed bigram table."""
    bigram_size: PositiveInt = 32
    """Size of a bigram's vector."""
    dropout: Rate = 0.1
    """Dropout on the embeddings and in each block."""


class NgramBody(Node):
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


class LstmBody(Node):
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


class FlatBody(Node):
    type: Literal["flat"] = "flat"
    """A transformer over the characters and the dictionary words among them. For teachers only."""
    heads: PositiveInt = 8
    """Attention heads, of 16 channels each."""
    layers: PositiveInt = 1
    """Transformer layers."""
    dropout: Rate = 0.2
    """Dropout on the vectors and in each layer."""


class LatticeBody(Node):
    type: Literal["lattice"] = "lattice"
    """A BiLSTM with a shortcut along each dictionary word. For teachers only."""
    size: PositiveInt = 128
    """Units in each direction."""
    dropout: Rate = 0.3
    """Dropout on the vectors and before the head."""


Body = EncoderBody | CompactBody | NgramBody | LstmBody | FlatBody | LatticeBody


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


class AttackConfig(Node):
    type: Literal["none", "fgm", "pgd"] = "fgm"
    """Adversarial perturbation of the input embeddings."""
    epsilon: PositiveFloat = 1.0
    """Norm of the perturbation."""
    steps: PositiveInt = 3
    """Steps of PGD."""
    step_size: PositiveFloat = 0.3
    """Norm of one PGD step."""


class AwpConfig(Node):
    gate: Literal["relative", "absolute", "never"] = "relative"
    """AWP begins when the previous dev F1 is `threshold` of the latest (`relative`), or dev F1 reaches it."""
    threshold: Share = 0.97
    """See `gate`."""
    deadline: Share = 0.4
    """Share of the steps after which AWP begins whatever dev F1 is."""
    size: PositiveFloat = 0.001
    """Largest change of a weight, as a share of it."""
    step_size: PositiveFloat = 0.1
    """Norm of the step on a tensor before clipping, as a share of the tensor's norm."""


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


class Finetuning(Optimization):
    lr: PositiveFloat = 1e-3
    """Peak learning rate of all but the pretrained encoder."""
    attack: AttackConfig = AttackConfig()
    awp: AwpConfig = AwpConfig()

    def settled_by(self) -> float:
        """The share of the steps by which every method that starts late has started."""
        return 0 if self.awp.gate == "never" else self.awp.deadline


class Recipe(Finetuning):
    """A span model and how it is trained."""

    body: Annotated[Body, Field(discriminator="type")] = EncoderBody()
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

    def needs(self) -> set[str]:
        """The vectors, and the "dictionaries", that must be there before it trains."""
        needed = {"words"} if self.augment.synonyms else set()
        if isinstance(self.body, NgramBody):
            return needed | {"ngrams"}
        if isinstance(self.body, FlatBody | LatticeBody):
            return needed | {"characters", "dictionaries"}
        if isinstance(self.body, LstmBody) and self.body.vectors != "random":
            return needed | {self.body.vectors, *(["characters", "words"] * (self.body.vectors in ("words", "elmo")))}
        return needed


class TuneConfig(Node):
    trials: NonNegativeInt = 24
    """Trials, the default recipe included. Fewer than 2 skips the search."""
    space: str = "recipe"
    """Name of a shipped search space, or a YAML file."""
    titles: PositiveInt | None = None
    """Train each trial on at most this many titles."""
    epochs: PositiveFloat | None = None
    """Epochs of a trial. Default: `train.epochs`."""
    reduction: Annotated[int, Field(ge=2)] = 3
    """ASHA lets one trial in this many pass a rung."""
    fewest_dev: Annotated[NonNegativeInt, ADDED] = 0
    """Skip the search if dev has fewer texts than this, since a trial could hardly win beyond chance."""


class Teaching(Node):
    teachers_per_title: PositiveInt | None = None
    """Folds that label each title, taking turns. Default: all."""
    titles: PositiveInt | None = None
    """Label about this many unlabelled titles at most."""
    gold_weight: Share = 0.7
    """On labelled titles, the weight of the gold labels; the rest goes to the out-of-fold predictions."""


class DistillConfig(Teaching):
    fill: Annotated[NonNegativeInt, ADDED] = 0
    """With fewer unlabelled titles than this, recombine training titles to make up the rest, 8 for each at most."""
    min_prob: Annotated[float, Field(gt=0, le=0.2)] = 0.02
    """Soft labels below this probability are left out."""
    gold_repeats: PositiveInt = 1
    """Times that the student sees each labelled title in an epoch."""


class ExportConfig(Node):
    max_loss: NonNegativeFloat = 0.002
    """F1, in 0..1, that a graph may lose before it gives way to a higher precision."""


class ResourceConfig(Node):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where the cluster has any."""
    precision: Precision = "auto"
    """`auto` takes bf16 where the hardware has it, fp16 on other GPUs and fp32 on other CPUs."""
    accelerator: str | None = None
    """Train only on GPUs of this Ray accelerator type, such as `A10G`."""
    export_accelerator: str | None = None
    """Check the exported graphs on a GPU of this type, such as `T4`."""
    pretrain_workers: PositiveInt | None = None
    """DeepSpeed workers. Default: one for each GPU that is up or, on CPUs, each node."""
    train_workers: PositiveInt = 1
    """DDP workers for each fold and for the student."""
    parallel: PositiveInt | None = None
    """Most trials, folds or labellers at once. Default: as many as the devices and memory allow."""
    checkpoint_minutes: NonNegativeFloat = 5
    """Time between checkpoints."""


class RunConfig(Node):
    """What every task's run has."""

    task: ClassVar[str]
    seed: NonNegativeInt = 0
    """Seeds the splits, the batches, the weights and the search."""
    data: Files
    encoder: EncoderConfig = EncoderConfig()
    train: Finetuning
    tune: TuneConfig = TuneConfig()
    folds: Annotated[int, Field(ge=2)] = 5
    """Folds of `train`, each of which gives one teacher."""
    distill: Teaching
    student: Finetuning
    export: ExportConfig = ExportConfig()
    resources: ResourceConfig = ResourceConfig()

    def cuts(self) -> dict[str, object]:
        """Ways to do less than the full-size recipe, each with whether this run takes it."""
        full = type(self).model_validate({})
        return {
            f"encoder layers: at most {self.encoder.layers}": self.encoder.layers,
            f"{self.tune.trials} trials": self.tune.trials < full.tune.trials,
            f"search on at most {self.tune.titles} titles": self.tune.titles and self.tune.trials > 1,
            f"{self.folds} folds": self.folds < full.folds,
            f"teacher epochs: {self.train.epochs:g}": self.train.epochs < full.train.epochs,
            "no FGM": self.train.attack.type == "none",
            f"teachers a title: {self.distill.teachers_per_title}": self.distill.teachers_per_title,
            f"at most {self.distill.titles} titles distilled": self.distill.titles,
        }


class Config(RunConfig):
    task = "ner"
    data: DataConfig = DataConfig()
    previous: str | None = None
    """The run whose model this one's is compared with. `--from` sets it."""
    pretrain: PretrainConfig = PretrainConfig()
    vectors: VectorsConfig = VectorsConfig()
    train: Recipe = Recipe()
    """The teachers' recipe, and the first trial of the search."""
    threshold: Annotated[float, Field(ge=0.1, lt=1)] = 0.4
    """Least probability of an entity."""
    distill: DistillConfig = DistillConfig()
    student: Recipe = Recipe(
        body=EncoderBody(lstm_layers=0, dropout=0.1),
        head=HeadConfig(type="two_step"),
        epochs=3,
        batch_size=64,
        encoder_lr=5e-5,
        poly=[],
        rdrop=RDropConfig(weight=0),
        attack=AttackConfig(type="none"),
        awp=AwpConfig(gate="never"),
    )
    """The deployed model's recipe."""

    def cuts(self) -> dict[str, object]:
        dapt, tapt, full = self.pretrain.dapt.epochs, self.pretrain.tapt.epochs, PretrainConfig()
        return {
            **super().cuts(),
            f"DAPT epochs: {dapt:g}": dapt < full.dapt.epochs,
            f"TAPT epochs: {tapt:g}": tapt < full.tapt.epochs,
            f"{self.train.body.type} teachers": self.train.body.type != "encoder",
            "two-step head": self.train.head.type == "two_step",
            "no Poly loss": not self.train.poly,
            "no R-Drop": not self.train.rdrop.weight,
            "no AWP": self.train.awp.gate == "never",
        }
