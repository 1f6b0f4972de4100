"""From whole-number sums to a result's stored values: the three ways that the runtimes round.

Each function takes the real factor and a bias, both one number or one per channel, and returns a
function of the sums. These may be floats, and are left as they are.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schema.tensor_types import F64, I64, Array
from ..kernels.unary import round_away
from .fixed_point import Multiplier
from .site import Range
from .tables import Function


def twice_rounded(factor: Any, result: Range, bias: Any = None) -> Function:
    """`result.store(Multiplier.of(factor)(sums + bias))`, in fewer passes over the data."""
    mantissa, exponent = Multiplier.of(factor)
    right = np.maximum(-exponent, 0)
    mantissa = mantissa << np.maximum(exponent, 0)
    # Rounding to a multiple of 2^31 and then of 2^(31 + right) is one addition and one shift,
    # except that the second rounding sends negative ties down.
    half, shift = (1 << 30) + ((1 << right) >> 1 << 31), 31 + right
    offset = half if bias is None else half + bias.astype(I64) * mantissa
    tie_break = (right > 0) * np.int64(1 << 31)
    low, high = np.int64(result.low - result.zero), np.int64(result.high - result.zero)
    zero = np.array(result.zero).astype(result.dtype)

    def store(sums: Array) -> Array:
        y = np.array(sums, I64, ndmin=1)
        y *= mantissa
        y += offset
        if low < 0:
            y -= (y < half) * tie_break
        y >>= shift
        stored = y.clip(low, high, out=y).astype(result.dtype)
        stored += zero  # both steps wrap around, and the two cancel
        return stored.reshape(np.shape(sums))

    return store


def _biased(sums: Array, bias: Any) -> Array:
    return sums.astype(I64) if bias is None else sums.astype(I64) + bias


def short_mantissa(factor: Any, result: Range, bias: Any = None) -> Function:
    """For 64-bit sums, which leave room for only 15 bits of the factor."""
    multiplier = Multiplier.of(factor)
    mantissa, shift = multiplier.short_mantissa, 15 - multiplier.exponent
    return lambda sums: result.store((_biased(sums, bias) * mantissa + (1 << shift - 1)) >> shift)


def in_floats(factor: Any, result: Range, bias: Any = None) -> Function:
    return lambda sums: result.store(round_away(_biased(sums, bias).astype(F64) * factor))
