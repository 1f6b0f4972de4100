"""Quantized functions of several tensors."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...schema import ops
from ...schema.tensor_types import I16, I32, Array, TensorType
from ..kernels import KernelError
from ..kernels.registry import bind
from .dialects import Dialect
from .fixed_point import Multiplier, bit_length, high_product, reciprocal, shift_right
from .rescaling import twice_rounded
from .site import Grid, Site, quantized
from .tables import Function, tabulated

Binary = Callable[[Array, Array], Array]


def _on_common_scale(tensor: TensorType, scale: float, headroom: int) -> Function:
    """To steps of scale / 2^headroom."""
    grid = Grid.of(tensor)
    rescale = Multiplier.of(float(grid.scale) / scale)
    return tabulated(lambda q: rescale(q - grid.zero << headroom).astype(I32), tensor.dtype)


def _aligned(site: Site, headroom: int) -> tuple[list[Function], float]:
    """For each input, the function to a common scale; and that scale."""
    coarse = 2 * max(float(Grid.of(tensor).scale) for tensor in site.inputs)
    return [_on_common_scale(t, coarse, headroom) for t in site.inputs], coarse / 2**headroom


@quantized(ops.Additive)
def add(site: Site, dialect: Dialect) -> Binary:
    combine = np.add if isinstance(site.op, ops.Add) else np.subtract
    result, is_int16 = site.result(), site.inputs[0].dtype == I16
    a, b, y = (Grid.of(tensor) for tensor in (*site.inputs, *site.outputs))
    if is_int16 and dialect.adds_by_shifting and site.options.get("pot_scale_int16"):
        logs = [math.log2(grid.scale) for grid in (a, b, y)]
        if all(abs(log - round(log)) < 1e-3 for log in logs):
            i, j = (max(round(logs[2] - log), 0) for log in logs[:2])
            return lambda p, q: result.store(
                combine(shift_right(a.centred(p), i), shift_right(b.centred(q), j))
            )
    (left, right), scale = _aligned(site, 15 if is_int16 else 20)
    store = twice_rounded(scale / float(y.scale), result)
    return lambda p, q: store(combine(left(p), right(q)))


@quantized(ops.AddN)
def add_n(site: Site, dialect: Dialect) -> Callable[..., Array]:
    (align, *_), scale = _aligned(site, 20)
    store = twice_rounded(scale / float(Grid.of(site.outputs[0]).scale), site.result())
    return lambda *terms: store(np.sum([align(term) for term in terms], axis=0))


@quantized(ops.Cumsum)
def cumsum(site: Site, dialect: Dialect) -> Function:
    ((align,), scale), accumulate = _aligned(site, 20), bind(site.op)
    store = twice_rounded(scale / float(Grid.of(site.outputs[0]).scale), site.result())
    return lambda x: store(accumulate(align(x))[0])


@quantized(ops.SquaredDifference)
def squared_difference(site: Site, dialect: Dialect) -> Binary:
    (left, right), scale = _aligned(site, 0 if site.inputs[0].dtype == I16 else 7)
    store = twice_rounded(scale * scale / float(Grid.of(site.outputs[0]).scale), site.result())
    return lambda p, q: store(np.square(left(p) - right(q)))


@quantized(ops.Mul)
def multiply(site: Site, dialect: Dialect) -> Binary:
    a, b, y = (Grid.of(tensor) for tensor in (*site.inputs, *site.outputs))
    store = twice_rounded(dialect.ratio(a.scale, b.scale, y.scale), site.result())
    return lambda p, q: store(a.centred(p) * b.centred(q))


@quantized(ops.Div)
def divide(site: Site, dialect: Dialect) -> Binary:
    a, b, y = (Grid.of(tensor) for tensor in (*site.inputs, *site.outputs))
    rescale, result = (
        Multiplier.of(a.scale / (dialect.scale_type(b.scale) * y.scale)),
        site.result(),
    )

    def run(p: Array, q: Array) -> Array:
        divisor = b.centred(q)
        if not divisor.all():
            raise KernelError("a quantized value is divided by zero")
        dividend = a.centred(p) * np.sign(divisor)
        inverse, shift = reciprocal(abs(divisor))
        headroom = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
        quotient = high_product(dividend << headroom, inverse)
        exponent = rescale.exponent - shift - headroom
        return result.store(Multiplier(rescale.mantissa, exponent.clip(min=-62))(quotient))

    return run


@quantized(ops.Prelu)
def prelu(site: Site, dialect: Dialect) -> Binary:
    x, slope, y = (Grid.of(tensor) for tensor in (*site.inputs, *site.outputs))
    positive = twice_rounded(dialect.ratio(x.scale, 1, y.scale), site.result())
    negative = twice_rounded(dialect.ratio(x.scale, slope.scale, y.scale), site.result())

    def run(p: Array, q: Array) -> Array:
        v = x.centred(p)
        return np.where(v >= 0, positive(v), negative(v * slope.centred(q)))

    return run


@quantized(ops.Comparison)
def compare(site: Site, dialect: Dialect) -> Callable[..., tuple[Array, ...]]:
    kernel = bind(site.op)
    if site.inputs[0].dtype == I16 and not isinstance(site.op, ops.Equal | ops.NotEqual):
        return kernel  # every runtime orders int16 by its stored values
    left, right = (_on_common_scale(tensor, 1, 8) for tensor in site.inputs)
    return lambda p, q: kernel(left(p), right(q))
