"""The fused layers that onnxruntime's optimizer writes, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .....schema.errors import Unsupported
from .....schema.ops import normalize_axis
from .....schema.tensor_types import I32
from ....ir.builder import Builder
from ....ir.composites.activations import swish
from ....ir.composites.norms import rms_norm, scale_and_shift
from ....ir.graph import Value
from ..registry import importer_for, onnx_op
from .layers import conv
from .matrices import gemm

if TYPE_CHECKING:
    from ..importer import Importer

microsoft_op = partial(onnx_op, domain="com.microsoft")


@microsoft_op("Gelu", "BiasGelu")
def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.gelu(x + bias if bias else x)


@microsoft_op("FastGelu")
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.gelu(x + bias if bias else x, approximate=True)


@microsoft_op("QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha)


def _activated(b: Builder, x: Value, name: str, settings: Sequence[float | None]) -> Value:
    if name == "Clip":
        return b.clip(x, *settings)
    if not (function := importer_for("", name or "Identity", 22)):
        raise Unsupported(f"activation={name!r} is not known")
    named = zip(("alpha", "beta"), settings, strict=False)
    return function(b, x, **{key: value for key, value in named if value is not None})


@microsoft_op("FusedConv")
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = conv(b, x, weights, bias, **attributes)
    return _activated(b, y + addend if addend else y, activation, activation_params)


@microsoft_op("FusedGemm")
def fused_gemm(
    b: Builder,
    *inputs: Value,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Value:
    y = gemm(b, *inputs, **attributes)
    return _activated(b, y, activation, (activation_alpha, activation_beta))


@microsoft_op("FusedMatMul")
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(matrix: Value, batch_second: int, swapped: int) -> Value:
        matrix = b.move_axis(matrix, 0, -2) if batch_second else matrix
        return b.move_axis(matrix, -1, -2) if swapped and matrix.rank > 1 else matrix

    return arranged(x, transBatchA, transA) @ arranged(y, transBatchB, transB) * alpha


@onnx_op("SimplifiedLayerNormalization")
def simplified_layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return rms_norm(b, x, range(normalize_axis(axis, x.rank), x.rank), epsilon) * scale


def _with_sum(b: Importer, y: Value, total: Value) -> list[Value | None]:
    if b.is_used(1) or b.is_used(2):
        raise Unsupported("its mean and deviation are for training", hint="export for inference")
    return [y, None, None, total]


@microsoft_op("SkipLayerNormalization")
def skip_layer_norm(
    b: Importer,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = (x + bias if bias else x) + skip
    return _with_sum(b, scale_and_shift(b, b.normalize(total, -1, epsilon), scale, shift), total)


@microsoft_op("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    b: Importer,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = (x + bias if bias else x) + skip
    return _with_sum(b, rms_norm(b, total, -1, epsilon) * scale, total)


@microsoft_op("EmbedLayerNormalization")
def embed_layer_norm(
    b: Builder,
    words: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    batch, length = words.shape
    total = b.gather(word_table, words) + b.gather(position_table, positions or b.iota(length))
    if segments and segment_table:
        total += b.gather(segment_table, segments)
    lengths = b.sum(b.cast(b.equal(mask, 1), I32), 1) if mask else b.broadcast_to(0, (batch,))
    return [scale_and_shift(b, b.normalize(total, -1, epsilon), scale, shift), lengths, total]
