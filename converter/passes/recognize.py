"""Finds activations, softmax and normalization in the arithmetic that exporters expand them to.

Products and sums are flattened before they are compared, so operand order and grouping, and
where the constants are applied, do not matter.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...schema import ops
from ...schema.tensor_types import F32
from ..ir.graph import Node, Value
from ..ir.neutral import Erf, Normalize
from .driver import Rewriter, Rules
from .matching import either_order, is_plain, made_by
from .simplify import SIMPLIFY, bounds_of

RECOGNIZE = Rules(SIMPLIFY)

_DIGITS = 1e-6  # exporters round the constants of these formulas to float32
_DEPTH = 6

Polynomial = dict[int, float]  # coefficients by power


def _polynomial(value: Value, x: Value, depth: int = _DEPTH) -> Polynomial | None:
    """The value as a polynomial in `x`."""
    if value is x:
        return {1: 1.0}
    if value.scalar is not None:
        return {0: value.scalar} if value.rank <= x.rank else None
    node = (
        made_by(value, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Square, ops.Neg) if depth else None
    )
    if not node or not (a := _polynomial(node.inputs[0], x, depth - 1)):
        return None
    b = (
        _polynomial(node.inputs[1], x, depth - 1)
        if node.inputs[1:]
        else a
        if isinstance(node.op, ops.Square)
        else {0: -1.0}
    )
    if b and isinstance(node.op, ops.Div):
        b = {0: 1 / b[0]} if set(b) == {0} and b[0] else None
    if not b:
        return None
    if isinstance(node.op, ops.Additive):
        sign = -1 if isinstance(node.op, ops.Sub) else 1
        return {power: a.get(power, 0) + sign * b.get(power, 0) for power in a | b}
    result: Polynomial = {}
    for m, p in a.items():
        for n, q in b.items():
            result[m + n] = result.get(m + n, 0) + p * q
    return result


def _is_polynomial(value: Value, x: Value, expected: Polynomial) -> bool:
    found = _polynomial(value, x) or {}
    return set(found) == set(expected) and all(
        math.isclose(found[power], factor, rel_tol=_DIGITS) for power, factor in expected.items()
    )


class _Gate(NamedTuple):
    """scale * function + offset, where `function` is the result of some other kind of node."""

    function: Value
    scale: float
    offset: float


def _affine(value: Value) -> _Gate:
    """Peel scalar arithmetic off a value."""
    inner = value
    for _ in range(_DEPTH):
        node = made_by(inner, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg)
        others = [x for x in node.inputs if x.scalar is None] if node else []
        if len(others) != 1 or not _polynomial(value, others[0]):
            break
        inner = others[0]
    line = _polynomial(value, inner) or {}
    return _Gate(inner, line.get(1, 0), line.get(0, 0))


def _factors(value: Value, depth: int = 3) -> tuple[float, list[Value]]:
    """A product as its scalar part and its other factors."""
    node = made_by(value, ops.Mul, ops.Div) if depth else None
    if node and isinstance(node.op, ops.Mul):
        (p, first), (q, second) = (_factors(operand, depth - 1) for operand in node.inputs)
        return p * q, first + second
    if node and node.inputs[1].scalar:
        scale, factors = _factors(node.inputs[0], depth - 1)
        return scale / node.inputs[1].scalar, factors
    return (1.0, [value]) if value.scalar is None else (value.scalar, [])


@RECOGNIZE.on(ops.Mul, ops.Div)
def gated_activation(b: Rewriter, node: Node) -> Value | None:
    """x times a gate of x is GELU or hard-swish, for the right gate."""
    if node.output.dtype != F32 or not is_plain(node, ops.Mul, ops.Div):
        return None
    for depth in (1, 2, 3):  # x may itself be a product
        scale, factors = _factors(node.output, depth)
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            if x.shape == node.output.shape and (op := _gate_of(x, _affine(gate), scale)):
                return b.emit(op, x)
    return None


def _gate_of(x: Value, gate: _Gate, factor: float) -> ops.Unary | None:
    def has(scale: float, offset: float) -> bool:
        pairs = (factor * gate.scale, scale), (factor * gate.offset, offset)
        return all(math.isclose(*pair, rel_tol=_DIGITS) for pair in pairs)

    node, root = gate.function.producer, math.sqrt(2 / math.pi)
    if node is None:
        return None
    if is_plain(node, Erf) and has(0.5, 0.5) and _is_polynomial(node.inputs[0], x, {1: 0.5**0.5}):
        return ops.Gelu()
    if (
        is_plain(node, ops.Tanh)
        and has(0.5, 0.5)
        and _is_polynomial(node.inputs[0], x, {1: root, 3: 0.044715 * root})
    ):
        return ops.Gelu(approximate=True)
    if (bounded := bounds_of(node)) and bounded[1] == 0 and has(1 / bounded[2], 0):
        line = {0: bounded[2] / 2, 1: bounded[2] / 6}
        return ops.HardSwish() if _is_polynomial(bounded[0], x, line) else None
    return None


def _reduced(value: Value, op_type: type[ops.Reduce]) -> tuple[Value, tuple[int, ...]] | None:
    """The operand and axes of the reduction that gives `value`, with its rank kept."""
    node = made_by(value, op_type)
    if node and isinstance(node.op, ops.Reduce) and node.op.keep_dims:
        return node.inputs[0], node.op.axes
    return None


def _mean(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """Like `_reduced`, for a mean that may be written as a sum over a count."""
    total, scale, offset = _affine(value)
    if offset or not (found := _reduced(total, ops.Mean) or _reduced(total, ops.Sum)):
        return None
    x, axes = found
    count = math.prod(x.shape[axis] for axis in axes) if isinstance(total.op, ops.Sum) else 1  # pyright: ignore
    return (
        found
        if isinstance(count, int) and math.isclose(scale * count, 1, rel_tol=_DIGITS)
        else None
    )


@RECOGNIZE.on(ops.Div)
def softmax(b: Rewriter, node: Node) -> Value | None:
    """exp(x - max) over its sum."""
    powers, total = node.inputs
    summed, exp = _reduced(total, ops.Sum), made_by(powers, ops.Exp)
    if (
        not (is_plain(node, ops.Div) and exp and summed)
        or summed[0] is not powers
        or len(summed[1]) != 1
    ):
        return None
    shift = made_by(exp.inputs[0], ops.Sub)
    if shift and _reduced(shift.inputs[1], ops.ReduceMax) == (shift.inputs[0], summed[1]):
        return b.softmax(shift.inputs[0], summed[1][0])
    return b.softmax(exp.inputs[0], summed[1][0])


@RECOGNIZE.on(ops.Div, ops.Mul)
def normalization(b: Rewriter, node: Node) -> Value | None:
    """(x - mean) over the root of (variance + epsilon), where the root may be scaled."""
    for centered, spread in either_order(node if is_plain(node, ops.Div, ops.Mul) else None):
        scaled = made_by(spread, ops.Mul) if isinstance(node.op, ops.Mul) else None
        for root, scale in [(spread, None), *either_order(scaled)]:
            rooted = made_by(root, ops.Sqrt if isinstance(node.op, ops.Div) else ops.Rsqrt)
            if rooted and (found := _normalization(centered, rooted.inputs[0])):
                return b.emit(*found) * scale if scale else b.emit(*found)
    return None


def _normalization(centered: Value, widened: Value) -> tuple[Normalize, Value] | None:
    difference = made_by(centered, ops.Sub)
    mean = _mean(difference.inputs[1]) if difference else None
    if not difference or not mean or mean[0] is not difference.inputs[0]:
        return None
    for variance, epsilon in either_order(made_by(widened, ops.Add)):
        if epsilon.scalar is not None and _is_variance(
            variance, centered, difference.inputs[1], *mean
        ):
            return Normalize(mean[1], epsilon.scalar), mean[0]
    return None


def _is_variance(
    value: Value, centered: Value, mean: Value, x: Value, axes: tuple[int, ...]
) -> bool:
    def is_mean_square(candidate: Value, of: Value) -> bool:
        squares = _mean(candidate)
        return squares is not None and squares[1] == axes and _is_polynomial(squares[0], of, {2: 1})

    if is_mean_square(value, centered):
        return True
    floor = made_by(value, ops.Relu)  # rounding can make the one-pass form negative
    one_pass = made_by(floor.inputs[0] if floor else value, ops.Sub)
    return bool(
        one_pass
        and is_mean_square(one_pass.inputs[0], x)
        and _is_polynomial(one_pass.inputs[1], mean, {2: 1})
    )
