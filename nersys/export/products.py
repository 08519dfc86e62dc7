"""Matrix products in fp32, fp16 and int8, for graphs that are written operator by operator.

int8 has static scales, so a title's result does not depend on what shares its batch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nersys.data.spans import Floats
from nersys.export.int8 import WEIGHT_LEVELS, rounded
from nersys.graph.builder import ORT, Value


def array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


class Product(Protocol):
    """Products that share an input. It is narrowed before it is looked up, shifted and joined, to move less memory."""

    def narrow(self, x: Value) -> Value: ...

    def narrow_constant(self, x: Floats) -> NDArray[Any]: ...

    def __call__(self, narrowed: Value, weight: Floats, bias: Floats | None) -> Value:
        """A linear layer, with a result in fp32. `weight` is [outputs, inputs]."""

    def sums(self, narrowed: Value, members: Value) -> Value:
        """The sum, in fp32, of each group of rows. `members` is boolean, [groups, rows]."""


@dataclass(frozen=True)
class FloatProduct:
    dtype: type[np.floating] = np.float32
    inputs: list[Value] = field(default_factory=list)  # from which int8 learns its scale

    def narrow(self, x: Value) -> Value:
        return x.cast(self.dtype)

    def narrow_constant(self, x: Floats) -> NDArray[Any]:
        return x.astype(self.dtype)

    def __call__(self, narrowed: Value, weight: Floats, bias: Floats | None) -> Value:
        self.inputs.append(narrowed)
        result = narrowed.op("MatMul", self.narrow_constant(weight.T)).cast(np.float32)
        return result if bias is None else result + bias

    def sums(self, narrowed: Value, members: Value) -> Value:
        self.inputs.append(narrowed)
        return members.cast(self.dtype).op("MatMul", narrowed).cast(np.float32)


class Int8Product:
    """For inputs from `low` to `high`, which have zero between them."""

    def __init__(self, low: float, high: float) -> None:
        self._step = np.float32(max((high - low) / 255, 1e-9))
        self._zero = np.uint8(round(-low / self._step))

    def narrow(self, x: Value) -> Value:
        return x.op("QuantizeLinear", self._step, self._zero)

    def narrow_constant(self, x: Floats) -> NDArray[Any]:
        return (np.round(x / self._step) + self._zero).clip(0, 255).astype(np.uint8)

    def __call__(self, narrowed: Value, weight: Floats, bias: Floats | None) -> Value:
        matrix, scales = rounded(weight.T, 0, WEIGHT_LEVELS)
        return narrowed.op("MatMulIntegerToFloat", matrix, self._step, scales, self._zero, None, bias, domain=ORT)

    def sums(self, narrowed: Value, members: Value) -> Value:
        """Integers add up the same wherever they stand in a batch, and floats do not."""
        return members.cast(np.uint8).op(
            "MatMulIntegerToFloat", narrowed, 1.0, self._step, None, self._zero, domain=ORT
        )


@dataclass(frozen=True)
class Precision:
    product: Callable[[object], Product]  # of a layer
    table: type[np.floating]  # in which the embeddings that no product reads are stored

    def lookup(self, table: Floats, rows: Value) -> Value:
        return rows.graph.constant(table.astype(self.table))[rows].cast(np.float32)


FP32 = Precision(lambda _: FloatProduct(np.float32), np.float32)
FP16 = Precision(lambda _: FloatProduct(np.float16), np.float16)
