"""Moves slices toward the inputs, so that what would be thrown away is not computed.

A classifier that reads one token needs its last block for that token alone, and a language model
that returns the last position needs one row of its vocabulary product.
"""

from __future__ import annotations

from typing import NamedTuple

from ...schema import ops
from ...schema.dims import Dim, divide_exactly, product
from ..ir.graph import Node, Value
from .driver import Rewriter, Rules
from .moves import is_move, typical_bytes
from .weights import has_own_weights

SLICE_EARLY = Rules()

_LEAST_SAVED_BYTES = 1 << 14  # below this, one more node costs as much as it saves


class _Cut(NamedTuple):
    axis: int
    start: Dim
    length: Dim

    def of(self, b: Rewriter, x: Value) -> Value:
        return b.narrow(x, *self)


def _cut_made_by(node: Node) -> _Cut | None:
    """What a slice of one axis takes."""
    if not isinstance(op := node.op, ops.Slice) or 0 in op.size:
        return None
    axes = [axis for axis, size in enumerate(node.inputs[0].shape) if size != op.size[axis]]
    return _Cut(axes[0], op.begin[axes[0]], op.size[axes[0]]) if len(axes) == 1 else None


def _cut_before(move: Node, cut: _Cut) -> _Cut | None:
    """The cut of a reshape's or transpose's input that takes the same elements."""
    if isinstance(move.op, ops.Transpose):
        return cut._replace(axis=move.op.perm[cut.axis])
    before, after = move.inputs[0].shape, move.output.shape
    for axis, size in enumerate(before):
        inner = divide_exactly(size, after[cut.axis])
        if inner and product(before[:axis]) == product(after[: cut.axis]):
            return _Cut(axis, cut.start * inner, cut.length * inner)
    return None


def _moved_again(b: Rewriter, move: Node, part: Value, cut: _Cut) -> Value:
    if isinstance(move.op, ops.Transpose):
        return b.emit(move.op, part)
    return b.reshape(part, move.output.type.with_dim(cut.axis, cut.length).shape)


def _operand_axes(node: Node, axis: int) -> list[int | None] | None:
    """If the node treats each index of this axis by itself: that axis of each operand, or None
    for one that does not vary along it."""
    op, result = node.op, node.output
    back = result.rank - axis

    def broadcast_axis(x: Value) -> int | None:
        return x.rank - back if x.rank >= back and x.shape[-back] != 1 else None

    if op.elementwise:
        return list(map(broadcast_axis, node.inputs))
    if isinstance(op, ops.Reduce) and op.keep_dims:
        return [axis]
    is_dense = isinstance(op, ops.FullyConnected) and node.inputs[0].shape[:-1] == result.shape[:-1]
    if (is_dense or isinstance(op, ops.AlongLastAxis)) and back > 1:
        return [axis] + [None] * (len(node.inputs) - 1)
    if isinstance(op, ops.BatchMatMul):
        x, y = node.inputs
        by_back = {1: [None, y.rank - 1 - op.adj_y], 2: [x.rank - 2 + op.adj_x, None]}
        return by_back.get(back, [broadcast_axis(x), broadcast_axis(y)])
    return None


@SLICE_EARLY.on(ops.Slice)
def slice_operands(b: Rewriter, node: Node) -> Value | None:
    """Half or less of a result, used by nothing else, is computed from slices of the operands."""
    (whole,), cut = node.inputs, _cut_made_by(node)
    producer = whole.producer
    if not cut or not producer or len(whole.users) > 1 or len(producer.outputs) > 1:
        return None
    kept, size = typical_bytes(node.output), typical_bytes(whole)
    largest = max(map(typical_bytes, producer.operands), default=0)
    is_small = max(size, largest) < 2 * _LEAST_SAVED_BYTES and 8 * kept > size
    if (
        2 * kept > size
        or is_small
        or any(x.type.is_per_axis for x in (whole, *producer.operands[:1]))
    ):
        return None
    b.origin = producer.origin
    if is_move(producer.op):
        earlier = _cut_before(producer, cut)
        return earlier and _moved_again(b, producer, earlier.of(b, producer.inputs[0]), cut)
    if not (axes := _operand_axes(producer, cut.axis)):
        return None
    operands = []
    for x, axis in zip(producer.inputs, axes, strict=True):
        # A symbolic size that is not the result's may turn out to be 1.
        if axis is not None and (x.shape[axis] != whole.shape[cut.axis] or x.type.is_per_axis):
            return None
        operands.append(x if axis is None else cut._replace(axis=axis).of(b, x))
    return b.emit_like(producer, producer.op, *operands)


@SLICE_EARLY.on(ops.Slice)
def split_layer(b: Rewriter, node: Node) -> list[Value] | None:
    """A layer whose channels are only ever taken in parts is one layer per part.

    That spares the copies, lets a factor on one part go into its weights, and in int8 gives
    queries, keys and values their own scales.
    """
    (whole,) = node.inputs
    # Asked first, since a long sequence may be taken apart by thousands of slices.
    if not (own := _cut_made_by(node)) or not _from_own_layer(b, whole, own):
        return None
    parts = {user: cut for user in whole.users if (cut := _cut_made_by(user))}
    if len(parts) < len(whole.users) or len({cut.axis for cut in parts.values()}) > 1:
        return None
    taken = divide_exactly(whole.shape[own.axis], sum(cut.length for cut in parts.values()))
    if not taken or typical_bytes(whole) < _LEAST_SAVED_BYTES:
        return None
    results = {user: _from_own_layer(b, whole, cut) for user, cut in parts.items()}
    if not all(results.values()):
        return None
    # The parts must change together: the first alone would leave the weights stored twice.
    for user, result in results.items():
        if user is not node and result:
            b.replace_node(user, [result])
    return [result] if (result := results[node]) else None


def _from_own_layer(b: Rewriter, value: Value, cut: _Cut) -> Value | None:
    path: list[tuple[Node, _Cut]] = []
    while (move := value.producer) and is_move(move.op):
        path.insert(0, (move, cut))
        if len((value := move.inputs[0]).users) > 1 or not (earlier := _cut_before(move, cut)):
            return None
        cut = earlier
    layer = value.producer
    if not layer or not has_own_weights(layer) or cut.axis != value.rank - 1:
        return None
    x, weights, *bias = layer.operands
    if (
        not isinstance(layer.op, ops.FullyConnected | ops.Conv2D)
        or weights.shape[-1] != x.shape[-1]
    ):
        return None
    if not isinstance(cut.start, int) or not isinstance(cut.length, int):
        return None
    with b.at(layer.origin):
        rows = [cut._replace(axis=0).of(b, constant) for constant in (weights, *bias)]
        part = b.emit(layer.op, x, *rows, *[None] * (len(layer.inputs) - len(layer.operands)))
    for move, later in path:
        part = _moved_again(b, move, part, later)
    return part
