"""The gated convolutions as ONNX operators on a packed batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from torch import nn

from nersys.export.products import Precision, array
from nersys.graph.batch import Batch
from nersys.graph.builder import Value
from nersys.ner.bodies.convolutional import Convolutional, GatedBlock

type Neighbours = Callable[[Sequence[int]], Value]


def blocks_of(body: Convolutional) -> list[GatedBlock]:
    return [block for block in body.blocks if isinstance(block, GatedBlock)]


def reach(body: Convolutional) -> int:
    return max(block.dilation for block in blocks_of(body))


def layer_norm(norm: nn.LayerNorm, x: Value) -> Value:
    return x.op("LayerNormalization", array(norm.weight), array(norm.bias), epsilon=norm.eps)


def _gated(block: GatedBlock, x: Value, taps: Value, precision: Precision) -> Value:
    product, weight, bias = precision.product(block), array(block.convolution.weight), array(block.convolution.bias)
    width = len(bias) // 2
    beyond = product.narrow_constant(np.zeros((1, width), np.float32))
    read = x.graph.concat(product.narrow(layer_norm(block.norm, x)), beyond)[taps].reshape(0, -1)
    return product(read, weight[:width], bias[:width]) * product(read, weight[width:], bias[width:]).op("Sigmoid")


def _topic(layer: nn.Linear, x: Value, batch: Batch, precision: Precision) -> Value:
    pool, product = precision.product((layer, "mean")), precision.product(layer)
    members = x.graph.arange(batch.lengths.size()).column().equals(batch.row)
    mean = pool.sums(pool.narrow(x), members) / batch.lengths.maximum(1).cast(np.float32).column()
    return product(product.narrow(mean), array(layer.weight), array(layer.bias))[batch.row]


def convolve(body: Convolutional, x: Value, batch: Batch, neighbours: Neighbours, precision: Precision) -> Value:
    blocks = blocks_of(body)
    taps = {d: neighbours([-d, 0, d]).op("Transpose") for d in sorted({block.dilation for block in blocks})}
    for i, block in enumerate(blocks):
        if i == len(blocks) // 2:
            x = x + _topic(body.topic, x, batch, precision)
        x = x + _gated(block, x, taps[block.dilation], precision)
    return x
