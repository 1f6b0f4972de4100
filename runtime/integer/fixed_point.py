"""Fixed-point arithmetic as the runtimes do it, on int64 arrays that hold narrower numbers.

A number "in Qn" has n integer bits, and a sign; the rest of its `bits` are the fraction.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...schema.errors import require
from ...schema.tensor_types import F64, I64, Array
from ..kernels.unary import round_away

Ints = Any  # an int, or an int64 array


def high_product(a: Ints, b: Ints, bits: int = 32) -> Ints:
    """The product of a Qm and a Qn in Q(m + n), with ties rounded up."""
    return (a * b + (1 << bits - 2)) >> bits - 1


def shift_right(x: Ints, count: Ints) -> Ints:
    """x / 2^count, with ties away from zero."""
    half = (1 << count) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> count


def saturate(x: Ints, bits: int = 32) -> Ints:
    return np.minimum(np.maximum(x, -(1 << bits - 1)), (1 << bits - 1) - 1)


def bit_length(x: Ints) -> Ints:
    return np.frexp(x)[1].astype(I64)


class Multiplier(NamedTuple):
    """mantissa * 2^(exponent - 31): one factor, or one per channel."""

    mantissa: Ints
    exponent: Ints

    @staticmethod
    def of(real: Any) -> Multiplier:
        real = np.asarray(real, F64)
        require((abs(real) < 2.0**31).all(), "its scales are too far apart")
        fraction, exponent = np.frexp(real)
        mantissa = round_away(fraction * 2**31).astype(I64)
        carried = mantissa == 2**31
        mantissa, exponent = mantissa >> carried, exponent.astype(I64) + carried
        return Multiplier(mantissa * (exponent >= -31), exponent * (exponent >= -31))

    @property
    def short_mantissa(self) -> Ints:
        return np.minimum((self.mantissa + (1 << 15)) >> 16, 32767)

    def __call__(self, x: Ints) -> Ints:
        """Multiply a 32-bit number, rounding twice."""
        left, right = np.maximum(self.exponent, 0), np.maximum(-self.exponent, 0)
        return shift_right(high_product(x << left, self.mantissa), right)


def _constant(real: float, integer_bits: int, bits: int) -> int:
    return int(shift_right(round(real * 2 ** (31 - integer_bits)), 32 - bits))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """exp(x) in Q0, for x <= 0."""

    def times(a: Ints, b: Ints) -> Ints:
        return high_product(a, b, bits)

    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << fraction_bits - 2
    near = (x & quarter - 1) - quarter  # in [-1/4, 0), where a series around -1/8 serves
    t = (near << integer_bits) + (1 << bits - 4)
    square = times(t, t)
    higher = shift_right(times(square, square), 2) + times(square, t)
    series = t + shift_right(times(higher, _constant(1 / 3, 0, bits)) + square, 1)
    centre = _constant(math.exp(-1 / 8), 0, bits)
    result = saturate(centre + times(centre, series), bits)
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where((near - x) >> fraction_bits + power & 1, times(result, factor), result)
    if integer_bits > 5:
        result = np.where(x < -32 << fraction_bits, 0, result)
    return np.where(x == 0, (1 << bits - 1) - 1, result)


def _twice_reciprocal(x: Array, bits: int) -> Array:
    """2 / (1 + x) in Q2, for x in [0, 1] in Q0, by Newton's method."""
    half = (x + (1 << bits - 1)) >> 1
    y = _constant(48 / 17, 2, bits) + high_product(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << bits - 3) - high_product(half, y, bits)
        y = y + saturate(4 * high_product(y, error, bits), bits)
    return y


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    return saturate(2 * _twice_reciprocal(x, bits), bits)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """For positive integers, y in Q0 and n such that 1 / x = y / 2^n."""
    length = bit_length(x)
    return one_over_one_plus((x << 32 - length) - (1 << 31)), length - 1


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """In Q0."""
    positive = one_over_one_plus(exp_of_negative(-abs(x), integer_bits, bits), bits)
    result = np.where(x > 0, positive, (1 << bits - 1) - 1 - positive)
    return np.where(x == 0, 1 << bits - 2, result)


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """In Q0."""
    ratio = _twice_reciprocal(exp_of_negative(-abs(x), integer_bits + 1, bits), bits)
    return np.sign(x) * saturate(4 * (ratio - (1 << bits - 3)), bits)


_SQRT_HALF = _constant(math.sqrt(1 / 2), 0, 32)


def inverse_square_root(x: Array) -> Multiplier:
    """Of integers, by Newton's method in Q3; 0 counts as 1."""
    pairs = (29 - bit_length(x)) >> 1  # of bits, by which x is moved into [2^27, 2^29)
    half = shift_right((x << np.maximum(2 * pairs, 0) >> np.maximum(-2 * pairs, 0)) >> 1, 1)
    y = np.full_like(x, 1 << 28)
    for _ in range(5):
        cube = saturate(high_product(high_product(y, y), y) << 6)
        y = saturate(high_product(3 << 27, y) - high_product(half, cube) << 3)
    exponent = pairs - 11
    mantissa = high_product(y, _SQRT_HALF) << np.maximum(exponent, 0)
    return Multiplier(np.where(x > 1, mantissa, 2**31 - 1), np.minimum(exponent, 0) * (x > 1))


def logarithm(x: Array) -> Array:
    """From Q12 to Q5, for x >= 1."""
    # x = r * 2^power with r near 2^(-1/4); of two ways to split it, the smaller r is taken.
    first, second = bit_length(x), bit_length(high_product(x, _SQRT_HALF))
    r = np.minimum(
        saturate(2 * high_product(x << 31 - first, _SQRT_HALF)), saturate(x << 31 - second)
    )
    power = np.maximum((first - 20 << 25) + (1 << 23), (second - 19 << 25) - (1 << 23))
    centre = _constant(2**-0.25, 0, 32)
    mean, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square = high_product(q, q)
    numerator = high_product(q, r) + high_product(high_product(q, square), 117049297)
    factor = 1057819769 + q + high_product(127690142, square)
    inverse = one_over_one_plus(high_product(mean, factor) + high_product(638450708, q))
    whole = high_product(power, _constant(math.log(2), 0, 32))
    return saturate(2 * (whole + high_product(shift_right(numerator, 6), inverse)))
