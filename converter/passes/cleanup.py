"""Identities that hold at every stage. Each removes a node, or moves a reshape later."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.dims import broadcast, product
from ..ir.graph import Node, Value
from ..ir.neutral import FloatFunction
from .driver import Rewriter, Rules
from .matching import either_order, is_plain, made_by
from .moves import chains_to

CLEANUP = Rules()


@CLEANUP.on(ops.Reshape, ops.Transpose)
def shorten_moves(b: Rewriter, node: Node) -> Value | None:
    """A chain of reshapes and transposes becomes its normal form, if that is cheaper."""
    if node.inputs[0].type.is_per_axis:
        return None
    for source, move, steps in chains_to(node.output):
        if not steps:
            break
        # Steps that others use stay, so they are no saving.
        shared = max((i + 1 for i, step in enumerate(steps[:-1]) if len(step.users) > 1), default=0)
        if move.reorders and not any(isinstance(step.op, ops.Transpose) for step in steps[shared:]):
            continue
        start = len(b.created)
        result = move.build(b, source)
        built = [new.output for new in b.created[start:]]
        if _expense(built) < _expense(steps[shared:]):
            return result
    return None


def _expense(steps: list[Value] | tuple[Value, ...]) -> tuple[int, int, int]:
    ranks = [step.rank for step in steps if isinstance(step.op, ops.Transpose)]
    return len(ranks), max([4, *ranks]), len(steps)


@CLEANUP.on(ops.Unary, ops.Binary, ops.Conversion, FloatFunction)
def sink_reshape(b: Rewriter, node: Node) -> Value | None:
    """An elementwise op can come before the reshape of its operands, next to their producer."""
    if isinstance(node.op, ops.Dequantize):  # a reshape is better off with the narrower type
        return None
    moving = [value for value in node.inputs if not value.constant]
    if not moving or any(value.type.is_per_axis for value in (*node.inputs, node.output)):
        return None
    befores = [x.producer.inputs[0] for x in moving if _is_reshaped_for_elementwise(x)]
    if not befores or any(x.shape != node.output.shape for x in moving):
        return None
    before = befores[0]
    operands = [
        _unreshaped_constant(b, x, node.output, before) if x.constant else _unreshaped(x, before)
        for x in node.inputs
    ]
    if not all(operands) or before.rank > max(4, node.output.rank):
        return None
    return b.reshape(b.emit_like(node, node.op, *operands), node.output.shape)


def _unreshaped(x: Value, before: Value) -> Value | None:
    """The elements of `x` in the shape of `before`, if the graph has them so already."""
    if _is_reshaped_for_elementwise(x) and x.producer:
        found = [x.producer.inputs[0]]
    elif before.shape[:1] + before.shape[2:] == x.shape:  # around a 1-D convolution's residual
        found = [user.output for user in x.users if isinstance(user.op, ops.Reshape)]
    else:
        return None
    return next((value for value in found if value.shape == before.shape), None)


def _is_reshaped_for_elementwise(value: Value) -> bool:
    return isinstance(value.op, ops.Reshape) and all(user.op.elementwise for user in value.users)


def _unreshaped_constant(b: Rewriter, constant: Value, after: Value, before: Value) -> Value | None:
    """The constant that does to `before` what this one does to `after`, its reshape."""
    varying = [
        axis for axis, size in enumerate(constant.shape, after.rank - constant.rank) if size != 1
    ]
    if not varying:
        return b.reshape(constant, ())
    first, end = varying[0], varying[-1] + 1
    outer, size = product(after.shape[:first]), product(after.shape[first:end])
    if size != constant.type.size:
        return None
    for start in range(before.rank):
        for stop in range(start + 1, before.rank + 1):
            if (product(before.shape[:start]), product(before.shape[start:stop])) == (outer, size):
                return b.reshape(constant, before.shape[start:stop] + (1,) * (before.rank - stop))
    return None


@CLEANUP.on(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Logical)
def drop_neutral_operand(b: Rewriter, node: Node) -> Value | None:
    """x + 0, x * 1 and their like are x."""
    neutral = int(isinstance(node.op, ops.Mul | ops.Div | ops.Pow | ops.LogicalAnd))
    for x, other in either_order(node if is_plain(node, ops.Binary) else None):
        if x.type.size == node.output.type.size and _is_all(other, neutral):
            return b.reshape(x, node.output.shape)
    return None


def _is_all(value: Value, number: float) -> bool:
    array = value.array
    return (
        array is not None
        and array.size > 0
        and array.flat[0] == number
        and bool((array == number).all())
    )


@CLEANUP.on(ops.SelectV2)
def decide_select(b: Rewriter, node: Node) -> Value | None:
    """A choice whose condition is the same everywhere is that operand."""
    condition, *choices = node.inputs
    for truth, choice in zip((True, False), choices, strict=True):
        if _is_all(condition, truth):
            return b.broadcast_to(choice, node.output.shape)
    return None


@CLEANUP.on(ops.Binary, ops.SelectV2)
def broadcast_implicitly(b: Rewriter, node: Node) -> Value | None:
    """An op that broadcasts needs no BROADCAST_TO if the other operands give the shape."""
    if isinstance(node.op, ops.Atan2):
        return None
    for position, value in enumerate(node.inputs):
        if isinstance(value.op, ops.BroadcastTo) and not (
            isinstance(node.op, ops.Prelu) and position == 0
        ):
            operands = list(node.inputs)
            operands[position] = value.producer.inputs[0]
            if broadcast(*(operand.shape for operand in operands)) == node.output.shape:
                return b.emit_like(node, node.op, *operands)
    return None


@CLEANUP.on(ops.Unary, ops.Binary, ops.Cast)
def broadcast_later(b: Rewriter, node: Node) -> Value | None:
    """A function of a broadcast tensor and scalars is computed on the fewer elements before it."""
    spread = [
        value for value in node.inputs if value.scalar is None or value.rank > node.output.rank
    ]
    if len(spread) != 1 or not isinstance(spread[0].op, ops.BroadcastTo) or node.is_quantized:
        return None
    operands = [x.producer.inputs[0] if x is spread[0] else x for x in node.inputs]
    return b.broadcast_to(b.emit(node.op, *operands), node.output.shape)


@CLEANUP.on(ops.Cast)
def merge_casts(b: Rewriter, node: Node) -> Value | None:
    """A cast that loses nothing can be skipped on the way to another."""
    (x,) = node.inputs
    if x.type == node.output.type:
        return x
    if (first := made_by(x, ops.Cast)) and np.can_cast(first.inputs[0].dtype, x.dtype, "safe"):
        return b.cast(first.inputs[0], node.output.dtype)
    return None


@CLEANUP.on(ops.LogicalNot, ops.Neg)
def cancel_negations(b: Rewriter, node: Node) -> Value | None:
    inner = made_by(node.inputs[0], type(node.op))
    return inner.inputs[0] if inner and is_plain(node, ops.Unary) else None


@CLEANUP.on(ops.Slice)
def merge_slices(b: Rewriter, node: Node) -> Value | None:
    """A slice of a slice is one slice, and a slice of everything is nothing."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.Slice)
    match x.producer:
        case Node(op=ops.Slice(begin=begin), inputs=[source]):
            return b.slice(source, [m + n for m, n in zip(begin, op.begin, strict=True)], op.size)
        case Node(op=ops.Concatenation(axis=axis, activation="NONE"), inputs=parts):
            start = 0
            for part in parts:
                is_taken = (start, part.shape[axis]) == (op.begin[axis], op.size[axis])
                if is_taken and part.quantization == x.quantization:
                    return b.slice(part, (*op.begin[:axis], 0, *op.begin[axis + 1 :]), op.size)
                start += part.shape[axis]
    return x if op == ops.Slice((0,) * x.rank, x.shape) else None


