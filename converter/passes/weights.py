"""Folds constant arithmetic and reorderings into the weights of convolutions and dense layers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.dims import product
from ...schema.tensor_types import F32, Array
from ..ir.graph import Node, Value
from .driver import Rewriter, Rules
from .matching import either_order, is_rounded_next, made_by, made_only_for, per_channel
from .moves import Move, chains_to

INTO_WEIGHTS = Rules()


def has_own_weights(node: Node | None) -> bool:
    """A float layer whose weights can change without being stored twice."""
    if node is None or not isinstance(node.op, ops.Weighted) or node.is_quantized:
        return False
    _, weights, *bias = node.operands
    alone = len(weights.users) == 1 or weights.footprint <= 1024
    return weights.is_stored and weights.dtype == F32 and alone and all(x.is_stored for x in bias)


def _bias(node: Node) -> Array:
    bias = node.operands[2:]
    return (
        bias[0].constant.array
        if bias and bias[0].constant
        else np.zeros(int(node.output.shape[-1]), F32)
    )


def _scaled(b: Rewriter, weights: Value, factors: Array, axis: int) -> Value:
    return weights * factors.reshape([-1 if each == axis else 1 for each in range(weights.rank)])


def _factors(node: Node, constant: Value, x: Value) -> Array | None:
    """What a MUL or DIV multiplies each channel of `x` by."""
    vector = per_channel(constant, x)
    if vector is None or not isinstance(node.op, ops.Mul | ops.Div):
        return None
    with np.errstate(all="ignore"):
        factors = vector if isinstance(node.op, ops.Mul) else 1 / vector
    # Infinities and extremes would turn the weights' zeros to NaN, or overflow them.
    return factors if (np.abs(factors) < 1e15).all() else None


@INTO_WEIGHTS.on(ops.Add, ops.Mul, ops.Div)
def fold_into_layer_before(b: Rewriter, node: Node) -> Value | None:
    """A layer's result plus or times a constant per channel is that layer with other weights."""
    assert isinstance(node.op, ops.Activated)
    for y, constant in either_order(
        None if node.is_quantized or is_rounded_next(node.output) else node
    ):
        layer = made_only_for(y, ops.Weighted)
        if (
            not layer
            or not isinstance(op := layer.op, ops.Weighted)
            or not isinstance(y.shape[-1], int)
        ):
            continue
        (x, weights), op = layer.inputs[:2], replace(op, activation=node.op.activation)
        b.origin = layer.origin
        if isinstance(node.op, ops.Add):
            if (shift := per_channel(constant, y)) is not None and all(
                c.is_stored for c in layer.operands[2:]
            ):
                return b.emit(op, x, weights, b.constant(_bias(layer) + shift))
        elif has_own_weights(layer) and (factors := _factors(node, constant, y)) is not None:
            scaled = _scaled(b, weights, factors, op.output_axis)
            return b.emit(op, x, scaled, b.constant(_bias(layer) * factors))
    return None


def _sums_channels_of(node: Node, y: Value) -> bool:
    """A layer whose weights' last axis runs over the channels of `y`, which they can absorb."""
    kinds = ops.FullyConnected | ops.Conv2D | ops.DepthwiseConv2D
    return (
        isinstance(node.op, kinds)
        and has_own_weights(node)
        and node.inputs[0] is y
        and node.inputs[1].shape[-1] == y.shape[-1]
    )


def _sees_padding(node: Node) -> bool:
    return isinstance(node.op, ops.Windowed) and set(node.op.pads(node.input_types)) != {(0, 0)}


