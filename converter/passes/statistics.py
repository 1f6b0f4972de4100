"""Finds means, softmax and normalization in the reductions that exporters expand them to."""

from __future__ import annotations

import math
from itertools import groupby, permutations
from typing import NamedTuple

from ...schema import ops
from ...schema.dims import Dim, Shape, product
from ...schema.tensor_types import F32
from ..ir.graph import Node, Value
from ..ir.neutral import Sizes
from .driver import Rewriter, Rules
from .formulas import DIGITS, affine, computed_by, is_polynomial, terms, unreshaped
from .matching import either_order, is_number, is_plain, made_by

STATISTICS = Rules()

# Alternate runs of reduced and of kept elements, which no reshape changes.
Grouping = tuple[tuple[bool, Dim], ...]


class _Reduction(NamedTuple):
    source: Value
    grouping: Grouping


def _grouping(shape: Shape, axes: tuple[int, ...]) -> Grouping:
    runs = groupby((axis for axis, size in enumerate(shape) if size != 1), axes.__contains__)
    return tuple((reduced, product(shape[axis] for axis in run)) for reduced, run in runs)


def _reduction(value: Value, op_type: type[ops.Reduce]) -> _Reduction | None:
    node = computed_by(value, op_type)
    if not node or not isinstance(node.op, ops.Reduce):
        return None
    return _Reduction(unreshaped(node.inputs[0]), _grouping(node.inputs[0].shape, node.op.axes))


def _broadcast_axes(statistic: Value, x: Value) -> tuple[int, ...] | None:
    """The axes along which it is repeated to meet `x`."""
    sizes = (1,) * (x.rank - statistic.rank) + statistic.shape
    if len(sizes) != x.rank or any(
        own not in (1, n) for own, n in zip(sizes, x.shape, strict=True)
    ):
        return None
    return tuple(axis for axis, size in enumerate(x.shape) if sizes[axis] != size)


def _reduced_axes(statistic: Value, op_type: type[ops.Reduce], x: Value) -> tuple[int, ...] | None:
    """The axes of `x` over which the value is its reduction, shaped to broadcast back."""
    axes = _broadcast_axes(statistic, x)
    is_ours = axes and _reduction(statistic, op_type) == (unreshaped(x), _grouping(x.shape, axes))
    return axes if is_ours else None


@STATISTICS.on(ops.Mul, ops.Div)
def mean(b: Rewriter, node: Node) -> Value | None:
    """A sum over the number of its terms."""
    for total, other in either_order(node if is_plain(node, ops.Binary) else None):
        summed = computed_by(total, ops.Sum)
        if not summed or not isinstance(summed.op, ops.Sum) or total.dtype != F32:
            continue
        x, axes = summed.inputs[0], summed.op.axes
        count = product(x.shape[axis] for axis in axes)
        if isinstance(count, int):
            wanted = 1 / count if count and isinstance(node.op, ops.Mul) else count
            is_count = count > 0 and is_number(other, wanted, DIGITS)
        else:
            cast = computed_by(other, ops.Cast) if isinstance(node.op, ops.Div) else None
            size = cast.inputs[0].op if cast else None
            is_count = isinstance(size, Sizes) and size.values == (count,)
        if is_count:
            return b.reshape(b.mean(x, axes, keep_dims=True), node.output.shape)
    return None


@STATISTICS.on(ops.Div, ops.Mul)
def softmax(b: Rewriter, node: Node) -> Value | None:
    """exp(x) over its sum."""
    for powers, total in either_order(node if is_plain(node, ops.Binary) else None):
        divisor = total if isinstance(node.op, ops.Div) else _inverted(total)
        exp = computed_by(powers, ops.Exp)
        if exp and divisor and len(axes := _reduced_axes(divisor, ops.Sum, powers) or ()) == 1:
            return b.softmax(_unshifted(b, exp.inputs[0], powers.shape, axes), axes[0])
    return None


def _inverted(value: Value) -> Value | None:
    """The x of 1 / x."""
    node = made_by(value, ops.Div)
    is_inverse = node and is_number(node.inputs[0], 1) and value.shape == node.inputs[1].shape
    return node.inputs[1] if node and is_inverse else None


