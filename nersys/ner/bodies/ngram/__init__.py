"""The ngram body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveInt

from nersys.config.node import EvenSize, Rate
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork


class NgramBody(Body):
    exportable = True
    type: Literal["ngram"] = "ngram"
    """Characters, and the pairs and words among them with vectors from your titles, under gated convolutions."""
    width: EvenSize = 192
    """Channels."""
    dilations: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2]
    """One convolution block for each entry."""
    lstm: bool = True
    """Whether a residual BiLSTM follows them."""
    vector_size: Annotated[int, Field(gt=0, le=128)] = 96
    """Principal components that are kept of each kind of vector."""
    dropout: Rate = 0.2
    """Dropout on the vectors and in each layer."""

    def needs(self) -> set[str]:
        return {"ngrams"}

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.ngram.network import NgramNetwork

        return NgramNetwork
