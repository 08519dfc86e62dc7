"""The stage that puts a published encoder, cut to size, where every worker can read it."""

from __future__ import annotations

import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from nersys.machine import Machine
from nersys.pipeline.context import Context
from nersys.pipeline.keys import Unkeyed, checkpoint_identity
from nersys.pipeline.stage import Stage
from nersys.results import EncoderResult
from nersys.storage import Folder


@dataclass(frozen=True)
class Encoder(Stage[EncoderResult]):
    needs_ray = False
    name: Unkeyed[str]
    source: Unkeyed[str]
    checkpoint: str
    layers: int | None
    window: int

    @classmethod
    def of(cls, name: str, source: str, layers: int | None, window: int = 0) -> Self:
        return cls(name, source, checkpoint_identity(source), layers, window)

    def shape(self) -> tuple[int, int]:
        """Its layers and its width. They are BERT-base's if its settings cannot be read, which `run` then reports."""
        from huggingface_hub import hf_hub_download

        config = {}
        with suppress(OSError, ValueError):
            if "://" in self.source or Path(self.source).is_dir():
                config = Folder.at(self.source).read_json("config.json")
            else:
                config = json.loads(Path(hf_hub_download(self.source, "config.json")).read_bytes())
        layers = config.get("num_hidden_layers", 12)
        return min(self.layers or layers, layers), config.get("hidden_size", 768)

    def seconds(self, machine: Machine) -> float:
        return machine.fixed(6)

    def run(self, context: Context) -> EncoderResult:
        from nersys.nn.pretrained import copy_checkpoint

        context.display.say(f"Loading {self.source}")
        with Folder.at(self.source).local() if "://" in self.source else nullcontext(self.source) as source:
            return cast(EncoderResult, copy_checkpoint(str(source), self.layers, self.window, context.out / "encoder"))
