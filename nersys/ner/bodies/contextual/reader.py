"""The frozen encoder's state at each character, in a few principal components of a byte each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nersys.data.traditional import with_traditional
from nersys.data.windows import split_windows
from nersys.export.frozen import ready_on
from nersys.nn.embeddings import VECTOR_SCALE
from nersys.nn.encoder import length_mask, transformer_inputs
from nersys.nn.states import StateCache, tokens_a_batch

_PROJECTION = "projection.safetensors"
_STEPS_A_DEVIATION = 24  # of int8, which then reaches five deviations of each component


@dataclass
class Reader(StateCache[str]):
    earlier: Sequence[int] = ()  # layers below `layer`, whose states come from the same pass
    window: int = 0  # by which titles are cut to be stored
    _deepest_read: int = field(default=0, init=False)

    def will_read(self, layer: int) -> None:
        """Once networks name the layers that they read, new texts pass through no deeper ones."""
        if layer > self._deepest_read:
            self._deepest_read = layer
            self._forget()

    def _load_encoder(self, layers: int) -> Any:
        if 0 < self._deepest_read < layers:
            cut = super()._load_encoder(self._deepest_read)
            # Other encoders cannot leave out a normalisation that follows their last layer.
            if "hidden_states" in cut.can_record_outputs:
                cut.config.tie_last_hidden_states = False
                return cut
        return super()._load_encoder(layers)

    def has_projection(self) -> bool:
        return self.folder.has(_PROJECTION)

    @cached_property
    def _projection(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.folder.read(_PROJECTION))

    @torch.no_grad()
    def _hidden(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[layers, characters, the encoder's width], without the padding."""
        encoder, inside = ready_on(self._encoder, ids.device), length_mask(ids, lengths)
        states = encoder(**transformer_inputs(encoder, ids, lengths), output_hidden_states=True).hidden_states
        wanted = (states[min(layer, len(states) - 1)] for layer in (*self.earlier, self.layer))
        return torch.stack([hidden[:, 1:-1][inside].float() for hidden in wanted])

    def _encode(self, ids: Tensor, lengths: Tensor) -> Tensor:
        hidden = self._hidden(ids, lengths)
        mean, basis = (self._projection[name].to(ids.device) for name in ("mean", "basis"))
        with torch.autocast(ids.device.type, enabled=False):
            return ((hidden - mean) @ basis).round().clamp(-127, 127).to(torch.int8).transpose(0, 1).flatten(1)

    def _batches(self, texts: Sequence[str], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        tokens = with_traditional(self.pretrained.tokenizer()).encode(texts)
        row, offset, length = split_windows(tokens.lengths, self.window)
        order = np.argsort(length, kind="stable")
        groups = np.cumsum(length[order]) // tokens_a_batch(device)
        for batch in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
            ids = tokens.padded(row[batch], offset[batch], length[batch])
            yield torch.from_numpy(ids).to(device), torch.from_numpy(length[batch]).to(device)

    def learn_projection(self, texts: Sequence[str], components: int, device: torch.device, gain: float = 1) -> None:
        hidden = torch.cat([self._hidden(*batch) for batch in self._batches(texts, device)], dim=1).cpu().double()
        mean = hidden.mean(dim=1, keepdim=True)
        variances, directions = torch.linalg.eigh((hidden - mean).mT @ (hidden - mean) / hidden.shape[1])
        deviations = variances.flip(1)[:, :components].clamp(min=1e-4).sqrt()
        # A few directions hold most of an encoder's variance, so the others are raised part of the way to them.
        scales = (deviations / deviations.mean(dim=1, keepdim=True)).sqrt() * VECTOR_SCALE / _STEPS_A_DEVIATION
        basis = directions.flip(2)[..., :components] / deviations[:, None] * _STEPS_A_DEVIATION
        tensors = {"mean": mean, "basis": basis, "scales": gain * scales}
        self.folder.write(_PROJECTION, safetensors.torch.save({k: v.float().contiguous() for k, v in tensors.items()}))

    def __call__(self, ids: Tensor, lengths: Tensor, layer: int) -> Tensor:
        """[batch, length, components], with zeros for padding."""
        scales, place = self._projection["scales"].to(ids.device), [*self.earlier, self.layer].index(layer)
        return self._lookup(ids, lengths).unflatten(2, scales.shape)[:, :, place] * scales[place]
