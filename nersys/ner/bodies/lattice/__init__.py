"""The lattice body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.config.node import Rate
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork
    from nersys.ner.stages.vectors import Need, Sources


class LatticeBody(Body):
    reads_dictionaries = True
    type: Literal["lattice"] = "lattice"
    """A BiLSTM with a shortcut along each dictionary word. For teachers only."""
    size: PositiveInt = 128
    """Units in each direction."""
    dropout: Rate = 0.3
    """Dropout on the vectors and before the head."""

    def needs(self, sources: Sources) -> list[Need]:
        return [sources.word2vec("characters")]

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.lattice.network import LatticeNetwork

        return LatticeNetwork
