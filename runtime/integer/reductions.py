"""Quantized sums, means and norms."""

from __future__ import annotations

import math

import numpy as np

from ...schema import ops
from ...schema.tensor_types import I64, U8, Array
from .dialects import Dialect
from .fixed_point import Multiplier, inverse_square_root
from .site import Grid, Site, quantized
from .tables import Function


@quantized(ops.Mean, ops.Sum)
def mean_or_sum(site: Site, dialect: Dialect) -> Function:
    op, result = site.op, site.result()
    x, y = Grid.of(site.inputs[0]), Grid.of(site.outputs[0])
    count = math.prod(site.inputs[0].shape[axis] for axis in op.axes)
    rescale = Multiplier.of(float(x.scale) / float(y.scale))
    if isinstance(op, ops.Mean) and count:
        shift = min(count.bit_length() - 1, 32, 31 + rescale.exponent)
        rescale = Multiplier((rescale.mantissa << shift) // count, rescale.exponent - shift)
    return lambda stored: result.store(
        rescale(stored.sum(op.axes, I64, keepdims=op.keep_dims) - x.zero * count)
    )


@quantized(ops.L2Normalization)
def l2_normalization(site: Site, dialect: Dialect) -> Function:
    x, result = Grid.of(site.inputs[0]), site.result()
    result = result._replace(zero=128 * (result.dtype == U8))

    def run(stored: Array) -> Array:
        v = x.centred(stored)
        mantissa, exponent = inverse_square_root(np.square(v).sum(-1, keepdims=True))
        if result.dtype == U8:
            return result.store(Multiplier(mantissa, exponent)(v << 7))
        return result.store(Multiplier(mantissa, exponent + 7)(v))

    return run
