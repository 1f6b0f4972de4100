"""Computes, exactly, on element types that an operator's kernel does not take."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.dims import broadcast
from ...schema.errors import Unsupported
from ...schema.tensor_types import BOOL, F32, I16, I32, I64, U16, U32, U64, DType
from ..ir.graph import Node, Value
from ..passes.driver import Replacement, Rewriter, Rules

LIMIT_DTYPES = Rules()


def lacks_kernel(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Builtin) or op.dtypes is None or node.inputs[0].quantization:
        return False
    return node.inputs[0].dtype not in op.dtypes


@LIMIT_DTYPES.on(ops.Builtin)
def compute_in_wider_type(b: Rewriter, node: Node) -> Replacement:
    """Casting back wraps around just as the narrow arithmetic would have."""
    if not lacks_kernel(node) or not isinstance(node.op, ops.Builtin):
        return None
    narrow = node.inputs[0].dtype
    holds = (
        wide for wide in (I32, I64) if wide in (node.op.dtypes or ()) and np.can_cast(narrow, wide)
    )
    only_selects = node.op.scaling is ops.Scaling.SAME and not isinstance(
        node.op, ops.AveragePool2D | ops.ResizeBilinear
    )
    wide = next(holds, F32 if only_selects and np.can_cast(narrow, F32) else None)
    if wide is None or narrow.kind not in "iub":
        return None
    return _computed_as(b, node, narrow, wide)


def _computed_as(b: Rewriter, node: Node, dtype: DType, other: DType) -> list[Value]:
    inputs = [b.cast(x, other) if x.dtype == dtype else x for x in node.inputs]
    results = b.emit_all(node.op, inputs)
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


@LIMIT_DTYPES.on(ops.Unary, ops.Binary)
def integer_identity(b: Rewriter, node: Node) -> Value | None:
    if not lacks_kernel(node) or node.inputs[0].dtype.kind not in "iu":
        return None
    x = node.inputs[0]
    if x.dtype == U32:
        return _computed_as(b, node, U32, I64)[0]
    match node.op:
        case ops.Floor() | ops.Ceil() | ops.Round():
            return x
        case ops.Clamp(interval=(low, high)):
            return b.clip(x, max(low, np.iinfo(x.dtype).min), high if np.isfinite(high) else None)
        case ops.Abs():
            return b.maximum(x, -x)
        case ops.Sign():
            return b.clip(x, -1, 1)
        case ops.Square():
            return x * x
        case ops.SquaredDifference():
            return b.square(x - node.inputs[1])
        case ops.Pow():
            return _power(b, *node.inputs)
        case ops.FloorDiv():
            return _floor_divide(b, *node.inputs)
        case ops.Div(activation="NONE"):
            y = node.inputs[1]
            return _floor_divide(b, b.abs(x), b.abs(y)) * b.sign(x) * b.sign(y)
    return None


def _power(b: Rewriter, base: Value, exponent: Value) -> Value:
    """By squaring. Past an exponent of 63 only the powers of -1, 0 and 1 fit in 64 bits."""
    known = exponent.scalar
    steps = b.minimum(abs(exponent), exponent % 2 + 62)
    result = b.broadcast_to(b.constant(1, base.dtype), broadcast(base.shape, exponent.shape))
    factor = base
    for bit in range(6 if known is None else min(abs(known), 63).bit_length()):
        result = b.select(b.cast(steps, I32) // 2**bit % 2 > 0, result * factor, result)
        factor = factor * factor
    return result if (known or -1) > 0 else b.select((exponent < 0) & (abs(base) > 1), 0, result)


def _floor_divide(b: Rewriter, x: Value, y: Value) -> Value:
    """int64 has a remainder and no division. Each float32 estimate gains 22 bits."""
    multiple, divisor = x - x % y, b.cast(y, F32)

    def estimate(rest: Value) -> Value:
        return b.cast(b.floor(b.cast(rest, F32) / divisor + 0.5), x.dtype)

    quotient = estimate(multiple)
    for _ in range(2):
        quotient = quotient + estimate(multiple - quotient * y)
    return quotient


@LIMIT_DTYPES.on(ops.BatchMatMul)
def multiply_integer_matrices(b: Rewriter, node: Node) -> Value | None:
    op, (x, y) = node.op, node.inputs
    if not lacks_kernel(node) or not isinstance(op, ops.BatchMatMul) or x.dtype.kind not in "iu":
        return None
    rows = b.move_axis(x, -1, -2) if op.adj_x else x
    columns = y if op.adj_y else b.move_axis(y, -1, -2)
    return b.sum(b.expand_dims(rows, -2) * b.expand_dims(columns, -3), -1)


@LIMIT_DTYPES.on(ops.Range)
def count_in_int32(b: Rewriter, node: Node) -> Value | None:
    """An int64 range is its start plus multiples of its step."""
    start, limit, delta = node.inputs
    if not lacks_kernel(node) or start.dtype != I64:
        return None
    end = limit if start.scalar == 0 else limit - start
    count = end if delta.scalar == 1 else -(-end // delta)
    bounds = b.constant(0), b.cast(b.maximum(count, 0), I32), b.constant(1)
    steps = b.cast(b.emit(node.op, *bounds), I64)
    steps = steps if delta.scalar == 1 else steps * delta
    return steps if start.scalar == 0 else steps + start


@LIMIT_DTYPES.on(ops.ArgExtremum)
def search_wide_integers(b: Rewriter, node: Node) -> Value | None:
    op, (x,) = node.op, node.inputs
    if not lacks_kernel(node) or not isinstance(op, ops.ArgExtremum) or x.dtype.kind not in "iu":
        return None
    extremum = b.reduce_max if isinstance(op, ops.ArgMax) else b.reduce_min
    return b.arg_max(b.equal(x, extremum(x, op.axis, keep_dims=True)), op.axis, op.dtype)


# The types, beyond uint16 and uint32, that some supported runtime does not move.
_NOT_MOVED = {ops.Padding: [BOOL], ops.GatherNd: [BOOL], ops.Tile: [I16], ops.OneHot: [I16]}


@LIMIT_DTYPES.on(ops.Movement, ops.Gather, ops.GatherNd, ops.SelectV2, ops.OneHot)
def move_as_int32(b: Rewriter, node: Node) -> Replacement:
    dtype = node.outputs[0].dtype
    if isinstance(node.op, ops.Reshape) or node.is_quantized:
        return None
    listed = (dtype in dtypes for op, dtypes in _NOT_MOVED.items() if isinstance(node.op, op))
    return _computed_as(b, node, dtype, I32) if dtype in (U16, U32) or any(listed) else None


@LIMIT_DTYPES.on(ops.Builtin)
def refuse_uint64(b: Rewriter, node: Node) -> None:
    """Not even CAST takes it."""
    only_passes_on = isinstance(node.op, ops.Reshape | ops.Bitcast | ops.ControlFlow | ops.ShapeOf)
    if not only_passes_on and any(x.dtype == U64 for x in (*node.operands, *node.outputs)):
        raise Unsupported(
            f"TFLite's {node.op.name} does not take uint64", hint="use int64 in the source model"
        )
