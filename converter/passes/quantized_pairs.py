"""Turns float ops between DEQUANTIZE and QUANTIZE into integer ops with the same scales.

DEQUANTIZE sinks past ops that only pick elements. QUANTIZE then looks back, through moves and
clamps, for an op whose operands are all dequantized. What no integer kernel fits stays float.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.constants import Constant
from ...schema.errors import Unsupported
from ...schema.tensor_types import F32, I8, I32, U8, Array, DType, Quantization
from ..ir.graph import Node, Program, Value
from ..ir.neutral import Results
from ..options import Options
from ..quantization.kernels import has_integer_kernel
from ..targets import Target
from .driver import Rewriter, Rules, rewrite
from .matching import either_order, is_plain, made_only_for, per_channel
from .simplify import bounds_of
from .weights import fold_into_layer_before

PAIRS = Rules()

_INTERPOLATING = ops.AveragePool2D, ops.ResizeBilinear
# These share one scale too, but add, or make more elements to dequantize.
_NOT_PICKING = *_INTERPOLATING, ops.ScatterNd, ops.Fill, ops.Tile, ops.BroadcastTo
# Their integer kernels truncate, or stop at a negative input.
_INEXACT = ops.Sqrt, ops.Rsqrt, ops.Log


def fuse_quantized_pairs(program: Program, options: Options, target: Target) -> None:
    nodes = (node for graph in program.graphs() for node in graph.nodes())
    if any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in nodes):
        rewrite(program, PAIRS, options, target)


def _stored(x: Value | None) -> Value | None:
    """The 8-bit tensor that a float value is dequantized from."""
    source = x.producer.inputs[0] if x and x.producer and isinstance(x.op, ops.Dequantize) else None
    fits = source and source.quantization and not source.quantization.block_size
    return source if source and fits and source.dtype in (I8, U8) else None


def _activation(x: Value) -> Value | None:
    stored = _stored(x)
    return stored if stored and not (stored.type.is_per_axis or stored.type.is_int4) else None


def _scales(x: Value, dtype: DType) -> Quantization:
    """The quantization of `x` for the same real numbers stored as int8 or uint8."""
    assert x.quantization
    shift = np.iinfo(dtype).min - np.iinfo(x.dtype).min
    return replace(x.quantization, zero_point=x.quantization.zero_point + shift)


def _rescaled(b: Rewriter, x: Value, dtype: DType, scales: Quantization | None = None) -> Value:
    """`x` as `dtype`, with the same real numbers unless other `scales` are given."""
    same = _scales(x, dtype)
    scales, label = scales or same, x.label
    source = x.producer.inputs[0] if x.producer and isinstance(x.op, ops.Quantize) else x
    if source.dtype in (I8, U8) and source.quantization == _scales(x, source.dtype):
        x = source
    if (x.dtype, x.quantization) == (dtype, scales):
        result = x
    elif x.constant and scales == same:
        shifted = Constant.deferred(
            dtype, x.constant.shape, lambda a: (a.view(U8) ^ 128).view(dtype), x.constant
        )
        result = b.constant(shifted, None, scales)
    else:
        is_direct = source.dtype == F32 and scales == same
        result = b.emit(ops.Quantize(dtype), source if is_direct else x, quantization=scales)
    result.take_label(label if scales == same else None)
    return result


def _along_axis(values: Array, x: Value) -> Array:
    assert x.quantization
    return values.reshape([-1 if axis == x.quantization.axis else 1 for axis in range(x.rank)])


def _steps(real: Array | Sequence[float], y: Value) -> Array:
    """The integers that stand for real numbers in the type of `y`."""
    assert y.quantization
    scale, zero = (_along_axis(a, y) for a in (y.quantization.scale, y.quantization.zero_point))
    limits = (-8, 7) if y.type.is_int4 else (np.iinfo(y.dtype).min, np.iinfo(y.dtype).max)
    with np.errstate(all="ignore"):
        return np.clip(np.rint(np.asarray(real, F32) / scale) + zero, *limits).astype(y.dtype)


@PAIRS.on(ops.Quantize)
def quantize_constant(b: Rewriter, node: Node) -> Value | None:
    (x,), y = node.inputs, node.output
    if not x.constant or x.dtype != F32:
        return None
    return b.constant(_steps(x.constant.array, y), None, y.quantization)


@PAIRS.on(ops.Dequantize)
def dequantize_constant(b: Rewriter, node: Node) -> Value | None:
    """DEQUANTIZE takes no int32, and XNNPACK fails on one from a constant to an output."""
    (x,) = node.inputs
    is_output = any(isinstance(user.op, Results) for user in node.output.users)
    if not x.constant or not x.quantization or not (is_output or x.dtype == I32):
        return None
    scale, zero = (_along_axis(a, x) for a in (x.quantization.scale, x.quantization.zero_point))
    return b.constant((x.constant.array - zero).astype(F32) * scale)


@PAIRS.on(ops.Dequantize)
def dequantize_int8(b: Rewriter, node: Node) -> Value | None:
    """uint8 that only stands between two conversions is int8, which all kernels take."""
    (x,) = node.inputs
    if x.dtype != U8 or not x.producer or not isinstance(x.op, ops.Quantize):
        return None
    (source,) = x.producer.inputs
    if source.dtype != F32 and source.quantization != _scales(x, I8):
        return None
    return b.dequantize(_rescaled(b, x, I8))


@PAIRS.on(ops.Builtin)
def pick_before_dequantizing(b: Rewriter, node: Node) -> Value | None:
    """An op that only picks elements can pick the integers."""
    op = node.op
    if op.scaling is not ops.Scaling.SAME or isinstance(op, _NOT_PICKING) or len(node.outputs) > 1:
        return None
    stored = {x: _stored(x) for x in node.operands if x.dtype == F32}
    sources = [source for source in stored.values() if source]
    if not sources or len(sources) < len(stored) or not is_plain(node, ops.Op):
        return None
    if len({(source.dtype, source.quantization) for source in sources}) > 1:
        return None
    if not _activation(next(iter(stored))) and not _moves_weights(op, sources[0]):
        return None
    return b.dequantize(b.emit(op, *(stored.get(x, x) for x in node.inputs)))


def _moves_weights(op: ops.Op, weights: Value) -> bool:
    """Whether the op can be done now, on weights of four bits or with a scale per channel."""
    assert weights.quantization
    if isinstance(op, ops.ReverseV2):
        return weights.is_stored and weights.quantization.axis not in op.axes
    try:
        is_move = isinstance(op, ops.Reshape | ops.Transpose)
        return is_move and weights.is_stored and bool(op.infer(weights.type))
    except Unsupported:  # it splits the scaled axis
        return False


@PAIRS.on(ops.MaxPool2D)
def pad_with_lowest_step(b: Rewriter, node: Node) -> Value | None:
    """For a maximum, the lowest integer pads as well as -inf."""
    pad = made_only_for(node.inputs[0], ops.PadV2)
    if not pad or not isinstance(pad.op, ops.PadV2) or pad.inputs[1].scalar != -math.inf:
        return None
    if not (x := _activation(pad.inputs[0])) or not x.quantization:
        return None
    lowest = np.iinfo(x.dtype).min
    if x.quantization.zero_point.item() == lowest:  # which PAD fills with, and XNNPACK takes that
        return b.dequantize(b.emit(node.op, b.emit(ops.Pad(pad.op.pads), x)))
    fill = b.constant(lowest, x.dtype, x.quantization)
    return b.dequantize(b.emit(node.op, b.emit(pad.op, x, fill)))


@PAIRS.on(ops.BatchMatMul)
def multiply_by_quantized_weights(b: Rewriter, node: Node) -> Value | None:
    """A product with one stored matrix is a dense layer."""
    x, weights = node.inputs[0], _stored(node.inputs[1])
    if not weights or not weights.is_stored or weights.rank != 2 or node.op != ops.BatchMatMul():
        return None
    return b.fully_connected(x, b.dequantize(b.transpose(weights)))


@PAIRS.on(ops.Add, ops.Mul)
def fold_into_quantized_layer(b: Rewriter, node: Node) -> Value | Sequence[Value] | None:
    """A constant term goes into the bias, and a factor per channel into the weights' scales."""
    for y, constant in either_order(node if is_plain(node, ops.Binary) else None):
        layer = made_only_for(y, ops.Weighted)
        if not layer or not isinstance(layer.op, ops.Weighted):
            continue
        weights, factors = _symmetric_weights(b, layer), per_channel(constant, y)
        if isinstance(node.op, ops.Add):
            return fold_into_layer_before(b, node) if _stored(layer.inputs[1]) else None
        if not (weights and weights.constant and weights.quantization) or factors is None:
            continue
        axis, array = layer.op.output_axis, weights.constant.array
        scales = weights.quantization.scale * np.abs(factors)
        negatable = (factors > 0).all() or array.min() > (-8 if weights.type.is_int4 else -128)
        if negatable and ((scales > 1e-30) & (scales < 1e30)).all():
            signs = np.sign(factors).astype(I8).reshape(-1, *(1,) * (weights.rank - 1 - axis))
            scaled = Quantization.of(scales, 0, axis, weights.quantization.bits)
            bias = [term * factors for term in layer.operands[2:]]
            weights = b.dequantize(b.constant(array * signs, I8, scaled))
            return b.emit(layer.op, layer.inputs[0], weights, *bias)
    return None


