"""Removes arithmetic on tensors that are known to be empty, which XNNPACK fails to prepare."""

from __future__ import annotations

import math

import numpy as np

from ...schema import ops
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
