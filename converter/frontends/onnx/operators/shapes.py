"""Constants, sizes, and operators that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .....schema import dims
from .....schema.dims import Dim
from .....schema.errors import Unsupported, require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32, I64
from ....ir.builder import Builder
from ....ir.composites import padding
from ....ir.graph import Value
from ..registry import onnx_op
from .windows import pad_pairs

if TYPE_CHECKING:
    from ..importer import Importer


def integers(b: Builder, value: Value | None, attribute: Any = None) -> Any:
    """A setting that later opsets moved from an attribute to an input. It must be constant."""
    if value is None:
        return attribute
    if not dims.is_static(known := b.dims_of(value)):
        raise Unsupported(
            "its axes, steps or block sizes are only known at run time",
            hint="export them as constants, or pin the sizes they depend on with --dim or --shape",
        )
    return known


@onnx_op("Constant")
def constant(
    b: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = (value_float, F32), (value_floats, F32), (value_int, I64), (value_ints, I64)
    given = [b.constant(data, dtype) for data, dtype in forms if data is not None]
    return value or sparse_value or given[0]


@onnx_op("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Value | None = None) -> Value:
    return b.broadcast_to(b.reshape(value, ()) if value else 0.0, b.dims_of(shape, 0))


@onnx_op("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.sizes(x.shape[start:end], I64)


@onnx_op("Size")
def size(b: Builder, x: Value) -> Value:
    return b.sizes(x.type.size, I64)


@onnx_op("Range")
def range_(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if delta.scalar is None:  # the builtin fails where ONNX gives an empty range
        limit = b.select(delta > 0, b.maximum(limit, start), b.minimum(limit, start))
    else:
        limit = (b.maximum if delta.scalar > 0 else b.minimum)(limit, start)
    return b.range(start, limit, delta)


@onnx_op("Reshape")
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = b.dims_of(shape, -1)
    if not allowzero:
        sizes = [_size_or_copy(x, axis, size) for axis, size in enumerate(sizes)]
    return b.reshape(x, sizes)


def _size_or_copy(x: Value, axis: int, size: Dim) -> Dim:
    """A 0 stands for the input's size, and a size read from a tensor may turn out to be 0."""
    if size == 0:
        return x.shape[axis]
    if axis >= x.rank or dims.symbols_in([size]) != [size] or dims.at_least(size, 0):
        return size
    return size + x.shape[axis] * (1 - dims.minimum(1, dims.maximum(size, -size)))


@onnx_op("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze(
    b: Builder, x: Value, given: Value | None = None, *, axes: Sequence[int] | None = None
) -> Value:
    """Constant axes."""
    return b.squeeze(x, integers(b, given, axes) or None)


@onnx_op("Unsqueeze")
def unsqueeze(
    b: Builder, x: Value, given: Value | None = None, *, axes: Sequence[int] | None = None
) -> Value:
    """Constant axes."""
    return b.expand_dims(x, integers(b, given, axes))


@onnx_op("Transpose")
def transpose(b: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return b.transpose(x, perm)


@onnx_op("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    return b.concatenate(parts, axis)


@onnx_op("Split")
def split(
    b: Importer,
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] | None = None,
    num_outputs: int | None = None,
) -> list[Value]:
    sizes = sizes if sizes and sizes.type.size != 0 else None
    if sizes or split:
        return b.split(x, b.dims_of(sizes, 0) if sizes else split or (), axis)
    count = num_outputs or len(b.node.output)
    return b.split(x, [dims.ceil_divide(x.shape[axis], count)] * (count - 1) + [-1], axis)


@onnx_op("Slice")
def slice_by_attributes(
    b: Builder,
    x: Value,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
) -> Value:
    return _sliced(b, x, starts, ends, axes, None)


@onnx_op("Slice", since=10)
def slice_(
    b: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    """Constant axes and steps."""
    return _sliced(b, x, b.dims_of(starts), b.dims_of(ends), integers(b, axes), integers(b, steps))


def _sliced(b: Builder, x: Value, starts: Any, ends: Any, axes: Any, steps: Any) -> Value:
    index, count = [slice(None)] * x.rank, len(starts)
    for axis, start, end, step in zip(
        axes or range(count), starts, ends, steps or [1] * count, strict=True
    ):
        axis = normalize_axis(axis, x.rank)
        # Unlike Python, ONNX starts a backward slice from before the front at the first element.
        if step < 0 and not dims.at_least(start, -1):
            start = dims.maximum(start, -x.shape[axis])
        # onnxruntime takes the largest integers for "to the end" in either direction.
        index[axis] = slice(start, None if end in (2**31 - 1, 2**63 - 1) else end, step)
    return x[tuple(index)]


@onnx_op("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, dims.broadcast(x.shape, b.dims_of(shape, 0)))


@onnx_op("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.tile(x, b.dims_of(repeats, 0))


@onnx_op("Pad")
def pad_by_attributes(
    b: Builder, x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return padding.pad(b, x, pad_pairs(pads, x.rank), mode, b.cast(b.constant(value), x.dtype))


@onnx_op("Pad", since=11)
def pad(
    b: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """Constant axes."""
    listed = integers(b, axes, range(x.rank))
    fill = value if value and value.type.size != 0 else 0
    return padding.pad(
        b, x, _on_axes(x, listed, pad_pairs(b.dims_of(pads), len(listed))), mode, fill
    )


@onnx_op("CenterCropPad")
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Sequence[int] = ()) -> Value:
    axes, pairs = axes or range(x.rank), []
    for axis, size in zip(axes, b.dims_of(shape, 0), strict=True):
        growth = size - x.shape[axis]
        before = dims.maximum(growth, 0) // 2 - dims.maximum(-growth, 0) // 2
        pairs.append((before, growth - before))
    return b.pad(x, _on_axes(x, axes, pairs))


def _on_axes(x: Value, axes: Sequence[int], pairs: Sequence[Sequence[Dim]]) -> list[Sequence[Dim]]:
    by_axis = {normalize_axis(axis, x.rank): pair for axis, pair in zip(axes, pairs, strict=True)}
    return [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
