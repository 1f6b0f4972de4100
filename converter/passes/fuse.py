"""Merges neighbouring builtins into one. Runs once the layout is settled."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F32
from ..ir.composites.convolution import builtin_padding
from ..ir.graph import Node, Value
from .cleanup import CLEANUP
from .driver import Rewriter, Rules
from .matching import either_order, is_plain, is_rounded_next, made_by, made_only_for
from .moves import chains_to, is_move
from .slicing import SLICE_EARLY
from .weights import INTO_WEIGHTS, has_own_weights

FUSE = Rules(INTO_WEIGHTS, CLEANUP, SLICE_EARLY)

_ACTIVATION_OF = {interval: name for name, interval in ops.ACTIVATIONS.items()}


@FUSE.on(ops.Clamp)
def fuse_activation(b: Rewriter, node: Node) -> Value | None:
    """A RELU becomes part of the op before it."""
    assert isinstance(node.op, ops.Clamp)
    producer = made_only_for(node.inputs[0], ops.Activated)
    activation = _ACTIVATION_OF.get(node.op.interval)
    # The kernels of a concatenation accept an activation and then refuse or ignore it.
    if not producer or not activation or isinstance(producer.op, ops.Concatenation):
        return None
    if node.output.dtype != F32:
        return None
    b.origin = producer.origin
    return b.emit(replace(producer.op, activation=activation), *producer.inputs)


@FUSE.on(ops.Relu0To1)
def widen_unit_clamp(b: Rewriter, node: Node) -> Value | None:
    """XNNPACK and Micro lack RELU_0_TO_1. A layer can give six times as much, with RELU6."""
    (x,) = node.inputs
    if node.is_quantized:
        return None
    if has_own_weights(made_only_for(x, ops.Weighted)):
        return b.relu6(x * 6) * (1 / 6)
    return b.minimum(b.relu(x), 1)


@FUSE.on(ops.Add, ops.Mul)
def merge_constant_operands(b: Rewriter, node: Node) -> Value | None:
    """Two constant factors in a row are one, and so are two constant terms."""
    for y, outer in either_order(
        node if node.output.dtype == F32 and not node.is_quantized else None
    ):
        inner_node = made_only_for(y, type(node.op)) if outer.is_stored else None
        for x, inner in either_order(inner_node):
            if inner.is_stored and _combine_safely(node.op, inner, outer):
                merged = inner * outer if isinstance(node.op, ops.Mul) else inner + outer
                if merged.is_stored:
                    return b.emit(node.op, x, merged)
    return None


def _combine_safely(op: ops.Op, *constants: Value) -> bool:
    """Large constants are there to round or to mask, and tiny ones to keep a sum from zero.
    Merging them would undo that."""
    sizes = [np.abs(value.constant.array) for value in constants if value.constant]
    if isinstance(op, ops.Add):
        inner, outer = (size.max(initial=0) for size in sizes)
        return inner <= 16 and inner / 1000 <= outer <= 16
    return all(((size < 1e9) & ((size > 1e-9) | (size == 0))).all() for size in sizes)


@FUSE.on(ops.Convolution, ops.MaxPool2D)
def absorb_padding(b: Rewriter, node: Node) -> Value | None:
    """A pad before a window is SAME padding, where it places the same windows."""
    op, pad = node.op, node.inputs[0].producer
    assert isinstance(op, ops.Windowed)
    if not pad or not isinstance(pad.op, ops.Pad | ops.PadV2) or not _pads_neutrally(pad, op):
        return None
    x, (batch, *added, channels) = pad.inputs[0], pad.op.pads
    if (batch, channels) != ((0, 0), (0, 0)) or x.quantization != pad.output.quantization:
        return None
    own = op.pads(node.input_types)
    total = tuple((a + c, b + d) for (a, b), (c, d) in zip(added, own, strict=True))
    padding = builtin_padding(total, x.shape[1:-1], op.spans(node.input_types), op.stride)
    return b.emit_like(node, replace(op, padding=padding), x, *node.inputs[1:]) if padding else None


def _pads_neutrally(pad: Node, window: ops.Windowed) -> bool:
    """The padded cells do not change the window's result."""
    if isinstance(window, ops.Convolution):
        return isinstance(pad.op, ops.Pad)
    fill = pad.inputs[1].scalar if pad.inputs[1:] else 0
    return fill is not None and fill <= max(_lower_bound(pad.inputs[0]), float(np.finfo(F32).min))