@CLEANUP.on(ops.Pad)
def merge_pads(b: Rewriter, node: Node) -> Value | None:
    match node, node.inputs[0].producer:
        case Node(op=ops.Pad(pads=outer)), Node(op=ops.Pad(pads=inner), inputs=[x]):
            return b.pad(x, [(a + c, b + d) for (a, b), (c, d) in zip(outer, inner, strict=True)])
    return None


@CLEANUP.on(ops.Gather)
def gather_by_slicing(b: Rewriter, node: Node) -> Value | None:
    """Gathering consecutive, known indices is slicing, which every delegate runs."""
    op, (x, indices) = node.op, node.inputs
    assert isinstance(op, ops.Gather)
    if op.batch_dims or not indices.constant or not indices.constant.size or x.type.is_per_axis:
        return None
    flat, length = indices.array.ravel(), x.shape[op.axis]
    first, inside = int(flat[0]), not isinstance(length, int) or flat[-1] < length
    if first < 0 or not inside or not np.array_equal(flat, np.arange(first, first + flat.size)):
        return None
    return b.reshape(b.narrow(x, op.axis, first, flat.size), node.output.shape)


@CLEANUP.on(ops.ArgExtremum)
def search_before_transposing(b: Rewriter, node: Node) -> Value | None:
    """The search drops an axis, so there is less to transpose after it."""
    match node, node.inputs[0].producer:
        case Node(op=ops.ArgExtremum(axis=axis) as op), Node(
            op=ops.Transpose(perm=perm), inputs=[x]
        ):
            rest = [source - (source > perm[axis]) for source in perm if source != perm[axis]]
            return b.transpose(b.emit(replace(op, axis=perm[axis]), x), rest)
    return None


@CLEANUP.on(ops.Reduce)
def reduce_nothing(b: Rewriter, node: Node) -> Value | None:
    """A reduction over axes of size 1 is a reshape."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.Reduce)
    unchanged = (
        all(x.shape[axis] == 1 for axis in op.axes) and x.quantization == node.output.quantization
    )
    return b.reshape(x, node.output.shape) if unchanged else None
