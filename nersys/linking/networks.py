"""The networks of a linker: a body that reads passages, and heads that rank options, detect NIL and give types."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.linking.config import LinkRecipe
from nersys.nn.dropout import Dropout, use_cheap_dropout
from nersys.nn.encoder import length_mask

_EMBEDDING = 16
_SUMS = 0.25
_ABSENT = -30.0  # the logit of a candidate that is not there


def runs_by_layer(transformer: Any) -> bool:
    """Whether it is built as BERT, RoBERTa and ERNIE are."""
    embeddings = getattr(getattr(transformer, "embeddings", None), "token_type_embeddings", None)
    return (
        embeddings is not None
        and embeddings.embedding_dim == transformer.config.hidden_size
        and hasattr(getattr(transformer, "encoder", None), "layer")
    )


def _through_layers(transformer: Any, hidden: Tensor, inside: Tensor) -> Tensor:
    bias = (~inside)[:, None, None, :].to(hidden.dtype) * -1e4
    for layer in transformer.encoder.layer:
        hidden = layer(hidden, bias)
    return hidden


def hidden_states(transformer: Any, ids: Tensor, lengths: Tensor, seconds: Tensor) -> Tensor:
    segments = (~length_mask(ids, seconds)).long() * int(transformer.config.type_vocab_size > 1)
    embedded = transformer.embeddings(input_ids=ids, token_type_ids=segments)
    return _through_layers(transformer, embedded, length_mask(ids, lengths))


class PassageReader(nn.Module):
    frozen: Callable[[Tensor, Tensor], Tensor] | None = None  # gives the states of the layers that it lacks

    def __init__(self, transformer: Any, frozen_layers: int) -> None:
        super().__init__()
        use_cheap_dropout(transformer)
        self.encoder = transformer
        self.width: int = transformer.config.hidden_size
        if frozen_layers:
            transformer.embeddings.requires_grad_(False)
            transformer.encoder.layer = transformer.encoder.layer[frozen_layers:]

    def forward(self, ids: Tensor, lengths: Tensor, seconds: Tensor, views: Tensor) -> Tensor:
        """For each view, the states of [CLS] and of its first and last token."""
        places = views[:, :1] * ids.shape[1] + F.pad(views[:, 1:], (1, 0))
        if self.frozen:
            hidden = _through_layers(self.encoder, self.frozen(ids, lengths), length_mask(ids, lengths))
        else:
            hidden = hidden_states(self.encoder, ids, lengths, seconds)
        return hidden.flatten(0, 1).index_select(0, places.flatten()).view(-1, 3 * self.width)


class EntityReader(nn.Module):
    """A copy of the encoder's first layers that never learns, so that an entity is read once in all of training."""

    def __init__(self, transformer: Any, layers: int | None) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(transformer).requires_grad_(False).eval()
        self.encoder.encoder.layer = self.encoder.encoder.layer[:layers]

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, ids: Tensor, lengths: Tensor, seconds: Tensor, views: Tensor) -> Tensor:
        """For each view, the mean state at unit variance."""
        total = (hidden_states(self.encoder, ids, lengths, seconds) * length_mask(ids, lengths)[..., None]).float()
        mean = (total / lengths[:, None, None]).sum(dim=1).index_select(0, views[:, 0])
        return mean / mean.square().mean(dim=-1, keepdim=True).sqrt()


def _unless(trains: bool, tensor: Tensor) -> Tensor:
    return tensor if trains else tensor.detach()


