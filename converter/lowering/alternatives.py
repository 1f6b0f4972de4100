"""Other ways to compute what a target lacks. Each is tried only on a node that it objects to."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps

import numpy as np

from ...runtime.kernels import evaluate
from ...schema import ops
from ...schema.dims import product, static
from ...schema.tensor_types import BOOL, F32, I8, I32
from ..ir.graph import Node, Value
from ..passes.driver import Replacement, Rewriter, Rule, Rules
from ..targets.micro import MAX_CONCATENATED
from ..targets.usage import Usage

ALTERNATIVES = Rules()


def alternative(*op_types: type[ops.Builtin], quantized: bool = False) -> Callable[[Rule], Rule]:
    """Unless `quantized`, the rule is for unquantized nodes alone."""

    def register(rule: Rule) -> Rule:
        @wraps(rule)
        def if_needed(b: Rewriter, node: Node) -> Replacement:
            fits = not b.target.accepts_everything and (quantized or not node.is_quantized)
            return rule(b, node) if fits and b.target.objects_to(Usage.of(node)) else None

        return ALTERNATIVES.on(*op_types)(if_needed)

    return register


def _is_static(node: Node) -> bool:
    return all(value.type.is_static for value in (*node.operands, *node.outputs))


@alternative(ops.Builtin)
def store_known_result(b: Rewriter, node: Node) -> Value | None:
    """Folding spared the file these bytes, but the target cannot compute them."""
    known = len(node.outputs) == 1 and node.output.constant
    return b.constant(known) if known else None


@alternative(ops.Unary, ops.Binary, ops.AlongLastAxis)
def by_definition(b: Rewriter, node: Node) -> Value | None:
    x = node.inputs[0]
    match node.op:
        case ops.Gelu(approximate=False):
            return x * (b.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
        case ops.Gelu():
            return x * b.logistic(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
        case ops.HardSwish():
            return x * b.relu6(x + 3) * (1 / 6)
        case ops.Clamp(interval=(low, high)) if math.isfinite(high):
            return b.minimum(b.maximum(x, low), high)
        case ops.LeakyRelu(alpha=alpha):
            return b.prelu(x, np.full(static(x.shape[-1:]), alpha))
        case ops.Sign():
            return b.cast(x > 0, x.dtype) - b.cast(x < 0, x.dtype)
        case ops.Ceil():
            return -b.floor(-x)
        case ops.Neg():
            return x * -1
        case ops.Abs():
            return b.maximum(x, x * -1)
        case ops.Square():
            return x * x
        case ops.LogicalNot():
            return b.equal(b.cast(x, F32), 0)
        case ops.LogicalOr():
            return b.cast(x, F32) + b.cast(node.inputs[1], F32) > 0
        case ops.Div(activation=activation) if x.dtype == F32 and node.inputs[1].is_stored:
            return b.emit(ops.Mul(activation=activation), x, 1 / node.inputs[1])
        case ops.FloorMod() if x.dtype == I32:
            return x - x // node.inputs[1] * node.inputs[1]
        case ops.FloorDiv() if x.dtype == I32:
            y = node.inputs[1]
            return (truncated := x / y) - b.cast((x - truncated * y) * b.sign(y) < 0, I32)
        case ops.Pow() if (exponent := node.inputs[1].scalar) in range(1, 17):
            return b.reshape(reduce(b.mul, [x] * int(exponent)), node.output.shape)
        case ops.Softmax(beta=beta) if beta != 1:
            return b.softmax(x * beta)
        case ops.LogSoftmax():
            shifted = x - b.reduce_max(x, -1, keep_dims=True)
            return shifted - b.log(b.sum(b.exp(shifted), -1, keep_dims=True))
        case ops.L2Normalization():
            return x * b.rsqrt(b.maximum(b.sum(x * x, -1, keep_dims=True), 1e-12))
    return None


@alternative(ops.Activated)
def unfuse_activation(b: Rewriter, node: Node) -> Value | None:
    op = node.op
    assert isinstance(op, ops.Activated)
    # Releases before 2.13 have TRANSPOSE_CONV, but not its activation.
    if op.activation == "NONE" or not (
        node.output.dtype == I32 or isinstance(op, ops.TransposeConv)
    ):
        return None
    low, high = ops.ACTIVATIONS[op.activation]
    plain = b.emit(replace(op, activation="NONE"), *node.inputs)
    return b.clip(plain, low, high if math.isfinite(high) else None)


@alternative(ops.Add, ops.Mul, quantized=True)
def give_operands_one_rank(b: Rewriter, node: Node) -> Value | None:
    operands = [b.with_rank(x, node.output.rank) for x in node.inputs]
    return b.emit_like(node, node.op, *operands) if operands != node.inputs else None


@alternative(ops.Slice, ops.Padding, ops.StridedSlice, quantized=True)
def add_leading_axis(b: Rewriter, node: Node) -> Value | None:
    x, *others = node.inputs
    if x.rank >= 3:
        return None
    match op := node.op:
        case ops.Slice():
            op = ops.Slice((0, *op.begin), (1, *op.size))
        case ops.Padding():
            op = replace(op, pads=((0, 0), *op.pads))
        case ops.StridedSlice(begin_mask=0, end_mask=0, offset=False) if op.is_plain:
            op = ops.StridedSlice((0, *op.begin), (1, *op.end), (1, *op.strides))
        case _:
            return None
    return b.squeeze(b.emit(op, b.expand_dims(x, 0), *others), 0)


@alternative(ops.BroadcastTo, ops.Tile, quantized=True)
def repeat_by_other_means(b: Rewriter, node: Node) -> Value | None:
    """TILE or BROADCAST_TO, whichever there is, and otherwise concatenation."""
    if not _is_static(node) or 0 in node.output.shape:
        return None
    x, shape = b.with_rank(node.inputs[0], node.output.rank), node.output.shape
    counts = static(size // own for size, own in zip(shape, x.shape, strict=True))
    if b.target.name == "gpu":
        return b.tile(x, counts) if isinstance(node.op, ops.BroadcastTo) else None
    for axis, count in enumerate(counts):
        if b.target.name == "npu":
            x = b.concatenate([x] * count, axis)
        elif isinstance(node.op, ops.Tile):
            outer, inner = product(x.shape[:axis]), product(x.shape[axis:])
            spread = b.broadcast_to(b.reshape(x, (outer, 1, inner)), (outer, count, inner))
            x = b.reshape(spread, x.type.with_dim(axis, shape[axis]).shape)
    return x if x.shape == shape else None


@alternative(ops.Concatenation, quantized=True)
def concatenate_in_groups(b: Rewriter, node: Node) -> Value | None:
    op, parts = node.op, node.inputs
    assert isinstance(op, ops.Concatenation)
    if len(parts) <= MAX_CONCATENATED:
        return None
    starts = range(0, len(parts), MAX_CONCATENATED)
    groups = [b.concatenate(parts[start : start + MAX_CONCATENATED], op.axis) for start in starts]
    return b.emit_like(node, op, *groups)


@alternative(ops.Conv2D)
def convolve_group_by_group(b: Rewriter, node: Node) -> Value | None:
    x, weights, bias = node.inputs
    if (groups := int(x.shape[-1] // weights.shape[-1])) == 1:
        return None
    parts = zip(
        b.split(x, groups, -1), b.split(weights, groups), b.split(bias, groups), strict=True
    )
    return b.concatenate([b.emit(node.op, *operands) for operands in parts], -1)


@alternative(ops.PadV2)
def pad_by_concatenating(b: Rewriter, node: Node) -> Value | None:
    op, (x, fill) = node.op, node.inputs
    assert isinstance(op, ops.PadV2)
    if fill.scalar is None or x.dtype != F32 or not _is_static(node):
        return None
    for axis, pair in enumerate(op.pads):
        before, after = (b.broadcast_to(fill, x.type.with_dim(axis, n).shape) for n in pair)
        x = b.concatenate([before, x, after], axis)
    return x


@alternative(ops.Gather, ops.GatherNd, quantized=True)
def gather_by_one_vector(b: Rewriter, node: Node) -> Value | None:
    op, (x, indices) = node.op, node.inputs
    if isinstance(op, ops.Gather):
        if op.batch_dims or (indices.rank, indices.dtype) == (1, I32):
            return None
        flat = b.reshape(b.cast(indices, I32), (-1,))
        return b.reshape(b.gather(x, flat, op.axis), node.output.shape)
    depth = int(indices.shape[-1])
    columns = b.unstack(b.reshape(b.cast(indices, I32), (-1, depth)), 1)
    strides = (product(x.shape[axis + 1 : depth]) for axis in range(depth))
    flat = reduce(b.add, map(b.mul, columns, strides))
    return b.reshape(b.gather(b.reshape(x, (-1, *x.shape[depth:])), flat), node.output.shape)


@alternative(ops.Reduce)
def reduce_by_other_means(b: Rewriter, node: Node) -> Value | None:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.Reduce)
    if isinstance(op, ops.ReduceAny | ops.ReduceAll):
        extreme = b.reduce_max if isinstance(op, ops.ReduceAny) else b.reduce_min
        return extreme(b.cast(x, F32), op.axes, op.keep_dims) > 0
    if not _is_static(node) or 0 in x.shape:
        return None
    count = int(product(ops.pick(x.shape, op.axes)))
    if isinstance(op, ops.Sum) and x.dtype == F32:
        return b.mean(x, op.axes, op.keep_dims) * count
    combine = {
        ops.Sum: b.add,
        ops.ReduceProd: b.mul,
        ops.ReduceMax: b.maximum,
        ops.ReduceMin: b.minimum,
    }
    if type(op) not in combine:
        return None
    for axis in op.axes:
        while (half := int(x.shape[axis]) // 2) > 0:
            first, second, *odd = b.split(x, [half, half] + [1] * int(x.shape[axis] % 2), axis)
            x = b.concatenate([combine[type(op)](first, second), *odd], axis)
    return b.reshape(x, node.output.shape)


@alternative(ops.OneHot)
def compare_with_positions(b: Rewriter, node: Node) -> Value:
    op, (indices, on, off) = node.op, node.inputs
    assert isinstance(op, ops.OneHot)
    axis = op.axis % node.output.rank
    positions = b.reshape(b.iota(op.depth, indices.dtype), (-1,) + (1,) * (indices.rank - axis))
    return b.select(b.equal(b.expand_dims(indices, axis), positions), on, off)


@alternative(ops.SelectV2)
def select_by_arithmetic(b: Rewriter, node: Node) -> Value | None:
    condition, if_true, if_false = node.inputs
    if node.output.dtype == BOOL:
        return (condition & if_true) | (~condition & if_false)
    if node.output.dtype == I32:
        chosen = b.cast(condition, I32)
        return chosen * if_true + (1 - chosen) * if_false
    return None


@alternative(ops.Cast)
def cast_through_float(b: Rewriter, node: Node) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    return b.cast(b.cast(x, F32), dtype) if {x.dtype, dtype} == {BOOL, I32} else None


@alternative(ops.Unary, quantized=True)
def look_up_in_table(b: Rewriter, node: Node) -> Value | None:
    """A function of int8 has 256 values. Micro casts stored integers, whatever their scale."""
    (x,), given, wanted = node.inputs, node.inputs[0].quantization, node.output.quantization
    if b.target.name != "micro" or x.dtype != I8 or not (given and wanted):
        return None
    (real,) = evaluate(node.op, (np.arange(-128, 128) - given.zero_point).astype(F32) * given.scale)
    steps = np.nan_to_num(real / wanted.scale)
    table = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + wanted.zero_point, -128, 127)
    return b.gather(b.constant(table, I8, wanted), b.emit(ops.Cast(I32), x) + 128)


@alternative(ops.Unary, ops.Binary, ops.Reduce, ops.AlongLastAxis, ops.Tile, quantized=True)
def compute_in_float(b: Rewriter, node: Node) -> Replacement:
    """The last resort for a quantized source, where the device has float kernels."""
    if (
        not node.inputs[0].quantization
        or b.target.name in ("npu", "gpu")
        or b.options.fallback == "none"
    ):
        return None
    return through_float(b, node)


def through_float(b: Rewriter, node: Node) -> list[Value]:
    results = b.emit_all(node.op, [b.dequantize(x) if x.quantization else x for x in node.inputs])
    return [
        b.emit(ops.Quantize(old.dtype), new, quantization=old.quantization)
        if old.quantization
        else new
        for old, new in zip(node.outputs, results, strict=True)
    ]
