"""Operators that move, drop or repeat elements, at positions that their settings fix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..dims import (
    Dim,
    Shape,
    at_least,
    at_most,
    broadcast,
    ceil_divide,
    is_static,
    maximum,
    minimum,
    product,
    same,
)
from ..errors import InvalidModel, Unsupported, require
from ..tensor_types import BOOL, F16, I8, I16, U32, Perm, TensorType
from .base import (
    Activated,
    Builtin,
    Scaling,
    Types,
    common_dtype,
    common_shape,
    expect_per_axis,
    normalize_axis,
    pick,
)
from .fields import Parameter, operand, option
from .windows import Pads

if TYPE_CHECKING:
    from typing_extensions import Self


class Movement(Builtin):
    scaling = Scaling.SAME
    rank_versions: ClassVar[Mapping[int, int]] = {}  # from this rank up

    def version(self, inputs: Types, outputs: Types) -> int:
        by_rank = (
            version for rank, version in self.rank_versions.items() if inputs[0].rank >= rank
        )
        return max([super().version(inputs, outputs), *by_rank])


def resolve_shape(shape: Sequence[Dim], size: Dim) -> Shape:
    """The shape with its -1, if it has one, worked out from the number of elements."""
    if -1 not in shape:
        return tuple(shape)
    others = product(dim for dim in shape if dim != -1)
    if shape.count(-1) > 1 or others == 0:
        raise InvalidModel(f"the -1 in shape {list(shape)} is ambiguous")
    return tuple(size // others if dim == -1 else dim for dim in shape)


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape = operand(1)  # never holds -1

    code = "RESHAPE"

    def infer(self, x: TensorType) -> TensorType:
        require(not any(at_least(-1, dim) for dim in self.shape), "a size is negative")
        same(x.size, product(self.shape), f"element counts of {x} and shape {list(self.shape)}")
        if x.quantization is None or x.quantization.per_tensor:
            return x.with_shape(self.shape)
        scaled = x.quantization.axis
        for axis, size in enumerate(self.shape):
            if size == x.shape[scaled] and product(self.shape[:axis]) == product(x.shape[:scaled]):
                return TensorType(x.dtype, self.shape, replace(x.quantization, axis=axis))
        raise Unsupported(f"shape {list(self.shape)} splits or merges the scaled axis of {x}")

    def parameters(self, inputs: Types) -> dict[int, Parameter]:
        # The runtime works out one size by itself, which spares computing it.
        dynamic = [dim for dim in self.shape if not isinstance(dim, int)]
        if len(dynamic) != 1 or 0 in self.shape:
            return super().parameters(inputs)
        return {1: Parameter.vector([dim if isinstance(dim, int) else -1 for dim in self.shape])}

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        given = operands[1] if len(operands) > 1 else None
        if given is None or np.ndim(given) != 1:  # older files keep the shape in the options
            given = options.get("new_shape", ())
            given = () if list(given) == [0] else given
        return cls(resolve_shape(np.ravel(given).tolist(), inputs[0].size))


@dataclass(frozen=True)
class Transpose(Movement):
    perm: Perm = operand(1)

    code = "TRANSPOSE"
    versions = {I8: 2, BOOL: 3, I16: 5, F16: 9}
    rank_versions = {5: 4, 6: 6, 7: 8}

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise InvalidModel(f"{list(self.perm)} is not a permutation of the axes of {x}")
        quantization = x.quantization
        if quantization and not quantization.per_tensor:
            quantization = replace(quantization, axis=self.perm.index(quantization.axis))
        return TensorType(x.dtype, pick(x.shape, self.perm), quantization)

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        perm = super().decode(options, operands, inputs, outputs).perm
        return cls(tuple(normalize_axis(axis, len(perm)) for axis in perm))


@dataclass(frozen=True)
class Concatenation(Movement, Activated):
    axis: int = option("axis", axis=True)

    code = "CONCATENATION"
    table = "ConcatenationOptions"
    versions = {I8: 2, I16: 3, U32: 4, F16: 6}

    def infer(self, *parts: TensorType) -> TensorType:
        require(parts, "there is nothing to concatenate")
        common_dtype(*parts)
        axis = normalize_axis(self.axis, parts[0].rank)
        shape = parts[0].with_dim(axis, 0).shape
        for part in parts[1:]:
            require(part.rank == len(shape), "the parts differ in rank")
            shape = common_shape(shape, part.with_dim(axis, 0).shape, "the parts' other axes")
        return parts[0].with_shape(shape).with_dim(axis, sum(part.shape[axis] for part in parts))

    def permuted(self, perm: Perm) -> Self:
        return replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class Slice(Movement):
    begin: Shape = operand(1)
    size: Shape = operand(2)  # never holds -1

    code = "SLICE"
    versions = {I8: 2, I16: 4, U32: 6, F16: 8}
    rank_versions = {5: 5}

    def infer(self, x: TensorType) -> TensorType:
        expect_per_axis(self.begin, x, "begin")
        expect_per_axis(self.size, x, "size")
        for begin, size, length in zip(self.begin, self.size, x.shape, strict=True):
            if not at_most(0, begin) or at_least(-1, size) or not at_most(begin + size, length):
                raise InvalidModel(f"{size} elements from {begin} leave an axis of {length}")
        return x.with_shape(self.size)

    def permuted(self, perm: Perm) -> Self:
        return replace(self, begin=pick(self.begin, perm), size=pick(self.size, perm))

    def parameters(self, inputs: Types) -> dict[int, Parameter]:
        # XNNPACK declines -1, so it is written only where it spares computing a size.
        axes = zip(self.begin, self.size, inputs[0].shape, strict=True)
        sizes = [-1 if not isinstance(n, int) and at + n == end else n for at, n, end in axes]
        return super().parameters(inputs) | {2: Parameter.vector(sizes)}

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        op = super().decode(options, operands, inputs, outputs)
        axes = zip(op.begin, op.size, inputs[0].shape, strict=False)
        return cls(op.begin, tuple(end - at if n == -1 else n for at, n, end in axes))


def resolve_slice(part: slice, length: Dim) -> tuple[Dim, Dim]:
    """The first index and the element count of a Python slice, whose ends may be symbolic."""
    step = 1 if part.step is None else int(part.step)
    require(step != 0, "a slice's step is 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        if at_least(index, 2**31 - 1):  # exporters' way to say "to the end"
            return high
        if at_least(1 - 2**31, index):
            return low
        negative = maximum(0, minimum(1, -index))  # 0 or 1, even where the sign is unknown
        return maximum(low, minimum(index + negative * length, high))

    start = position(part.start, low if step > 0 else high)
    stop = position(part.stop, high if step > 0 else low)
    return start, maximum(0, ceil_divide(stop - start if step > 0 else start - stop, abs(step)))


@dataclass(frozen=True)
class StridedSlice(Movement):
    """Python indexing, encoded as in TensorFlow: bit i of a mask speaks of entry i."""

    begin: Shape = operand(1)
    end: Shape = operand(2)
    strides: tuple[int, ...] = operand(3)
    begin_mask: int = option("begin_mask", default=0)
    end_mask: int = option("end_mask", default=0)
    ellipsis_mask: int = option("ellipsis_mask", default=0)
    new_axis_mask: int = option("new_axis_mask", default=0)
    shrink_axis_mask: int = option("shrink_axis_mask", default=0)
    offset: bool = option("offset", default=False)  # `end` counts from `begin`

    code = "STRIDED_SLICE"
    table = "StridedSliceOptions"
    versions = {I8: 2, BOOL: 3, U32: 7}
    rank_versions = {5: 4}

    @property
    def is_plain(self) -> bool:
        """Entry i is a slice of axis i."""
        return not (self.ellipsis_mask or self.new_axis_mask or self.shrink_axis_mask)

    def index(self) -> tuple[Any, ...]:
        """What stands between the brackets in Python."""
        lengths = {len(self.begin), len(self.end), len(self.strides)}
        require(len(lengths) == 1, "begin, end and strides differ in length")

        def entry(i: int, begin: Dim, end: Dim, stride: int) -> Any:
            if self.ellipsis_mask >> i & 1:
                return ...
            if self.new_axis_mask >> i & 1:
                return None
            if self.shrink_axis_mask >> i & 1:
                return begin
            start = None if self.begin_mask >> i & 1 else begin
            stop = None if self.end_mask >> i & 1 else end + begin if self.offset else end
            return slice(start, stop, stride)

        return tuple(map(entry, range(len(self.begin)), self.begin, self.end, self.strides))

    def infer(self, x: TensorType) -> TensorType:
        lengths, shape = iter(x.shape), []
        for entry in expand_index(self.index(), x.rank):
            length = 1 if entry is None else next(lengths)
            if entry is None or isinstance(entry, slice):
                shape.append(resolve_slice(entry or slice(None), length)[1])
        return x.with_shape(tuple(shape))

    def permuted(self, perm: Perm) -> Self | None:
        if not self.is_plain or len(self.begin) != len(perm):
            return None
        begin_mask, end_mask = (
            sum((mask >> axis & 1) << at for at, axis in enumerate(perm))
            for mask in (self.begin_mask, self.end_mask)
        )
        begin, end, strides = pick(self.begin, perm), pick(self.end, perm), pick(self.strides, perm)
        return replace(
            self, begin=begin, end=end, strides=strides, begin_mask=begin_mask, end_mask=end_mask
        )

    def version(self, inputs: Types, outputs: Types) -> int:
        inserts = bool(self.ellipsis_mask or self.new_axis_mask)
        return max(super().version(inputs, outputs), 6 * inserts, 8 * self.offset)


def expand_index(index: Sequence[Any], rank: int) -> list[Any]:
    """An index with no ellipsis, and an entry for every axis."""
    missing = rank - sum(entry is not None and entry is not ... for entry in index)
    require(missing >= 0, f"there are too many indices for rank {rank}")
    at = next((i for i, entry in enumerate(index) if entry is ...), len(index))
    return [*index[:at], *[slice(None)] * missing, *index[at + 1 :]]


@dataclass(frozen=True)
class Padding(Movement):
    pads: Pads = operand(1, "pairs")

    versions = {I8: 2, I16: 3, BOOL: 5}
    rank_versions = {5: 4}

    def infer(self, x: TensorType, value: TensorType | None = None) -> TensorType:
        expect_per_axis(self.pads, x, "the paddings")
        require(not any(at_least(-1, n) for pair in self.pads for n in pair), "a pad is negative")
        if value:
            common_dtype(x, value)
        return x.with_shape(tuple(n + a + b for n, (a, b) in zip(x.shape, self.pads, strict=True)))

    def permuted(self, perm: Perm) -> Self:
        return replace(self, pads=pick(self.pads, perm))


class Pad(Padding):
    """Pads with real zero."""

    code = "PAD"


class PadV2(Padding):
    """Pads with its second input, a scalar."""

    code = "PADV2"


@dataclass(frozen=True)
class MirrorPad(Padding):
    mode: str = option("mode", enum="MirrorPadMode")  # SYMMETRIC repeats the edge; REFLECT does not

    code = "MIRROR_PAD"
    table = "MirrorPadOptions"
    versions = {I8: 2, I16: 3}
    rank_versions = {}

    def infer(self, x: TensorType, value: TensorType | None = None) -> TensorType:
        for length, pair in zip(x.shape, self.pads, strict=False):
            most = length - (self.mode == "REFLECT")
            if any(n != 0 and not at_most(n, most) for n in pair):
                raise InvalidModel(f"an axis of {length} cannot mirror {list(pair)} elements")
        return super().infer(x)


@dataclass(frozen=True)
class ReverseV2(Movement):
    axes: tuple[int, ...] = operand(1, axis=True)  # runtimes are only reliable with one

    code = "REVERSE_V2"
    versions = {BOOL: 2, I8: 3}

    def infer(self, x: TensorType) -> TensorType:
        for axis in self.axes:
            normalize_axis(axis, x.rank)
        return x

    def permuted(self, perm: Perm) -> Self:
        return replace(self, axes=tuple(sorted(map(perm.index, self.axes))))


@dataclass(frozen=True)
class Tile(Movement):
    multiples: Shape = operand(1)

    code = "TILE"
    versions = {I8: 3}

    def infer(self, x: TensorType) -> TensorType:
        expect_per_axis(self.multiples, x, "the multiples")
        require(not any(at_least(-1, n) for n in self.multiples), "a multiple is negative")
        return x.with_shape(tuple(a * b for a, b in zip(x.shape, self.multiples, strict=True)))

    def permuted(self, perm: Perm) -> Self:
        return replace(self, multiples=pick(self.multiples, perm))


@dataclass(frozen=True)
class BroadcastTo(Movement):
    shape: Shape = operand(1)

    code = "BROADCAST_TO"
    versions = {I8: 3, I16: 3}

    def infer(self, x: TensorType) -> TensorType:
        both = broadcast(x.shape, self.shape)
        shrinks = any(
            n == 1 and m != 1 and is_static([m]) for n, m in zip(self.shape, both, strict=False)
        )
        if len(both) > len(self.shape) or shrinks or any(at_least(-1, n) for n in self.shape):
            raise InvalidModel(f"{x} does not broadcast to {list(self.shape)}")
        return x.with_shape(self.shape)

    def permuted(self, perm: Perm) -> Self:
        return replace(self, shape=pick(self.shape, perm))

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(2, super().version(inputs, outputs))
