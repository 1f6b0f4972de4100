"""Merges axes, or splits an operator in steps, until no kernel meets a rank it cannot take."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from ...schema import ops
from ...schema.dims import Shape, product
from ..ir.graph import Node, Value
from ..passes.driver import Replacement, Rewriter, Rules
from ..passes.moves import Move

LIMIT_RANKS = Rules()


def _limit_passed(b: Rewriter, node: Node) -> int | None:
    """The target's highest rank for the node, if the node is above it."""
    limit = b.target.max_rank(node.op)
    rank = max(value.rank for value in (*node.operands, *node.outputs))
    return limit if limit is not None and rank > limit else None


def axis_runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """The axes, grouped where neighbours are of one kind. An axis of kind None joins any."""
    filled, kind = [], next((kind for kind in kinds if kind is not None), None)
    for own in kinds:
        filled.append(kind := kind if own is None else own)
    return [list(axes) for _, axes in groupby(range(len(kinds)), filled.__getitem__)]


def merged_shape(shape: Shape, runs: Sequence[Sequence[int]]) -> Shape:
    return tuple(product(ops.pick(shape, run)) for run in runs)


def _merge_for_broadcast(
    b: Rewriter, operands: Sequence[Value], shape: Shape, limit: int, kept: int = 0
) -> list[Value]:
    """The operands, with all axes but the last `kept` merged into as few as `limit` allows."""
    operands = [b.with_rank(x, len(shape)) for x in operands]
    count = len(shape) - kept
    while True:
        kinds = [
            None
            if shape[axis] == 1
            else tuple(_role(x.shape[axis], shape[axis], axis) for x in operands)
            for axis in range(count)
        ]
        if len(runs := axis_runs(kinds)) + kept <= limit:
            return [b.reshape(x, merged_shape(x.shape, runs) + x.shape[count:]) for x in operands]
        # Broadcasting the first two groups of axes outright makes them one.
        end = runs[1][-1] + 1
        operands = [
            x if set(x.shape[:end]) == {1} else b.broadcast_to(x, shape[:end] + x.shape[end:])
            for x in operands
        ]


def _role(size: object, result: object, axis: int) -> Hashable:
    # A symbolic size that is not the result's may or may not be 1, so its axis joins no other.
    return "whole" if size == result else "one" if size == 1 else axis


@LIMIT_RANKS.on(ops.Binary, ops.SelectV2, ops.BatchMatMul)
def merge_broadcast_axes(b: Rewriter, node: Node) -> Value | None:
    if not (limit := _limit_passed(b, node)):
        return None
    kept = 2 * isinstance(node.op, ops.BatchMatMul)
    operands = _merge_for_broadcast(b, node.inputs, node.output.shape, limit, kept)
    return b.reshape(b.emit_like(node, node.op, *operands), node.output.shape)


@LIMIT_RANKS.on(ops.Transpose)
def split_transpose(b: Rewriter, node: Node) -> Value | None:
    """Above rank 4 a transpose is written at its least rank, in steps if that is too high."""
    (x,), shape = node.inputs, node.output.shape
    limit = b.target.max_rank(node.op) or x.rank
    if x.rank <= 4 or x.type.is_per_axis:
        return None
    if 0 in shape:
        return b.reshape(x, shape)
    move = Move.identity(x.shape).then(node.op)
    if move is None or len(move.order) == x.rank <= limit:
        return None
    if len(move.order) <= limit:
        return move.build(b, x, min(limit, 4))
    # Bring the factors to their places one at a time: each step has rank 4.
    present = list(range(len(move.order)))
    for place, factor in enumerate(move.order):
        if (at := present.index(factor)) != place:
            sizes = ops.pick(move.factors, present)
            parts = sizes[:place], sizes[place:at], sizes[at : at + 1], sizes[at + 1 :]
            x = b.transpose(b.reshape(x, [product(part) for part in parts]), (0, 2, 1, 3))
            present.insert(place, present.pop(at))
    return b.reshape(x, shape)


