"""The flat body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.config.node import Rate
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork
    from nersys.ner.stages.vectors import Need, Sources


class FlatBody(Body):
    reads_dictionaries = True
    type: Literal["flat"] = "flat"
    """A transformer over the characters and the dictionary words among them. For teachers only."""
    heads: PositiveInt = 8
    """Attention heads, of 16 channels each."""
    layers: PositiveInt = 1
    """Transformer layers."""
    dropout: Rate = 0.2
    """Dropout on the vectors and in each layer."""

    def needs(self, sources: Sources) -> list[Need]:
        return [sources.word2vec("characters")]

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.flat.network import FlatNetwork

        return FlatNetwork
