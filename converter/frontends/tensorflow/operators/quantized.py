"""Simulated quantization, as quantize/dequantize pairs whose scales end up in the file."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .....schema.errors import Unsupported, require
from .....schema.tensor_types import F32, I8, I16, Array, Quantization
from ....ir.builder import Builder
from ....ir.composites import norms
from ....ir.graph import Value
from .table import known, known_int, tf_op


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quantize(
    b: Builder,
    x: Value,
    *,
    min: ArrayLike = -6.0,
    max: ArrayLike = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Value:
    """The range is shifted until zero is on the grid."""
    low, high = np.asarray(min, F32), np.asarray(max, F32)
    require(2 <= num_bits <= 16, f"num_bits must be from 2 to 16, not {num_bits}")
    if not (low.any() or high.any()):
        return b.broadcast_to(b.constant(0, x.dtype), x.shape)
    require((low < high).all(), "the range's minimum must be below its maximum")
    first, last = int(narrow_range), 2**num_bits - 1
    scale = (high - low) / F32.type(last - first)
    zero = np.floor(np.clip(first - low / scale, first, last) + F32.type(0.5))
    middle = 2 ** (num_bits - 1)
    return _on_grid(b, x, scale, zero - middle, first - middle, last - middle, -1, half_up=True)


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize_by_inputs(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    ends = {"min": known(low, "the range"), "max": known(high, "the range")}
    return fake_quantize(b, x, **ends, num_bits=num_bits, narrow_range=narrow_range)


@tf_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool | None = None,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """Zero is at 0, and the scale is the finest that covers the range."""
    num_bits = known_int(bits, "num_bits") if bits else num_bits
    require(2 <= num_bits <= 16, f"num_bits must be from 2 to 16, not {num_bits}")
    if not (bits is not None if range_given is None else range_given):
        others = [other for other in range(x.rank) if other != axis]
        low, high = b.reduce_min(x, others), b.reduce_max(x, others)
    if low.array is None or high.array is None:
        raise Unsupported(
            "its range is found at run time", hint="export with a constant range and range_given"
        )
    middle = 2 ** (num_bits - 1)
    first, last = (narrow_range - middle, middle - 1) if signed_input else (0, 2 * middle - 1)
    scale = np.maximum(low.array / F32.type(first or np.inf), high.array / F32.type(last))
    require((scale > 0).all(), "the range is empty")
    shift = 0 if signed_input else middle
    grid = scale, np.full(scale.shape, -shift), first - shift, last - shift
    return _on_grid(b, x, *grid, axis, half_up=round_mode == "HALF_UP")


@tf_op("Dequantize")
def dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """TF1's tools store weights like this. The grid need not hold zero, so they become floats."""
    first, last = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    if axis >= 0:
        low, high = (norms.along_axis(b, end, x.rank, axis) for end in (low, high))
    levels = b.cast(x, F32)
    if mode == "SCALED":
        return levels * (
            b.maximum(low / (first + narrow_range), high / last) if first else high / last
        )
    require(mode in ("MIN_COMBINED", "MIN_FIRST"), f"mode {mode!r} is not defined")
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = b.select(step > 0, b.sign(low) * b.floor(abs(low) / step + 0.5) * step, low)
    return (levels - first) * step + low


def _on_grid(
    b: Builder, x: Value, scale: Array, zero: Array, first: int, last: int, axis: int, half_up: bool
) -> Value:
    """The nearest of (level - zero) * scale, for signed levels from `first` to `last`."""
    axis %= max(x.rank, 1)
    shape = (-1,) + (1,) * (x.rank - 1 - axis) if scale.size > 1 else ()
    scale, zero = scale.astype(F32).reshape(shape), zero.astype(F32).reshape(shape)
    dtype = I8 if last < 128 else I16
    has_type = dtype == I8 or not zero.any()
    if has_type and x.constant is None and scale.size == 1:
        if (first, last) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
            x = b.clip(x, (first - zero) * scale, (last - zero) * scale)
        return b.dequantize(b.quantize(x, scale, zero, dtype))
    steps = x * (1 / scale)
    levels = b.clip((b.floor(steps + 0.5) if half_up else b.round(steps)) + zero, first, last)
    if has_type and (stored := b.cast(levels, dtype).constant):
        return b.dequantize(b.constant(stored, None, Quantization.of(scale, zero, axis)))
    return (levels - zero) * scale
