"""NeZha (Wei et al. 2019): BERT without position embeddings, and with fixed relative positions in every attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, BertConfig, BertForMaskedLM, BertTokenizer


class NezhaConfig(BertConfig):
    model_type = "nezha"
    max_relative_position: int = 64


class RelativeAttention(nn.Module):
    def __init__(self, config: NezhaConfig) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(config.hidden_size, config.hidden_size) for _ in range(3))
        self.dropout = nn.Dropout(config.attention_probs_dropout_prob)
        self.reach, self.heads = config.max_relative_position, config.num_attention_heads
        self.size = config.hidden_size // self.heads

    def _table(self, like: Tensor) -> Tensor:
        """Sines and cosines, interleaved, of each clipped distance plus the reach."""
        frequencies = 10000 ** -(torch.arange(0, self.size, 2, device=like.device) / self.size)
        angles = torch.arange(2 * self.reach + 1, device=like.device)[:, None] * frequencies
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).to(like.dtype)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: Any) -> tuple[Tensor, None]:
        batch, length = hidden_states.shape[0], hidden_states.shape[1]
        query, key, value = (
            layer(hidden_states).view(batch, length, self.heads, self.size).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        positions = torch.arange(length, device=query.device)
        distances = (positions - positions[:, None]).clamp(-self.reach, self.reach) + self.reach
        # One product for each query position, over all titles and heads, so the table is never copied for the batch.
        relative = self._table(query)[distances]  # [length, length, size]
        scores = query @ key.transpose(-1, -2) + torch.einsum("bhid,ijd->bhij", query, relative)
        scores = scores * self.size**-0.5 + (0 if attention_mask is None else attention_mask)
        weights = self.dropout(scores.softmax(dim=-1)).to(value.dtype)
        read = weights @ value + torch.einsum("bhij,ijd->bhid", weights, relative)
        return read.transpose(1, 2).flatten(2), None


class _NoPosition(nn.Module):
    def forward(self, positions: Tensor) -> float:
        return 0.0


class NezhaForMaskedLM(BertForMaskedLM):
    config_class = NezhaConfig
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = False  # so that padding masks are additive

    def __init__(self, config: NezhaConfig) -> None:
        config._attn_implementation = "eager"
        super().__init__(config)
        self.bert.embeddings.position_embeddings = _NoPosition()
        for layer in self.bert.encoder.layer:
            layer.attention.self = RelativeAttention(config)
        self.post_init()


AutoConfig.register("nezha", NezhaConfig, exist_ok=True)
AutoModelForMaskedLM.register(NezhaConfig, NezhaForMaskedLM, exist_ok=True)
AutoTokenizer.register(NezhaConfig, BertTokenizer, exist_ok=True)
