"""Keeps empty tensors from the kernels that fail on them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.dims import Dim, at_least, maximum, symbols_in
from ..ir.composites.pooling import lowest
from ..ir.graph import Node, Value
from ..passes.driver import Replacement, Rewriter, Rules

DROP_EMPTY = Rules()


@DROP_EMPTY.on(ops.Builtin)
def store_empty_results(b: Rewriter, node: Node) -> Replacement:
    if node.op.has_effects or not all(0 in y.shape and y.type.is_static for y in node.outputs):
        return None
    return [
        b.constant(np.empty(tuple(map(int, y.shape)), y.dtype), None, y.quantization)
        for y in node.outputs
    ]


@DROP_EMPTY.on(ops.Reduce, ops.BatchMatMul, ops.FullyConnected)
def combine_nothing(b: Rewriter, node: Node) -> Value | None:
    """A result made of no elements is the operation's neutral element."""
    y = node.output
    if not any(0 in x.shape for x in node.operands[:2]) or node.is_quantized:
        return None
    match node.op:
        case ops.ReduceProd() | ops.ReduceAll():
            neutral = 1
        case ops.ReduceMax():
            neutral = lowest(y.dtype)
        case ops.ReduceMin():
            neutral = math.inf if y.dtype.kind == "f" else np.iinfo(y.dtype).max
        case ops.FullyConnected(activation=activation) if node.operands[2:]:
            return b.broadcast_to(b.clip(node.operands[2], *ops.ACTIVATIONS[activation]), y.shape)
        case _:
            neutral = 0
    return b.broadcast_to(b.constant(neutral, y.dtype), y.shape)


@DROP_EMPTY.on(ops.Convolution, ops.TransposeConv, ops.Pool2D, ops.Resize, ops.Transpose)
def keep_one_item(b: Rewriter, node: Node) -> Value | None:
    """A batch that the data decides, such as detected regions, may be empty."""
    op, (x, *others) = node.op, node.inputs
    count = 1
    if isinstance(op, ops.Transpose):  # 2.14 divides by the leading sizes that stay in place
        count = next((axis for axis, source in enumerate(op.perm) if axis != source), x.rank)
    sizes = [
        maximum(size, 1) if axis < count and _depends_on_data(b, size) else size
        for axis, size in enumerate(x.shape)
    ]
    if all(map(at_least, x.shape, sizes)):
        return None
    x = b.pad(x, [(0, new - old) for old, new in zip(x.shape, sizes, strict=True)])
    x = b.reshape(x, sizes)  # provably not empty, so that this rule ends
    if isinstance(op, ops.TransposeConv):
        op = replace(op, shape=(x.shape[0], *op.shape[1:]))
    return b.slice(b.emit_like(node, op, x, *others), [0] * x.rank, node.output.shape)


def _depends_on_data(b: Rewriter, size: Dim) -> bool:
    return any(symbol in b.graph.definitions for symbol in symbols_in([size]))
