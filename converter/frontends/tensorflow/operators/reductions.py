"""Reductions, scans, sorting and matrix products."""

from __future__ import annotations

from collections.abc import Callable

from .....schema import ops
from .....schema.dims import product
from .....schema.tensor_types import I32, I64, DType
from ....ir.builder import Builder
from ....ir.composites.einsum import einsum
from ....ir.graph import Value
from ....ir.shaping import normalize_axes
from .table import known_int, known_ints, tf_op


def _mean(b: Builder, x: Value, axes: list[int], keep_dims: bool) -> Value:
    if x.dtype.kind == "f":
        return b.mean(x, axes, keep_dims)
    return b.sum(x, axes, keep_dims) / product(x.shape[a] for a in normalize_axes(axes, x.rank))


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
    values, indices = b.top_k(x, *b.dims_of(k, least=0))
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
    if ids.array is not None and ids.array.size:
        return b.emit(ops.UnsortedSegmentSum(int(ids.array.max()) + 1), x, b.cast(ids, I32))
    return b.emit(ops.SegmentSum(), x, b.cast(ids, I32))


def _unsorted_segments(op: type[ops.UnsortedSegment]) -> Callable[..., Value]:
    return lambda b, x, ids, count: b.emit(op(*b.dims_of(count, least=0)), x, b.cast(ids, I32))


tf_op("UnsortedSegmentSum")(_unsorted_segments(ops.UnsortedSegmentSum))
tf_op("UnsortedSegmentProd")(_unsorted_segments(ops.UnsortedSegmentProd))
tf_op("UnsortedSegmentMax")(_unsorted_segments(ops.UnsortedSegmentMax))
tf_op("UnsortedSegmentMin")(_unsorted_segments(ops.UnsortedSegmentMin))


@tf_op("Unique", outputs="y idx")
def unique(b: Builder, x: Value, *, out_idx: DType = I32) -> list[Value]:
    return b.emit_all(ops.Unique(out_idx), [x])
