"""Finds activations in the arithmetic that exporters expand them to."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F32, Array
from ..ir.graph import Node, Value
from ..ir.neutral import Erf, Erfc
from .driver import Rewriter, Rules
from .formulas import DIGITS, Affine, affine, factors, is_polynomial, polynomial, tabulate
from .matching import is_number, is_plain, made_by
from .simplify import SIMPLIFY, bounds_of
from .statistics import STATISTICS

RECOGNIZE = Rules(STATISTICS, SIMPLIFY)


@cache
def _points() -> Array:
    """Close together where activations bend, and in every power of ten that may be squared."""
    sizes = np.concatenate([np.linspace(0, 12, 2000), np.geomspace(1e-18, 1e18, 200)])
    return np.concatenate([-sizes, sizes]).astype(F32)


@cache
def _normal_distribution() -> Array:
    return np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in _points().tolist()])


@RECOGNIZE.on(ops.Extremum)
def drop_infinite_bound(b: Rewriter, node: Node) -> Value | None:
    """JAX starts a maximum from -inf."""
    bounded = bounds_of(node)
    return bounded[0] if bounded and bounded[1:] == (-math.inf, math.inf) else None


@RECOGNIZE.on(ops.Div)
def logistic(b: Rewriter, node: Node) -> Value | None:
    """Dividing by 1 + exp(-x) is multiplying by the logistic function."""
    numerator, divisor = node.inputs
    power, scale, offset = affine(divisor)
    exp = made_by(power, ops.Exp)
    if not exp or not is_plain(node, ops.Div) or (scale, offset) != (1, 1):
        return None
    return numerator * b.reshape(b.logistic(-exp.inputs[0]), divisor.shape)


@RECOGNIZE.on(ops.SelectV2)
def rectifier(b: Rewriter, node: Node) -> Value | None:
    """x where it is positive, and elsewhere 0, a multiple of x, or exp(x) - 1."""
    condition, *choices = node.inputs
    test = made_by(condition, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual)
    if not test or node.output.dtype != F32 or not is_plain(node, ops.SelectV2):
        return None
    is_greater = isinstance(test.op, ops.Greater | ops.GreaterEqual)
    for (x, zero), holds_above in zip(
        (test.inputs, test.inputs[::-1]), (is_greater, not is_greater), strict=True
    ):
        above, below = choices if holds_above else choices[::-1]
        if above is not x or not is_number(zero, 0) or x.shape != node.output.shape:
            continue
        if is_number(below, 0):
            return b.relu(x)
        if set(line := polynomial(below, x)) == {1}:
            return b.leaky_relu(x, line[1])
        points = _points()
        values, elu = (
            tabulate(node.output, x, points),
            np.expm1(points.clip(max=0)) + points.clip(0),
        )
        if values is not None and np.allclose(values, elu, DIGITS, DIGITS / 4):
            return b.elu(x)
    return None


@RECOGNIZE.on(ops.Mul, ops.Div)
def gated_activation(b: Rewriter, node: Node) -> Value | None:
    """x times a gate of x is GELU or hard-swish, for the right gate."""
    if node.output.dtype != F32 or not is_plain(node, ops.Mul, ops.Div):
        return None
    for depth in (1, 2, 3):  # x may itself be a product
        scale, others = factors(node.output, depth)
        for x, gate in (others, others[::-1]) if len(others) == 2 else ():
            if x.type.size == gate.type.size == node.output.type.size:
                function, slope, offset = affine(gate)
                if op := _gate_of(x, Affine(function, scale * slope, scale * offset)):
                    return b.reshape(b.emit(op, x), node.output.shape)
    return None


def _gate_of(x: Value, gate: Affine) -> ops.Unary | None:
    def has(scale: float, offset: float) -> bool:
        pairs = (gate.scale, scale), (gate.offset, offset)
        return all(math.isclose(*pair, rel_tol=DIGITS) for pair in pairs)

    if not (node := gate.inner.producer):
        return None
    if is_plain(node, Erf, Erfc):
        sign, offset = (1, 0.5) if isinstance(node.op, Erf) else (-1, 0)
        is_gelu = has(0.5, offset) and is_polynomial(node.inputs[0], x, {1: sign * 0.5**0.5})
        return ops.Gelu() if is_gelu else None
    if is_plain(node, ops.Tanh):
        root = math.sqrt(2 / math.pi)
        is_gelu = has(0.5, 0.5) and is_polynomial(node.inputs[0], x, {1: root, 3: 0.044715 * root})
        return ops.Gelu(approximate=True) if is_gelu else None
    if (bounded := bounds_of(node)) and bounded[1] == 0 < bounded[2] and has(1 / bounded[2], 0):
        line = {0: bounded[2] / 2, 1: bounded[2] / 6}
        return ops.HardSwish() if is_polynomial(bounded[0], x, line) else None
    # Each library expands erf and erfc into polynomials of its own, so only their values tell.
    if has(0.5, 0.5) or has(0.5, 0):
        values = tabulate(gate.inner, x, _points())
        if values is not None and np.allclose(
            values / 2 + gate.offset, _normal_distribution(), 0, DIGITS / 2
        ):
            return ops.Gelu()
    return None