@INTO_WEIGHTS.on(ops.FullyConnected, ops.Conv2D, ops.DepthwiseConv2D)
def fold_into_layer_after(b: Rewriter, node: Node) -> Value | None:
    """A constant scale or shift of the input, used only by such layers, goes into each of them."""
    padded, weights = node.inputs[:2]
    pad = made_by(padded, ops.Pad)
    y = pad.inputs[0] if pad and len(pad.inputs[0].users) == 1 else padded
    before = made_by(y, ops.Add, ops.Mul, ops.Div)
    if not before or y.shape[-1] != padded.shape[-1]:
        return None
    if not all(_sums_channels_of(user, padded) for user in padded.users):
        return None
    for x, constant in either_order(before):
        if x.shape != y.shape or (vector := per_channel(constant, x)) is None:
            continue
        if (factors := _factors(before, constant, x)) is not None:
            if b.options.quantize not in (None, "float16") and _evens_out_raw_features(x, factors):
                return None
            x = b.emit(pad.op, x) if pad and y is not padded else x
            return b.emit(
                node.op, x, _scaled(b, weights, factors, weights.rank - 1), *node.inputs[2:]
            )
        # Padding would not be shifted. A large shift would cancel in float32 after the layer.
        exact = (
            y is padded and not any(map(_sees_padding, y.users)) and (np.abs(vector) <= 16).all()
        )
        if isinstance(before.op, ops.Add) and exact:
            shift = np.broadcast_to(vector, weights.shape[-1:])
            return b.emit(node.op, x, weights, b.constant(_bias(node) + _response(node, shift)))
    return None


def _evens_out_raw_features(x: Value, factors: Array) -> bool:
    """Folded, such factors would leave the widest features' weights below one quantization step."""
    shifted = made_by(x, ops.Add)
    is_raw = not any(value.producer for value in (shifted.inputs if shifted else [x]))
    return is_raw and bool(np.abs(factors).max() > 8 * np.abs(factors).min())


def _response(node: Node, levels: Array) -> Array:
    """What a layer adds to its bias for an input that is constant in each channel."""
    weights = node.inputs[1].array
    if isinstance(node.op, ops.DepthwiseConv2D):
        return weights.sum(axis=(0, 1, 2)) * levels
    return (weights @ levels).reshape(len(weights), -1).sum(axis=1)


def _last_axis_order(move: Move, length: int) -> Array | None:
    """Where each index of a last axis of this length comes from, if the move does no more."""
    factors, order = move.factors, move.order
    if not move.reorders or not all(isinstance(size, int) for size in factors[1:]):
        return None
    inner = int(product(factors[1:]))
    leading = length // inner if length % inner == 0 else None
    if leading is None or (order[0] != 0 and leading != factors[0]):
        return None
    return np.arange(length).reshape(leading, *factors[1:]).transpose(order).ravel()  # pyright: ignore


@INTO_WEIGHTS.on(ops.FullyConnected, ops.Conv2D)
def reorder_input_channels(b: Rewriter, node: Node) -> Value | None:
    """A layer that sums over all its input's channels takes them in any order."""
    y, weights = node.inputs[:2]
    if not has_own_weights(node) or weights.shape[-1] != y.shape[-1] or 0 in y.shape:
        return None
    source, move, steps = next(chains_to(y))
    order = _last_axis_order(move, weights.shape[-1])
    if order is None or any(len(step.users) > 1 for step in steps):
        return None
    reordered = b.gather(weights, np.argsort(order).astype(np.int32), -1)
    return b.emit(node.op, b.reshape(source, y.shape), reordered, *node.inputs[2:])


@INTO_WEIGHTS.on(ops.Reshape, ops.Transpose)
def reorder_output_channels(b: Rewriter, node: Node) -> Value | None:
    """A layer can give its channels in any order."""
    if 0 in node.output.shape:
        return None
    y, move, steps = next(chains_to(node.output))
    layer = y.producer
    if not layer or not has_own_weights(layer) or any(len(x.users) > 1 for x in (y, *steps[:-1])):
        return None
    x, weights = layer.inputs[:2]
    if (
        not isinstance(layer.op, ops.FullyConnected | ops.Conv2D)
        or weights.shape[-1] != x.shape[-1]
    ):
        return None
    if (order := _last_axis_order(move, weights.shape[0])) is None:
        return None
    reordered = b.gather(weights, order.astype(np.int32))
    return b.reshape(
        b.emit(layer.op, x, reordered, b.constant(_bias(layer)[order])), node.output.shape
    )
