"""The span model: a body that reads characters and a head that scores spans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from nersys.config.schema import CompactBody, Recipe
from nersys.data.spans import Ints, SpanTable
from nersys.data.tokenizer import Tokenizer
from nersys.data.windows import find_spans, from_candidates
from nersys.nn.compact import CompactNetwork
from nersys.nn.encoder import EncoderNetwork
from nersys.nn.heads import HEADS, Targets, band_mask
from nersys.nn.losses import rdrop_loss, span_loss
from nersys.nn.pretrained import Pretrained, blank_transformer
from nersys.storage import Folder
from nersys.training.device import device_of, to_device
from nersys.training.supervised import Network


@dataclass(frozen=True)
class Schema:
    """What all the models of a run have in common."""

    labels: list[str]
    window: int
    max_width: int


class SpanModel(Network):
    recipe: Recipe

    def __init__(self, recipe: Recipe, schema: Schema, tokenizer: Tokenizer, transformer: Any = None) -> None:
        super().__init__()
        self.recipe, self.schema, self.tokenizer = recipe, schema, tokenizer
        self.body: CompactNetwork | EncoderNetwork
        if isinstance(recipe.body, CompactBody):
            self.body = CompactNetwork(recipe.body, tokenizer.size)
        else:
            self.body = EncoderNetwork(recipe.body, transformer)
        self.head = HEADS[recipe.head.type](self.body.width, len(schema.labels), schema.max_width, recipe.head.size)

    @classmethod
    def start(cls, recipe: Recipe, schema: Schema, pretrained: Pretrained, texts: Sequence[str]) -> SpanModel:
        """An untrained model. A compact one takes its vocabulary from `texts` and its embeddings from the encoder."""
        if not isinstance(recipe.body, CompactBody):
            return cls(recipe, schema, *pretrained.character_encoder(recipe.body.layers))
        model = cls(recipe, schema, Tokenizer.from_texts(texts))
        model._inherit_characters(pretrained)
        return model

    @torch.no_grad()
    def _inherit_characters(self, pretrained: Pretrained) -> None:
        """Start each character that the encoder knows from the principal components of its embedding there."""
        ours, theirs = self.tokenizer.vocabulary, pretrained.tokenizer().vocabulary
        shared = [char for char in ours if char in theirs]
        if len(shared) > 1:
            vectors = pretrained.masked_lm(layers=1).get_input_embeddings().weight[[theirs[char] for char in shared]]
            left, singular, _ = torch.linalg.svd(vectors - vectors.mean(dim=0), full_matrices=False)
            components = (left * singular)[:, : self.body.width]
            table = self.body.characters.weight
            table[[ours[char] for char in shared], : components.shape[1]] = components * table.std() / components.std()

    def forward(self, ids: Tensor, lengths: Tensor, targets: Targets, rdrop: float) -> Tensor:
        """The summed loss. With R-Drop, both dropout draws run as one doubled batch."""
        if rdrop:
            twins = targets._replace(row=targets.row + len(ids))
            targets = Targets(*(torch.cat(pair) for pair in zip(targets, twins, strict=True)))
            ids, lengths = ids.repeat(2, 1), lengths.repeat(2)
        valid = band_mask(ids.shape[1], lengths, self.schema.max_width)
        scores = self.head(self.body(ids, lengths), valid, targets)
        loss = span_loss(scores, valid, targets, self.recipe.poly)
        return loss / 2 + rdrop * rdrop_loss(scores) if rdrop else loss

    @property
    def embedding(self) -> nn.Embedding:
        return self.body.characters

    def candidates(self, ids: Tensor, lengths: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        valid = band_mask(ids.shape[1], lengths, self.schema.max_width)
        return self.head.candidates(self.body(ids, lengths), valid, floor)

    @torch.no_grad()
    def find(self, texts: Sequence[str], floor: float) -> SpanTable:
        """Every span and label with a probability of at least `floor`."""
        batch_tokens = 1024 if device_of(self).type == "cpu" else 16384
        score = partial(self._score, floor=floor)
        return find_spans(self.tokenizer.encode(texts), score, self.schema.window, self.schema.max_width, batch_tokens)

    def _score(self, ids: Ints, lengths: Ints, floor: float) -> SpanTable:
        id_tensor, length_tensor = to_device(self, ids, lengths)
        spans, probs = self.candidates(id_tensor, length_tensor, floor)
        return from_candidates(spans.cpu().numpy(), probs.cpu().numpy(), floor)

    def save(self, folder: Folder) -> None:
        transformer = self.body.encoder.config.to_dict() if isinstance(self.body, EncoderNetwork) else None
        folder.write("weights.safetensors", safetensors.torch.save(self.state_dict()))
        description = {"recipe": self.recipe.model_dump(), "schema": self.schema, "tokenizer": self.tokenizer.to_json()}
        folder.write_json("network.json", {**description, "transformer": transformer})

    @classmethod
    def load(cls, folder: Folder) -> SpanModel:
        saved = folder.read_json("network.json")
        transformer = saved["transformer"] and blank_transformer(saved["transformer"])
        model = cls(Recipe(**saved["recipe"]), Schema(**saved["schema"]), Tokenizer(**saved["tokenizer"]), transformer)
        model.load_state_dict(safetensors.torch.load(folder.read("weights.safetensors")))
        return model.eval()
