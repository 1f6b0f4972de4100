"""How far one array is from another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...runtime.integer.conversions import dequantize, quantize
from ...schema.tensor_types import F32, F64, I8, U8, Array, TensorType

EXACT_SNR_DB = 200.0  # stands for "no error at all", which JSON cannot write as infinity
_LARGEST = float(np.finfo(F32).max)
_SMALLEST = float(np.finfo(F32).tiny)
_LEAST_MASK = 9e3
_SAMPLES = 1 << 16


class Difference(NamedTuple):
    """The errors are infinite where the shapes differ, or only one side is NaN."""

    max_error: float
    relative_error: float  # see `magnitudes`
    snr_db: float
    steps: float | None = None  # `max_error` in quantization steps


def difference(got: Array, want: Array, step: float | None = None) -> Difference:
    """Of real values: see `real_values` for quantized ones."""
    if got.shape != want.shape:
        return Difference(math.inf, math.inf, -EXACT_SNR_DB, step and math.inf)
    error, magnitude = errors(got, want), magnitudes(want)
    worst = float(error.max(initial=0))
    relative = error / magnitude
    signal = float(np.square(np.nan_to_num(np.abs(_widened(want))) / magnitude).sum())
    snr = snr_db(signal, float(np.square(relative).sum()))
    return Difference(worst, float(relative.max(initial=0)), snr, step and worst / step)


def snr_db(signal_power: float, noise_power: float) -> float:
    if not noise_power:
        return EXACT_SNR_DB
    ratio = signal_power / noise_power
    decibels = 10 * math.log10(ratio) if ratio > 0 else -math.inf
    return min(max(decibels, -EXACT_SNR_DB), EXACT_SNR_DB)


def errors(got: Array, want: Array) -> Array:
    """|got - want| per element. NaN equals NaN, and infinity the largest float32, to which the
    runtime's kernels clamp it."""
    a, b = _widened(got), _widened(want)
    error = np.abs(a - b)
    if got.dtype.kind in "iu" and want.dtype.kind in "iu":
        return np.maximum(error, got != want)  # float64 cannot tell large integers apart
    return np.where(np.isnan(error), np.where(np.isnan(a) & np.isnan(b), 0, np.inf), error)


def magnitudes(want: Array) -> Array:
    """What each element's error is relative to: the tensor's peak.

    A mask, such as -1e9 added to scores, would make any error look small. So a peak that stands
    a thousand times above all other values counts only for its own elements.
    """
    sizes = np.nan_to_num(np.abs(_widened(want)))
    peak = sizes.max(initial=0)
    while peak >= _LEAST_MASK and 0 < (rest := sizes[sizes < peak / 2].max(initial=0)) < peak / 1e3:
        peak = rest
    return np.maximum(sizes, max(peak, _SMALLEST))


def is_telling(array: Array) -> bool:
    """Whether another array could hardly agree with it by chance.

    Not so a class index, flags, a constant, or a softmax that is all but one-hot.
    """
    step = array.size // _SAMPLES | 1
    sizes = np.abs(_widened(array.ravel()[::step]))
    sizes = sizes[sizes < _LARGEST]
    if array.size == 1 and array.dtype.kind in "fc":
        return bool(np.any(np.abs(sizes - np.rint(sizes)) > 1e-3 * np.minimum(sizes, 1)))
    between = np.unique(sizes[sizes > 1e-3 * magnitudes(sizes)])
    return len(between) > (1 if array.dtype.kind in "fc" else 3)


def real_values(array: Array, type_: TensorType) -> Array:
    """What a tensor's stored integers stand for."""
    quantization = type_.quantization
    if quantization is None or array.dtype.kind not in "iu":
        return array
    return np.asarray(dequantize(array, quantization))


def stored_values(array: Array, type_: TensorType) -> Array:
    """The array as a tensor of this type holds it. Floats are quantized if the type is."""
    with np.errstate(all="ignore"):
        if type_.quantization and type_.dtype.kind in "iu":
            if array.dtype.kind == "f":
                return quantize(np.nan_to_num(array), type_)
            if {array.dtype, type_.dtype} == {I8, U8}:  # uint8 is kept as int8, 128 lower
                return np.asarray(array.view(U8) ^ 0x80, U8).view(type_.dtype)
        return array.astype(type_.dtype, copy=False)


def _widened(array: Array) -> Array:
    if array.dtype.kind == "c":
        return array.astype(np.complex128)
    return np.asarray(np.clip(array.astype(F64), -_LARGEST, _LARGEST))
