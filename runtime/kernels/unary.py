"""Elementwise functions of one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported
from ...schema.tensor_types import F32, F64, Array
from .registry import clamp, kernel

BLOCK = 1 << 15  # elements; a few arrays of this size stay in the cache between passes

# erf(x) = tanh(x * polynomial(x^2)): a minimax fit on [0, 4], with relative error below 1e-7.
_ERF_POLYNOMIAL = (
    1.12837927, 0.102769055, -1.9182719e-4, -6.19789343e-4, 8.7639782e-5, -5.66901399e-6,
    1.41892922e-7,
)  # fmt: skip
_NORMAL_POLYNOMIAL = tuple(c / 2 ** (k + 0.5) for k, c in enumerate(_ERF_POLYNOMIAL))
_TANH_GELU_POLYNOMIAL = math.sqrt(2 / math.pi), math.sqrt(2 / math.pi) * 0.044715

_UFUNCS: dict[type[ops.Op], np.ufunc] = {
    ops.Abs: np.absolute, ops.Neg: np.negative, ops.Sign: np.sign, ops.Square: np.square,
    ops.Sqrt: np.sqrt, ops.Exp: np.exp, ops.Log: np.log, ops.Sin: np.sin, ops.Cos: np.cos,
    ops.Tanh: np.tanh, ops.Floor: np.floor, ops.Ceil: np.ceil, ops.Round: np.rint,
    ops.LogicalNot: np.logical_not,
}  # fmt: skip


@kernel(*_UFUNCS)
def ufunc(op: ops.Unary, x: Array) -> Array:
    if x.dtype.kind != "f" and isinstance(op, ops.Floor | ops.Ceil | ops.Round):
        return x
    return np.asarray(_UFUNCS[type(op)](x), x.dtype)


def in_blocks(function: Callable[[Array, Array], object], x: Array, row_length: int = 1) -> Array:
    """Apply `function(rows, out)`, which makes several passes, a cache-sized block at a time."""
    if not x.size:
        return x
    rows, count = x.reshape(-1, row_length), max(BLOCK // row_length, 1)
    result = np.empty(rows.shape, x.dtype)
    for start in range(0, len(rows), count):
        function(rows[start : start + count], result[start : start + count])
    return result.reshape(x.shape)


def _odd_polynomial(coefficients: Sequence[float], x: Array, out: Array) -> Array:
    square = x * x
    np.multiply(square, coefficients[-1], out=out)
    for coefficient in coefficients[-2:0:-1]:
        out += coefficient
        out *= square
    out += coefficients[0]
    out *= x
    return out


def erf(x: Array) -> Array:
    """The error function, to the precision of the array's type."""
    if x.dtype == F64:
        return np.vectorize(math.erf, otypes=[F64])(x)

    def block(x: Array, out: Array) -> None:
        np.tanh(_odd_polynomial(_ERF_POLYNOMIAL, x.clip(-4.5, 4.5), out), out=out)

    return in_blocks(block, x.astype(F32, copy=False)).astype(x.dtype, copy=False)


@kernel(ops.Gelu)
def gelu(op: ops.Gelu, x: Array) -> Array:
    if x.dtype == F64 and not op.approximate:
        return x * (0.5 + 0.5 * erf(np.asarray(x / math.sqrt(2))))
    # (1 + tanh(p)) / 2 = 1 / (1 + exp(-2p)), which keeps its precision in the negative tail.
    polynomial = [-2 * c for c in (_TANH_GELU_POLYNOMIAL if op.approximate else _NORMAL_POLYNOMIAL)]

    def block(x: Array, out: Array) -> None:
        np.exp(_odd_polynomial(polynomial, x, out), out=out)
        out += 1
        np.divide(x, out, out=out)

    wide = x.astype(np.promote_types(x.dtype, F32), copy=False)
    return in_blocks(block, wide).astype(x.dtype, copy=False)


@kernel(ops.Logistic)
def logistic(op: ops.Op, x: Array) -> Array:
    def block(x: Array, out: Array) -> None:
        np.exp(np.negative(x, out=out), out=out)
        out += 1
        np.divide(1, out, out=out)

    return in_blocks(block, x)


@kernel(ops.HardSwish)
def hard_swish(op: ops.HardSwish, x: Array) -> Array:
    def block(x: Array, out: Array) -> None:
        clamp(np.add(x, 3, out=out), 0, 6, out=out)
        out *= x
        out /= 6

    return in_blocks(block, x)


@kernel(ops.Clamp)
def relu(op: ops.Clamp, x: Array) -> Array:
    return clamp(x, *op.interval)


@kernel(ops.Elu)
def elu(op: ops.Elu, x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


@kernel(ops.LeakyRelu)
def leaky_relu(op: ops.LeakyRelu, x: Array) -> Array:
    scaled = x * x.dtype.type(op.alpha)
    return np.maximum(x, scaled) if 0 < op.alpha <= 1 else np.where(x > 0, x, scaled)


@kernel(ops.Rsqrt)
def rsqrt(op: ops.Rsqrt, x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


@kernel(ops.Cast)
def cast(op: ops.Cast, x: Array) -> Array:
    if x.dtype.kind == "c" and op.dtype.kind != "c":
        x = np.real(x)
    return x.astype(op.dtype, copy=False)


@kernel(ops.Dequantize)
def widen(op: ops.Dequantize, x: Array) -> Array:
    if x.dtype.kind != "f":
        raise Unsupported(f"{x.dtype} cannot be dequantized without its scale")
    return x.astype(op.dtype)


@kernel(ops.ZerosLike)
def zeros_like(op: ops.ZerosLike, x: Array) -> Array:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


@kernel(ops.OfComplex)
def of_complex(op: ops.OfComplex, x: Array) -> Array:
    return {ops.Real: np.real, ops.Imag: np.imag, ops.ComplexAbs: np.abs}[type(op)](x)


def round_away(x: Any) -> Array:
    """To the nearest whole number, with ties away from zero."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


@kernel(ops.FakeQuant)
def fake_quant(op: ops.FakeQuant, x: Array) -> Array:
    steps = np.float32(2**op.bits - 1 - op.narrow_range)
    scale = (np.float32(op.high) - np.float32(op.low)) / steps
    zero = np.float32(round_away(np.clip(-np.float32(op.low) / scale, 0, steps)))
    low, high = -zero * scale, (steps - zero) * scale
    return round_away((x.clip(low, high) - low) * (np.float32(1) / scale)) * scale + low
