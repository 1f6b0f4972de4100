"""Writes the operators that compute symbolic sizes at run time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from ...schema import ops
from ...schema.dims import Atom, Dim, Symbolic, atoms_in, is_static
from ...schema.errors import Unsupported
from ...schema.tensor_types import I32, I64, Array, DType
from ..ir.graph import Graph, Value
from ..ir.neutral import DefineSymbol

# Exporters write "no limit" as the largest int64. Sums of two clamped sizes still fit int32.
_LIMIT = 2**30 - 1


class Tensors(Protocol):
    """The subgraph being written; tensors are its indices."""

    def tensor_of(self, value: Value) -> int: ...
    def constant(self, array: Array) -> int: ...
    def apply(self, op: ops.Builtin, *inputs: int) -> int: ...


class RunTimeSizes:
    def __init__(self, graph: Graph, tensors: Tensors) -> None:
        self._graph, self._tensors = graph, tensors
        self._computed: dict[object, int] = {}
        self._axes: Mapping[Dim, tuple[Value, int]] = {
            size: (value, axis)
            for value in reversed(graph.inputs.values())
            for axis, size in enumerate(value.shape)
        }
        # Those that are computed, or that an input's axis gives.
        self._atoms = {atom for size in self._axes for atom in atoms_in(size)}

    def tensor(self, values: Sequence[Dim], shape: tuple[int, ...], dtype: DType = I32) -> int:
        if is_static(values):
            return self._constant(values, dtype, shape)
        return self._once(
            (tuple(values), shape, dtype), lambda: self._assemble(values, shape, dtype)
        )

    def _assemble(self, values: Sequence[Dim], shape: tuple[int, ...], dtype: DType) -> int:
        apply = self._tensors.apply
        if dtype != I32 and all(isinstance(n, Symbolic) or abs(n) <= _LIMIT for n in values):
            return apply(ops.Cast(dtype), self.tensor(values, shape))
        if len(values) == 1:
            vector = self._size(values[0])
        else:
            vector = apply(ops.Concatenation(0), *(self.tensor([n], (1,), dtype) for n in values))
        return vector if len(shape) == 1 else apply(ops.Reshape(shape), vector)

    def _size(self, size: Dim) -> int:
        """A vector of one int32."""
        if not isinstance(size, Symbolic):
            return self._constant([size], I32, (1,))
        return self._once(size, lambda: self._compute(size))

    def _compute(self, size: Symbolic) -> int:
        if size in self._axes:
            return self._axis(*self._axes[size])
        if size.atom:
            for inner in atoms_in(size, self._atoms)[:-1]:  # first, so that nothing recurses deep
                self._size(_term((inner,), 1))
            self._atoms.add(size.atom)
            return self._atom(size, size.atom)
        if len(size.terms) > 1:
            return self._fold(ops.Add(), [_term(*term) for term in size.terms.items()])
        ((monomial, factor),) = size.terms.items()
        atoms = [_term((atom,), 1) for atom in monomial]
        return self._fold(ops.Mul(), atoms + [factor] * (factor != 1))

    def _atom(self, size: Symbolic, atom: Atom) -> int:
        if atom.operands:
            op = {"//": ops.FloorDiv, "min": ops.Minimum, "max": ops.Maximum}[atom.kind]
            return self._fold(op(), atom.operands)
        if size not in self._graph.definitions:
            raise Unsupported(
                f"the size {size} cannot be found at run time",
                hint="pin the inputs' sizes with --dim NAME=SIZE or --shape INPUT=SIZES",
            )
        node = self._graph.definitions[size]
        assert isinstance(node.op, DefineSymbol)
        return (self._axis if node.op.in_shape else self._element)(node.inputs[0], node.op.position)

    def _axis(self, value: Value, axis: int) -> int:
        apply, tensor = self._tensors.apply, self._tensors.tensor_of(value)
        shape = self._once(("shape", tensor), lambda: apply(ops.ShapeOf(), tensor))
        return apply(ops.Slice((axis,), (1,)), shape)

    def _element(self, value: Value, position: int) -> int:
        apply = self._tensors.apply

        def flat_int32() -> int:
            vector = apply(ops.Reshape((value.type.size,)), self._tensors.tensor_of(value))
            if value.dtype not in (I32, I64):
                return apply(ops.Cast(I32), vector)
            for op, limit in ((ops.Minimum(), _LIMIT), (ops.Maximum(), -_LIMIT)):
                vector = apply(op, vector, self._constant([limit], value.dtype, (1,)))
            return vector if value.dtype == I32 else apply(ops.Cast(I32), vector)

        return apply(ops.Slice((position,), (1,)), self._once(("elements", value), flat_int32))

    def _fold(self, op: ops.Builtin, sizes: Sequence[Dim]) -> int:
        return reduce(lambda a, b: self._tensors.apply(op, a, b), map(self._size, sizes))

    def _constant(self, values: Sequence[Dim], dtype: DType, shape: tuple[int, ...]) -> int:
        limits = np.iinfo(dtype)
        clamped = [min(max(int(value), limits.min), limits.max) for value in values]
        return self._tensors.constant(np.array(clamped, dtype).reshape(shape))

    def _once(self, key: object, compute: Callable[[], int]) -> int:
        if key not in self._computed:
            self._computed[key] = compute()
        return self._computed[key]


def _term(monomial: tuple[Atom, ...], factor: int) -> Dim:
    return Symbolic({monomial: factor}) if monomial else factor
