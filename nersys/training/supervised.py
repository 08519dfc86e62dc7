"""What the search, the folds and distillation need from a task that learns from labels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import pyarrow as pa
import torch
from torch import nn

from nersys.config.schema import Finetuning
from nersys.data.scoring import f1_of
from nersys.data.spans import Ints
from nersys.storage import Folder
from nersys.training.adversarial import Adversary
from nersys.training.checkpoints import Checkpoints
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer
from nersys.training.task import Divisible, Task


class Network(nn.Module):
    recipe: Finetuning

    @property
    @abstractmethod
    def embedding(self) -> nn.Embedding:
        """The table that FGM and PGD perturb."""

    @abstractmethod
    def save(self, folder: Folder) -> None: ...


class Supervised[R, B: Divisible](Task[B]):
    """`R` is a labelled record, and `B` a batch."""

    model: Network
    seed: int

    @abstractmethod
    def dev_counts(self) -> Ints:
        """The right, predicted and gold answers of each dev record."""

    @abstractmethod
    def predictions(self, records: Sequence[R]) -> pa.Table:
        """The model's probabilities, one row a record."""

    def dev_can_select(self) -> bool:
        """Whether to end with the weights that score best on dev, rather than the last."""
        return True

    def has_second_round(self) -> bool:
        return False

    def pseudo_labelled(self) -> Sequence[R]:
        """The records that the trained model adds for a second round."""
        return []

    def evaluate(self) -> dict[str, float]:
        return {"f1": float(f1_of(self.dev_counts().sum(axis=0)))}

    def trainer(self, dtype: torch.dtype, checkpoints: Checkpoints | None = None) -> Trainer:
        model, recipe = self.model, self.model.recipe
        adversary = Adversary(model, model.embedding.weight, recipe.attack, recipe.awp)
        engine = TorchEngine(model, recipe, dtype, recipe.cuda_graphs)
        return Trainer(self, engine, recipe, self.seed, adversary, checkpoints, self.dev_can_select())
