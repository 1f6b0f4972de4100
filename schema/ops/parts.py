"""Operators that add or drop unit axes, and that stack tensors or take them apart."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dims import Shape, at_least, same
from ..errors import require
from ..tensor_types import BOOL, F16, F32, I8, I16, I32, I64, U8, U32, Perm, TensorType
from .base import Types, common_dtype, common_shape, normalize_axis
from .fields import operand, option
from .movement import Movement

if TYPE_CHECKING:
    from typing_extensions import Self

_MAX_PARTS = 1 << 16


@dataclass(frozen=True)
class Squeeze(Movement):
    axes: tuple[int, ...] = option("squeeze_dims")  # none means every axis of size 1

    code = "SQUEEZE"
    table = "SqueezeOptions"

    def infer(self, x: TensorType) -> TensorType:
        axes = {normalize_axis(axis, x.rank) for axis in self.axes}
        axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
        for axis in axes:
            same(x.shape[axis], 1, "a squeezed axis and 1")
        return x.with_shape(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        axes = np.ravel(options.get("squeeze_dims", ())).tolist()
        return cls(tuple(sorted({normalize_axis(axis, inputs[0].rank) for axis in axes})))


class InsertsAxis(Movement):
    axis: int  # of the result

    def inserted(self, x: TensorType, size: int) -> TensorType:
        axis = normalize_axis(self.axis, x.rank + 1)
        return x.with_shape((*x.shape[:axis], size, *x.shape[axis:]))

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        op = super().decode(options, operands, inputs, outputs)
        return replace(op, axis=normalize_axis(op.axis, inputs[0].rank + 1))


@dataclass(frozen=True)
class ExpandDims(InsertsAxis):
    axis: int = operand(1, "scalar")

    code = "EXPAND_DIMS"

    def infer(self, x: TensorType) -> TensorType:
        return self.inserted(x, 1)


@dataclass(frozen=True)
class Pack(InsertsAxis):
    axis: int = option("axis", default=0)

    code = "PACK"
    table = "PackOptions"
    dtypes = (F32, I32, I64, I16, I8, U8)
    versions = {I8: 2, I16: 3, U32: 4}

    def infer(self, *parts: TensorType) -> TensorType:
        require(parts, "there is nothing to pack")
        common_dtype(*parts)
        shape = parts[0].shape
        for part in parts[1:]:
            shape = common_shape(shape, part.shape, "the parts")
        return self.inserted(parts[0].with_shape(shape), len(parts))

    def options(self, inputs: Types) -> dict[str, Any]:
        return super().options(inputs) | {"values_count": len(inputs)}


@dataclass(frozen=True)
class Unpack(Movement):
    count: int = option("num")
    axis: int = option("axis", axis=True, default=0)

    code = "UNPACK"
    table = "UnpackOptions"
    dtypes = (F32, I32, I16, I8, U8, BOOL)
    versions = {I8: 2, U8: 2, BOOL: 3, I16: 4, F16: 5}

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        axis = normalize_axis(self.axis, x.rank)
        same(x.shape[axis], self.count, "the axis and the number of parts")
        require(self.count <= _MAX_PARTS, f"{self.count} parts are too many")
        return (x.with_shape(x.shape[:axis] + x.shape[axis + 1 :]),) * self.count


class Splitting(Movement):
    axis: int

    def sizes_of(self, x: TensorType) -> Shape:
        """Each part's size along the axis."""
        raise NotImplementedError

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        axis, sizes = normalize_axis(self.axis, x.rank), self.sizes_of(x)
        require(not any(at_least(-1, size) for size in sizes), "a part's size is negative")
        same(sum(sizes), x.shape[axis], "the parts together and the axis")
        return tuple(x.with_dim(axis, size) for size in sizes)

    def permuted(self, perm: Perm) -> Self:
        return replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class Split(Splitting):
    """Into equal parts."""

    count: int = option("num_splits")
    axis: int = operand(0, "scalar", axis=True)

    code = "SPLIT"
    table = "SplitOptions"
    dtypes = (F32, I32, I16, I8, U8)
    versions = {I8: 2, I32: 3, I16: 4}

    def sizes_of(self, x: TensorType) -> Shape:
        require(0 < self.count <= _MAX_PARTS, f"an axis cannot be split in {self.count}")
        return (x.shape[self.axis] // self.count,) * self.count


@dataclass(frozen=True)
class SplitV(Splitting):
    sizes: Shape = operand(1)  # never holds -1
    axis: int = operand(2, "scalar", axis=True)

    code = "SPLIT_V"
    table = "SplitVOptions"
    dtypes = (F32, I32, I64, I16, I8, U8)
    versions = {I8: 2}

    def sizes_of(self, x: TensorType) -> Shape:
        return self.sizes

    def options(self, inputs: Types) -> dict[str, Any]:
        return {"num_splits": len(self.sizes)}

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        op, x = super().decode(options, operands, inputs, outputs), inputs[0]
        rest = x.shape[normalize_axis(op.axis, x.rank)] - sum(op.sizes) - 1
        return replace(op, sizes=tuple(rest if size == -1 else size for size in op.sizes))
