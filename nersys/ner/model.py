"""The span model: a body that reads characters and a head that scores spans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import safetensors.torch
import torch
from torch import Tensor, nn

from nersys.data.spans import Ints, SpanTable
from nersys.data.tokenizer import Tokenizer
from nersys.data.traditional import with_traditional
from nersys.data.windows import find_spans, from_candidates
from nersys.migrations.runs import upgrade_network
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.network import BodyNetwork
from nersys.ner.config import Recipe
from nersys.ner.schema import Schema
from nersys.nn.heads import band_mask, head_class
from nersys.nn.losses import Targets, rdrop_loss
from nersys.nn.pretrained import Pretrained
from nersys.nn.states import tokens_a_batch
from nersys.storage import Folder
from nersys.training.device import device_of, to_device
from nersys.training.supervised import Network


class SpanModel(Network):
    recipe: Recipe

    def __init__(
        self, recipe: Recipe, schema: Schema, body: BodyNetwork, tokenizer: Tokenizer, words: WordLists
    ) -> None:
        super().__init__()
        self.recipe, self.schema, self.body, self.tokenizer, self.words = recipe, schema, body, tokenizer, words
        self.head = head_class(recipe.head.type)(body.width, len(schema.labels), schema.max_width, recipe.head.size)

    @classmethod
    def start(
        cls,
        recipe: Recipe,
        schema: Schema,
        pretrained: Pretrained,
        texts: Sequence[str],
        features: Features | None = None,
    ) -> SpanModel:
        features = features or Features()
        body, tokenizer, words = recipe.body.network().start(recipe.body, pretrained, texts, features)
        body.attach(features)
        return cls(recipe, schema, body, with_traditional(tokenizer), words)

    def forward(
        self, ids: Tensor, lengths: Tensor, targets: Targets, rdrop: float, trust: Tensor | None = None
    ) -> Tensor:
        """The summed loss. With R-Drop, both dropout draws run as one doubled batch."""
        if rdrop:
            twins = targets._replace(row=targets.row + len(ids))
            targets = Targets(*(torch.cat(pair) for pair in zip(targets, twins, strict=True)))
            ids, lengths, trust = ids.repeat(2, 1), lengths.repeat(2), None if trust is None else trust.repeat(2, 1)
        valid = band_mask(ids.shape[1], lengths, self.schema.max_width)
        loss, distributions = self.head.loss(self.body(ids, lengths), valid, targets, trust, self.recipe.poly)
        return loss / 2 + rdrop * rdrop_loss(distributions) if rdrop else loss

    @property
    def embedding(self) -> nn.Embedding:
        table: nn.Embedding = self.body.characters
        return table

    def candidates(self, ids: Tensor, lengths: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        valid = band_mask(ids.shape[1], lengths, self.schema.max_width)
        return self.head.candidates(self.body(ids, lengths), valid, floor)

    @torch.no_grad()
    def find(self, texts: Sequence[str], floor: float) -> SpanTable:
        """Every span and label with a probability of at least `floor`."""
        batch_tokens = tokens_a_batch(device_of(self))
        score = partial(self._score, floor=floor)
        return find_spans(self.tokenizer.encode(texts), score, self.schema.window, self.schema.max_width, batch_tokens)

    def _score(self, ids: Ints, lengths: Ints, floor: float) -> SpanTable:
        id_tensor, length_tensor = to_device(self, ids, lengths)
        spans, probs = self.candidates(id_tensor, length_tensor, floor)
        return from_candidates(spans.cpu().numpy(), probs.cpu().numpy(), floor)

    def save(self, folder: Folder) -> None:
        folder.write("weights.safetensors", safetensors.torch.save(self.state_dict()))
        description = {"recipe": self.recipe.model_dump(), "schema": self.schema, "tokenizer": self.tokenizer.to_json()}
        folder.write_json("network.json", {**description, "transformer": self.body.transformer(), "words": self.words})

    @classmethod
    def load(cls, folder: Folder, features: Features | None = None) -> SpanModel:
        saved = upgrade_network(folder.read_json("network.json"))
        recipe, tokenizer, words = Recipe(**saved["recipe"]), Tokenizer(**saved["tokenizer"]), saved["words"]
        body = recipe.body.network().blank(recipe.body, tokenizer, words, saved["transformer"])
        body.attach(features or Features())
        model = cls(recipe, Schema(**saved["schema"]), body, tokenizer, words)
        model.load_state_dict(safetensors.torch.load(folder.read("weights.safetensors")))
        return model.eval()
