"""Functions of one quantized value, by look-up."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from ...schema.errors import require
from ...schema.tensor_types import I64, Array, DType
from ..kernels.unary import round_away
from .fixed_point import saturate
from .site import Grid

Function: TypeAlias = Callable[[Array], Array]

# Where the runtimes' table of sigmoid(i / 24) is one above the rounded value.
_SIGMOID_BUMPS = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41,
    43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip


def tabulated(function: Function, dtype: DType) -> Function:
    """Evaluate a function of int64 once, for every value of an 8-bit or 16-bit type."""
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"its input must be quantized, not {dtype}")
    unsigned = np.dtype(f"u{dtype.itemsize}")
    table = function(np.arange(256**dtype.itemsize, dtype=unsigned).view(dtype).astype(I64))
    return lambda x: table.take(x.view(unsigned))


def interpolated(function: Function, source: Grid, target: Grid) -> Function:
    """From int16 to int16 along 512 straight pieces, each moved to halve its error midway."""

    real = type(source.scale)  # the table is worked out in the precision of the scales

    def ends(grid: Grid) -> Array:
        return grid.scale * np.array([-32768 - grid.zero, 32767 - grid.zero], real)

    (low, high), per_unit = ends(source), real(65536) / np.diff(ends(target))
    step = (high - low) / real(512)
    knots = low + np.arange(513, dtype=real) * step
    exact, midway = function(knots) * per_unit, function(knots[:-1] + step / real(2)) * per_unit
    values = round_away(exact)
    values[:-1] -= round_away((round_away((exact[1:] + values[:-1]) / 2) - round_away(midway)) / 2)
    table = saturate(np.nan_to_num(values), 16).astype(I64)

    def look_up(x: Array) -> Array:
        at = 256 + (x >> 7)
        slope = (table[at + 1] - table[at]).astype(np.int16)
        return table[at] + ((slope * (x & 127) + 64) >> 7)

    return look_up


@cache
def _sigmoid_table() -> Array:
    table = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(I64)
    table[list(_SIGMOID_BUMPS)] += 1
    return table


def _sigmoid(t: Array, fraction_bits: int, top: int) -> Array:
    table, at = _sigmoid_table(), np.abs(t) >> fraction_bits
    low, high = table.take(at, mode="clip"), table.take(at + 1, mode="clip")
    y = (low << fraction_bits) + (np.abs(t) & (1 << fraction_bits) - 1) * (high - low)
    return np.where(at < 255, y, top)


def logistic_int16(t: Array) -> Array:
    """logistic(t / 12288), in steps of 2^-15."""
    y = _sigmoid(t, 9, 32767 << 10)
    return np.where(t >= 0, y + 512, (1 << 25) - y + 511) >> 10


def tanh_int16(t: Array) -> Array:
    """tanh(t / 12288), in steps of 2^-15."""
    y = _sigmoid(t, 8, 65535 << 8) - (1 << 23)
    return np.where(t >= 0, y + 128, 127 - y) >> 8
