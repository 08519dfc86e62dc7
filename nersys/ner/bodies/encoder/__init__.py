"""The encoder body: its settings, and what it needs."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt, PositiveInt

from nersys.config.node import Rate
from nersys.machine import Cost
from nersys.ner.bodies.base import Body

if TYPE_CHECKING:
    from nersys.ner.bodies.network import BodyNetwork


class EncoderBody(Body):
    exportable = trains_encoder = True
    type: Literal["encoder"] = "encoder"
    """The pretrained encoder, with a residual BiLSTM on top."""
    layers: PositiveInt | None = None
    """Keep only the first N layers of the pretrained encoder."""
    lstm_layers: NonNegativeInt = 2
    """Layers of the BiLSTM; 0 leaves it out."""
    lstm_size: PositiveInt | None = None
    """Units in each direction. Default: half the encoder's width."""
    dropout: Rate = 0.5
    """Dropout before the head."""

    def cost(self, layers: int) -> Cost:
        return Cost(self.lstm_layers * 24 * (self.lstm_size or 384) ** 2, min(self.layers or layers, layers))

    def network(self) -> builtins.type[BodyNetwork]:
        from nersys.ner.bodies.encoder.network import EncoderNetwork

        return EncoderNetwork
