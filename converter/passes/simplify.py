"""Brings what sources say in many ways into the one form that later rules look for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F32
from ..ir.composites.activations import tanh_softplus
from ..ir.graph import Node, Value
from ..ir.neutral import Normalize, Softplus
from .canonical import CANONICAL
from .cleanup import CLEANUP
from .driver import Rewriter, Rules
from .matching import either_order, is_number, is_plain, made_by, made_only_for
from .moves import common_refinement

SIMPLIFY = Rules(CANONICAL, CLEANUP)


@SIMPLIFY.on(ops.Reduce)
def keep_reduced_axes(b: Rewriter, node: Node) -> Value | None:
    """With its rank kept, a reduction can work in any layout."""
    assert isinstance(node.op, ops.Reduce)
    if node.op.keep_dims:
        return None
    return b.reshape(
        b.emit_like(node, replace(node.op, keep_dims=True), *node.inputs), node.output.shape
    )


@SIMPLIFY.on(Normalize)
def normalize_unmerged_axes(b: Rewriter, node: Node) -> Value | None:
    """Axes that were merged only to be normalized together stay apart, free to be reordered."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, Normalize)
    merging = made_by(x, ops.Reshape) if 0 not in x.shape else None
    pieces = merging and common_refinement(merging.inputs[0].shape, x.shape)
    if not merging or not pieces or all(len(pieces[axis]) == 1 for axis in op.axes):
        return None
    owners = [axis for axis, sizes in enumerate(pieces) for _ in sizes]
    axes = [at for at, owner in enumerate(owners) if owner in op.axes]
    apart = b.reshape(merging.inputs[0], [size for sizes in pieces for size in sizes])
    return b.reshape(b.normalize(apart, axes, op.epsilon), x.shape) if apart.rank <= 5 else None


@SIMPLIFY.on(ops.SelectV2)
def guard_masked_rows(b: Rewriter, node: Node) -> Value | None:
    """PyTorch zeroes attention weights that are NaN. Only rows that the mask shuts wholly are."""
    is_nan, zero, weights = node.inputs
    test, softmax = made_by(is_nan, ops.NotEqual), made_by(weights, ops.Softmax)
    if not (test and softmax and is_number(zero, 0)) or test.inputs != [weights, weights]:
        return None
    (logits,) = softmax.inputs
    if zero.rank > weights.rank or softmax.op != ops.Softmax():
        return None
    if _is_product(logits):
        return weights
    for scores, mask in either_order(made_by(logits, ops.Add)):
        if _is_product(scores) and mask.rank and mask.shape[-1] == logits.shape[-1]:
            if _is_finite_choice(mask):
                return weights
            is_open = b.reduce_max(mask, -1, keep_dims=True) > -np.inf
            return b.softmax(scores + b.select(is_open, mask, 0)) * b.cast(is_open, F32)
    return None


def _is_product(scores: Value) -> bool:
    scaled = made_by(scores, ops.Mul, ops.Div)
    factors = (x for x, factor in either_order(scaled) if factor.scalar)
    return made_by(next(factors, scores), ops.BatchMatMul) is not None


def _is_finite_choice(mask: Value) -> bool:
    choice = made_by(mask, ops.SelectV2)
    return bool(choice) and all(
        x.scalar is not None and np.isfinite(x.scalar) for x in choice.inputs[1:]
    )


@SIMPLIFY.on(ops.ShapeOf)
def track_shape(b: Rewriter, node: Node) -> Value:
    return b.shape(node.inputs[0], node.output.dtype)


@SIMPLIFY.on(ops.BatchMatMul)
def multiply_by_weights(b: Rewriter, node: Node) -> Value | None:
    """A product with one stored matrix is a dense layer."""
    op, (x, weights) = node.op, node.inputs
    assert isinstance(op, ops.BatchMatMul)
    if (
        not weights.is_stored
        or set(weights.shape[:-2]) - {1}
        or node.is_quantized
        or x.dtype != F32
    ):
        return None
    if 0 in weights.shape:
        return None
    matrix = b.reshape(weights, weights.shape[-2:])
    rows = b.move_axis(x, -1, -2) if op.adj_x else x
    dense = b.fully_connected(rows, matrix if op.adj_y else b.transpose(matrix))
    return b.reshape(dense, node.output.shape)


