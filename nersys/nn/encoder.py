"""A pretrained transformer, read one character a token, with an optional BiLSTM on top."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.config.schema import EncoderBody
from nersys.nn.dropout import Dropout, use_cheap_dropout


def length_mask(ids: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]


def transformer_inputs(transformer: Any, ids: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Each title between [CLS] and [SEP], which moves character i to position i + 1."""
    first, last = transformer.config.boundary_token_ids
    framed = F.pad(F.pad(ids, (1, 0), value=first), (0, 1))
    positions = torch.arange(framed.shape[1], device=ids.device)
    # A ready additive mask passes through transformers untouched, and -1e4 is finite in fp16.
    bias = (~length_mask(framed, lengths + 2))[:, None, None, :].to(transformer.dtype) * -1e4
    return {"input_ids": framed.masked_fill(positions == lengths[:, None] + 1, last), "attention_mask": bias}


def reverser(x: Tensor, lengths: Tensor) -> Callable[[Tensor], Tensor]:
    """Reverses each title within its own length, so that padding changes nothing and the fused kernels still apply."""
    positions = torch.arange(x.shape[1], device=x.device)
    mirror = torch.where(length_mask(x, lengths), lengths[:, None] - 1 - positions, positions)
    index = (mirror + torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]).flatten()
    return lambda states: states.flatten(0, 1).index_select(0, index).view(states.shape)


class BiLstm(nn.Module):
    def __init__(self, width: int, size: int, layers: int) -> None:
        super().__init__()
        inputs = [width] + [2 * size] * (layers - 1)
        self.forwards = nn.ModuleList(nn.LSTM(n, size, batch_first=True) for n in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(n, size, batch_first=True) for n in inputs)
        self.project = nn.Identity() if 2 * size == width else nn.Linear(2 * size, width)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        reverse = reverser(x, lengths)
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            x = torch.cat([forwards(x)[0], reverse(backwards(reverse(x))[0])], dim=-1)
        projected: Tensor = self.project(x)
        return projected


class EncoderNetwork(nn.Module):
    """`dropout(h + BiLSTM(h))` over a transformer's hidden states `h`."""

    def __init__(self, config: EncoderBody, transformer: Any) -> None:
        super().__init__()
        use_cheap_dropout(transformer)
        self.encoder = transformer
        self.width: int = transformer.config.hidden_size
        size = config.lstm_size or self.width // 2
        self.lstm = BiLstm(self.width, size, config.lstm_layers) if config.lstm_layers else None
        self.dropout = Dropout(config.dropout)

    @property
    def characters(self) -> nn.Embedding:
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
