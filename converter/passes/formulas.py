"""Reads a piece of graph as a formula, so that operand order, grouping, reshapes and the place
where a constant is applied do not matter to the rules that look for one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...runtime.kernels import evaluate
from ...schema import ops
from ...schema.tensor_types import Array
from ..ir.graph import Node, Value
from ..ir.neutral import Erf, Erfc
from .matching import is_plain, made_by

DIGITS = 1e-6  # exporters round the constants of formulas to float32

_DEPTH = 6
_MOST_TABULATED = 128  # nodes

Polynomial = dict[int, float]  # coefficients by power


def unreshaped(value: Value) -> Value:
    """The first value with the same elements in the same order."""
    while node := made_by(value, ops.Reshape):
        value = node.inputs[0]
    return value


def computed_by(value: Value, *op_types: type[ops.Op]) -> Node | None:
    """Like `made_by`, through reshapes."""
    return made_by(unreshaped(value), *op_types)


def polynomial(value: Value, x: Value) -> Polynomial:
    """Each element of the value as a polynomial in that of `x`; empty if it is none."""
    same_size = value.type.size == x.type.size  # so nothing on the way is broadcast
    return _polynomial(value, unreshaped(x), _DEPTH) if same_size else {}


def _polynomial(value: Value, x: Value, depth: int) -> Polynomial:
    if unreshaped(value) is x:
        return {1: 1.0}
    if value.scalar is not None:
        return {0: value.scalar}
    node = computed_by(value, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Square, ops.Neg)
    if not node or not depth:
        return {}
    operands = [_polynomial(operand, x, depth - 1) for operand in node.inputs]
    match node.op, operands:
        case _ if not all(operands):
            return {}
        case ops.Additive(), [a, b]:
            sign = -1 if isinstance(node.op, ops.Sub) else 1
            return {power: a.get(power, 0) + sign * b.get(power, 0) for power in a | b}
        case ops.Neg(), [a]:
            return _product(a, {0: -1.0})
        case ops.Div(), [a, b]:
            return _product(a, {0: 1 / b[0]}) if set(b) == {0} and b[0] else {}
    return _product(operands[0], operands[-1])


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for m, p in a.items():
        for n, q in b.items():
            result[m + n] = result.get(m + n, 0) + p * q
    return result


def is_polynomial(value: Value, x: Value, expected: Polynomial) -> bool:
    found = polynomial(value, x)
    return set(found) == set(expected) and all(
        math.isclose(found[power], factor, rel_tol=DIGITS) for power, factor in expected.items()
    )


class Affine(NamedTuple):
    """scale * inner + offset, where `inner` is the result of some other kind of node."""

    inner: Value
    scale: float
    offset: float


def affine(value: Value) -> Affine:
    """Peel scalar arithmetic, and reshapes, off a value."""
    found = Affine(unreshaped(value), 1.0, 0.0)
    for _ in range(_DEPTH):
        node = made_by(found.inner, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg)
        others = [x for x in node.inputs if x.scalar is None] if node else []
        if len(others) != 1 or not (line := polynomial(value, others[0])):
            break
        found = Affine(unreshaped(others[0]), line[1], line.get(0, 0))
    return found


def factors(value: Value, depth: int) -> tuple[float, list[Value]]:
    """A product as its scalar part and its other factors, which may have been reshaped since."""
    node = computed_by(value, ops.Mul, ops.Div, ops.Neg) if depth else None
    if node and isinstance(node.op, ops.Mul):
        (p, first), (q, second) = (factors(operand, depth - 1) for operand in node.inputs)
        return p * q, first + second
    if node and (divisor := -1 if isinstance(node.op, ops.Neg) else node.inputs[1].scalar):
        scale, others = factors(node.inputs[0], depth - 1)
        return scale / divisor, others
    return (1.0, [value]) if value.scalar is None else (value.scalar, [])


def terms(value: Value, depth: int) -> list[tuple[int, Value]]:
    """A sum as its terms, each with its sign."""
    if not depth or not (node := made_by(value, ops.Add, ops.Sub)):
        return [(1, value)]
    sign = -1 if isinstance(node.op, ops.Sub) else 1
    first, second = (terms(operand, depth - 1) for operand in node.inputs)
    return first + [(sign * own, term) for own, term in second]


def tabulate(value: Value, x: Value, points: Array) -> Array | None:
    """The value at these points, if it is one function of each element of `x`.

    None also if it tests for equality, since it could then do anything between the points.
    """
    if value.type.size != x.type.size:
        return None
    order, pending, known = list[Node](), [(value, False)], {unreshaped(x): points}
    while pending:
        current, is_ready = pending.pop()
        node = (current := unreshaped(current)).producer
        if is_ready and node:
            order.append(node)
        elif current.scalar is not None:
            known[current] = np.array(current.scalar, current.dtype)
        elif current not in known:
            if not node or not _is_smooth_or_ordered(node) or len(known) > 2 * _MOST_TABULATED:
                return None
            known[current] = points  # until it is computed
            pending += [(current, True), *((operand, False) for operand in node.inputs)]
    with np.errstate(all="ignore"):
        for node in order:
            operands = [known[unreshaped(operand)] for operand in node.inputs]
            known[node.output] = _evaluate(node.op, operands)
    return known[unreshaped(value)]


def _is_smooth_or_ordered(node: Node) -> bool:
    is_elementwise = is_plain(node, ops.Unary, ops.Binary, ops.SelectV2, Erf, Erfc)
    exact = isinstance(node.op, ops.Equal | ops.NotEqual)
    return is_elementwise and not exact and node.output.dtype.kind in "fb"


def _evaluate(op: ops.Op, operands: list[Array]) -> Array:
    if isinstance(op, ops.Builtin):
        return evaluate(op, *operands)[0]
    return np.vectorize(math.erf if isinstance(op, Erf) else math.erfc, [np.float32])(*operands)
