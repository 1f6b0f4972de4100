"""Quantizes float data at run time, to meet integer weights."""

from __future__ import annotations

import numpy as np

from ...schema.tensor_types import F32, F64, Array
from ..kernels.unary import round_away


def quantize_rows(x: Array, axes: int | tuple[int, ...], asymmetric: bool) -> tuple[Array, Array]:
    """Whole steps from zero, which span 8 bits along `axes`, and the size of each row's step."""
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.maximum(-low, high)
        reach[reach == 0] = 127
        return round_away(x * (127 / reach)).clip(-127, 127), reach / 127
    step = (high.astype(F64) - low) / 255
    step[step == 0] = 1
    zero, step = round_away(-128 - low / step).clip(-128, 127).astype(F32), step.astype(F32)
    return round_away(x * (1 / step)).clip(-128 - zero, 127 - zero), step
