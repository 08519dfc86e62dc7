"""A pretrained transformer with an optional BiLSTM on top."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.encoder import EncoderBody
from nersys.ner.bodies.network import BodyNetwork, Started
from nersys.nn.dropout import Dropout, use_cheap_dropout
from nersys.nn.encoder import BiLstm, Replayable, transformer_inputs
from nersys.nn.pretrained import Pretrained, blank_transformer


class EncoderNetwork(BodyNetwork, Replayable):
    """`dropout(h + BiLSTM(h))` over a transformer's hidden states `h`."""

    def __init__(self, config: EncoderBody, transformer: Any) -> None:
        super().__init__()
        use_cheap_dropout(transformer)
        self.encoder = transformer
        self.width: int = transformer.config.hidden_size
        self.longest = transformer.config.max_position_embeddings - 2
        size = config.lstm_size or self.width // 2
        self.lstm = BiLstm(self.width, size, config.lstm_layers) if config.lstm_layers else None
        self.dropout = Dropout(config.dropout)

    @classmethod
    def start(cls, config: EncoderBody, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        tokenizer, transformer = pretrained.character_encoder(config.layers)
        return Started(cls(config, transformer), tokenizer)

    @classmethod
    def blank(cls, config: EncoderBody, tokenizer: Tokenizer, words: WordLists, transformer: Any) -> BodyNetwork:
        return cls(config, blank_transformer(transformer))

    def transformer(self) -> dict[str, Any]:
        return self.encoder.config.to_dict()

    @property
    def characters(self) -> nn.Embedding:  # type: ignore[override]
        embedding: nn.Embedding = self.encoder.get_input_embeddings()
        return embedding

    @property
    def inputs(self) -> tuple[nn.Module, int]:
        return self.characters, 1

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.encoder(**transformer_inputs(self.encoder, ids, lengths)).last_hidden_state[:, 1:-1]
        if self.lstm is not None:
            hidden = hidden + self.lstm(hidden, lengths)
        return self.dropout.forward(hidden)
