"""Constants, and operations that move or repeat elements.

A `dynamic_` form takes as tensors what the plain one has as attributes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from .....schema import dims
from .....schema.dims import Dim
from .....schema.errors import require
from ....ir.builder import Builder
from ....ir.composites.convolution import dilate
from ....ir.composites.norms import along_axis
from ....ir.graph import Value
from ..importer import Importer
from ..registry import Kind, mlir_op
from ..tensors import computed_dtype, static_shape

moving = partial(mlir_op, kind=Kind.MOVES)


def expect_axes(axes: Sequence[int], rank: int, what: str) -> None:
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(valid, f"{what} {list(axes)} must be distinct axes of a tensor of rank {rank}")


@mlir_op("constant", "arith.constant", "chlo.constant", kind=Kind.AS_IS)
def constant(b: Importer, *, value: Any) -> Value | None:
    """`unit` stands for an optional input that is left out."""
    if b.declared.element == "none":
        return None
    return value if isinstance(value, Value) else b.constant(value, computed_dtype(b.declared))


@mlir_op("iota")
def iota(b: Importer, shape: Value | None = None, *, iota_dimension: int) -> Value:
    sizes = b.dims_of(shape, least=0) if shape else static_shape(b.declared)
    expect_axes([iota_dimension], len(sizes), "iota_dimension")
    dtype = "float32" if b.declared.uniform else computed_dtype(b.declared)
    return b.spread(
        along_axis(b, b.iota(sizes[iota_dimension], dtype), len(sizes), iota_dimension), sizes
    )


mlir_op("dynamic_iota")(iota)


@mlir_op("get_dimension_size", kind=Kind.AS_IS)
def dimension_size(b: Builder, x: Value, *, dimension: int) -> Value:
    expect_axes([dimension], x.rank, "dimension")
    return b.sizes(x.shape[dimension])


@moving("reshape")
def reshape(b: Importer, x: Value) -> Value:
    declared = b.declared.shape or ()
    if declared.count(None) == 1:
        return b.reshape(x, [-1 if size is None else size for size in declared])
    return _reshaped(b, x, static_shape(b.declared))


moving("dynamic_reshape")(lambda b, x, shape: _reshaped(b, x, b.dims_of(shape, least=0)))


def _reshaped(b: Importer, x: Value, shape: Sequence[Dim]) -> Value:
    source = b.unbroadcast(x)
    if source.rank == 0 and x.type.size == dims.product(shape):
        return b.spread(source, shape)
    return b.reshape(x, shape)


@moving("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(
    b: Importer,
    x: Value,
    shape: Value | None = None,
    *,
    broadcast_dimensions: Sequence[int],
    known_expanding_dimensions: Any = (),
    known_nonexpanding_dimensions: Any = (),
) -> Value:
    sizes = b.dims_of(shape, least=0) if shape else static_shape(b.declared)
    expect_axes(broadcast_dimensions, len(sizes), "broadcast_dimensions")
    require(len(broadcast_dimensions) == x.rank, "there must be one dimension per operand axis")
    dims.broadcast(x.shape, tuple(sizes[axis] for axis in broadcast_dimensions))
    if (x := b.unbroadcast(x)).rank:
        x = b.transpose(x, sorted(range(x.rank), key=broadcast_dimensions.__getitem__))
        x = b.expand_dims(
            x, [axis for axis in range(len(sizes)) if axis not in broadcast_dimensions]
        )
    return b.spread(x, sizes)


@moving("broadcast")
def broadcast(b: Importer, x: Value, *, broadcast_sizes: Sequence[int]) -> Value:
    return b.spread(b.unbroadcast(x), (*broadcast_sizes, *x.shape))


@moving("transpose")
def transpose(b: Builder, x: Value, *, permutation: Sequence[int]) -> Value:
    expect_axes(permutation, x.rank, "the permutation")
    return b.transpose(x, permutation)


moving("reverse")(lambda b, x, *, dimensions: b.reverse(x, dimensions))
moving("concatenate")(lambda b, *parts, dimension: b.concatenate(parts, dimension))


@moving("slice")
def slice_(
    b: Builder,
    x: Value,
    *,
    start_indices: Sequence[Dim],
    limit_indices: Sequence[Dim],
    strides: Sequence[Dim],
) -> Value:
    axes = list(zip(start_indices, limit_indices, strides, x.shape, strict=True))
    for start, limit, step, size in axes:
        bad = (
            dims.at_least(low, high + 1)
            for low, high in ((0, start), (start, limit), (limit, size))
        )
        require(not any(bad) and step > 0, f"{start}:{limit}:{step} is no slice of {size} elements")
    box = b.slice(x, start_indices, [limit - start for start, limit, *_ in axes])
    if set(strides) <= {1}:
        return box
    whole = x if dims.is_static([*start_indices, *limit_indices]) else box
    ends = [(None, None) if whole is box else (start, limit) for start, limit, *_ in axes]
    return b.index(
        whole, tuple(slice(*pair, step) for pair, step in zip(ends, strides, strict=True))
    )


@moving("real_dynamic_slice")
def real_dynamic_slice(b: Builder, x: Value, start: Value, limit: Value, strides: Value) -> Value:
    starts, limits, steps = (b.dims_of(each, least=0) for each in (start, limit, strides))
    return slice_(b, x, start_indices=starts, limit_indices=limits, strides=dims.static(steps))


@moving("pad")
def pad(
    b: Builder,
    x: Value,
    value: Value,
    *,
    edge_padding_low: Sequence[Dim],
    edge_padding_high: Sequence[Dim],
    interior_padding: Sequence[Dim],
) -> Value:
    gaps = dims.static(interior_padding)
    require(len(gaps) == x.rank and min(gaps, default=0) >= 0, "interior_padding is not valid")
    x = dilate(
        b, x, [gap + 1 if size != 0 else 1 for gap, size in zip(gaps, x.shape, strict=True)], value
    )
    return b.pad(x, list(zip(edge_padding_low, edge_padding_high, strict=True)), value)


@moving("dynamic_pad")
def dynamic_pad(b: Builder, x: Value, value: Value, *amounts: Value) -> Value:
    low, high, interior = map(b.dims_of, amounts)
    return pad(b, x, value, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)
