"""A frozen encoder's states, stored once for all the networks that read them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from nersys.nn.pretrained import Pretrained
from nersys.storage import Folder

_STORED = "shards"
_REMEMBERED_TOKENS = 2**19  # beyond the stored ones: enough for all teachers of a shard to share them

type States = NDArray[np.int8]  # [tokens, bytes]


def _keys(ids: Tensor, lengths: Tensor) -> list[bytes]:
    rows = ids.cpu().numpy().astype("<i4")
    return [row[:length].tobytes() for row, length in zip(rows, lengths.tolist(), strict=True)]


def tokens_a_batch(device: torch.device) -> int:
    return 1024 if device.type == "cpu" else 16384


@dataclass
class StateCache[T](ABC):
    """Gives the states of any of the encoder's ids: stored ones from `folder`, and others from the encoder.

    It is no part of a network, so that teachers can share it, and their checkpoints leave it out. `T` is a text.
    """

    pretrained: Pretrained
    layer: int
    folder: Folder
    _recent: OrderedDict[bytes, States] = field(default_factory=OrderedDict, init=False, repr=False)
    _recent_tokens: int = field(default=0, init=False, repr=False)

    @abstractmethod
    def _batches(self, texts: Sequence[T], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """Their ids and lengths."""

    @abstractmethod
    def _encode(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """int8 [tokens, bytes], without the padding."""

    def _load_encoder(self, layers: int) -> Any:
        return self.pretrained.masked_lm(layers).base_model.eval()

    @cached_property
    def _encoder(self) -> Any:
        return self._load_encoder(self.layer)

    def _forget(self) -> None:
        """The encoder, and the states that came from it."""
        vars(self).pop("_encoder", None)
        self._recent, self._recent_tokens = OrderedDict(), 0

    def stored_names(self) -> list[str]:
        return [name for name in (self.folder / _STORED).names() if name.endswith(".parquet")]

    @cached_property
    def _stored(self) -> dict[bytes, States]:
        stored = {}
        for name in self.stored_names():
            table = (self.folder / _STORED).read_table(name)
            for key, states in zip(table["ids"].to_pylist(), table["states"].to_pylist(), strict=True):
                stored[key] = np.frombuffer(states, np.int8).reshape(len(key) // 4, -1)
        return stored

    @torch.no_grad()
    def _each(self, ids: Tensor, lengths: Tensor) -> list[States]:
        return np.split(self._encode(ids, lengths).cpu().numpy(), lengths.cumsum(0)[:-1].tolist())

    def store(self, name: str, texts: Sequence[T], device: torch.device) -> None:
        keys, states = [], []
        for batch in self._batches(texts, device):
            keys += _keys(*batch)
            states += [found.tobytes() for found in self._each(*batch)]
        columns = {"ids": pa.array(keys, pa.binary()), "states": pa.array(states, pa.large_binary())}
        (self.folder / _STORED).write_table(name, pa.table(columns))

    def _lookup(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """int8 [batch, length, bytes], with zeros for padding."""
        keys, stored, recent = _keys(ids, lengths), self._stored, self._recent
        if new := {key: row for row, key in enumerate(keys) if key not in stored and key not in recent}:
            rows = list(new.values())
            recent.update(zip(new, self._each(ids[rows, : int(lengths[rows].max())], lengths[rows]), strict=True))
            self._recent_tokens += int(lengths[rows].sum())
        found = [stored[key] if key in stored else recent[key] for key in keys]
        states = np.zeros((*ids.shape, found[0].shape[1]), np.int8)
        for row, own in enumerate(found):
            states[row, : len(own)] = own
        while self._recent_tokens > _REMEMBERED_TOKENS:
            self._recent_tokens -= len(recent.popitem(last=False)[1])
        return torch.from_numpy(states).to(ids.device)
