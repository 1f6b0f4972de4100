"""Convolutions and matrix products with quantized weights.

The sums of whole numbers come from the float kernels, which are exact while no sum can pass 2^24
in float32, or 2^53 in float64.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported, require
from ...schema.tensor_types import F32, F64, I16, I32, U8, Array, DType
from ..kernels.registry import activation_interval, bind, clamp
from . import rescaling
from .conversions import dequantize, signed
from .dialects import Dialect
from .hybrid import quantize_rows
from .site import Grid, Site, quantized
from .tables import Function


def _exact_type(weights: Array, output_axis: int, largest_input: int) -> DType:
    others = tuple(axis for axis in range(weights.ndim) if axis != output_axis % weights.ndim)
    return F32 if abs(weights).sum(others, F64).max(initial=0) * largest_input < 2**24 else F64


def _summing(site: Site, weights: Array, largest_input: int) -> tuple[Function, DType]:
    """The op's linear map for whole-number weights in float32, and the type that it takes."""
    op = site.op
    if isinstance(op, ops.BatchMatMul):
        kernel, axis = bind(op), -1 - op.adj_y
    else:
        kernel, axis = bind(replace(op, activation="NONE")), op.output_axis
    weights = weights.astype(_exact_type(weights, axis, largest_input), copy=False)
    return lambda x: kernel(x, weights)[0], weights.dtype


def _channel_scales(site: Site) -> Array:
    quantization = site.inputs[1].quantization
    require(quantization, f"the weights {site.inputs[1]} have no scale")
    channels = site.outputs[0].shape[-1]
    require(quantization.scale.size in (1, channels), "the weights need one scale per channel")
    return quantization.scale


def _rescaler(site: Site, dialect: Dialect, bias: Array | None) -> Function:
    op, (x, weights, *_), (y,) = site.op, site.inputs, site.outputs
    if y.dtype == I32 and isinstance(op, ops.BatchMatMul):
        return lambda sums: sums.astype(I32)
    is_dense = isinstance(op, ops.FullyConnected)
    whole_tensor = is_dense or isinstance(op, ops.BatchMatMul) or x.dtype == U8
    scale_type = dialect.scale_type if whole_tensor and not weights.is_per_axis else F64
    product = _channel_scales(site).astype(scale_type) * Grid.of(x).scale
    factor = product.astype(F64) / float(Grid.of(y).scale)
    if isinstance(op, ops.Convolution) and y.shape[-1] < 64:
        factor = np.tile(np.resize(factor, y.shape[-1]), (y.shape[-2], 1))  # for longer inner loops
    if is_dense and dialect.float_dense_rescale:
        return rescaling.in_floats(factor, site.result(), bias)
    wide = x.dtype == I16 and (bias is None or bias.dtype != I32)
    return (rescaling.short_mantissa if wide else rescaling.twice_rounded)(
        factor, site.result(), bias
    )


def _integer(site: Site, dialect: Dialect, weights: Array, bias: Array | None) -> Function:
    x, limits = Grid.of(site.inputs[0]), np.iinfo(site.inputs[0].dtype)
    store, quantization = _rescaler(site, dialect, bias), site.inputs[1].quantization
    centred = weights.astype(F32)
    if quantization.per_tensor and (
        weights.dtype == U8 or not isinstance(site.op, ops.Windowed | ops.TransposeConv)
    ):
        centred -= quantization.zero_point.item()
    sums, dtype = _summing(site, centred, max(x.zero - limits.min, limits.max - x.zero))
    zero = dtype.type(x.zero)

    def run(stored: Array) -> Array:
        steps = stored.astype(dtype)
        steps -= zero
        return store(sums(steps))

    return run


def _hybrid(site: Site, dialect: Dialect, weights: Array, bias: Array | None) -> Function:
    op, quantization = site.op, site.inputs[1].quantization
    require(site.outputs[0].dtype == F32, "with a float32 input, its result must be float32")
    if quantization and quantization.block_size:
        require(isinstance(op, ops.FullyConnected), "it cannot take blockwise weights")
        real, kernel = dequantize(weights, quantization), bind(replace(op, activation="NONE"))
        sums, dtype, scales = lambda x: kernel(x, real)[0], F32, np.ones(1, F32)
        asymmetric = True
    else:
        scales = _channel_scales(site)
        sums, dtype = _summing(site, signed(weights).astype(F32), 255)
        asymmetric = _has_asymmetric_inputs(site)
    interval = activation_interval(op)

    def run(x: Array) -> Array:
        if isinstance(op, ops.FullyConnected) and not op.keep_num_dims:
            x = x.reshape(-1, weights.shape[1])
        is_product = isinstance(op, ops.FullyConnected | ops.BatchMatMul)
        adjoint = isinstance(op, ops.BatchMatMul) and op.adj_x
        steps, step = quantize_rows(x, -1 - adjoint if is_product else (1, 2, 3), asymmetric)
        y = sums(steps.astype(dtype, copy=False)).astype(F32, copy=False)
        y *= (step.swapaxes(-1, -2) if adjoint else step) * scales
        if bias is not None:
            y += bias
        return clamp(y, *interval, out=y) if interval else y

    return run


def _has_asymmetric_inputs(site: Site) -> bool:
    op, (x, weights, *_) = site.op, site.inputs
    if isinstance(op, ops.Conv2D):
        return np.ptp(weights.quantization.scale) > 0 or op.groups(x, weights) != 1
    return getattr(op, "asymmetric_inputs", True)


@quantized(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected, ops.BatchMatMul)
def weighted(site: Site, dialect: Dialect) -> Callable[..., Array]:
    if site.options.get("weights_format"):
        raise Unsupported("its weights are shuffled for one processor")
    prepare = _hybrid if site.inputs[0].dtype == F32 else _integer
    constant = all(
        c is not None for t, c in zip(site.inputs[1:], site.constants[1:], strict=True) if t
    )
    prepared: Function | None = None

    def run(x: Array, weights: Array, bias: Any = None) -> Array:
        nonlocal prepared
        if prepared is None or not constant:
            prepared = prepare(site, dialect, weights, None if bias is None else bias.reshape(-1))
        return prepared(x)

    return run
