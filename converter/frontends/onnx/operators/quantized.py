"""Quantized operators, as float ones between dequantizing and quantizing.

A later pass turns those into integer builtins with the same scales.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema import ops
from .....schema.constants import Constant
from .....schema.dims import Dim, product, static
from .....schema.errors import require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32, I8, I32, U8, Quantization
from ....ir.composites.norms import along_axis
from ....ir.graph import Value
from ..element_types import PACKED, dtype_of
from ..registry import onnx_op
from ..scaled import constant_scales
from .layers import conv

if TYPE_CHECKING:
    from ..importer import Importer

_EXACT_IN_FLOAT = 2**24
EXPANDED_NOTE = (
    "weights that TFLite cannot hold with their own scales are stored as float32;"
    " --quantize shrinks them again"
)


def _spread(b: Importer, setting: Value | None, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, as floats that broadcast against `x`."""
    setting = b.cast(setting, F32) if setting else b.constant(0.0)
    if setting.type.size == 1:
        return b.reshape(setting, ())
    if not block_size:
        return along_axis(b, setting, x.rank, axis) if setting.rank == 1 else setting
    return b.gather(setting, b.iota(x.shape[axis]) // block_size, axis)


@onnx_op("QuantizeLinear")
def quantize(
    b: Importer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """Not to float8 or float4."""
    if output_dtype or not zero_point:
        bits, dtype = PACKED.get(output_dtype) or (
            0,
            dtype_of(output_dtype) if output_dtype else U8,
        )
    else:
        bits, dtype = b.scaled.bits.get(zero_point, 0), zero_point.dtype
    x, scales = b.cast(x, F32), constant_scales(scale, zero_point)
    if scales and scales.per_tensor and dtype in (I8, U8) and not bits and not x.constant:
        return b.scaled.integers(b.emit(ops.Quantize(dtype), x, quantization=scales))
    count = 2 ** (bits or 8 * dtype.itemsize)
    low = -count // 2 if dtype.kind == "i" else 0
    step, zero = (_spread(b, s, x, axis, block_size) for s in (scale, zero_point))
    return b.cast(b.clip(b.round(x / step) + zero, low, low + count - 1), dtype)


@onnx_op("DequantizeLinear")
def dequantize(
    b: Importer,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Not from float8 or float4. Weights in blocks become float32."""
    is_one = scale.type.size == 1 or x.rank == 1
    axis = 0 if is_one else normalize_axis(axis, x.rank)
    scales = None if block_size else constant_scales(scale, zero_point, axis)
    if (typed := b.scaled.typed(x)) and typed.quantization == scales:
        return b.dequantize(typed)
    if scales and x.constant and x.dtype in (I8, U8) and x.constant.size:
        require(scales.per_tensor or scales.scale.size == x.shape[axis], "the scales do not fit")
        is_centered = (scales.zero_point == 128 * (x.dtype == U8)).all()
        if scales.per_tensor or is_centered:
            return b.dequantize(b.constant(x.constant, None, scales))
    step, zero = (_spread(b, s, x, axis, block_size) for s in (scale, zero_point))
    real = (b.cast(x, F32) - zero) * step
    return expanded(b, real.constant) if real.constant and not real.is_stored else real


def expanded(b: Importer, weights: Constant) -> Value:
    """Stored, although they are larger so: kernels are slow with weights that are computed."""
    if weights.shape[1:]:
        b.notes[EXPANDED_NOTE] = None
    return b.constant(weights)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(b: Importer, x: Value) -> list[Value]:
    low, high = b.minimum(b.reduce_min(x), 0), b.maximum(b.reduce_max(x), 0)
    scale = b.select(high > low, (high - low) / 255, 1)
    zero_point = b.cast(b.round(b.clip(-low / scale, 0, 255)), U8)
    return [quantize(b, x, scale, zero_point), scale, zero_point]


def real_bias(b: Importer, steps: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    """An int32 bias, whose scale is the product of the other two, as floats."""
    return steps and b.cast(steps, F32) * (b.reshape(x_scale, ()) * b.reshape(w_scale, (-1,)))


@onnx_op("QLinearConv")
def quantized_conv(
    b: Importer,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    x, w = dequantize(b, x, x_scale, x_zero), dequantize(b, w, w_scale, w_zero, axis=0)
    y = conv(b, x, w, real_bias(b, bias, x_scale, w_scale), **attributes)
    return quantize(b, y, y_scale, y_zero)


@onnx_op("QLinearMatMul")
def quantized_matmul(
    b: Importer,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    y = dequantize(b, x, x_scale, x_zero, axis=-2) @ dequantize(b, w, w_scale, w_zero, axis=-1)
    return quantize(b, y, y_scale, y_zero, axis=-2)


def _centered(b: Importer, x: Value, zero_point: Value | None, axis: int) -> Value:
    ones = np.ones(zero_point.shape if zero_point else (), F32)  # pyright: ignore
    return dequantize(b, x, b.constant(ones), zero_point, axis=axis)


def _exact_product(b: Importer, multiply: Callable[[Value], Value], x: Value, depth: Dim) -> Value:
    """TFLite has no int32 sums of products. In float32 they are exact for small enough digits."""
    largest = 255 * depth if isinstance(depth, int) else _EXACT_IN_FLOAT // 16
    base = 2 ** max(1, (_EXACT_IN_FLOAT // max(largest, 1)).bit_length() - 1)
    total, place = None, 1
    while place * base < 256:
        higher = b.floor(x / base)
        part = b.cast(b.round(multiply(x - higher * base)), I32) * place
        x, total, place = higher, total + part if total else part, place * base
    part = b.cast(b.round(multiply(x)), I32) * place
    return total + part if total else part


@onnx_op("MatMulInteger")
def matmul_integer(
    b: Importer, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    weights = _centered(b, w, w_zero, -1)
    return _exact_product(b, lambda x: x @ weights, _centered(b, x, x_zero, -2), x.shape[-1])


@onnx_op("ConvInteger")
def conv_integer(
    b: Importer,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    x, weights = _centered(b, x, x_zero, 1), _centered(b, w, w_zero, 0)
    return _exact_product(b, lambda x: conv(b, x, weights, **attributes), x, product(w.shape[1:]))


@onnx_op("DynamicQuantizeMatMul", domain="com.microsoft")
def dynamic_quantize_matmul(
    b: Importer,
    x: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scales = constant_scales(w_scale, w_zero)
    is_matrix = w.dtype == I8 and w.rank == 2 and w.is_stored and w.shape[1] > 1
    if not (is_matrix and scales and not scales.zero_point.any() and b.options.target == "cpu"):
        y = dequantize(b, *dynamic_quantize(b, x)) @ dequantize(b, w, w_scale, w_zero, axis=-1)
        return y + bias if bias else y
    # A CONV_2D of float data and int8 weights quantizes each image as ONNX does the whole tensor.
    # FULLY_CONNECTED takes each row alone, and the idle stride keeps XNNPACK from using that.
    depth, units = static(w.shape)
    kernel = b.reshape(b.transpose(w), (units, 1, 1, depth)).constant
    assert kernel
    weights = b.constant(kernel, None, Quantization.of(np.broadcast_to(scales.scale, units)))
    image = b.reshape(x, (1, product(x.shape[:-1]), 1, depth))
    return b.reshape(b.conv_2d(image, weights, bias, stride=(1, 2)), (*x.shape[:-1], units))
