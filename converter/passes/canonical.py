"""Turns the builtins that other converters write into the few forms that the passes know."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from ...schema import ops
from ...schema.dims import broadcast
from ...schema.tensor_types import F32
from ..ir.builder import Builder
from ..ir.composites.convolution import pad_spatial
from ..ir.folding import known_sizes
from ..ir.graph import Node, Value
from .driver import Replacement, Rewriter, Rules

CANONICAL = Rules()

_CLAMPS = {"RELU": ops.Relu, "RELU6": ops.Relu6, "RELU_N1_TO_1": ops.ReluN1To1}


def canonical_form(b: Builder, op: ops.Op, inputs: Sequence[Value]) -> list[Value] | None:
    """The op's results by simpler ops, if it has such a form. Scales must not change in it."""
    x = inputs[0]
    match op:
        case ops.Squeeze() | ops.ExpandDims():
            return [b.reshape(x, op.infer(x.type).shape)]
        case ops.Pack():
            return [b.stack(inputs, op.axis)]
        case ops.Unpack():
            part = op.infer(x.type)[0].shape
            return [b.reshape(b.narrow(x, op.axis, i, 1), part) for i in range(op.count)]
        case ops.Splitting():
            return b.split(x, [part.shape[op.axis] for part in op.infer(x.type)], op.axis)
        case ops.StridedSlice() if not _only_skips(op, x):
            return [b.index(x, op.index())]
        case ops.Select():
            shape = op.infer(*(value.type for value in inputs)).shape
            condition = b.reshape(x, (x.shape + (1,) * len(shape))[: len(shape)])
            return [b.reshape(b.select(condition, *inputs[1:]), shape)]
        case ops.AddN() if not x.quantization:
            return [reduce(operator.add, inputs)]
        case ops.ZerosLike() if not x.quantization:
            return [b.broadcast_to(b.constant(0, x.dtype), x.shape)]
        case ops.Fill():
            return [b.broadcast_to(x, op.shape)]
        case ops.RankOf():
            return [b.constant(x.rank)]
        case ops.BroadcastArgs() if all(known_sizes(value) is not None for value in inputs):
            return [b.sizes(broadcast(*map(b.dims_of, inputs)), x.dtype)]
    return None


def _only_skips(op: ops.StridedSlice, x: Value) -> bool:
    """The form that the builder itself gives to a slice with steps."""
    unmasked = op.is_plain and not (op.begin_mask or op.end_mask or op.offset)
    return unmasked and len(op.strides) == x.rank > 0 and min(op.strides) > 0 < max(op.strides) - 1


def keeps_scale(inputs: Sequence[Value], results: Sequence[object]) -> bool:
    """`results` holds quantizations. Some old kernels rescale as they move data."""
    scales = {*(value.quantization for value in inputs), *results}
    return len(scales - {None}) <= 1


@CANONICAL.on(
    ops.Squeeze, ops.InsertsAxis, ops.Unpack, ops.Splitting, ops.StridedSlice, ops.Select,
    ops.AddN, ops.ZerosLike, ops.Fill, ops.RankOf, ops.BroadcastArgs,
)  # fmt: skip
def use_canonical_form(b: Rewriter, node: Node) -> Replacement:
    if not keeps_scale(node.inputs, [value.quantization for value in node.outputs]):
        return None
    return canonical_form(b, node.op, node.inputs)


@CANONICAL.on(ops.Binary)
def separate_activation(b: Rewriter, node: Node) -> Value | None:
    """Rules look for plain arithmetic. The activation is fused again at the end."""
    op = node.op
    if not isinstance(op, ops.Activated) or op.activation not in _CLAMPS:
        return None
    if node.output.dtype != F32:
        return None
    return b.emit(_CLAMPS[op.activation](), b.emit(replace(op, activation="NONE"), *node.inputs))


@CANONICAL.on(ops.BatchToSpaceNd)
def dilate_convolution(b: Rewriter, node: Node) -> Value | None:
    """A convolution of each cell of the blocks on its own is one dilated convolution."""
    back, y, later = node.op, node.inputs[0], []
    assert isinstance(back, ops.BatchToSpaceNd)
    while y.producer and len(y.users) == 1 and (earlier := _per_cell_operand(y.producer)):
        later.insert(0, y.producer)
        y = earlier
    if not (conv := y.producer) or not isinstance(op := conv.op, ops.Conv2D | ops.DepthwiseConv2D):
        return None
    blocks, weights = conv.inputs[:2]
    reshaped = isinstance(blocks.op, ops.Reshape) and _per_cell_operand(blocks.producer)
    match (reshaped or blocks).producer:
        case Node(op=ops.SpaceToBatchNd() as forth, inputs=[x]) if forth.block == back.block:
            pass
        case _:
            return None
    is_dense = (op.stride, op.dilation, op.padding) == ((1, 1), (1, 1), "VALID")
    same_scales = (x.quantization, node.inputs[0].quantization) == (
        blocks.quantization,
        node.output.quantization,
    )
    # A hybrid kernel picks a scale for each image, so it would round differently.
    if len(y.users) > 1 or not is_dense or not same_scales or ops.is_hybrid(conv.input_types):
        return None
    pairs = zip(forth.margins, back.margins, strict=True)
    pads, dilation = tuple((p - c, q - d) for (p, q), (c, d) in pairs), back.block
    x = pad_spatial(b, x, pads)
    if x.rank == 3:
        unit = 1 if blocks.shape[1] == weights.shape[1] == 1 else 2
        x, dilation = b.expand_dims(x, unit), (1, *dilation) if unit == 1 else (*dilation, 1)
    result = b.emit_like(conv, replace(op, dilation=dilation), x, *conv.inputs[1:])
    result = b.reshape(result, node.output.shape)
    for step in later:
        if not isinstance(step.op, ops.Reshape):
            operands = (b.reshape(k, [-1]) if k.constant else result for k in step.inputs)
            result = b.emit_like(step, step.op, *operands)
    return result


def _per_cell_operand(node: Node) -> Value | None:
    """The data of a node that treats all cells alike, or adds or drops one unit axis among them."""
    data = [value for value in node.operands if not value.constant]
    if len(data) != 1:
        return None
    if isinstance(node.op, ops.Reshape):
        short, long = sorted((data[0].shape, node.output.shape), key=len)
        forms = [(*short[:axis], 1, *short[axis:]) for axis in (1, 2)]
        return data[0] if len(short) == 3 and long in forms else None
    is_alike = all(set(k.shape[:-1]) <= {1} for k in node.operands if k.constant)
    is_pointwise = isinstance(node.op, ops.Unary | ops.Binary)
    return data[0] if is_pointwise and is_alike and data[0].shape == node.output.shape else None
