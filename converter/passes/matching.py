"""Small questions that many rules ask of the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...schema import ops
from ...schema.tensor_types import F32, Array
from ..ir.graph import Node, Value


def is_plain(node: Node | None, *op_types: type[ops.Op]) -> bool:
    """A node of these types, with no fused activation, that works on real numbers."""
    if node is None or not isinstance(node.op, op_types):
        return False
    return getattr(node.op, "activation", "NONE") == "NONE" and not node.is_quantized


def made_by(value: Value, *op_types: type[ops.Op]) -> Node | None:
    """The value's producer, if that is plain and of these types."""
    return value.producer if is_plain(value.producer, *op_types) else None


def made_only_for(value: Value, *op_types: type[ops.Op]) -> Node | None:
    """Like `made_by`, where the value has one user, so that merging the two saves a node."""
    return made_by(value, *op_types) if len(value.users) == 1 else None


def either_order(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """A binary node's operands as they are, and swapped if that means the same."""
    if node is not None:
        a, b = node.inputs
        yield a, b
        if isinstance(node.op, ops.Binary) and node.op.commutative:
            yield b, a


def is_number(value: Value, number: float, tolerance: float = 0.0) -> bool:
    scalar = value.scalar
    return scalar is not None and math.isclose(scalar, number, rel_tol=tolerance)


def is_rounded_next(value: Value) -> bool:
    """Then a whole number that comes out one bit too small is wrong by 1."""
    return any(isinstance(user.op, ops.Floor | ops.Ceil | ops.Cast) for user in value.users)


def per_channel(constant: Value, x: Value) -> Array | None:
    """A float constant as a vector over the last axis of `x`, if it varies along no other."""
    if not constant.constant or constant.dtype != F32 or not constant.rank <= x.rank > 0:
        return None
    size = constant.constant.size
    along_last = size == 1 or size == constant.shape[-1] == x.shape[-1]
    return constant.constant.array.reshape(-1) if along_last else None
