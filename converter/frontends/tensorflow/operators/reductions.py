"""Reductions, scans, sorting and matrix products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .....schema import ops
from .....schema.dims import product
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32, I32, I64, DType
from ....ir.builder import Builder
from ....ir.composites.einsum import einsum
from ....ir.graph import Value
from ....ir.shaping import normalize_axes
from .indexing import length_for
from .table import known_int, known_ints, tf_op


def _mean(b: Builder, x: Value, axes: list[int], keep_dims: bool) -> Value:
    if x.dtype.kind == "f":
        return b.mean(x, axes, keep_dims)
    count = product(x.shape[axis] for axis in normalize_axes(axes, x.rank))
    return b.cast(b.sum(b.cast(x, I64), axes, keep_dims) / count, x.dtype)


def _norm(b: Builder, x: Value, axes: list[int], keep_dims: bool) -> Value:
    return b.sqrt(b.sum(b.square(x), axes, keep_dims))


def _reduction(reduce: Callable[..., Value]) -> Callable[..., Value]:
    def importer(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return reduce(b, x, known_ints(axes, "the axes"), keep_dims)

    return importer


tf_op("Sum")(_reduction(Builder.sum))
tf_op("Mean")(_reduction(_mean))
tf_op("Prod")(_reduction(Builder.reduce_prod))
tf_op("Max")(_reduction(Builder.reduce_max))
tf_op("Min")(_reduction(Builder.reduce_min))
tf_op("Any")(_reduction(Builder.reduce_any))
tf_op("All")(_reduction(Builder.reduce_all))
tf_op("EuclideanNorm")(_reduction(_norm))
tf_op("Softmax")(lambda b, x: b.softmax(x))
tf_op("LogSoftmax")(lambda b, x: b.log_softmax(x))


@tf_op("ArgMax")
def arg_max(b: Builder, x: Value, axis: Value, *, output_type: DType = I64) -> Value:
    return b.cast(b.arg_max(x, known_int(axis), I64 if output_type == I64 else I32), output_type)


@tf_op("ArgMin")
def arg_min(b: Builder, x: Value, axis: Value, *, output_type: DType = I64) -> Value:
    return b.cast(b.arg_min(x, known_int(axis), I64 if output_type == I64 else I32), output_type)


@tf_op("Cumsum")
def cumsum(
    b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    return b.cumsum(x, known_int(axis), exclusive, reverse)


@tf_op("TopKV2", outputs="values indices")
def top_k(
    b: Builder, x: Value, k: Value, *, sorted: bool = True, index_type: DType = I32
) -> tuple[Value, Value]:
    values, indices = b.top_k(x, b.dims_of(k, least=0)[0])
    return values, b.cast(indices, index_type)


@tf_op("MatMul")
def matmul(
    b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    ops.expect_rank(x.type, 2)
    ops.expect_rank(y.type, 2)
    return batch_matmul(b, x, y, adj_x=transpose_a, adj_y=transpose_b)


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    Tout: DType | None = None,
) -> Value:
    x, y = (b.cast(operand, x.dtype if Tout is None else Tout) for operand in (x, y))
    return b.matmul(b.move_axis(x, -1, -2) if adj_x else x, b.move_axis(y, -1, -2) if adj_y else y)


@tf_op("Einsum")
def contract(b: Builder, *operands: Value, equation: str) -> Value:
    return einsum(b, equation, *operands)


@tf_op("SegmentSum")
def segment_sum(b: Builder, x: Value, ids: Value) -> Value:
    """SEGMENT_SUM refuses ids with gaps."""
    ids = b.cast(ids, I32)
    return b.emit(ops.UnsortedSegmentSum(length_for(b, ids)), x, ids)


def _segment_counts(b: Builder, ids: Value, like: Value) -> Value:
    """How many rows each segment of `like` is made from."""
    ones = b.broadcast_to(b.constant(1, like.dtype), (*ids.shape, *[1] * (like.rank - 1)))
    return b.emit(ops.UnsortedSegmentSum(like.shape[0]), ones, b.cast(ids, I32))


@tf_op("SegmentMean")
def segment_mean(b: Builder, x: Value, ids: Value) -> Value:
    sums = segment_sum(b, x, ids)
    return sums / b.maximum(_segment_counts(b, ids, sums), 1)


def _segment_extreme(op: type[ops.UnsortedSegment]) -> Callable[..., Value]:
    def importer(b: Builder, x: Value, ids: Value) -> Value:
        found = b.emit(op(length_for(b, ids)), x, b.cast(ids, I32))
        return b.select(_segment_counts(b, ids, found) > 0, found, 0)

    return importer


tf_op("SegmentMax")(_segment_extreme(ops.UnsortedSegmentMax))
tf_op("SegmentMin")(_segment_extreme(ops.UnsortedSegmentMin))


def _unsorted_segments(op: type[ops.UnsortedSegment]) -> Callable[..., Value]:
    return lambda b, x, ids, count: b.emit(op(*b.dims_of(count, least=0)), x, b.cast(ids, I32))


tf_op("UnsortedSegmentSum")(_unsorted_segments(ops.UnsortedSegmentSum))
tf_op("UnsortedSegmentProd")(_unsorted_segments(ops.UnsortedSegmentProd))
tf_op("UnsortedSegmentMax")(_unsorted_segments(ops.UnsortedSegmentMax))
tf_op("UnsortedSegmentMin")(_unsorted_segments(ops.UnsortedSegmentMin))


@tf_op("Unique", outputs="y idx")
def unique(b: Builder, x: Value, *, out_idx: DType = I32) -> list[Value]:
    return b.emit_all(ops.Unique(out_idx), [x])


@tf_op("UniqueWithCounts", outputs="y idx count")
def unique_with_counts(b: Builder, x: Value, *, out_idx: DType = I32) -> list[Value]:
    values, positions = unique(b, x, out_idx=out_idx)
    counts = _segment_counts(b, positions, b.iota(values.shape[0]))
    return [values, positions, b.cast(counts, out_idx)]


def _sparse_segments(power: float) -> Callable[..., Value]:
    """Sums of chosen rows, divided by this power of their number."""

    def importer(
        b: Builder, x: Value, indices: Value, ids: Value, *, sparse_gradient: bool = False
    ) -> Value:
        sums = segment_sum(b, b.gather(x, indices), ids)
        if not power:
            return sums
        return sums / b.maximum(_segment_counts(b, ids, sums), 1) ** power

    return importer


tf_op("SparseSegmentSum")(_sparse_segments(0))
tf_op("SparseSegmentSqrtN")(_sparse_segments(0.5))
tf_op("SparseSegmentMean")(_sparse_segments(1))


@tf_op("Cumprod")
def cumulative_product(
    b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Each round multiplies by the products so far, from twice as far back."""
    along = normalize_axis(known_int(axis), x.rank)

    def shifted(y: Value, by: int) -> Value:
        pair = (-by, by) if reverse else (by, -by)
        return b.pad(y, [pair if other == along else (0, 0) for other in range(x.rank)], 1)

    x = shifted(x, 1) if exclusive else x
    for doubling in range(max(int(x.shape[along]) - 1, 0).bit_length()):
        x = x * shifted(x, 2**doubling)
    return x


@tf_op("L2Loss")
def half_sum_of_squares(b: Builder, x: Value) -> Value:
    return b.sum(b.square(x)) / 2


@tf_op("Bucketize")
def bucket(b: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    x, ends = b.cast(x, F32), b.constant(boundaries, F32)
    return b.sum(b.cast(~(b.expand_dims(x, -1) < ends), I32), -1)


def _search_sorted(precedes: Callable[..., Value]) -> Callable[..., Value]:
    def importer(b: Builder, ascending: Value, x: Value, *, out_type: DType = I32) -> Value:
        before = precedes(b, b.expand_dims(ascending, 1), b.expand_dims(x, 2))
        return b.sum(b.cast(before, out_type), 2)

    return importer


tf_op("LowerBound")(_search_sorted(Builder.less))
tf_op("UpperBound")(_search_sorted(Builder.less_equal))
