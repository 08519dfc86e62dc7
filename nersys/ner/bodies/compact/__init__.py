"""The compact body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveInt

from nersys.config.node import EvenSize, Rate
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork


class CompactBody(Body):
    exportable = True
    type: Literal["compact"] = "compact"
    """Character and bigram embeddings under gated convolutions."""
    width: EvenSize = 192
    """Channels."""
    dilations: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2, 4, 1]
    """One convolution block for each entry."""
    bigram_buckets: PositiveInt = 65536
    """Rows of the hashed bigram table."""
    bigram_size: PositiveInt = 32
    """Size of a bigram's vector."""
    dropout: Rate = 0.1
    """Dropout on the embeddings and in each block."""

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.compact.network import CompactNetwork

        return CompactNetwork
