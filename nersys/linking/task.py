"""Training a linker on gold or soft labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from torch import Tensor

from nersys.data.batching import Shards
from nersys.data.spans import Ints
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.documents import Belief, Document, certain, documents_table
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.scoring import answer_counts
from nersys.linking.config import KbConfig, LinkRecipe
from nersys.linking.examples import LinkExample, LinkExamples, kb_examples
from nersys.linking.frozen import FrozenLayers
from nersys.linking.inputs import KB_FILE
from nersys.linking.model import LinkModel
from nersys.linking.networks import link_loss
from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder
from nersys.training.device import to_device
from nersys.training.supervised import Supervised


@dataclass(frozen=True)
class LinkTask(Supervised[Document, LinkExamples]):
    model: LinkModel
    shards: Shards[LinkExamples]
    dev: Sequence[Document]
    seed: int

    def steps_per_epoch(self) -> int:
        return self.shards.steps_per_epoch(self.model.recipe.batch_size)

    def batches(self, skip: int) -> Iterator[LinkExamples]:
        picks = self.shards.picks(self.model.recipe.batch_size, self.seed, skip)
        return (examples.take(rows) for examples, rows in picks)

    def normaliser(self, batch: LinkExamples) -> float:
        return 4.0 * self.model.recipe.batch_size  # a constant, so that a mention weighs the same in any batch

    def loss(self, forward: Callable[..., Any], batch: LinkExamples, progress: float, clean: bool = True) -> Tensor:
        layout, targets = batch.arrays
        grid, chances, types = to_device(self.model, layout.options["grid"], *targets)
        return link_loss(forward(layout), grid, chances, types, self.model.recipe.type_weight)

    def dev_counts(self) -> Ints:
        return answer_counts(self.dev, ([v.answer for v in verdicts] for verdicts in self.model.decide(self.dev)))

    def predictions(self, records: Sequence[Document]) -> pa.Table:
        return documents_table(records, [[v.belief for v in verdicts] for verdicts in self.model.decide(records)])


@dataclass(frozen=True)
class LinkData:
    """What all the linkers of a run have in common."""

    kb_folder: Folder
    config: KbConfig
    types: list[str]
    nil_types: list[str]
    held_out: frozenset[str]  # the keys of dev and test texts
    encoders: Sequence[Pretrained] = ()
    frozen: Mapping[tuple[int, int], FrozenLayers] = field(default_factory=dict)  # by an encoder's number and a layer

    def _attached(self, model: LinkModel) -> LinkModel:
        if model.frozen_layers:
            model.body.frozen = self.frozen[model.encoder_number, model.frozen_layers]
        return model

    def load(self, network: Folder) -> LinkModel:
        return self._attached(LinkModel.load(network, KnowledgeBase.open(self.kb_folder, KB_FILE)))

    def start(self, recipe: LinkRecipe, pretrained: Pretrained, train: Sequence[Document]) -> LinkModel:
        finder = Finder(KnowledgeBase.open(self.kb_folder, KB_FILE), self.config.candidates, self.config.fuzzy)
        model = LinkModel.start(recipe, pretrained, finder.remembering(train), self.types, self.nil_types)
        model.encoder_number = self.encoders.index(pretrained) if self.frozen else 0
        return self._attached(model)

    def examples(
        self, model: LinkModel, train: Sequence[Document], beliefs: Sequence[Sequence[Belief]]
    ) -> list[LinkExample]:
        """The training texts, and at most twice as many sentences from the KB."""
        questions = model.finder.training_questions(train, model.recipe.forget)
        own: list[LinkExample] = [
            list(zip(*pair, strict=True)) for pair in zip(questions, beliefs, strict=True) if pair[0]
        ]
        count = min(model.recipe.kb_examples, 2 * len(own))
        return own + kb_examples(model.finder.kb, count, self.nil_types, self.held_out)

    def teacher(
        self, recipe: LinkRecipe, pretrained: Pretrained, train: Sequence[Document], dev: Sequence[Document], seed: int
    ) -> LinkTask:
        model = self.start(recipe, pretrained, train)
        examples = self.examples(model, train, [[certain(span.label) for span in document.spans] for document in train])
        return LinkTask(model, Shards.of(LinkExamples(examples, model.featurizer, model.finder.kb)), dev, seed)
