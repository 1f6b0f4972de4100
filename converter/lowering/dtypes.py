"""Computes, exactly, on element types that an operator's kernel does not take."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.tensor_types import BOOL, F32, I32, I64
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
    results = b.emit_all(
        node.op, [b.cast(x, wide) if x.dtype == narrow else x for x in node.inputs]
    )
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


@LIMIT_DTYPES.on(ops.Unary, ops.Binary)
def integer_identity(b: Rewriter, node: Node) -> Value | None:
    if not lacks_kernel(node) or node.inputs[0].dtype.kind not in "iu":
        return None
    x = node.inputs[0]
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
        case ops.FloorDiv():
            return _floor_divide(b, *node.inputs)
        case ops.Div(activation="NONE"):
            y = node.inputs[1]
            return _floor_divide(b, b.abs(x), b.abs(y)) * b.sign(x) * b.sign(y)
    return None


def _floor_divide(b: Rewriter, x: Value, y: Value) -> Value:
    """int64 has a remainder and no division. Each float32 estimate gains 22 bits."""
    multiple, divisor = x - x % y, b.cast(y, F32)

    def estimate(rest: Value) -> Value:
        return b.cast(b.floor(b.cast(rest, F32) / divisor + 0.5), x.dtype)

    quotient = estimate(multiple)
    for _ in range(2):
        quotient = quotient + estimate(multiple - quotient * y)
    return quotient


@LIMIT_DTYPES.on(ops.Pad, ops.PadV2, ops.MirrorPad, ops.GatherNd)
def move_bools_as_integers(b: Rewriter, node: Node) -> Value | None:
    """Only recent runtimes do these on bool."""
    if node.output.dtype != BOOL:
        return None
    return b.cast(
        b.emit(node.op, *(b.cast(x, I32) if x.dtype == BOOL else x for x in node.inputs)), BOOL
    )
