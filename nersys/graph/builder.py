"""Writes ONNX graphs from expressions that read like numpy's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

OPSET = 20
ORT = "com.microsoft"  # the domain of ONNX Runtime's own operators
_ML = "ai.onnx.ml"
_IR_VERSION = 9
_END = 2**62

type Operand = Value | ArrayLike  # anything but a value becomes a constant


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    return lambda left, right: left.graph.op(op, left, right)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Both sides of an operator must have one type; an int is int64 and a float is float32."""

    graph: Graph
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __floordiv__, __mod__, __and__, __or__ = map(_binary, ("Div", "Mod", "And", "Or"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    equals, minimum, maximum = map(_binary, ("Equal", "Min", "Max"))

    def op(self, op: str, *others: Operand | None, **attributes: Any) -> Value:
        return self.graph.op(op, self, *others, **attributes)

    def __getitem__(self, rows: Operand | slice) -> Value:
        if isinstance(rows, slice):
            return self.op("Slice", [rows.start or 0], [_END if rows.stop is None else rows.stop])
        return self.op("Gather", rows)

    def take(self, index: Value) -> Value:
        """`numpy.take_along_axis` on the last axis. For single numbers it is five times as fast as indexing."""
        return self.op("GatherElements", index, axis=-1)

    def cast(self, dtype: DTypeLike) -> Value:
        return self.op("Cast", to=_element_type(dtype))

    def reshape(self, *shape: int) -> Value:
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", shape)

    def column(self) -> Value:
        """With a further axis of one at the end."""
        return self.op("Unsqueeze", [-1])

    def size(self) -> Value:
        return self.op("Size")

    def where(self, yes: Operand, no: Operand) -> Value:
        return self.op("Where", yes, no)

    def nonzero(self) -> Value:
        """The indices at which a vector is true."""
        return self.op("NonZero").op("Squeeze", [0])

    def coordinates(self) -> tuple[Value, Value]:
        """The rows and columns at which a matrix is true, in order."""
        found = self.op("NonZero")
        return found[0], found[1]

    def at_least(self, floor: Value, width: int) -> tuple[Value, Value, Value]:
        """The rows, columns and values, in order, of the elements of a matrix of that width that reach `floor`."""
        found = ((flat := self.reshape(-1)) >= floor).nonzero()
        return found // width, found % width, flat.take(found)

    def look_up(self, keys: NDArray[np.integer], values: NDArray[np.integer], default: int) -> Value:
        """Each of these int64 in a hash table. No key is negative."""
        table = {
            "keys_int64s": [-1, *keys.tolist()],
            "values_int64s": [default, *values.tolist()],
        }  # it may not be empty
        return self.op("LabelEncoder", domain=_ML, default_int64=default, **table)

    def sort(self, descending: bool = False) -> tuple[Value, Value]:
        """A vector in order, and the indices that put it so. Equal elements keep their order."""
        values, order = self.graph.ops("TopK", 2, self, self.op("Shape"), largest=int(descending))
        return values, order


class Graph:
    """A graph under construction. Each operator goes into the branch or loop that is being written."""

    def __init__(self) -> None:
        self._scopes = [onnx.GraphProto(name="nersys")]
        self._constants: dict[tuple[object, ...], Value] = {}
        self._numbers = itertools.count()

    def _fresh(self, kind: str) -> Value:
        return Value(self, f"{kind}.{next(self._numbers)}")

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[str | int] | None) -> Value:
        self._scopes[-1].input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return Value(self, name)

    def constant(self, operand: Operand) -> Value:
        """Equal constants are stored once."""
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = value = self._fresh("constant")
            self._scopes[0].initializer.append(numpy_helper.from_array(array, value.name))
        return self._constants[key]

    def _add(self, op: str, inputs: Sequence[Operand | None], outputs: Sequence[Value], **attributes: Any) -> None:
        names = ["" if operand is None else self.constant(operand).name for operand in inputs]
        self._scopes[-1].node.append(helper.make_node(op, names, [value.name for value in outputs], **attributes))

    def ops(self, op: str, outputs: int, *inputs: Operand | None, **attributes: Any) -> list[Value]:
        """An operator with several outputs. None leaves an optional input out."""
        self._add(op, inputs, values := [self._fresh(op) for _ in range(outputs)], **attributes)
        return values

    def op(self, op: str, *inputs: Operand | None, **attributes: Any) -> Value:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def arange(self, stop: Value, step: int = 1) -> Value:
        return self.op("Range", 0, stop, step)

    def concat(self, *parts: Operand, axis: int = 0) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def columns(self, *vectors: Value) -> Value:
        """A matrix with these columns."""
        return self.concat(*vectors).reshape(len(vectors), -1).op("Transpose")

    def _subgraph(self, write: Callable[[], Sequence[Value]]) -> onnx.GraphProto:
        self._scopes.append(scope := onnx.GraphProto(name=self._fresh("graph").name))
        for value in write():
            is_own = any(value.name in node.output for node in scope.node)
            scope.output.append(helper.make_empty_tensor_value_info((value if is_own else value.op("Identity")).name))
        return self._scopes.pop()

    def branch(
        self, condition: Value, yes: Callable[[], Sequence[Value]], no: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        first, second = self._subgraph(yes), self._subgraph(no)
        return self.ops("If", len(first.output), condition, then_branch=first, else_branch=second)

    def loop(self, condition: Value, state: Sequence[np.ndarray], step: Callable[..., Sequence[Value]]) -> list[Value]:
        """While `condition` holds. `step` takes the state, which is vectors, and gives the next condition and state."""

        def body() -> Sequence[Value]:
            for dtype in (np.int64, np.bool_):  # every loop is given its count and its condition
                self.input(self._fresh("unused").name, dtype, [])
            names = [self._fresh("state").name for _ in state]
            return step(*(self.input(name, array.dtype, [name]) for name, array in zip(names, state, strict=True)))

        return self.ops("Loop", len(state), None, condition, *state, body=self._subgraph(body))

    def call(self, model: bytes, inputs: Mapping[str, Value]) -> list[Value]:
        """The outputs of a whole other graph, which becomes part of this one."""
        prefix, scope = f"{self._fresh('call').name}/", self._scopes[-1]
        called = onnx.compose.add_prefix(onnx.load_from_string(model), prefix, inplace=True).graph
        for name, value in inputs.items():
            self._add("Identity", [value], [Value(self, prefix + name)])
        scope.node.extend(called.node)
        scope.initializer.extend(called.initializer)
        scope.value_info.extend([*called.input, *called.value_info])
        return [Value(self, output.name) for output in called.output]

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Sequence[str | int] | None) -> None:
        self._add("Cast", [value], [Value(self, name)], to=_element_type(dtype))
        self._scopes[0].output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def finish(self) -> bytes:
        opsets = [helper.make_opsetid(*pair) for pair in (("", OPSET), (ORT, 1), (_ML, 3))]
        model = helper.make_model(self._scopes[0], opset_imports=opsets, ir_version=_IR_VERSION, producer_name="nersys")
        return bytes(model.SerializeToString())