@LIMIT_RANKS.on(ops.Slice, ops.StridedSlice, ops.Padding, ops.ReverseV2, ops.BroadcastTo, ops.Tile)
def move_axis_by_axis(b: Rewriter, node: Node) -> Value | None:
    """These ops treat each axis by itself, and one axis can be done at rank 3."""
    if not _limit_passed(b, node):
        return None
    x, *others = node.inputs
    x = b.with_rank(x, node.output.rank)
    for axis, size in enumerate(node.output.shape):
        view = _around(b, x, axis)
        if op := _on_middle_axis(node.op, axis, view.shape):
            moved = b.emit(op, view, *others)
            x = b.reshape(moved, x.type.with_dim(axis, size).shape)
    return x


def _on_middle_axis(op: ops.Op, axis: int, view: Shape) -> ops.Op | None:
    """What the op does to one axis, for a tensor whose other axes are merged; None if nothing."""
    outer, length, inner = view
    match op:
        case ops.Slice() if op.size[axis] != length:
            return ops.Slice((0, op.begin[axis], 0), (outer, op.size[axis], inner))
        case ops.StridedSlice() if (part := op.index()[axis]) != slice(0, length, 1):
            return ops.StridedSlice(
                (0, part.start, 0), (outer, part.stop, inner), (1, part.step, 1)
            )
        case ops.Padding() if op.pads[axis] != (0, 0):
            return replace(op, pads=((0, 0), op.pads[axis], (0, 0)))
        case ops.ReverseV2() if axis in op.axes:
            return ops.ReverseV2((1,))
        case ops.BroadcastTo() if op.shape[axis] != length:
            return ops.BroadcastTo((outer, op.shape[axis], inner))
        case ops.Tile() if op.multiples[axis] != 1:
            return ops.Tile((1, op.multiples[axis], 1))
    return None


@LIMIT_RANKS.on(ops.Unary, ops.Conversion, ops.AlongLastAxis, ops.FullyConnected)
def merge_leading_axes(b: Rewriter, node: Node) -> Replacement:
    """These ops tell apart the last axis at most."""
    x, *others = node.inputs
    if not _limit_passed(b, node) or x.type.is_per_axis:
        return None
    rows = b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    results = b.emit_all(node.op, [rows, *others], [y.quantization for y in node.outputs])
    return [b.reshape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)]


def _around(b: Rewriter, x: Value, axis: int) -> Value:
    """The tensor at rank 3, with that axis in the middle."""
    return b.reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))


@LIMIT_RANKS.on(ops.Concatenation, ops.Cumsum, ops.ArgExtremum, ops.Gather)
def merge_around_axis(b: Rewriter, node: Node) -> Value | None:
    op = node.op
    assert isinstance(op, ops.Concatenation | ops.Cumsum | ops.ArgExtremum | ops.Gather)
    if not _limit_passed(b, node) or (isinstance(op, ops.Gather) and op.batch_dims):
        return None
    if isinstance(op, ops.Gather):
        operands = [_around(b, node.inputs[0], op.axis), b.reshape(node.inputs[1], (-1,))]
    else:
        operands = [_around(b, x, op.axis) for x in node.inputs]
    return b.reshape(b.emit_like(node, replace(op, axis=1), *operands), node.output.shape)


@LIMIT_RANKS.on(ops.Reduce)
def reduce_run_by_run(b: Rewriter, node: Node) -> Value | None:
    """Neighbouring axes are reduced as one, and runs of them one after another if need be."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.Reduce)
    if not (limit := _limit_passed(b, node)):
        return None
    runs = axis_runs([axis in op.axes for axis in range(x.rank)])
    x = b.reshape(x, merged_shape(x.shape, runs))
    axes = tuple(at for at, run in enumerate(runs) if run[0] in op.axes)
    if len(runs) <= limit:
        return b.reshape(b.emit_like(node, type(op)(axes, True), x), node.output.shape)
    for axis in axes:
        reduced = b.emit_like(node, type(op)((1,), True), _around(b, x, axis))
        x = b.reshape(reduced, x.type.with_dim(axis, 1).shape)
    return b.reshape(x, node.output.shape)
