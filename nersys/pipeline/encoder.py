"""The stage that puts a published encoder, cut to size, where every worker can read it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self, cast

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

    def run(self, context: Context) -> EncoderResult:
        from nersys.nn.pretrained import copy_checkpoint

        context.display.say(f"Loading {self.source}")
        with Folder.at(self.source).local() if "://" in self.source else nullcontext(self.source) as source:
            return cast(EncoderResult, copy_checkpoint(str(source), self.layers, self.window, context.out / "encoder"))
