"""Ops that are not builtins. They stay nodes only because passes gain from seeing them whole."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...schema import ops
from ...schema.dims import Dim, Symbolic
from ...schema.tensor_types import F32, DType, Perm, TensorType

if TYPE_CHECKING:
    from typing_extensions import Self


class Results(ops.Op):
    """The user of a graph's outputs."""


@dataclass(frozen=True)
class Sizes(ops.Op):
    """An integer tensor whose elements are known as expressions over symbols."""

    values: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)


@dataclass(frozen=True)
class DefineSymbol(ops.Op):
    """Says where a symbol is found at run time: among its input's sizes, or its elements."""

    symbol: Symbolic
    position: int
    in_shape: bool

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return ()


class FloatFunction(ops.Op):
    elementwise = True

    def infer(self, x: TensorType) -> TensorType:
        ops.expect_dtype(x, [F32])
        return x


class Erf(FloatFunction):
    pass


class Softplus(FloatFunction):
    pass


class Erfc(FloatFunction):
    """1 - erf, without the cancellation."""


@dataclass(frozen=True)
class Normalize(ops.Op):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: the core of layer and group norm."""

    axes: tuple[int, ...]
    epsilon: float

    def infer(self, x: TensorType) -> TensorType:
        ops.expect_dtype(x, [F32])
        return x

    def permuted(self, perm: Perm) -> Self:
        return replace(self, axes=tuple(sorted(map(perm.index, self.axes))))
