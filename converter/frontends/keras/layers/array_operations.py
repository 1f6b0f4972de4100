"""Op layers that move and select elements: keras.ops classes, and TensorFlow's functions."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.dims import Dim, broadcast, maximum, minimum
from .....schema.ops import normalize_axis
from .....schema.tensor_types import I32
from ....ir.composites import indexing, masks, padding
from ....ir.graph import Value
from ..architecture import flatten, map_leaves
from ..registry import operation
from .operands import dtype_named, promoted, refuse_unless, sizes_in, tensor, tf_operator
from .reshaping import repeat

if TYPE_CHECKING:
    from ..importer import Importer


@operation("GetItem", "tf.__operators__.getitem")
def get_item(b: Importer, x: Any, key: Any = (), slice_spec: Any = None, var: None = None) -> Value:
    def position(entry: Any) -> Any:
        if not isinstance(entry, Value | np.ndarray):
            return entry
        refuse_unless(not entry.shape, "indexing by a tensor of positions is not supported")
        return sizes_in(b, entry)[0]

    index = map_leaves(position, slice_spec if isinstance(key, tuple) else key)
    return b.index(tensor(b, x), tuple(index) if isinstance(index, list) else index)


@operation("Reshape", "tf.reshape")
def reshape(b: Importer, x: Any, newshape: Any = None, shape: Any = None) -> Value:
    return b.reshape(tensor(b, x), sizes_in(b, newshape if shape is None else shape))


@operation("Transpose", "tf.transpose", "tf.compat.v1.transpose", ignores="conjugate")
def transpose(b: Importer, x: Any, axes: Any = None, perm: Any = None) -> Value:
    return b.transpose(tensor(b, x), axes or perm)


@operation("Swapaxes")
def swap_axes(b: Importer, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return b.transpose(x, order)


@operation("Moveaxis")
def move_axes(b: Importer, x: Value, source: Any, destination: Any) -> Value:
    moved = np.moveaxis(np.empty((0, *range(1, x.rank))), source, destination)
    return b.transpose(x, moved.shape)


@operation("Split", "tf.split", ignores="num")
def split(
    b: Importer,
    x: Value,
    indices_or_sections: Any = None,
    num_or_size_splits: Any = None,
    axis: int = 0,
) -> list[Value]:
    if isinstance(count := indices_or_sections or num_or_size_splits, int):
        refuse_unless(count <= 1 << 16, "it has too many results")
        return b.split(x, count, axis)
    if indices_or_sections is None:
        return b.split(x, sizes_in(b, num_or_size_splits), axis)
    leading = (slice(None),) * normalize_axis(axis, x.rank)
    return [x[(*leading, slice(*ends))] for ends in pairwise([0, *indices_or_sections, None])]


@operation("Pad")
def pad(
    b: Importer, x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant"
) -> Value:
    pairs = np.broadcast_to(pad_width, (x.rank, 2)).tolist()
    return padding.pad(b, x, pairs, mode, 0 if constant_values is None else constant_values)


@operation("tf.pad", "tf.compat.v1.pad")
def pad_each_axis(
    b: Importer, x: Value, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0
) -> Value:
    sizes = sizes_in(b, paddings)
    pairs = list(zip(sizes[::2], sizes[1::2], strict=True))
    return padding.pad(b, x, pairs, mode.lower(), constant_values)


@operation("Tile", "tf.tile")
def tile(b: Importer, x: Any, repeats: Any = None, multiples: Any = None) -> Value:
    x, counts = tensor(b, x), sizes_in(b, repeats if multiples is None else multiples)
    rank = max(x.rank, len(counts))
    return b.tile(b.with_rank(x, rank), [1] * (rank - len(counts)) + counts)


@operation("Repeat", "tf.repeat")
def repeat_elements(b: Importer, x: Any, repeats: Any, axis: int | None = None) -> Value:
    x, counts = tensor(b, x), sizes_in(b, repeats)
    x, axis = (b.reshape(x, [-1]), 0) if axis is None else (x, axis)
    if len(counts) == 1:
        return repeat(b, x, counts[0], axis)
    parts = zip(b.split(x, len(counts), axis), counts, strict=True)
    return b.concatenate([repeat(b, part, count, axis) for part, count in parts], axis)


@operation("Roll", "tf.roll")
def roll(b: Importer, x: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return b.reshape(roll(b, b.reshape(x, [-1]), shift, 0), x.shape)
    return tf_operator(b, "Roll", x, *np.broadcast_arrays(np.ravel(shift), np.ravel(axis)))[0]


@operation("Take")
def take(b: Importer, x: Any, indices: Any, axis: int | None = None) -> Value:
    x = tensor(b, x)
    x, axis = (b.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return b.gather(x, b.wrap_indices(tensor(b, indices, I32), x.shape[axis]), axis)


@operation("TakeAlongAxis")
def take_along_axis(b: Importer, x: Any, indices: Any, axis: int | None = None) -> Value:
    x, indices = tensor(b, x), tensor(b, indices, I32)
    if axis is None:
        return take(b, x, b.reshape(indices, [-1]))
    axis = normalize_axis(axis, x.rank)
    common = list(broadcast(*(value.type.with_dim(axis, 1).shape for value in (x, indices))))
    x, indices = (
        b.broadcast_to(value, [*common[:axis], value.shape[axis], *common[axis + 1 :]])
        for value in (x, indices)
    )
    return indexing.gather_elements(b, x, b.wrap_indices(indices, x.shape[axis]), axis)


@operation("tf.gather", "tf.compat.v1.gather", ignores="validate_indices")
def gather(
    b: Importer, x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0
) -> Value:
    axis = batch_dims if axis is None else axis
    return tf_operator(b, "GatherV2", x, indices, axis, batch_dims=batch_dims)[0]


@operation("tf.gather_nd", "tf.compat.v1.gather_nd", ignores="bad_indices_policy")
def gather_nd(b: Importer, x: Any, indices: Any, batch_dims: int = 0) -> Value:
    return indexing.gather_nd(b, tensor(b, x), tensor(b, indices), batch_dims)


@operation("Slice")
def slice_(b: Importer, x: Value, start_indices: Any, shape: Any) -> Value:
    sizes = sizes_in(b, shape)
    axes = zip(sizes_in(b, start_indices), sizes, x.shape, strict=True)
    begin: list[Dim] = [at if n == -1 else maximum(0, minimum(at, end - n)) for at, n, end in axes]
    return b.slice(x, begin, sizes)


@operation("OneHot")
def one_hot(
    b: Importer, x: Value, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Value:
    refuse_unless(not sparse, "TFLite has no sparse results")
    return b.cast(b.one_hot(b.cast(x, I32), num_classes, axis=axis), dtype_named(dtype))


@operation("tf.one_hot")
def one_hot_of_values(
    b: Importer,
    x: Value,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
) -> Value:
    given = [tensor(b, value) for value in (on_value, off_value) if value is not None]
    dtype = dtype_named(dtype, *(value.dtype for value in given[:1]))
    on = tensor(b, 1 if on_value is None else on_value, dtype)
    off = tensor(b, 0 if off_value is None else off_value, dtype)
    return b.one_hot(b.cast(x, I32), sizes_in(b, depth)[0], on, off, -1 if axis is None else axis)


def _filled(b: Importer, shape: Any, value: Any, dtype: Any) -> Value:
    return b.broadcast_to(tensor(b, value, dtype), sizes_in(b, shape))


@operation("ZerosLike", "OnesLike", "tf.zeros_like", "tf.ones_like", ignores="optimize")
def constant_like(b: Importer, x: Value, dtype: Any = None) -> Value:
    return _filled(b, list(x.shape), "ones" in b.kind.lower(), dtype_named(dtype, x.dtype))


@operation("tf.zeros", "tf.ones")
def constant_of_shape(b: Importer, shape: Any, dtype: Any = None) -> Value:
    return _filled(b, shape, b.kind == "tf.ones", dtype_named(dtype))


@operation("tf.range")
def range_(b: Importer, start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Value:
    bounds = promoted(b, *((0, start) if limit is None else (start, limit)), delta)
    return b.range(*(b.cast(bound, dtype_named(dtype, bound.dtype)) for bound in bounds))


@operation("tf.strided_slice")
def strided_slice(
    b: Importer, x: Value, begin: Any, end: Any, strides: Any = None, **masks: int
) -> Value:
    steps = [1] * len(sizes_in(b, begin)) if strides is None else strides
    masks = {key: value for key, value in masks.items() if value is not None}
    return tf_operator(b, "StridedSlice", x, begin, end, steps, **masks)[0]


operation("Concatenate", "tf.concat")(
    lambda b, parts, axis=0: b.concatenate(promoted(b, *parts), axis)
)
operation("Stack", "tf.stack")(lambda b, parts, axis=0: b.stack(promoted(b, *parts), axis))
operation("Unstack", "tf.unstack", ignores="num")(lambda b, x, axis=0: b.unstack(x, axis))
operation("ExpandDims", "tf.expand_dims", "tf.compat.v1.expand_dims")(
    lambda b, x, axis: b.expand_dims(tensor(b, x), flatten(axis))
)
operation("Squeeze", "tf.squeeze", "tf.compat.v1.squeeze")(
    lambda b, x, axis=None: b.squeeze(x, None if axis == [] else axis)
)
operation("Ravel")(lambda b, x: b.reshape(x, [-1]))
operation("Flip", "tf.reverse")(lambda b, x, axis=None: b.reverse(x, axis))
operation("Tril")(lambda b, x, k=0: masks.band_part(b, x, high=k))
operation("Triu")(lambda b, x, k=0: masks.band_part(b, x, low=k))
operation("BroadcastTo", "tf.broadcast_to")(lambda b, x, shape: _filled(b, shape, x, None))
operation("tf.fill")(lambda b, dims, value: _filled(b, dims, value, None))
operation("tf.shape", "tf.compat.v1.shape")(
    lambda b, x, out_type=None: b.shape(x, dtype_named(out_type, I32))
)
operation("tf.size", "tf.compat.v1.size")(
    lambda b, x, out_type=None: b.sizes(x.type.size, dtype_named(out_type, I32))
)
operation("tf.slice")(lambda b, x, begin, size: tf_operator(b, "Slice", x, begin, size))
operation("tf.linalg.band_part")(
    lambda b, x, num_lower, num_upper: tf_operator(b, "MatrixBandPart", x, num_lower, num_upper)
)
operation("tf.ensure_shape", ignores="shape")(lambda b, x: x)
