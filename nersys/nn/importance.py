"""Word importance by mutual information (Guan et al. 2019): how little noise each input can take."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_INFORMATION_WEIGHT = 0.1


def tolerated_noise(
    phi: Callable[[Tensor], Tensor], words: int, width: int, scale: float, steps: int = 60, draws: int = 8
) -> Tensor:
    """For each word, the noise that leaves `phi` nearly as it is, as a share of `scale`. Important words take little.

    `phi` gives states [draws, ...] for noise [draws, words, width] that is added to the input embeddings.
    """
    generator = torch.Generator().manual_seed(0)

    def noise(sigma: Tensor | float) -> Tensor:
        return torch.randn(draws, words, width, generator=generator) * sigma

    with torch.no_grad():
        clean = phi(torch.zeros(1, words, width))
        spread = (phi(noise(scale)) - clean).square().mean().clamp(min=1e-12)  # over inputs that are all but random
    logits = torch.full((words,), -2.0, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.15)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        change = (phi(noise(scale * logits.sigmoid()[:, None])) - clean).square().mean() / spread
        optimizer.zero_grad()
        (change - _INFORMATION_WEIGHT * F.logsigmoid(logits).mean()).backward(inputs=[logits])
        optimizer.step()
        schedule.step()
    return logits.detach().sigmoid()


NOISE = 10  # the most noise, in standard deviations of the embeddings


class Explanation(NamedTuple):
    mention: str
    answer: str
    words: list[tuple[str, float]]  # each with the share of the most noise that it can take


def noisy(module: nn.Module, noise: Tensor) -> torch.utils.hooks.RemovableHandle:
    return module.register_forward_hook(lambda _, __, embeddings: embeddings + noise)
