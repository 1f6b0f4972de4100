"""Elementwise functions of several arrays."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.tensor_types import Array
from .registry import KernelError, kernel

_UFUNCS: dict[type[ops.Op], np.ufunc] = {
    ops.Add: np.add, ops.Sub: np.subtract, ops.Mul: np.multiply,
    ops.Maximum: np.maximum, ops.Minimum: np.minimum, ops.Atan2: np.arctan2,
    ops.Equal: np.equal, ops.NotEqual: np.not_equal, ops.Less: np.less,
    ops.LessEqual: np.less_equal, ops.Greater: np.greater, ops.GreaterEqual: np.greater_equal,
    ops.LogicalAnd: np.logical_and, ops.LogicalOr: np.logical_or, ops.BitwiseXor: np.bitwise_xor,
}  # fmt: skip


@kernel(*_UFUNCS)
def ufunc(op: ops.Binary, a: Array, b: Array) -> Array:
    return _UFUNCS[type(op)](a, b)


def _is_integer_division(divisor: Array) -> bool:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise KernelError("an integer is divided by zero")
    return divisor.dtype.kind in "iu"


@kernel(ops.Div)
def divide(op: ops.Op, a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if _is_integer_division(b) else a / b


@kernel(ops.FloorDiv)
def floor_divide(op: ops.FloorDiv, a: Array, b: Array) -> Array:
    if _is_integer_division(b) or b.dtype.kind != "f":
        return a // b
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype)


@kernel(ops.FloorMod)
def floor_mod(op: ops.FloorMod, a: Array, b: Array) -> Array:
    _is_integer_division(b)
    return a % b


@kernel(ops.Pow)
def power(op: ops.Pow, a: Array, b: Array) -> Array:
    if b.dtype.kind == "i" and (b < 0).any():
        raise KernelError("an integer is raised to a negative power")
    if b.size == 1 and b.ndim <= a.ndim and b.item() in (2, 3):  # np.power is 50 times slower
        return a * a if b.item() == 2 else a * a * a
    return np.power(a, b)


@kernel(ops.SquaredDifference)
def squared_difference(op: ops.SquaredDifference, a: Array, b: Array) -> Array:
    difference = a - b
    difference *= difference
    return difference


@kernel(ops.Prelu)
def prelu(op: ops.Prelu, x: Array, slope: Array) -> Array:
    return np.where(x >= 0, x, x * slope)


@kernel(ops.RightShift)
def right_shift(op: ops.RightShift, a: Array, b: Array) -> Array:
    return a >> b.clip(b.dtype.type(0), b.dtype.type(8 * b.itemsize - 1))


@kernel(ops.SelectV2)
def select(op: ops.Op, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@kernel(ops.Select)
def select_rows(op: ops.Select, condition: Array, a: Array, b: Array) -> Array:
    per_row = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
    return np.where(per_row, a, b).reshape(a.shape)


@kernel(ops.AddN)
def add_n(op: ops.AddN, *terms: Array) -> Array:
    return sum(terms[1:], terms[0])
