"""The encoder's first layers, which a linker's teachers share and do not train."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from nersys.export.frozen import ready_on
from nersys.inference.linking.layout import Passage, distinct
from nersys.linking.networks import hidden_states
from nersys.nn.encoder import length_mask
from nersys.nn.states import StateCache, tokens_a_batch

_STORED_AS = torch.float8_e4m3fn  # a few dimensions are far larger than the rest, which int8 would round to zero


class FrozenLayers(StateCache[Passage]):
    """For passages of one segment."""

    def _batches(self, texts: Sequence[Passage], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for _, feed in distinct(texts)[0].feeds(tokens_a_batch(device)):
            yield torch.from_numpy(feed["ids"]).to(device), torch.from_numpy(feed["lengths"]).to(device)

    def _encode(self, ids: Tensor, lengths: Tensor) -> Tensor:
        hidden = hidden_states(ready_on(self._encoder, ids.device), ids, lengths, lengths)[length_mask(ids, lengths)]
        return hidden.clamp(-448, 448).to(_STORED_AS).view(torch.int8)

    def __call__(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return self._lookup(ids, lengths).view(_STORED_AS).float()
