"""Views of the cells that a sliding window covers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.tensor_types import Array, TensorType
from .movement import padded


def types_of(*arrays: Array) -> list[TensorType]:
    return [TensorType(array.dtype, array.shape) for array in arrays]


def windows(
    x: Array,
    pads: ops.Pads,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    fill: Any = 0,
) -> Array:
    """[batch, *positions, *cells, channels] of a channels-last array."""
    x = np.ascontiguousarray(padded(x, [(0, 0), *pads, (0, 0)], fill))
    spans = ops.dilated(sizes, dilations)
    counts = (
        max((n - span) // stride + 1, 0)
        for n, span, stride in zip(x.shape[1:-1], spans, strides, strict=True)
    )
    batch, *spatial, channel = x.strides
    steps = (a * b for a, b in zip(spatial * 2, (*strides, *dilations), strict=True))
    shape = len(x), *counts, *sizes, x.shape[-1]
    if not x.size:
        return np.zeros(shape, x.dtype)
    return np.ndarray(shape, x.dtype, x, 0, (batch, *steps, channel))
