"""Operators that make tensors, report their sizes, or rearrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .....schema import dims, ops
from .....schema.dims import Dim, Shape, product
from .....schema.ops import Pads, normalize_axis
from .....schema.tensor_types import I32, I64, DType
from ....ir.builder import Builder
from ....ir.graph import Value
from .table import known, known_int, known_ints, result_count, tf_op


def pairs(sizes: Sequence[Dim]) -> Pads:
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))


@tf_op("Const")
def constant(b: Builder, *, value: Value) -> Value:
    return value


# A variable's handle is its value: variables that change are refused before they are read.
@tf_op(
    "Identity", "StopGradient", "Snapshot", "DeepCopy", "ReadVariableOp", "DebugGradientIdentity"
)
def identity(b: Builder, x: Any) -> Any:
    return x


@tf_op("IdentityN", needed_inputs=0)
def identities(b: Builder, *values: Any) -> Sequence[Any]:
    return values


@tf_op("CheckNumerics", "CheckNumericsV2", "PreventGradient")
def checked(b: Builder, x: Value, *, message: str = "") -> Value:
    return x


@tf_op("Print", needed_inputs=1)
def printed(
    b: Builder, x: Any, *shown: Any, message: str = "", first_n: int = -1, summarize: int = 3
) -> Any:
    return x


@tf_op("EnsureShape")
def with_shape(b: Builder, x: Any, *, shape: Sequence[int] | None) -> Any:
    """It may tell a size that otherwise only run time could."""
    if shape is None or not isinstance(x, Value):
        return x
    ops.expect_rank(x.type, len(shape))
    sizes = zip(x.shape, shape, strict=True)
    return b.reshape(x, [n if m == -1 else dims.same(n, m, "the sizes") for n, m in sizes])


@tf_op("PlaceholderWithDefault")
def default(b: Builder, x: Value, *, shape: object = None) -> Value:
    return x


@tf_op("Shape", "VariableShape", "ShapeN")
def shapes(b: Builder, *values: Value, out_type: DType = I32) -> list[Value]:
    return [b.cast(b.shape(x), out_type) for x in values]


@tf_op("Size")
def size(b: Builder, x: Value, *, out_type: DType = I32) -> Value:
    return b.cast(b.sizes(x.type.size, I64), out_type)


@tf_op("Rank")
def rank(b: Builder, x: Value) -> Value:
    return b.constant(x.rank)


@tf_op("BroadcastArgs")
def broadcast_shapes(b: Builder, first: Value, second: Value) -> Value:
    return b.sizes(dims.broadcast(b.dims_of(first, 0), b.dims_of(second, 0)), first.dtype)


@tf_op("Fill")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return broadcast_to(b, value, shape)


@tf_op("Empty")
def empty(b: Builder, shape: Value, *, dtype: DType, init: bool = False) -> Value:
    return broadcast_to(b, b.constant(0, dtype), shape)


@tf_op("BroadcastTo")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, b.dims_of(shape, least=0))


@tf_op("ZerosLike")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.constant(0, x.dtype), x.shape)


@tf_op("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.constant(1, x.dtype), x.shape)


tf_op("Range")(Builder.range)


@tf_op("LinSpace")
def linspace(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    (length,) = b.dims_of(count, least=1)
    return start + b.iota(length, start.dtype) * ((stop - start) / dims.maximum(length - 1, 1))


@tf_op("Reshape")
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    return b.reshape(x, b.dims_of(shape, least=-1))


@tf_op("ExpandDims")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.expand_dims(x, known_int(axis))


@tf_op("Squeeze")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return b.squeeze(x, squeeze_dims or None)


@tf_op("Transpose")
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, known_ints(perm, "the permutation"))


@tf_op("InvertPermutation")
def invert_permutation(b: Builder, perm: Value) -> Value:
    if perm.array is not None:
        return b.constant(np.argsort(perm.array), perm.dtype)
    return b.scatter_nd(b.expand_dims(perm, 1), b.iota(perm.shape[0], perm.dtype), perm.shape)


@tf_op("ConcatV2")
def concatenate(b: Builder, *parts_and_axis: Value) -> Value:
    return b.concatenate(parts_and_axis[:-1], known_int(parts_and_axis[-1]))


@tf_op("Concat")
def concatenate_axis_first(b: Builder, axis: Value, *parts: Value) -> Value:
    return b.concatenate(parts, known_int(axis))


@tf_op("Pack")
def stack(b: Builder, *parts: Value, axis: int = 0) -> Value:
    return b.stack(parts, axis)


@tf_op("Unpack")
def unstack(b: Builder, x: Value, *, num: int | None = None, axis: int = 0) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    count = x.shape[axis] if num is None else dims.same(x.shape[axis], num, "the axis and num")
    return [b.squeeze(part, axis) for part in b.split(x, result_count(count), axis)]


@tf_op("Split")
def split(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return b.split(x, result_count(num_split), known_int(axis))


@tf_op("SplitV")
def split_unevenly(
    b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int | None = None
) -> list[Value]:
    return b.split(x, b.dims_of(sizes, least=0), known_int(axis))


@tf_op("Tile")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, b.dims_of(multiples, least=0))


@tf_op("Pad", "PadV2")
def pad(b: Builder, x: Value, paddings: Value, value: Value | None = None) -> Value:
    amounts = b.dims_of(paddings, least=0)
    if dims.is_static(amounts):
        return b.pad(x, pairs(amounts), value or 0)
    # They are never negative. The builder allows for that, and so loses that n + (100 - n) is 100.
    if value and value.scalar != 0:
        return b.emit(ops.PadV2(pairs(amounts)), x, value)
    return b.emit(ops.Pad(pairs(amounts)), x)


@tf_op("MirrorPad")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: Any) -> Value:
    return b.mirror_pad(x, pairs(b.dims_of(paddings, least=0)), mode)


@tf_op("ReverseV2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    return b.reverse(x, known_ints(axes, "the axes"))


@tf_op("ReverseSequence")
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0
) -> Value:
    axes = normalize_axis(seq_dim, x.rank), normalize_axis(batch_dim, x.rank)
    return b.emit(ops.ReverseSequence(*axes), x, lengths)


@tf_op("Roll")
def roll(b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(b.dims_of(shifts), known_ints(axes, "the axes"), strict=True):
        moved = shift % dims.maximum(x.shape[axis], 1)
        x = b.concatenate(b.split(x, [x.shape[axis] - moved, moved], axis)[::-1], axis)
    return x


@tf_op("SpaceToBatchND")
def space_to_batch(b: Builder, x: Value, block_shape: Value, paddings: Value) -> Value:
    block, margins = tuple(known(block_shape, "the block")), pairs(b.dims_of(paddings, least=0))
    if _has_builtin(x, block):
        return b.emit(ops.SpaceToBatchNd(block, margins), x)
    rest = x.shape[len(block) + 1 :]
    x = b.pad(x, [(0, 0), *margins, *[(0, 0)] * len(rest)])
    counts = [size // step for size, step in zip(x.shape[1:], block, strict=False)]
    tiles = b.reshape(x, (x.shape[0], *_interleaved(counts, block), product(rest)))
    last = tiles.rank - 1
    tiles = b.transpose(tiles, [*range(2, last, 2), 0, *range(1, last, 2), last])
    return b.reshape(tiles, (x.shape[0] * product(block), *counts, *rest))


@tf_op("BatchToSpaceND")
def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    block, margins = tuple(known(block_shape, "the block")), pairs(b.dims_of(crops, least=0))
    if _has_builtin(x, block):
        return b.emit(ops.BatchToSpaceNd(block, margins), x)
    n = len(block)
    batch, counts, rest = x.shape[0] // product(block), x.shape[1 : n + 1], x.shape[n + 1 :]
    tiles = b.reshape(x, (*block, batch, *counts, product(rest)))
    tiles = b.transpose(tiles, [n, *_interleaved(range(n + 1, 2 * n + 1), range(n)), 2 * n + 1])
    x = b.reshape(tiles, (batch, *(a * c for a, c in zip(counts, block, strict=True)), *rest))
    return b.pad(x, [(0, 0), *((-a, -c) for a, c in margins), *[(0, 0)] * len(rest)])


@tf_op("SpaceToBatch")
def space_to_square_batch(b: Builder, x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(b, x, b.constant([block_size] * 2), paddings)


@tf_op("BatchToSpace")
def square_batch_to_space(b: Builder, x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(b, x, b.constant([block_size] * 2), crops)


def _has_builtin(x: Value, block: Shape) -> bool:
    return len(block) == x.rank - 2 and x.rank in (3, 4)


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(first, second, strict=True) for item in pair]