def _symmetric_weights(b: Rewriter, layer: Node) -> Value | None:
    """The layer's weights as int8 with no zero point, if they can be stored so."""
    assert isinstance(layer.op, ops.Weighted)
    weights = _stored(layer.inputs[1])
    if not weights or not weights.is_stored or not (scales := weights.quantization):
        return None
    if not scales.per_tensor and scales.axis != layer.op.output_axis:
        return None
    if not _scales(weights, I8).zero_point.any():
        return _rescaled(b, weights, I8)
    assert weights.constant
    centered = weights.constant.array - _along_axis(scales.zero_point, weights).astype(np.int16)
    symmetric = Quantization.of(scales.scale, 0, scales.axis)
    return b.constant(centered, I8, symmetric) if np.abs(centered).max() <= 127 else None


@PAIRS.on(ops.Quantize)
def compute_on_integers(b: Rewriter, node: Node) -> Value | None:
    (x,), y = node.inputs, node.output
    if x.dtype != F32 or y.dtype not in (I8, U8) or y.type.is_per_axis or y.type.is_int4:
        return None
    moves, low, high = [], -math.inf, math.inf
    while x.producer and len(x.users) == 1:
        if isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice):
            moves.append(x.op)
            x = x.producer.inputs[0]
        elif (bounds := bounds_of(x.producer)) and max(low, bounds[1]) <= min(high, bounds[2]):
            x, low, high = bounds[0], max(low, bounds[1]), min(high, bounds[2])
        else:
            break
    # The integer type's own range often does all the clamping.
    limits = _steps((low, high), y).tolist()
    clamps = (name for name, ends in ops.ACTIVATIONS.items() if _steps(ends, y).tolist() == limits)
    if not x.producer or not (clamp := next(clamps, None)):
        return None
    b.origin = x.producer.origin
    if not (result := _integer_form(b, x.producer, clamp, y)):
        return None
    for move in reversed(moves):
        result = b.emit(move, result)
    return _rescaled(b, result, y.dtype, y.quantization)