@STATISTICS.on(ops.Sub)
def log_softmax(b: Rewriter, node: Node) -> Value | None:
    """x less the logarithm of the sum of exp(x)."""
    x, logarithm = node.inputs
    log = computed_by(logarithm, ops.Log) if is_plain(node, ops.Sub) else None
    total = _reduction(log.inputs[0], ops.Sum) if log else None
    exp = made_by(total.source, ops.Exp) if total else None
    if not total or not exp or unreshaped(exp.inputs[0]) is not unreshaped(x):
        return None
    axes = _broadcast_axes(logarithm, x) or ()
    if len(axes) != 1 or total.grouping != _grouping(x.shape, axes):
        return None
    return b.log_softmax(_unshifted(b, x, x.shape, axes), axes[0])


def _unshifted(b: Rewriter, value: Value, shape: Shape, axes: tuple[int, ...]) -> Value:
    """The value in that shape, from before its maximum was subtracted: the kernels do that."""
    if shift := computed_by(value, ops.Sub):
        x, peak = shift.inputs
        own = _reduced_axes(peak, ops.ReduceMax, x)
        value = x if own and _grouping(x.shape, own) == _grouping(shape, axes) else value
    return b.reshape(value, shape)


@STATISTICS.on(ops.Add, ops.Sub)
def center_before_scaling(b: Rewriter, node: Node) -> Value | None:
    """x * s - mean * s is (x - mean) * s, with one product less."""
    parts = terms(node.output, depth=2) if is_plain(node, ops.Additive) else []
    if sum(isinstance(term.op, ops.Mul | ops.Neg) for _, term in parts) < 2:
        return None
    for (sign, term), (other_sign, other), *rest in permutations(parts):
        for x, scale in either_order(made_by(term, ops.Mul) if sign == 1 else None):
            flipped, multiple = _signed(other)
            for factor, same in either_order(made_by(multiple, ops.Mul)):
                own_sign, mean = _signed(factor)
                is_subtracted = other_sign * flipped * own_sign < 0
                if same is scale and is_subtracted and _reduced_axes(mean, ops.Mean, x):
                    return sum((y if s > 0 else -y for s, y in rest), (x - mean) * scale)
    return None


def _signed(value: Value) -> tuple[int, Value]:
    negation = made_by(value, ops.Neg)
    return (-1, negation.inputs[0]) if negation else (1, value)


@STATISTICS.on(ops.Div, ops.Mul)
def normalization(b: Rewriter, node: Node) -> Value | None:
    """(x - mean) over the root of (variance + epsilon), where the root may be scaled."""
    for centered, spread in either_order(node if is_plain(node, ops.Binary) else None):
        scaled = made_by(spread, ops.Mul) if isinstance(node.op, ops.Mul) else None
        for root, scale in [(spread, None), *either_order(scaled)]:
            rooted = computed_by(root, ops.Sqrt if isinstance(node.op, ops.Div) else ops.Rsqrt)
            if rooted and (result := _normalized(b, centered, root, rooted.inputs[0])):
                return result * scale if scale else result
    return None


def _normalized(b: Rewriter, centered: Value, root: Value, widened: Value) -> Value | None:
    if not (difference := computed_by(centered, ops.Sub)):
        return None
    x, mean = difference.inputs
    axes, root_axes = _reduced_axes(mean, ops.Mean, x), _broadcast_axes(root, centered)
    if (
        not axes
        or not root_axes
        or _grouping(x.shape, axes) != _grouping(centered.shape, root_axes)
    ):
        return None
    variance, scale, epsilon = affine(widened)
    if scale != 1 or not 0 <= epsilon < math.inf or not _is_variance(variance, centered, x, mean):
        return None
    return b.reshape(b.normalize(x, axes, epsilon), centered.shape)


def _is_variance(value: Value, centered: Value, x: Value, mean: Value) -> bool:
    def averaged(candidate: Value) -> Value | None:
        own, ours = _reduction(candidate, ops.Mean), _reduction(mean, ops.Mean)
        return own.source if own and ours and own.grouping == ours.grouping else None

    if squares := averaged(value):
        whole = made_by(squares, ops.SquaredDifference)
        return set(whole.inputs) == {x, mean} if whole else is_polynomial(squares, centered, {2: 1})
    floor = made_by(value, ops.Relu)  # rounding can make the one-pass form negative
    one_pass = computed_by(floor.inputs[0] if floor else value, ops.Sub)
    if not one_pass or one_pass.output.type.size != mean.type.size:
        return False
    # mean(y²) - mean(y)², where y is x, or is already centered.
    squares, squared = averaged(one_pass.inputs[0]), computed_by(one_pass.inputs[1], ops.Square)
    y = averaged(squared.inputs[0]) if squared else None
    is_ours = y in (unreshaped(x), unreshaped(centered))
    return bool(squares and y and is_ours and is_polynomial(squares, y, {2: 1}))
