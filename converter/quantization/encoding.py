"""Real numbers as stored integers: ranges, weights and biases."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...runtime.integer.conversions import dequantize
from ...schema import ops
from ...schema.constants import Constant
from ...schema.tensor_types import F16, F32, I8, I16, I32, I64, U8, Array, DType, Quantization

INT4_BLOCK = 32
_LEAST_SPAN = 1e-9
_LEAST_WEIGHT_SCALE = 1e-18  # its product with any other scale is still a normal float
_INT4_PEAK_STEPS = 6.5, 7.0, 7.5, 8.0, 8.5  # where a block's peak may land; the best is taken
_INT4_CHUNK = 1 << 16  # elements, to stay in the cache


def covering(low: float, high: float, dtype: DType, symmetric: bool = False) -> Quantization:
    """The finest grid that holds zero exactly and reaches both ends."""
    low, high = min(low, 0.0), max(high, 0.0, low + _LEAST_SPAN)
    if symmetric or dtype == I16:
        return Quantization.of(max(-low, high) / np.iinfo(dtype).max)
    ideal = 255 * low / (low - high)  # the number of steps below zero
    splits = {min(max(n, low < 0), 255 - (high > 0)) for n in (math.floor(ideal), math.ceil(ideal))}
    scale, below = min((max(-low / max(n, 1), high / max(255 - n, 1)), n) for n in splits)
    return Quantization.of(scale, below + np.iinfo(dtype).min)


def reach(quantization: Quantization, dtype: DType) -> tuple[float, float]:
    """The least and the greatest real value that can be stored."""
    scale, zero, limits = quantization.scale.item(), quantization.zero_point.item(), np.iinfo(dtype)
    return scale * (limits.min - zero), scale * (limits.max - zero)


def with_other_sign(quantization: Quantization, dtype: DType) -> Quantization:
    """The same grid, moved from uint8 to int8 or back; `dtype` is the new type."""
    shift = 128 if dtype == U8 else -128
    return Quantization.of(quantization.scale, quantization.zero_point + shift)


class Weights(NamedTuple):
    stored: Constant
    quantization: Quantization

    def real(self) -> Array:
        return dequantize(self.stored.array, self.quantization)


def int8_weights(weights: Array, axis: int | None, least_scale: Array | float = 0.0) -> Weights:
    """Symmetric, with a scale for each index of `axis`, or one for all."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    peaks = np.maximum(weights.max(others, keepdims=True), -weights.min(others, keepdims=True))
    least = np.maximum(least_scale, max(float(peaks.max()) * 1e-12, _LEAST_WEIGHT_SCALE))
    scales = np.maximum(peaks.ravel() / 127, least).astype(F32)
    steps = weights / scales.reshape(peaks.shape)
    stored = np.rint(steps, out=steps).astype(I8, order="C")
    return Weights(Constant(stored), Quantization.of(scales, 0, axis or 0))


def int4_weights(matrix: Array) -> Weights:
    """Symmetric, with the scale of least squared error for each block of a row."""
    blocks = matrix.reshape(-1, INT4_BLOCK)
    stored, scales = np.empty(blocks.shape, I8), np.empty(len(blocks), F32)
    rows = _INT4_CHUNK // INT4_BLOCK
    for start in range(0, len(blocks), rows):
        part = slice(start, start + rows)
        columns = np.ascontiguousarray(blocks[part].T)  # NumPy reduces slowly along a short axis
        peaks = np.abs(columns).max(axis=0)
        tried = _as_block_scales(peaks / np.array(_INT4_PEAK_STEPS, F32)[:, None])
        errors = [np.square(_nibbles(columns, s) * s - columns).sum(axis=0) for s in tried]
        scales[part] = np.choose(np.argmin(errors, axis=0), tried)
        stored[part] = _nibbles(columns, scales[part]).T
    scales = scales.reshape(len(matrix), -1)
    quantization = Quantization(scales, np.zeros(1, I64), 0, 4, INT4_BLOCK)
    return Weights(Constant(stored.reshape(matrix.shape)), quantization)


def _nibbles(values: Array, scales: Array) -> Array:
    return np.rint(values / scales).clip(-8, 7)


def _as_block_scales(scales: Array) -> Array:
    """The file holds these as float16 and XNNPACK as bfloat16, so they must be exact in both."""
    limits = np.finfo(F16)
    bits = scales.clip(float(limits.tiny), float(limits.max) / 2).astype(F32).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(F32)


def bias_dtype(data: DType) -> DType:
    return I64 if data == I16 else I32


def least_weight_scale(bias: Array, input_scale: float, data: DType) -> Array:
    """Per channel, the scale at which the bias takes half of the accumulator's room."""
    return np.abs(bias) / (input_scale * (2.0**45 if data == I16 else 2.0**30))


def integer_bias(bias: Array, input_scale: float, weights: Quantization, data: DType) -> Weights:
    """Kernels add it to the sum of products, so its scale must be the products'."""
    scales = np.float64(input_scale) * weights.scale.astype(np.float64)
    limits = np.iinfo(dtype := bias_dtype(data))
    stored = np.rint(bias / scales).clip(limits.min // 2 - 1, limits.max // 2 + 1).astype(dtype)
    return Weights(Constant(stored), Quantization.of(scales))


def mean_response(op: ops.Weighted, weights: Array, mean: Array) -> Array | float:
    """What the weights add to each output channel, on average, given the input's channel means."""
    if isinstance(op, ops.DepthwiseConv2D):
        return weights.sum(axis=(0, 1, 2)) * mean.repeat(weights.shape[3] // len(mean))
    summed = weights if weights.ndim == 2 else weights.sum(axis=(1, 2))
    if isinstance(op, ops.Conv2D):
        groups = len(mean) // summed.shape[1]
        grouped = summed.reshape(groups, -1, summed.shape[1]) @ mean.reshape(groups, -1, 1)
        return grouped.ravel()
    if len(mean) != summed.shape[1]:
        return 0.0
    return summed @ mean / (math.prod(op.stride) if isinstance(op, ops.TransposeConv) else 1)


def fits_float16(array: Array, each_element: bool) -> bool:
    """Nothing overflows, and nothing that matters underflows."""
    sizes, limits = np.abs(array), np.finfo(F16)
    peak = sizes.max(initial=0)
    if not peak <= limits.max:
        return False
    least = sizes[sizes > 0].min(initial=np.inf) if each_element else peak / 16
    return bool(least >= limits.tiny)