@SIMPLIFY.on(ops.Pow)
def power_by_simpler_ops(b: Rewriter, node: Node) -> Value | None:
    """POW is slow, and no accelerator has it."""
    x, exponent = node.inputs
    if x.dtype != F32 or exponent.rank > x.rank:
        return None
    match exponent.scalar:
        case 2:
            return b.square(x)
        case 3:
            return b.square(x) * x
        case 4:
            return b.square(b.square(x))
        case 0.5:
            return b.sqrt(x)
        case -0.5:
            return b.rsqrt(x)
        case -1:
            return 1 / x
    return None


@SIMPLIFY.on(ops.Mul)
def square(b: Rewriter, node: Node) -> Value | None:
    x, y = node.inputs
    return b.square(x) if x is y and x.dtype == F32 and is_plain(node, ops.Mul) else None


@SIMPLIFY.on(ops.Div)
def multiply_by_reciprocal(b: Rewriter, node: Node) -> Value | None:
    """Dividing by a power of two is multiplying, exactly, and 1 / sqrt is one op."""
    x, divisor = node.inputs
    if x.dtype != F32 or not is_plain(node, ops.Div):
        return None
    if (
        divisor.scalar is not None
        and 2**-100 < abs(divisor.scalar) < 2**100
        and abs(np.frexp(divisor.scalar)[0]) == 0.5
    ):
        return x * (1 / divisor)
    if (root := made_only_for(divisor, ops.Sqrt)) and is_number(x, 1) and x.rank <= divisor.rank:
        return b.rsqrt(root.inputs[0])
    return None


@SIMPLIFY.on(ops.Tanh)
def skip_softplus(b: Rewriter, node: Node) -> Value | None:
    """tanh(softplus(x)), the gate of Mish, needs no logarithm."""
    inner = made_by(node.inputs[0], Softplus)
    return inner and tanh_softplus(b, inner.inputs[0])


@SIMPLIFY.on(ops.Sub)
def add_negated_constant(b: Rewriter, node: Node) -> Value | None:
    x, y = node.inputs
    return x + -y if y.is_stored and y.dtype == F32 and is_plain(node, ops.Sub) else None


@SIMPLIFY.on(ops.Extremum, ops.Clamp)
def merge_bounds(b: Rewriter, node: Node) -> Value | None:
    """Successive scalar bounds are one interval, which may be that of a RELU."""
    if not (bounded := bounds_of(node)):
        return None
    x, low, high = bounded
    if (
        x.producer
        and (inner := bounds_of(x.producer))
        and max(low, inner[1]) <= min(high, inner[2])
    ):
        if inner[1] >= low and inner[2] <= high:
            return x
        if clamp := _clamp_for(max(low, inner[1]), min(high, inner[2])):
            return b.emit(clamp, inner[0])
    clamp = _clamp_for(low, high)
    return b.emit(clamp, x) if clamp and clamp != node.op else None


def bounds_of(node: Node) -> tuple[Value, float, float] | None:
    """The operand and the interval of a float node that only limits values."""
    if not is_plain(node, ops.Extremum, ops.Clamp) or node.output.dtype != F32:
        return None
    if isinstance(node.op, ops.Clamp):
        return node.inputs[0], *node.op.interval
    for x, bound in either_order(node):
        if bound.scalar is not None and bound.rank <= x.rank:
            is_low = isinstance(node.op, ops.Maximum)
            return (x, bound.scalar, np.inf) if is_low else (x, -np.inf, bound.scalar)
    return None


def _clamp_for(low: float, high: float) -> ops.Clamp | None:
    return next((op() for op in ops.Clamp.__subclasses__() if op.interval == (low, high)), None)
