"""The frozen encoder's state at each character, in a few principal components of a byte each."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from nersys.data.traditional import with_traditional
from nersys.data.windows import split_windows
from nersys.nn.embeddings import VECTOR_SCALE
from nersys.nn.encoder import length_mask, transformer_inputs
from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder

_PROJECTION, _STORED = "projection.safetensors", "shards"
_STEPS_A_DEVIATION = 24  # of int8, which then reaches five deviations of each component
_REMEMBERED_WINDOWS = 16_384  # beyond the stored ones: enough for all teachers of a shard to share them

type States = NDArray[np.int8]  # [characters, components]


def _keys(ids: Tensor, lengths: Tensor) -> list[bytes]:
    rows = ids.cpu().numpy().astype("<i4")
    return [row[:length].tobytes() for row, length in zip(rows, lengths.tolist(), strict=True)]


@dataclass
class Reader:
    """Gives the states of any window of the encoder's ids: stored ones from `folder`, and others from the encoder.

    It is no part of a network, so that teachers can share it, and their checkpoints leave it out.
    """

    pretrained: Pretrained
    layer: int
    folder: Folder
    _recent: OrderedDict[bytes, States] = field(default_factory=OrderedDict, init=False, repr=False)

    def has_projection(self) -> bool:
        return self.folder.has(_PROJECTION)

    def stored_names(self) -> list[str]:
        return [name for name in (self.folder / _STORED).names() if name.endswith(".parquet")]

    @cached_property
    def _encoder(self) -> Any:
        return self.pretrained.masked_lm(self.layer).base_model.eval()

    @cached_property
    def _projection(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.folder.read(_PROJECTION))

    @cached_property
    def _stored(self) -> dict[bytes, States]:
        stored, components = {}, len(self._projection["scales"])
        for name in self.stored_names():
            table = (self.folder / _STORED).read_table(name)
            for key, states in zip(table["ids"].to_pylist(), table["states"].to_pylist(), strict=True):
                stored[key] = np.frombuffer(states, np.int8).reshape(-1, components)
        return stored

    @torch.no_grad()
    def _hidden(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[characters, the encoder's width], without the padding."""
        encoder = self._encoder.to(ids.device)
        hidden: Tensor = encoder(**transformer_inputs(encoder, ids, lengths)).last_hidden_state[:, 1:-1]
        return hidden[length_mask(ids, lengths)].float()

    def _encode(self, ids: Tensor, lengths: Tensor) -> list[States]:
        hidden = self._hidden(ids, lengths)
        mean, basis = (self._projection[name].to(ids.device) for name in ("mean", "basis"))
        with torch.autocast(ids.device.type, enabled=False):
            states = ((hidden - mean) @ basis).round().clamp(-127, 127).to(torch.int8).cpu().numpy()
        return np.split(states, lengths.cumsum(0)[:-1].tolist())

    def _batches(self, texts: Sequence[str], window: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        tokens = with_traditional(self.pretrained.tokenizer()).encode(texts)
        row, offset, length = split_windows(tokens.lengths, window)
        order = np.argsort(length, kind="stable")
        groups = np.cumsum(length[order]) // (1024 if device.type == "cpu" else 16384)
        for batch in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
            ids = tokens.padded(row[batch], offset[batch], length[batch])
            yield torch.from_numpy(ids).to(device), torch.from_numpy(length[batch]).to(device)

    def learn_projection(self, texts: Sequence[str], window: int, components: int, device: torch.device) -> None:
        hidden = torch.cat([self._hidden(*batch) for batch in self._batches(texts, window, device)]).cpu().double()
        variances, directions = torch.linalg.eigh(torch.cov(hidden.T, correction=0))
        deviations = variances.flip(0)[:components].clamp(min=1e-4).sqrt()
        # A few directions hold most of an encoder's variance, so the others are raised part of the way to them.
        scales = (deviations / deviations.mean()).sqrt() * VECTOR_SCALE / _STEPS_A_DEVIATION
        basis = directions.flip(1)[:, :components] / deviations * _STEPS_A_DEVIATION
        tensors = {"mean": hidden.mean(dim=0), "basis": basis, "scales": scales}
        self.folder.write(_PROJECTION, safetensors.torch.save({k: v.float().contiguous() for k, v in tensors.items()}))

    def store(self, name: str, texts: Sequence[str], window: int, device: torch.device) -> None:
        keys, states = [], []
        for batch in self._batches(texts, window, device):
            keys += _keys(*batch)
            states += [found.tobytes() for found in self._encode(*batch)]
        columns = {"ids": pa.array(keys, pa.binary()), "states": pa.array(states, pa.large_binary())}
        (self.folder / _STORED).write_table(name, pa.table(columns))

    def __call__(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[batch, length, components], with zeros for padding."""
        keys, stored, recent = _keys(ids, lengths), self._stored, self._recent
        if new := {key: row for row, key in enumerate(keys) if key not in stored and key not in recent}:
            rows = list(new.values())
            recent.update(zip(new, self._encode(ids[rows, : int(lengths[rows].max())], lengths[rows]), strict=True))
        scales = self._projection["scales"].to(ids.device)
        states = np.zeros((*ids.shape, len(scales)), np.int8)
        for row, key in enumerate(keys):
            found = stored[key] if key in stored else recent[key]
            states[row, : len(found)] = found
        while len(recent) > _REMEMBERED_WINDOWS:
            recent.popitem(last=False)
        return torch.from_numpy(states).to(ids.device) * scales
