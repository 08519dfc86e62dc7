"""Checkpoints that survive a crash, a full disk or a cut-off file: the last two are kept, and each lists its files."""

from __future__ import annotations

import time
from typing import Any

import orjson
import safetensors.torch
import torch.distributed as dist
from torch import Tensor

from nersys.storage import Folder
from nersys.training.engine import Engine, rank_and_world

_STATE, _ENGINE, _BEST, _LIMIT = "state.json", "engine.safetensors", "best.safetensors", "micro_batch.json"


def agreed(value: Any) -> Any:
    """The first worker's value, on every worker."""
    box = [value]
    if rank_and_world()[1] > 1:
        dist.broadcast_object_list(box)
    return box[0]


def _is_whole(folder: Folder) -> bool:
    try:
        return all(folder.size(name) == size for name, size in folder.read_json(_STATE)["sizes"].items())
    except (FileNotFoundError, orjson.JSONDecodeError):
        return False


class Checkpoints:
    """They do not depend on the number of workers, so a run can resume with another."""

    def __init__(self, folder: Folder, minutes: float) -> None:
        self.folder, self.seconds = folder, 60 * minutes
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        return bool(agreed(time.monotonic() - self._saved_at >= self.seconds))

    def _names(self) -> list[str]:
        return [name for name in self.folder.names() if name.startswith("step-")]

    def save(self, engine: Engine, state: dict[str, Any], best: dict[str, Tensor]) -> None:
        """Every worker calls this."""
        tensors = {_ENGINE: engine.state(), _BEST: best}
        if rank_and_world()[0] == 0:
            new = self.folder / f"step-{state['step']:09d}"
            for name, content in tensors.items():
                new.write(name, safetensors.torch.save(content))
            new.write_json(_STATE, {"state": state, "sizes": {name: new.size(name) for name in tensors}})
            kept = [name for name in self._names() if _is_whole(self.folder / name)][-2:]
            for old in set(self._names()) - set(kept):
                self.folder.delete(old)
        self._saved_at = time.monotonic()

    def restore(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Load the latest whole checkpoint, if there is one. Gives the loop's state and its best weights."""
        for folder in (self.folder / name for name in reversed(self._names())):
            if _is_whole(folder):
                engine.restore(safetensors.torch.load(folder.read(_ENGINE)))
                return folder.read_json(_STATE)["state"], safetensors.torch.load(folder.read(_BEST))
        return {}, {}

    def limit_micro_batch(self, size: int) -> None:
        """Leave word for the next attempt that a larger micro-batch does not fit in memory."""
        self.folder.write_json(_LIMIT, size)

    def micro_batch(self, wanted: int) -> int:
        return min(wanted, int(self.folder.read_json(_LIMIT))) if self.folder.has(_LIMIT) else wanted