def _integer_form(b: Rewriter, node: Node, clamp: str, y: Value) -> Value | None:
    """The node's result, clamped, on a grid that is or rescales to that of `y`."""
    op, scales = node.op, _scales(y, I8)
    if source := _activation(node.output):
        if clamp == "NONE":
            return source
        relu = next(c for c in ops.Clamp.__subclasses__() if c.interval == ops.ACTIVATIONS[clamp])
        return b.emit(relu(), _rescaled(b, source, I8), quantization=scales)
    if len(node.outputs) > 1 or len(node.output.users) > 1 or not is_plain(node, ops.Builtin):
        return None
    inputs = node.inputs
    if isinstance(op, ops.Square):  # which has no integer kernel
        op, inputs = ops.Mul(), inputs * 2
    if clamp != "NONE":
        if not isinstance(op, ops.Activated) or isinstance(op, ops.Concatenation):
            return None
        op = replace(op, activation=clamp)
    if not has_integer_kernel(op, I8) or isinstance(op, _INEXACT):
        return None
    if isinstance(op, ops.Weighted):
        return _integer_layer(b, node, op, y)
    sources = [source for x in inputs if (source := _activation(x))]
    if not sources or len(sources) < len(inputs):
        return None
    operands = [_rescaled(b, source, I8) for source in sources]
    if op.scaling is ops.Scaling.FREE:
        fits = _kernel_takes(op, [_scale(x) for x in operands], _scale(y))
        wanted = None if I8 in op.fixed_output else scales
        return b.emit(op, *operands, quantization=wanted) if fits else None
    if isinstance(op, ops.Concatenation | ops.Extremum):
        return b.emit(op, *(_rescaled(b, x, I8, scales) for x in operands))
    if isinstance(op, _INTERPOLATING) and operands[0].quantization == scales:
        return b.emit(op, *operands)
    return _rescaling_average(b, op, operands[0], scales)


