"""Checkpoints that survive a crash at any moment: a new one is written whole before the pointer moves to it."""

from __future__ import annotations

import time
from typing import Any

import safetensors.torch
import torch.distributed as dist
from torch import Tensor

from nersys.storage import Folder
from nersys.training.engine import Engine, rank_and_world

_POINTER = "latest.json"
_BEST = "best.safetensors"


def agreed(value: Any) -> Any:
    """The first worker's value, on every worker."""
    box = [value]
    if rank_and_world()[1] > 1:
        dist.broadcast_object_list(box)
    return box[0]


class Checkpoints:
    def __init__(self, folder: Folder, minutes: float) -> None:
        self.folder, self.seconds = folder, 60 * minutes
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        return bool(agreed(time.monotonic() - self._saved_at >= self.seconds))

    def save(self, engine: Engine, state: dict[str, Any], best: dict[str, Tensor]) -> None:
        rank, world = rank_and_world()
        name = f"step-{state['step']}"
        engine.save(self.folder / name)
        if world > 1:
            dist.barrier()
        if rank == 0:
            (self.folder / name).write(_BEST, safetensors.torch.save(best))
            self.folder.write_json(_POINTER, {"name": name, "state": state})
            for old in set(self.folder.names()) - {name, _POINTER}:
                self.folder.delete(old)
        self._saved_at = time.monotonic()

    def restore(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Load the latest checkpoint, if there is one. Gives the loop's state and its best weights."""
        if not self.folder.has(_POINTER):
            return {}, {}
        pointer = self.folder.read_json(_POINTER)
        folder = self.folder / pointer["name"]
        engine.load(folder)
        return pointer["state"], safetensors.torch.load(folder.read(_BEST))