def _lower_bound(value: Value) -> float:
    node = value.producer
    while node and isinstance(node.op, ops.MaxPool2D) and node.op.activation == "NONE":
        node = node.inputs[0].producer
    if node and isinstance(node.op, ops.Activated):
        return ops.ACTIVATIONS.get(node.op.activation, (-np.inf,))[0]
    return node.op.interval[0] if node and isinstance(node.op, ops.Clamp) else -np.inf


@FUSE.on(ops.MaxPool2D)
def pad_with_zero(b: Rewriter, node: Node) -> Value | None:
    """Where nothing is negative, zero pads a maximum as well as -inf, and XNNPACK takes that."""
    op, pad = node.op, made_by(node.inputs[0], ops.PadV2)
    assert isinstance(op, ops.MaxPool2D)
    if not pad or not isinstance(pad.op, ops.PadV2) or _lower_bound(pad.inputs[0]) < 0:
        return None
    # A window that holds padding alone would give 0 instead of -inf.
    reaches_data = all(
        isinstance(n, int) and n < span
        for pair, span in zip(pad.op.pads, (1, *op.filter, 1), strict=True)
        for n in pair
    )
    if not reaches_data or op.padding != "VALID" or not _pads_neutrally(pad, op):
        return None
    return b.emit(op, b.pad(pad.inputs[0], pad.op.pads))


@FUSE.on(ops.BatchMatMul)
def absorb_transpose(b: Rewriter, node: Node) -> Value | None:
    """A swap of an operand's last two axes is a flag."""
    op = node.op
    assert isinstance(op, ops.BatchMatMul)
    for position, (operand, flag) in enumerate(zip(node.inputs, ("adj_x", "adj_y"), strict=True)):
        if 0 in operand.shape or operand.type.is_per_axis:
            continue
        source, move, _ = next(chains_to(operand))
        swapped = move.then(
            ops.Transpose((*range(operand.rank - 2), operand.rank - 1, operand.rank - 2))
        )
        if move.reorders and swapped and not swapped.reorders:
            operands = list(node.inputs)
            operands[position] = b.reshape(source, swapped.shape)
            return b.emit_like(node, replace(op, **{flag: not getattr(op, flag)}), *operands)
    return None


@FUSE.on(ops.Reshape)
def absorb_reshape(b: Rewriter, node: Node) -> Value | None:
    """A reduction can drop its axes itself, and a dense layer can keep its input's."""
    (x,), shape = node.inputs, node.output.shape
    match x.producer if len(x.users) == 1 else None:
        case Node(op=ops.Reduce(keep_dims=True) as op, inputs=[source]) as producer:
            dropping = replace(op, keep_dims=False)
            if dropping.infer(source.type).shape == shape:
                return b.emit_like(producer, dropping, source)
        case Node(op=ops.FullyConnected() as op, inputs=[rows, *weights]) as producer:
            source = rows.producer.inputs[0] if isinstance(rows.op, ops.Reshape) else rows
            if source.shape == (*shape[:-1], weights[0].shape[1]) and shape[-1:] == x.shape[-1:]:
                return b.emit_like(
                    producer, replace(op, keep_num_dims=len(shape) != 2), source, *weights
                )
    return None


@FUSE.on(ops.Mul, ops.Div)
def scale_at_the_layer(b: Rewriter, node: Node) -> Value | None:
    """A scalar factor passes back through moves and matrix products to a layer that absorbs it."""
    for y, factor in either_order(node if is_plain(node, ops.Mul, ops.Div) else None):
        if not factor.scalar or y.shape != node.output.shape or y.dtype != F32:
            continue
        multiplier = factor.scalar if isinstance(node.op, ops.Mul) else 1 / factor.scalar
        if not 1e-9 < abs(multiplier) < 1e9 or is_rounded_next(node.output):
            continue
        if product := made_only_for(y, ops.BatchMatMul):
            for position, operand in enumerate(operands := list(product.inputs)):
                if operands.count(operand) == 1 and (
                    scaled := _scaled_layer(b, operand, multiplier)
                ):
                    operands[position] = scaled
                    return b.emit(product.op, *operands)
        elif is_move(y.op):
            return _scaled_layer(b, y, multiplier)
    return None


def _scaled_layer(b: Rewriter, y: Value, multiplier: float) -> Value | None:
    """`y` times the number, if `y` is a layer's result, perhaps moved, that nothing else uses."""
    if 0 in y.shape:
        return None
    source, move, steps = next(chains_to(y))
    alone = all(len(step.users) == 1 for step in steps)
    layer = made_only_for(source, ops.Weighted)
    return move.build(b, source * multiplier) if alone and has_own_weights(layer) else None
