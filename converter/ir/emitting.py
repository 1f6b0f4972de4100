"""The bottom of the builder: inputs, constants, symbolic sizes, and adding any op."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...schema import ops
from ...schema.constants import Constant
from ...schema.dims import Dim, Shape, Symbolic, fresh_symbol, is_static, symbol, symbols_in
from ...schema.errors import InvalidModel, require
from ...schema.tensor_types import (
    DTYPE_NAMES,
    F32,
    F64,
    I32,
    I64,
    Array,
    DType,
    Quantization,
    TensorType,
)
from .folding import SMALL_BYTES, fold_constants, fold_sizes, known_sizes
from .graph import Graph, Node, Value, types_of
from .labels import Label, Origin
from .neutral import DefineSymbol, Sizes

Operand: TypeAlias = Value | ArrayLike | Symbolic

_SHARED_BYTES = 256
_MAX_RUN_TIME_SIZES = 4096


class Emitting:
    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self.graph.builder = self
        self.origin: Origin | None = None
        self._elements: dict[Value, Shape] = {}

    @contextmanager
    def at(self, origin: Origin | None) -> Generator[None]:
        """Nodes made inside this block come from `origin`."""
        previous, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = previous

    def input(
        self,
        name: str,
        shape: Sequence[Dim | str | None],
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
    ) -> Value:
        """A model input. A size given as a name, None or -1 is chosen at run time."""
        require(isinstance(name, str), f"an input's name must be text, not {name!r}")
        require(name not in self.graph.inputs, f"there is already an input named {name!r}")
        sizes = tuple(_input_size(size, f"{name}:{axis}") for axis, size in enumerate(shape))
        value = Value(self.graph, TensorType(tensor_dtype(dtype), sizes, quantization))
        value.label = Label(name)
        self.graph.inputs[name] = value
        return value

    def constant(
        self,
        data: ArrayLike | Constant,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
    ) -> Value:
        """A copy of an array. Unless `dtype` is given, floats are float32, Python ints int32."""
        constant = data if isinstance(data, Constant) else Constant(_copied(data, dtype))
        type_ = TensorType(tensor_dtype(constant.dtype), constant.shape, quantization)
        value = Value(self.graph, type_, constant=constant)
        if constant.nbytes > _SHARED_BYTES:
            return value
        return self.graph.small_constants.setdefault((type_, constant.array.tobytes()), value)

    def sizes(self, values: Any, dtype: DTypeLike = np.int32) -> Value:
        """An integer tensor of dimensions, which may be symbolic."""
        array = np.array(values, object)
        if is_static(array.flat):
            return self.constant(array, dtype)
        return self.emit(Sizes(tuple(array.flat), array.shape, np.dtype(dtype)))

    def shape(self, x: Value, dtype: DTypeLike = np.int32) -> Value:
        return self.sizes(x.shape, dtype)

    def dims_of(self, x: Value, least: float = -math.inf) -> Shape:
        """An integer tensor's elements, for use as sizes or positions.

        Each that only run time can tell becomes a symbol, taken to be at least `least`.
        """
        require(x.dtype.kind in "iu", f"sizes must be integers, not {x.type}")
        if (known := known_sizes(x) if x.constant is None else x.constant.array) is not None:
            return tuple(known.ravel().tolist())
        require(x.type.size <= _MAX_RUN_TIME_SIZES, f"{x.type} is too long to be a list of sizes")
        x = self.local(x)
        if x not in self._elements:
            self._elements[x] = symbols = tuple(fresh_symbol(least) for _ in range(x.type.size))
            for position, element in enumerate(symbols):
                self.define(DefineSymbol(element, position, in_shape=False), x)
        return self._elements[x]

    def value(self, operand: Operand, dtype: DType | None = None) -> Value:
        """The operand itself, or a constant of `dtype` if that holds its numbers."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Symbolic):
            size = self.sizes(operand, I64 if dtype == I64 else I32)
            return (
                size if dtype in (None, size.dtype) else self.emit(ops.Cast(np.dtype(dtype)), size)
            )
        if dtype is None:
            return self.constant(operand)
        if operand is None or (isinstance(operand, str) and dtype.kind != "S"):
            raise InvalidModel(f"{operand!r} is not a number")  # though NumPy would make it one
        with np.errstate(all="ignore"):
            converted = np.asarray(operand).astype(dtype)
        if dtype.kind != "f" and not np.array_equal(converted, operand):
            raise InvalidModel(f"{operand} cannot be represented as {dtype.name}")
        return self.constant(Constant(converted))

    def values(self, *operands: Operand) -> list[Value]:
        """The operands as values; plain numbers take the type of the first value among them."""
        dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), None)
        return [self.value(operand, dtype) for operand in operands]

    def label(self, x: Value, name: str) -> Value:
        """Name the tensor in the file, unless it has a name."""
        require(isinstance(name, str), f"a tensor's name must be text, not {name!r}")
        x.take_label(Label(name))
        return x

    def emit(
        self, op: ops.Op, *inputs: Value | None, quantization: Quantization | None = None
    ) -> Value:
        """Apply an op with one result. A quantized result needs `quantization` if the op is free
        to choose it."""
        (result,) = self.emit_all(op, inputs, [quantization])
        return result

    def emit_all(
        self,
        op: ops.Op,
        inputs: Sequence[Value | None],
        quantizations: Sequence[Quantization | None] = (),
    ) -> list[Value]:
        """Apply any op. What can be worked out now becomes a constant instead of a node."""
        inputs = [None if value is None else self.local(value) for value in inputs]
        try:
            types = list(op.results(types_of(inputs)))
        except InvalidModel as error:
            raise InvalidModel(f"{op.name}: {error.message}") from None
        if types and types[0].quantization and types[0].dtype in op.fixed_output:
            fixed = Quantization.of(*op.fixed_output[types[0].dtype])
            types[0] = types[0]._replace(quantization=fixed)
        for index, quantization in enumerate(quantizations):
            if quantization:
                types[index] = types[index]._replace(quantization=quantization)

        constants = fold_constants(op, inputs, types)
        footprint = sum(value.footprint for value in dict.fromkeys(inputs) if value is not None)
        if constants and sum(c.nbytes for c in constants) <= max(footprint, SMALL_BYTES):
            return [
                self.constant(c, None, t.quantization)
                for c, t in zip(constants, types, strict=True)
            ]
        if len(types) == 1 and (known := fold_sizes(op, inputs, types[0])) is not None:
            return [self.sizes(known, types[0].dtype)]

        node = self.add_node(op, inputs, types)
        for result, constant in zip(node.outputs, constants or (), strict=False):
            result.constant, result.footprint = constant, footprint
            result.type = result.type.with_shape(constant.shape)
        return node.outputs

    def emit_like(self, node: Node, op: ops.Op, *inputs: Value | None) -> Value:
        """Apply an op whose result is quantized as that of `node`."""
        return self.emit(op, *inputs, quantization=node.output.quantization)

    def add_node(self, op: ops.Op, inputs: Sequence[Any], types: Sequence[TensorType]) -> Node:
        node = Node(op, inputs, self.origin)
        node.outputs = [Value(self.graph, type_, node) for type_ in types]
        if op.has_effects:
            self.graph.effects.append(node)
        if isinstance(op, ops.Counted | ops.ControlFlow):
            self._define_new_sizes(node)
        return node

    def _define_new_sizes(self, node: Node) -> None:
        for result in node.outputs:
            for axis, size in enumerate(result.shape):
                if (
                    isinstance(size, Symbolic)
                    and symbols_in([size]) == [size]
                    and not self.knows(size)
                ):
                    self.define(DefineSymbol(size, axis, in_shape=True), result)

    def define(self, definition: DefineSymbol, source: Value) -> None:
        self.graph.definitions[definition.symbol] = Node(definition, [source], self.origin)

    def knows(self, size: Symbolic) -> bool:
        """Whether the symbol's value can already be found at run time."""
        return self.graph.knows(size)

    def local(self, value: Value) -> Value:
        """The value, as the graph being built can use it."""
        if not isinstance(value, Value):
            raise InvalidModel(f"expected a value made by the builder, not {type(value).__name__}")
        require(value.graph is self.graph, "a value from another builder cannot be used here")
        return value


def _input_size(size: Dim | str | None, default_name: str) -> Dim:
    if size is None or isinstance(size, str) or size == -1:
        return symbol(size if isinstance(size, str) else default_name)
    if isinstance(size, Symbolic):
        return size
    require(isinstance(size, int | np.integer) and size >= 0, f"{size!r} is not a size")
    return int(size)


def tensor_dtype(dtype: DTypeLike) -> DType:
    dtype = np.dtype(dtype)
    if dtype not in DTYPE_NAMES:
        raise InvalidModel(f"TFLite has no tensors of {dtype}")
    return dtype


def _copied(data: ArrayLike, dtype: DTypeLike | None) -> Array:
    array = np.array(data, dtype)
    if dtype is None and array.dtype == F64:
        return array.astype(F32)
    if dtype is None and array.dtype == I64 and not isinstance(data, np.ndarray | np.generic):
        return array.astype(I32) if np.array_equal(array.astype(I32), array) else array
    return array
