"""The lstm body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from nersys.config.node import Rate
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork


class LstmBody(Body):
    type: Literal["lstm"] = "lstm"
    """A BiLSTM over vectors that are learned from your titles. For teachers only."""
    vectors: Literal["random", "folded", "characters", "words", "elmo"] = "characters"
    """`random` and `folded` read all digits as one and all letters as one; from `folded` on, word2vec starts them."""
    size: PositiveInt = 128
    """Units in each direction."""
    layers: PositiveInt = 1
    """Layers of the BiLSTM."""
    dropout: Rate = 0.3
    """Dropout on the vectors and before the head."""

    def needs(self) -> set[str]:
        return {self.vectors, *(["characters", "words"] * (self.vectors in ("words", "elmo")))} - {"random"}

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.lstm.network import RecurrentNetwork

        return RecurrentNetwork
