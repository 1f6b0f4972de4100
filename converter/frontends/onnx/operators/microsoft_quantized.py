"""The quantized operators of the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.constants import Constant
from .....schema.errors import Unsupported, require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32, U8, Array
from ....ir.graph import Value
from ..registry import importer_for
from ..tensors import unpack_bits
from .matrices import gemm
from .microsoft import microsoft_op
from .quantized import dequantize, expanded, quantize, real_bias
from .recurrent import lstm

if TYPE_CHECKING:
    from ..importer import Importer

microsoft_op("QuantizeLinear")(quantize)
microsoft_op("DequantizeLinear")(dequantize)


def _reals(b: Importer, inputs: tuple[Any, ...]) -> list[Value]:
    """Of inputs that come in threes: integers, scale, zero point."""
    return [dequantize(b, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]


def _between_scales(name: str, operands: int) -> Callable[..., Value]:
    def importer(
        b: Importer, *inputs: Any, channels_last: int = 0, opset: int = 22, **attributes: Any
    ) -> Value:
        function = importer_for("", name, opset)
        assert function
        reals = _reals(b, inputs[: 3 * operands])
        y = function(b, *(map(b.channels_first, reals) if channels_last else reals), **attributes)
        scale, zero_point, *_ = *inputs[3 * operands :], None
        zero_point = zero_point or b.constant(0, inputs[0].dtype)
        return quantize(b, b.channels_last(y) if channels_last else y, scale, zero_point)

    return importer


for _name in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"):
    microsoft_op(f"QLinear{_name}")(_between_scales(_name, 2 if _name in ("Add", "Mul") else 1))


@microsoft_op("QLinearConcat")
def quantized_concat(b: Importer, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    return quantize(b, b.concatenate(_reals(b, inputs), axis), scale, zero)


@microsoft_op("QLinearWhere")
def quantized_where(b: Importer, condition: Value, *inputs: Value) -> Value:
    return quantize(b, b.select(condition, *_reals(b, inputs[:6])), *inputs[6:])


@microsoft_op("QGemm")
def quantized_gemm(
    b: Importer,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    x, w = dequantize(b, x, x_scale, x_zero), dequantize(b, w, w_scale, w_zero, axis=1 - transB)
    bias = real_bias(b, bias, x_scale, w_scale)
    y = gemm(b, x, w, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(b, y, y_scale, y_zero) if y_scale else y


@microsoft_op("MatMulIntegerToFloat")
def matmul_integer_to_float(
    b: Importer,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = dequantize(b, x, x_scale, x_zero, axis=-1) @ dequantize(b, w, w_scale, w_zero, axis=-1)
    return y + bias if bias else y


@microsoft_op("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(b: Importer, x: Value, *inputs: Any, **attributes: Any) -> list[Value]:
    """Only the weights stay quantized: it computes in float32."""

    def real(w: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (b.reshape(b.cast(s, F32), (w.shape[0], -1, 1)) for s in (scale, zero))
        weights = (b.cast(b.move_axis(w, 1, 2), F32) - zero) * scale
        return expanded(b, weights.constant) if weights.constant else weights

    w, r = real(inputs[0], *inputs[7:9]), real(inputs[1], *inputs[9:11])
    return lstm(b, x, w, r, *inputs[2:7], **attributes)


def _from_blocks(
    b: Importer, rows: int, depth: int, block_size: int, bits: int, *operands: Value | None
) -> Value:
    """A float32 matrix from its packed codes, its blocks' scales and their zero points."""
    constants = [operand.constant for operand in operands if operand and operand.constant]
    if len(constants) < sum(map(bool, operands)) or bits not in (2, 4, 8):
        raise Unsupported("its weights must be constant, and have 2, 4 or 8 bits")
    blocks = -(-depth // block_size)

    def per_block(array: Array, length: int) -> Array:
        array = array.reshape(rows, -1)
        return (unpack_bits(array, bits) if array.dtype == U8 else array)[:, :length]

    def real(codes: Array, scales: Array, zeros: Array | None = None) -> Array:
        middle = 2 ** (bits - 1) if zeros is None else per_block(zeros, blocks)[..., None]
        steps = per_block(codes, blocks * block_size).reshape(rows, blocks, -1).astype(F32)
        return ((steps - middle) * scales.reshape(rows, blocks, 1)).reshape(rows, -1)[:, :depth]

    sizes = [rows * blocks * block_size * bits // 8, rows * blocks]
    if len(constants) > 2:
        sizes.append(rows * (-(-blocks * bits // 8) if constants[2].dtype == U8 else blocks))
    fits = constants[0].dtype == U8 and min(rows, blocks) > 0
    require(fits and [c.size for c in constants] == sizes, "its weights do not fit its sizes")
    return expanded(b, Constant.deferred(F32, (rows, depth), real, *constants))


@microsoft_op("MatMulNBits")
def matmul_n_bits(
    b: Importer,
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """No g_idx. The weights become float32."""
    if groups:
        raise Unsupported("g_idx is not supported", hint="quantize without reordering")
    return b.fully_connected(x, _from_blocks(b, N, K, block_size, bits, codes, scales, zeros), bias)


@microsoft_op("GatherBlockQuantized")
def gather_block_quantized(
    b: Importer,
    codes: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """The table becomes float32."""
    if codes in b.scaled.bits:
        table = dequantize(b, codes, scales, zeros, axis=quantize_axis, block_size=block_size)
    else:
        require(normalize_axis(quantize_axis, codes.rank) == codes.rank - 1, "blocks must be last")
        *outer, depth = map(int, codes.shape)
        rows, depth = int(np.prod(outer)), depth * 8 // bits
        table = _from_blocks(b, rows, depth, block_size, bits, codes, scales, zeros)
        table = b.reshape(table, (*outer, depth))
    return b.gather(table, b.wrap_indices(indices, table.shape[gather_axis]), gather_axis)
