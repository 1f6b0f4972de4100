"""Between real and stored values, and the operators that work on stored values as they are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.errors import require
from ...schema.tensor_types import F32, U8, Array, Quantization, TensorType
from ..kernels.indexing import check_indices
from ..kernels.movement import padded, space_to_batch
from ..kernels.registry import bind
from ..kernels.unary import round_away
from .dialects import Dialect
from .rescaling import twice_rounded
from .site import Grid, Range, Site, quantized
from .tables import Function

# Besides those that only move or compare data, these ignore their tensors' scales.
SCALE_FREE = (
    ops.ArgExtremum, ops.ShapeOf, ops.RankOf, ops.Cast, ops.Bitcast, ops.Where, ops.OneHot,
    ops.SparseToDense, ops.MatrixDiag, ops.MatrixSetDiag, ops.ReverseSequence,
)  # fmt: skip


def spread(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast against their tensor."""
    scale, zero_point = quantization.scale, quantization.zero_point.astype(F32)
    if quantization.block_size:
        return scale.repeat(quantization.block_size, axis=1), np.zeros((), F32)
    shape = () if quantization.per_tensor else (-1, *[1] * (rank - 1 - quantization.axis))
    return scale.reshape(shape), zero_point.reshape(shape)


def dequantize(stored: Array, quantization: Quantization | None) -> Array:
    """The real values, as float32."""
    real = stored.astype(F32)
    if quantization:
        scale, zero_point = spread(quantization, stored.ndim)
        real -= zero_point
        real *= scale
    return real


def quantize(real: Array, tensor: TensorType) -> Array:
    """The values that a quantized tensor stores for these."""
    assert tensor.quantization
    scale, zero_point = spread(tensor.quantization, real.ndim)
    limits = Range.of(
        tensor._replace(quantization=Quantization.of(1, bits=tensor.quantization.bits))
    )
    steps = round_away((real.astype(F32, copy=False) / scale).clip(-(2**20), 2**20))
    return np.asarray(limits.clamp(steps + zero_point))


@quantized(ops.Dequantize)
def bind_dequantize(site: Site, dialect: Dialect) -> Function:
    require(site.outputs[0].dtype == F32, "its result must be float32")
    return lambda x: dequantize(x, site.inputs[0].quantization)


@quantized(ops.Quantize)
def bind_quantize(site: Site, dialect: Dialect) -> Function:
    (x,), (y,) = site.inputs, site.outputs
    require(y.quantization, f"its result {y} has no scale")
    if x.dtype.kind == "f":
        return lambda real: quantize(real, y)
    source = Grid.of(x)
    store = twice_rounded(float(source.scale) / float(Grid.of(y).scale), site.result())
    return lambda stored: store(source.centred(stored))


def signed(weights: Array) -> Array:
    """Old files label the symmetric weights of float operators uint8, though they are int8."""
    return weights.view(np.int8) if weights.dtype == U8 else weights


@quantized(ops.EmbeddingLookup)
def embedding_lookup(site: Site, dialect: Dialect) -> Callable[[Array, Array], Array]:
    quantization = site.inputs[1].quantization

    def run(ids: Array, table: Array) -> Array:
        rows = table[check_indices(ids, len(table))]
        if site.outputs[0].dtype == table.dtype:
            return rows
        scale = quantization.scale if quantization.per_tensor else quantization.scale[ids]
        symmetric = replace(quantization, scale=scale, zero_point=np.zeros(len(scale)))
        return dequantize(signed(rows), symmetric)

    require(site.outputs[0].dtype in (F32, site.inputs[1].dtype), "its result must be float32")
    return run


def on_stored_values(site: Site, dialect: Dialect) -> Callable[..., Any]:
    given = [result.dtype for result in site.op.results(site.inputs)]
    require(given == [y.dtype for y in site.outputs], "its inputs and results differ in type")
    if not isinstance(site.op, ops.Activated) or site.op.activation == "NONE":
        return bind(site.op)
    kernel, result = bind(replace(site.op, activation="NONE")), site.result()
    return lambda *arrays: result.clamp(kernel(*arrays)[0])


@quantized(ops.Pad, ops.PadV2)
def pad(site: Site, dialect: Dialect) -> Callable[..., Any]:
    if any(site.inputs[1:]):
        return on_stored_values(site, dialect)
    zero = site.result().zero
    return lambda x, *_: padded(x, site.op.pads, zero)


@quantized(ops.SpaceToBatchNd)
def bind_space_to_batch(site: Site, dialect: Dialect) -> Function:
    zero = site.result().zero
    return lambda x: space_to_batch(site.op, x, zero)


@quantized(ops.ZerosLike)
def zeros_like(site: Site, dialect: Dialect) -> Callable[..., Any]:
    return bind(site.op)


@quantized(ops.Concatenation)
def concatenate(site: Site, dialect: Dialect) -> Callable[..., Any]:
    (y,) = site.outputs
    if y.dtype != U8 or all(part.quantization == y.quantization for part in site.inputs):
        return on_stored_values(site, dialect)
    target, result = Grid.of(y), Range.of(y)

    def rescaled(part: Array, source: Grid) -> Array:
        factor = source.scale * (np.float32(1) / target.scale)
        steps = round_away(part.astype(F32) * factor - np.float32(source.zero) * factor)
        return part if source == target else result.store(steps)

    sources = list(map(Grid.of, site.inputs))
    return lambda *parts: np.concatenate(list(map(rescaled, parts, sources)), site.op.axis)
