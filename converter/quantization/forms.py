"""Rewrites a float graph into equal forms whose integer kernels exist, and are exact and fast."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...runtime.integer.conversions import dequantize
from ...schema import ops
from ...schema.constants import Constant
from ...schema.dims import product
from ...schema.tensor_types import F32
from ..ir.emitting import Emitting
from ..ir.graph import Node, Value
from ..passes.driver import Rewriter, Rules
from ..passes.matching import either_order, is_plain, made_only_for, per_channel
from ..passes.weights import fold_into_layer_before, has_own_weights
from .roles import is_activation

FLOAT_WEIGHTS = Rules()  # for a source whose weights are already stored narrow
FOR_INTEGERS = Rules(FLOAT_WEIGHTS)
WITHOUT_FLOAT = Rules(FOR_INTEGERS)  # these lose accuracy, so they serve only where float is barred


@FLOAT_WEIGHTS.on(ops.Dequantize)
def widen_constant(b: Rewriter, node: Node) -> Value | None:
    return _widened(b, node.inputs[0])


@FLOAT_WEIGHTS.on(ops.Weighted)
def widen_hybrid_weights(b: Rewriter, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    widened = _widened(b, weights) if x.dtype == F32 != weights.dtype else None
    return widened and b.emit(node.op, x, widened, *bias)


def _widened(b: Rewriter, value: Value) -> Value | None:
    if (stored := value.constant) is None:
        return None
    scales = value.quantization
    return b.constant(Constant.deferred(F32, stored.shape, lambda q: dequantize(q, scales), stored))


def channel_affine(
    b: Emitting, x: Value, factors: ArrayLike, offsets: ArrayLike = 0, activation: str = "NONE"
) -> Value:
    """An image times a factor plus an offset per channel.

    A MUL's constant has one scale for all channels. A depthwise window of one cell has one each,
    so it is exact, and XNNPACK runs it as fast.
    """
    channels = int(x.shape[3])
    weights = b.constant(np.broadcast_to(factors, (1, 1, 1, channels)), F32)
    bias = b.constant(np.broadcast_to(offsets, channels), F32)
    return b.emit(ops.DepthwiseConv2D(activation=activation), x, weights, bias)


def is_image(value: Value) -> bool:
    return is_activation(value) and value.rank == 4 and isinstance(value.shape[3], int)


@FOR_INTEGERS.on(ops.HardSwish)
def split_hard_swish(b: Rewriter, node: Node) -> Value | None:
    """The int8 kernel is 35 times slower than the float one, and cannot be equalized across."""
    (x,) = node.inputs
    if not is_activation(x):
        return None
    if is_image(x) and has_own_weights(made_only_for(x, ops.Weighted)):
        sixth = x * (1 / 6)  # which the layer absorbs
        return sixth * channel_affine(b, sixth, 6, 3, "RELU6")
    return x * (b.add(x, 3, "RELU6") * (1 / 6))


FOR_INTEGERS.on(ops.Add, ops.Mul)(fold_into_layer_before)


@FOR_INTEGERS.on(ops.Mul)
def scale_channels_exactly(b: Rewriter, node: Node) -> Value | None:
    """A batch norm that no layer absorbed."""
    assert isinstance(node.op, ops.Mul)
    for x, constant in either_order(None if node.is_quantized else node):
        factors = per_channel(constant, x) if is_image(x) else None
        if factors is not None and factors.size > 1 and np.isfinite(factors).all():
            return channel_affine(b, x, factors, 0, node.op.activation)
    return None


@FOR_INTEGERS.on(ops.Div)
def multiply_by_reciprocal(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, ops.Div)
    x, divisor = node.inputs
    if not is_activation(x) or not divisor.is_stored or not (np.abs(divisor.array) > 1e-30).all():
        return None
    return b.emit(ops.Mul(activation=node.op.activation), x, 1 / divisor)


@FOR_INTEGERS.on(ops.Neg)
def multiply_by_minus_one(b: Rewriter, node: Node) -> Value | None:
    return node.inputs[0] * -1 if is_activation(node.inputs[0]) else None


@FOR_INTEGERS.on(ops.Sum)
def sum_as_mean(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, ops.Sum)
    (x,), op = node.inputs, node.op
    count = product(x.shape[axis] for axis in op.axes)
    if not is_activation(x) or not isinstance(count, int) or not count:
        return None
    return b.emit(ops.Mean(op.axes, op.keep_dims), x) * count


@WITHOUT_FLOAT.on(ops.Square)
def square_as_product(b: Rewriter, node: Node) -> Value | None:
    (x,) = node.inputs
    return x * x if is_activation(x) and x.rank <= 4 else None


@WITHOUT_FLOAT.on(ops.Sqrt)
def root_by_its_reciprocal(b: Rewriter, node: Node) -> Value | None:
    """The int8 SQRT truncates, and only the newest runtimes have it."""
    (x,) = node.inputs
    return x * b.rsqrt(b.maximum(x, 1e-12)) if is_activation(x) and _is_positive(x) else None


@WITHOUT_FLOAT.on(ops.Div)
def divide_by_roots(b: Rewriter, node: Node) -> Value | None:
    """There is no portable integer DIV, but there is RSQRT."""
    x, divisor = node.inputs
    if not is_plain(node, ops.Div) or not is_activation(divisor) or not _is_positive(divisor):
        return None
    return x * b.square(b.rsqrt(divisor))


def _is_positive(value: Value, depth: int = 6) -> bool:
    """Never negative, by the way it is computed."""
    if value.array is not None:
        return bool((value.array >= 0).all())
    node = value.producer
    if not node or not depth:
        return False
    if isinstance(node.op, ops.Square | ops.Sqrt | ops.Rsqrt | ops.Abs | ops.Exp | ops.Logistic):
        return True
    if isinstance(node.op, ops.Mul) and node.inputs[0] is node.inputs[1]:
        return True
    if isinstance(node.op, ops.Add | ops.Mul | ops.Reduce | ops.Reshape | ops.Maximum):
        combine = any if isinstance(node.op, ops.Maximum) else all
        return combine(_is_positive(x, depth - 1) for x in node.operands)
    return isinstance(node.op, ops.Relu | ops.Relu6 | ops.SquaredDifference)