def _scale(x: Value) -> float:
    assert x.quantization
    return x.quantization.scale.item()


def _kernel_takes(op: ops.Op, inputs: Sequence[float], output: float) -> bool:
    """Whether the kernel runs with these scales, and loses no more than a step."""
    if I8 in op.fixed_output:
        return output > 0.99 * op.fixed_output[I8][0]
    if isinstance(op, ops.SquaredDifference):
        return 4 * max(inputs) ** 2 < 2**14 * output
    # Beyond this ratio ADD and HARD_SWISH overflow their fixed-point multipliers.
    return max(inputs) < 127 * output or isinstance(op, ops.Mul | ops.BatchMatMul)


def _rescaling_average(b: Rewriter, op: ops.Op, x: Value, scales: Quantization) -> Value | None:
    """AVERAGE_POOL_2D cannot change the scale; a convolution with equal weights can."""
    if not isinstance(op, ops.AveragePool2D) or op.padding != "VALID":
        return None
    if not isinstance(channels := x.shape[-1], int):
        return None
    share = 1 / math.prod(op.filter)
    weights = b.constant(np.ones((1, *op.filter, channels)), I8, Quantization.of(share))
    bias = b.constant(np.zeros(channels), I32, Quantization.of(share * _scale(x)))
    window = ops.DepthwiseConv2D(stride=op.stride, padding="VALID", activation=op.activation)
    return b.emit(window, x, weights, bias, quantization=scales)


def _integer_layer(b: Rewriter, node: Node, op: ops.Weighted, y: Value) -> Value | None:
    x, biases = _activation(node.inputs[0]), node.operands[2:]
    weights = _symmetric_weights(b, node)
    if not weights and (asymmetric := _activation(node.inputs[1])) and b.target.name == "cpu":
        # Only the uint8 kernels take weights with a zero point, and they have no groups.
        whole = isinstance(op, ops.DepthwiseConv2D) or (
            asymmetric.shape[-1] == node.inputs[0].shape[-1]
        )
        weights = _rescaled(b, asymmetric, U8) if asymmetric.is_stored and whole else None
    if not x or not weights or not weights.quantization or not all(c.constant for c in biases):
        return None
    product = Quantization.of(weights.quantization.scale * F32.type(_scale(x)))
    with np.errstate(all="ignore"):
        steps = [np.rint(bias.array / product.scale.astype(float)) for bias in biases]
    if not all((np.abs(bias) < 2**30).all() for bias in steps):
        return None
    return b.emit(
        op,
        _rescaled(b, x, weights.dtype),
        weights,
        *(b.constant(bias, I32, product) for bias in steps),
        quantization=_scales(y, weights.dtype),
    )
