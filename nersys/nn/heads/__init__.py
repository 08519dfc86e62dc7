"""Heads, which score a band of spans, indexed [batch, start, width - 1].

A new one is a module here with one subclass of `Head`, and that module's name in `HeadConfig.type`.
"""

from __future__ import annotations

import importlib
from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.nn.losses import SpanScores, Targets, exclusion_loss, span_loss, span_weights, split_trust


class Head(nn.Module):
    """Built from the body's width, the number of labels, the band and `head.size`."""

    def loss(
        self, hidden: Tensor, valid: Tensor, targets: Targets, trust: Tensor | None, poly: Sequence[float]
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The summed loss, and the distributions that R-Drop compares."""
        scores: SpanScores = self(hidden, valid, targets)
        if trust is None:
            return span_loss(scores, valid, targets, poly), scores.distributions
        least, ruled_out = split_trust(trust)
        weights = span_weights(valid, targets, least)
        rest = exclusion_loss(scores, valid.float() - weights, ruled_out, poly)
        return span_loss(scores, weights, targets, poly) + rest, scores.distributions

    @abstractmethod
    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """The spans [n, 3] that are entities with a chance above `floor`, and their label probabilities [n, labels]."""


def head_class(name: str) -> Callable[[int, int, int, int], Head]:
    module = importlib.import_module(f"{__name__}.{name}")
    return next(head for head in Head.__subclasses__() if head.__module__ == module.__name__)


def band_mask(length: int, lengths: Tensor, band: int) -> Tensor:
    """Which spans end inside their title."""
    ends = torch.arange(length, device=lengths.device)[:, None] + torch.arange(band, device=lengths.device)
    return ends < lengths[:, None, None]


def rope(x: Tensor) -> Tensor:
    """Rotate [..., length, size] by position, pairing element i with element i + size / 2."""
    first, second = x.chunk(2, dim=-1)
    half = int(first.shape[-1])
    frequencies = 10000 ** -(torch.arange(half, device=x.device) / half)
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def band_scores(query: Tensor, key: Tensor, band: int) -> Tensor:
    """`query[i] . key[i + w]` under RoPE: [..., length, size] twice gives [..., length, band]."""
    length = query.shape[-2]
    square = rope(query) @ F.pad(rope(key), (0, 0, 0, band)).transpose(-1, -2)  # [..., length, length + band]
    # Reading the square with rows one longer shifts row i left by i.
    sheared = F.pad(square.flatten(-2), (0, length)).reshape(*square.shape[:-1], -1)
    return sheared[..., :band].float() * int(query.shape[-1]) ** -0.5
