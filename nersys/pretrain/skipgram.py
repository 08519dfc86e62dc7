"""word2vec's skip-gram with negative sampling, a few thousand tokens at a step."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nersys.data.spans import Floats, Ints
from nersys.pretrain.cooccurrence import GAP, SMOOTHING, WINDOW

NEGATIVES = 5  # for each pair of a token and a neighbour
_DRAWN = 64  # negatives that a whole step shares, which turns their scores into one matrix product
_SUBSAMPLING, _RATE = 1e-3, 0.1
_LARGEST_STEP, _FEWEST_STEPS = 2048, 50  # tokens; steps in an epoch


def skipgram_loss(centres: Tensor, neighbours: Tensor, present: Tensor, noise: Tensor) -> Tensor:
    """Summed over the `present` [n, 2 * WINDOW] neighbours of `centres` [n, size]."""
    real = F.logsigmoid((neighbours * centres[:, None]).sum(dim=-1))
    fake = F.logsigmoid(-centres @ noise.T).mean(dim=1, keepdim=True)
    return -((real + NEGATIVES * fake) * present).sum()


@torch.no_grad()
def _adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, rate: float) -> None:
    """With one running sum a row. Only the rows in use are touched."""
    squares.index_add_(0, rows, gradients.square().mean(dim=1))
    table.index_add_(0, rows, gradients * (-rate * squares[rows].rsqrt())[:, None])


def skipgram_vectors(stream: Ints, tokens: int, size: int, seed: int, epochs: int) -> Floats:
    rng, counts = np.random.default_rng(seed), np.bincount(stream[stream != GAP], minlength=tokens)
    rarity = _SUBSAMPLING * counts.sum() / counts
    kept = np.append(np.sqrt(rarity) + rarity, 1)  # the chance of each token, and last of a gap
    noise = np.cumsum(counts**SMOOTHING)
    # The tokens as centres, and then as neighbours.
    table, squares = torch.zeros(2 * tokens, size), torch.full((2 * tokens,), 1e-3)
    table[:tokens] = torch.from_numpy(rng.uniform(-1, 1, (tokens, size)) / size)
    offsets = np.delete(np.arange(-WINDOW, WINDOW + 1), WINDOW)
    for epoch in range(epochs):
        text = stream[rng.random(len(stream)) < kept[stream]]
        places = rng.permutation(np.flatnonzero(text != GAP))
        steps = max(_FEWEST_STEPS, len(places) // _LARGEST_STEP)
        for step, centres in enumerate(np.array_split(places, steps)):
            around = text[centres[:, None] + offsets]
            present = (around != GAP) & (abs(offsets) <= rng.integers(1, WINDOW + 1, (len(centres), 1)))
            drawn = np.searchsorted(noise, rng.random(_DRAWN) * noise[-1])
            rows = torch.from_numpy(np.concatenate([text[centres], tokens + around.ravel(), tokens + drawn]))
            used = table.index_select(0, rows).requires_grad_()
            own, neighbours, negatives = used.split([len(centres), around.size, _DRAWN])
            loss = skipgram_loss(own, neighbours.view(*around.shape, size), torch.from_numpy(present), negatives)
            rate = _RATE * (1 - (epoch + step / steps) / epochs)
            _adagrad(table, squares, rows, torch.autograd.grad(loss, used)[0], rate)
    return table[:tokens].numpy()
