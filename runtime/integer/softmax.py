"""Quantized SOFTMAX and LOG_SOFTMAX."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F64, I16, I64, Array
from ..kernels.reductions import below_row_maximum
from . import fixed_point
from .dialects import Dialect
from .fixed_point import Multiplier, bit_length, high_product, saturate, shift_right
from .site import Grid, Site, quantized
from .tables import Function, interpolated


def _exponentials(scale: float) -> tuple[Array, Array]:
    """For 0 to 255 steps below a row's maximum: that difference in Q5, and its exp in Q0."""
    to_q5 = Multiplier.of(min(scale * 2**26, 2**31 - 1))
    steps = np.arange(256)
    in_range = steps <= (31 << 26) >> max(to_q5.exponent, 0)
    differences = to_q5(-steps * in_range)
    exponentials = fixed_point.exp_of_negative(differences, 5)
    return np.where(in_range, differences, -(2**31)), exponentials * in_range


def _steps_below_maximum(x: Array) -> Array:
    return -below_row_maximum(x.astype(I64))


@quantized(ops.Softmax)
def softmax(site: Site, dialect: Dialect) -> Function:
    x, result = Grid.of(site.inputs[0]), site.result()
    beta = np.float32(site.op.beta)
    if site.inputs[0].dtype == I16:
        return _softmax_int16(dialect.ratio(x.scale, beta, 1), dialect.softmax_table_type)
    _, exponentials = _exponentials(float(x.scale) * float(beta))
    in_q12 = shift_right(exponentials, 12)
    result = result._replace(zero=result.low)

    def run(stored: Array) -> Array:
        steps = _steps_below_maximum(stored)
        inverse, shift = fixed_point.reciprocal(saturate(in_q12[steps].sum(-1, keepdims=True)))
        shares = high_product(inverse, exponentials[steps])
        return result.store(shift_right(shares, shift + 12 - 8 * result.dtype.itemsize))

    return run


def _softmax_int16(scale: float, real: type[np.floating]) -> Function:
    def grid(span: int, zero: int) -> Grid:
        return Grid(real(span) / real(65535), zero)

    exp = interpolated(lambda x: np.exp(x.astype(F64)).astype(real), grid(10, 32767), grid(2, 0))
    one_over_one_plus = interpolated(lambda x: 1 / (1 + x), grid(1, -32768), grid(2, 0))
    rescale = Multiplier.of(scale / (10 / 65535))

    def run(stored: Array) -> Array:
        exponentials = exp(saturate(rescale(-_steps_below_maximum(stored)) + 32767, 16))
        total = exponentials.sum(-1, keepdims=True)
        length = bit_length(total)
        fraction = ((total << 31 - length) + (1 << 13) >> 14) - (3 << 15)
        shares = exponentials * one_over_one_plus(saturate(fraction, 16))
        return ((shares + (1 << length - 2)) >> length - 1).clip(0, 32767).astype(I16)

    return run


@quantized(ops.LogSoftmax)
def log_softmax(site: Site, dialect: Dialect) -> Function:
    differences, exponentials = _exponentials(float(Grid.of(site.inputs[0]).scale))
    in_q12, result = shift_right(exponentials, 12), site.result()
    result = result._replace(zero=result.high)

    def run(stored: Array) -> Array:
        steps = _steps_below_maximum(stored)
        log_total = fixed_point.logarithm(saturate(in_q12[steps].sum(-1, keepdims=True)))
        return result.store(shift_right(differences[steps] - log_total, 22))

    return run
