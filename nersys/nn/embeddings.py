"""The size and the scale of all vectors that are learned from titles."""

from torch import nn

VECTOR_SIZE = 128
VECTOR_SCALE = 0.3


def vector_table(rows: int) -> nn.Embedding:
    table = nn.Embedding(rows, VECTOR_SIZE)
    nn.init.normal_(table.weight, std=VECTOR_SCALE)
    return table
