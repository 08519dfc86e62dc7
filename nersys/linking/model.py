"""The linker in torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from nersys.data.spans import Ints
from nersys.errors import NersysError
from nersys.inference.linking.candidates import Finder
from nersys.inference.linking.documents import Document
from nersys.inference.linking.features import BUCKETS, FEATURES
from nersys.inference.linking.kb import KnowledgeBase
from nersys.inference.linking.layout import (
    TOP,
    Featurizer,
    Feed,
    InputSpec,
    Layout,
    Passage,
    Passages,
    distinct,
    recall,
)
from nersys.inference.linking.verdicts import Verdict, decide
from nersys.linking.config import LinkRecipe, ReaderConfig
from nersys.linking.networks import EntityReader, LinkHeads, PassageReader, runs_by_layer
from nersys.nn.pretrained import Pretrained, blank_transformer
from nersys.nn.states import tokens_a_batch
from nersys.storage import Folder
from nersys.training.device import device_of, to_device
from nersys.training.supervised import Network

TOKENIZER = "tokenizer.json"


def check_encoder(pretrained: Pretrained) -> None:
    config = pretrained.folder.read_json("config.json")
    with torch.device("meta"):
        transformer = blank_transformer(config)
    if config.get("max_position_embeddings", 0) < 512:
        raise NersysError("A linker needs an encoder that reads 512 tokens.")
    if not runs_by_layer(transformer) or not pretrained.folder.has(TOKENIZER):
        raise NersysError(f"A linker needs an encoder of the BERT, RoBERTa or ERNIE kind, not {config['model_type']}.")


def featurizer_for(reader: ReaderConfig, pretrained: Pretrained, types: list[str], nil_types: list[str]) -> Featurizer:
    boundaries = pretrained.folder.read_json("config.json")["boundary_token_ids"]
    spec = InputSpec(reader.type == "shared", reader.text_tokens, reader.entity_tokens, boundaries, types, nil_types)
    return Featurizer(spec, pretrained.folder.read(TOKENIZER).decode())


class LinkModel(Network):
    recipe: LinkRecipe

    def __init__(self, recipe: LinkRecipe, featurizer: Featurizer, finder: Finder, transformer: Any) -> None:
        super().__init__()
        self.recipe, self.featurizer, self.finder = recipe, featurizer, finder
        shared = recipe.reader.type == "shared"
        entity_reader = EntityReader(transformer, recipe.reader.entity_layers) if shared else None
        self.frozen_layers = recipe.frozen_layers(transformer.config.num_hidden_layers)
        self.body, self.entity_reader = PassageReader(transformer, self.frozen_layers), entity_reader
        self.encoder_number = 0  # among the run's encoders
        self._known: dict[Passage, Tensor] = {}
        self.heads = LinkHeads(recipe, self.body.width, (FEATURES, BUCKETS), len(featurizer.spec.types), TOP)

    @classmethod
    def start(
        cls, recipe: LinkRecipe, pretrained: Pretrained, finder: Finder, types: list[str], nil_types: list[str]
    ) -> LinkModel:
        featurizer = featurizer_for(recipe.reader, pretrained, types, nil_types)
        return cls(recipe, featurizer, finder, pretrained.masked_lm(recipe.reader.layers).base_model)

    @property
    def embedding(self) -> nn.Embedding:
        table: nn.Embedding = self.body.encoder.get_input_embeddings()
        return table

    def _tensors(self, feed: Feed) -> dict[str, Tensor]:
        return dict(zip(feed, to_device(self, *feed.values()), strict=True))

    def _read(self, reader: Any, passages: Passages, wanted: Ints) -> Tensor:
        served, feeds = zip(*passages.feeds(tokens_a_batch(device_of(self))), strict=True)
        vectors = torch.cat([reader(**self._tensors(feed)) for feed in feeds])
        return vectors.index_select(0, *to_device(self, np.argsort(np.concatenate(served))[wanted]))

    def head_inputs(self, layout: Layout) -> dict[str, Tensor]:
        inputs = {"texts": self._read(self.body, layout.texts, layout.text_view), **self._tensors(layout.options)}
        if layout.entities:
            known = recall(self._known, layout.entities, lambda new: self._read(self.entity_reader, *distinct(new)))
            inputs["entities"] = torch.stack(known)
        return inputs

    def forward(self, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        return self.heads.forward(**self.head_inputs(layout))

    @torch.no_grad()
    def decide(self, documents: Sequence[Document]) -> list[list[Verdict]]:
        return decide(
            [self.finder.questions(document) for document in documents],
            self.featurizer,
            lambda layout: [logits.cpu().numpy() for logits in self.forward(layout)],
            self.recipe.nil.type,
        )

    def description(self) -> dict[str, Any]:
        """What an exported linker needs to know too."""
        return {"reading": self.featurizer.spec, "finder": {"most": self.finder.most, "fuzzy": self.finder.fuzzy}}

    def save(self, folder: Folder) -> None:
        folder.write("weights.safetensors", safetensors.torch.save(self.state_dict()))
        folder.write(TOKENIZER, self.featurizer.tokenizer_json.encode())
        folder.write_json("history.json", self.finder.history)
        more = {"recipe": self.recipe.model_dump(), "transformer": self.body.encoder.config.to_dict()}
        folder.write_json("network.json", self.description() | more | {"encoder_number": self.encoder_number})

    @classmethod
    def load(cls, folder: Folder, kb: KnowledgeBase) -> LinkModel:
        saved = folder.read_json("network.json")
        featurizer = Featurizer(InputSpec(**saved["reading"]), folder.read(TOKENIZER).decode())
        finder = Finder(kb, **saved["finder"], history=folder.read_json("history.json"))
        model = cls(LinkRecipe(**saved["recipe"]), featurizer, finder, blank_transformer(saved["transformer"]))
        model.encoder_number = saved.get("encoder_number", 0)
        model.load_state_dict(safetensors.torch.load(folder.read("weights.safetensors")))
        return model.eval()
