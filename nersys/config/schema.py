"""The settings that all tasks share. The defaults are the full-size recipe; the presets scale it down."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nersys.config.node import ADDED, Node, Rate, Share
from nersys.config.resources import ResourceConfig
from nersys.results import Setting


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
    max_steps: Annotated[PositiveInt | None, ADDED] = None
    """Most optimizer steps, for data so large that `epochs` would give more than pay."""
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

    def steps(self, an_epoch: float) -> int:
        wanted = max(math.ceil(self.epochs * an_epoch), self.min_steps)
        return max(min(wanted, self.max_steps or wanted), self.evaluations)

    def passes(self) -> tuple[float, float]:
        """The gradient passes of an average step, and the times that they read its batch."""
        return 1, 1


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


class Finetuning(Optimization):
    lr: PositiveFloat = 1e-3
    """Peak learning rate of all but the pretrained encoder."""
    attack: AttackConfig = AttackConfig()
    awp: AwpConfig = AwpConfig()
    cuda_graphs: Annotated[bool, ADDED] = False
    """Replay steps on one GPU as CUDA graphs. First check that `python -m benchmarks.gpu` passes on that GPU."""

    def settled_by(self) -> float:
        """The share of the steps by which every method that starts late has started."""
        return 0 if self.awp.gate == "never" else self.awp.deadline

    def passes(self) -> tuple[float, float]:
        attack = {"none": 0, "fgm": 1, "pgd": self.attack.steps}[self.attack.type]
        passes = 1 + attack + (self.awp.gate != "never") * (1 - self.awp.deadline)
        return passes, passes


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
    recipes: Annotated[PositiveInt, ADDED] = 1
    """The folds take turns with this many of the best recipes, but none that is clearly worse than the winner."""
    fewest_dev: Annotated[NonNegativeInt, ADDED] = 0
    """Skip the search if dev has fewer texts than this, since a trial could hardly win beyond chance."""


class Distillation(Node):
    teachers_per_title: PositiveInt | None = None
    """Folds that label each title, taking turns. Default: all."""
    titles: PositiveInt | None = None
    """Label about this many unlabelled titles at most."""
    titles_a_label: Annotated[PositiveInt | None, ADDED] = None
    """And about this many for each labelled one, since teachers with few labels have little to teach."""
    gold_weight: Share = 0.7
    """On labelled titles, the weight of the gold labels; the rest goes to the out-of-fold predictions."""

    def most_titles(self, labelled: int) -> int | None:
        return min(filter(None, [self.titles, (self.titles_a_label or 0) * labelled]), default=None)


class ExportConfig(Node):
    max_loss: NonNegativeFloat = 0.002
    """F1, in 0..1, that a graph may lose before it gives way to a higher precision."""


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
    distill: Distillation
    student: Finetuning
    export: ExportConfig = ExportConfig()
    resources: ResourceConfig = ResourceConfig()

    def without_extras(self) -> dict[str, Setting]:
        """What a tight time budget gives up first: work that is of no use in a smaller amount."""
        return {}

    def economies(self, labelled: int) -> dict[str, Setting]:
        """What it gives up next, with that many labelled texts."""
        return {}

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
