"""The frozen encoder's state at each character, in a few principal components of a byte each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nersys.data.traditional import with_traditional
from nersys.data.windows import split_windows
from nersys.nn.embeddings import VECTOR_SCALE
from nersys.nn.encoder import length_mask, transformer_inputs
from nersys.nn.states import StateCache, tokens_a_batch

_PROJECTION = "projection.safetensors"
_STEPS_A_DEVIATION = 24  # of int8, which then reaches five deviations of each component


@dataclass
class Reader(StateCache[str]):
    window: int = 0  # by which titles are cut to be stored

    def has_projection(self) -> bool:
        return self.folder.has(_PROJECTION)

    @cached_property
    def _projection(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.folder.read(_PROJECTION))

    @torch.no_grad()
    def _hidden(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[characters, the encoder's width], without the padding."""
        encoder = self._encoder.to(ids.device)
        hidden: Tensor = encoder(**transformer_inputs(encoder, ids, lengths)).last_hidden_state[:, 1:-1]
        return hidden[length_mask(ids, lengths)].float()

    def _encode(self, ids: Tensor, lengths: Tensor) -> Tensor:
        hidden = self._hidden(ids, lengths)
        mean, basis = (self._projection[name].to(ids.device) for name in ("mean", "basis"))
        with torch.autocast(ids.device.type, enabled=False):
            return ((hidden - mean) @ basis).round().clamp(-127, 127).to(torch.int8)

    def _batches(self, texts: Sequence[str], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        tokens = with_traditional(self.pretrained.tokenizer()).encode(texts)
        row, offset, length = split_windows(tokens.lengths, self.window)
        order = np.argsort(length, kind="stable")
        groups = np.cumsum(length[order]) // tokens_a_batch(device)
        for batch in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
            ids = tokens.padded(row[batch], offset[batch], length[batch])
            yield torch.from_numpy(ids).to(device), torch.from_numpy(length[batch]).to(device)

    def learn_projection(self, texts: Sequence[str], components: int, device: torch.device) -> None:
        hidden = torch.cat([self._hidden(*batch) for batch in self._batches(texts, device)]).cpu().double()
        variances, directions = torch.linalg.eigh(torch.cov(hidden.T, correction=0))
        deviations = variances.flip(0)[:components].clamp(min=1e-4).sqrt()
        # A few directions hold most of an encoder's variance, so the others are raised part of the way to them.
        scales = (deviations / deviations.mean()).sqrt() * VECTOR_SCALE / _STEPS_A_DEVIATION
        basis = directions.flip(1)[:, :components] / deviations * _STEPS_A_DEVIATION
        tensors = {"mean": hidden.mean(dim=0), "basis": basis, "scales": scales}
        self.folder.write(_PROJECTION, safetensors.torch.save({k: v.float().contiguous() for k, v in tensors.items()}))

    def __call__(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[batch, length, components], with zeros for padding."""
        return self._lookup(ids, lengths) * self._projection["scales"].to(ids.device)