class LinkHeads(nn.Module):
    """All three NIL strategies are always scored, so that any run can compare them. Only one trains the encoder."""

    def __init__(self, recipe: LinkRecipe, width: int, features: tuple[int, int], types: int, top: int) -> None:
        super().__init__()
        self.recipe, self.top, size = recipe, top, recipe.size
        count, self.buckets = features
        self.features = nn.Embedding(count * self.buckets, _EMBEDDING)
        self.types = nn.Embedding(types + 1, 4 * _EMBEDDING, padding_idx=0)
        statistics, shared = (count + 4) * _EMBEDDING, recipe.reader.type == "shared"
        self.dropout = Dropout(recipe.dropout)
        self.typing = nn.Sequential(nn.Linear(3 * width + statistics, size), nn.GELU(), nn.Linear(size, types + 1))
        self.pair = nn.Sequential(nn.Linear((6 * width + 2 if shared else 3 * width) + statistics + 1, size), nn.GELU())
        self.rank = nn.Linear(size, 1)
        self.classifier = nn.Sequential(
            nn.Linear((1 + top) * size + top, recipe.nil.size), nn.GELU(), nn.Linear(recipe.nil.size, 1)
        )

    def forward(
        self,
        texts: Tensor,
        features: Tensor,
        types: Tensor,
        owner: Tensor,
        grid: Tensor,
        entities: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the options, of NIL [mentions, strategies] and of the types [mentions, 1 + types]."""
        recipe, nil, candidates = self.recipe, grid[:, 0], grid[:, 1:]
        offsets = torch.arange(features.shape[1], device=features.device) * self.buckets
        statistics = torch.cat([self.features(features + offsets).flatten(1), self.types(types).sum(dim=1)], dim=-1)
        texts = self.dropout(texts)
        typed = torch.cat([_unless(recipe.tasks != "rank", texts), statistics], dim=-1).index_select(0, nil)
        type_logits = self.typing(typed).float()
        fit = (type_logits.detach().softmax(dim=-1).index_select(0, owner).gather(1, types) * (types > 0)).sum(1, True)

        if entities is not None:
            whole, first, last = texts.chunk(3, dim=-1)
            products = torch.stack([whole, (first + last) / 2], dim=1) * entities[:, None]
            # Their sums are what a sentence encoder already knows of the match, and would be slow to learn.
            texts = torch.cat(
                [texts, self.dropout(entities), products.flatten(1), products.sum(dim=-1) * _SUMS], dim=-1
            )
        texts = _unless(recipe.tasks != "type", texts)
        if recipe.nil.type == "threshold":  # which has no use for NIL's own option
            texts = torch.where(features[:, :1] > 0, texts, texts.detach())
        hidden = self.pair(torch.cat([texts, statistics, fit], dim=-1))
        logits = self.rank(hidden).float()[:, 0]

        present = candidates >= 0
        ranked = logits.detach()[candidates.clamp(min=0)].masked_fill(~present, _ABSENT)
        best, places = ranked.topk(self.top, dim=1)
        seen = torch.cat([nil[:, None], candidates.gather(1, places)], dim=1)
        states = _unless(recipe.nil.type == "classifier", hidden)[seen.clamp(min=0)] * (seen >= 0)[..., None]
        verdict = self.classifier(torch.cat([states.flatten(1), best.tanh()], dim=-1)).float()[:, 0]
        threshold = torch.full_like(verdict, math.atanh(recipe.nil.threshold))
        return logits, torch.stack([threshold, logits[nil], best[:, 0] + verdict], dim=1), type_logits


def link_loss(
    outputs: tuple[Tensor, Tensor, Tensor], grid: Tensor, chances: Tensor, types: Tensor, type_weight: float
) -> Tensor:
    """The summed loss, given each option's chance of being right and each mention's chances of the types."""
    logits, nil, type_logits = outputs
    options, present = grid.clamp(min=0), grid >= 0
    contested = present[:, 1:2]  # with no candidates there is nothing to rank

    def pointwise(z: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy of (1 + tanh z) / 2."""
        return F.binary_cross_entropy_with_logits(2 * z, target, reduction="none") * contested

    ranking = (pointwise(logits[options], chances[options]) * present).sum()
    best = logits.detach()[options].masked_fill(~present, _ABSENT)[:, 1:].amax(dim=1, keepdim=True)
    classifier = pointwise(nil[:, 2:] - best, chances[options[:, :1]]).sum()
    return ranking + classifier - type_weight * (types * type_logits.log_softmax(dim=-1)).sum()
