"""Word importance by mutual information (Guan et al. 2019): how little noise each input can take."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_INFORMATION_WEIGHT = 0.1
_FIRST_SHARE = 0.12


def tolerated_noise(
    phi: Callable[[Tensor], Tensor], words: int, width: int, scale: float, steps: int = 8, draws: int = 8
) -> Tensor:
    """For each word, the noise that leaves `phi` nearly as it is, as a share of `scale`. Important words take little.

    `phi` gives states [draws, ...] for noise [draws, words, width] that is added to the input embeddings. The shares
    minimise its squared change less their weighted entropy. Where `phi` is linear, that has a closed form in its
    gradients. Here those are taken under the noise so far, and each step moves part of the way to the result.
    """
    generator = torch.Generator().manual_seed(0)

    def noise(sigma: Tensor | float) -> Tensor:
        return torch.randn(draws, words, width, generator=generator) * sigma

    with torch.no_grad():
        clean = phi(torch.zeros(1, words, width))
        spread = (phi(noise(scale)) - clean).square().mean().clamp(min=1e-12)  # over inputs that are all but random
    shares = torch.full((words,), _FIRST_SHARE)
    for step in range(steps):
        states = phi(added := noise(scale * shares[:, None]).requires_grad_()).reshape(draws, -1)
        # The squared gradient along random signs is, on average, the sum of those of all the states.
        signs = torch.randn(states.shape, generator=generator).sign()
        [gradient] = torch.autograd.grad(states, added, signs)
        steepness = scale**2 * gradient.square().sum(dim=2).mean(dim=0) / states.shape[1] / spread
        best = (_INFORMATION_WEIGHT / (2 * words * steepness)).sqrt().clamp(max=1)
        shares = shares * (best / shares) ** (1 / (1.5 + step / 2))
    return shares


NOISE = 10  # the most noise, in standard deviations of the embeddings


class Explanation(NamedTuple):
    mention: str
    answer: str
    words: list[tuple[str, float]]  # each with the share of the most noise that it can take


def noisy(module: nn.Module, noise: Tensor) -> torch.utils.hooks.RemovableHandle:
    return module.register_forward_hook(lambda _, __, embeddings: embeddings + noise)
