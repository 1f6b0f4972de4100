"""What a node or a value is to the quantizer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...schema import ops
from ...schema.dims import Dim, Symbolic, substitute, symbols_in
from ...schema.tensor_types import F32, Array
from ..ir.folding import SMALL_BYTES
from ..ir.graph import Graph, Node, Value
from ..ir.labels import Label
from ..ir.neutral import DefineSymbol
from ..validation.channel_factors import EQUALIZED
from .request import Precision

_LEAST_TABLE_SIZE = 1024
_SELECTS = ops.ArgExtremum, ops.TopKV2, ops.NonMaxSuppressionV4


def is_constant(value: Value) -> bool:
    """Its elements are known, and storing a byte for each would not inflate the file."""
    return bool(value.constant and value.constant.size <= max(value.footprint, SMALL_BYTES))


def is_activation(value: Value | None) -> bool:
    return bool(value and value.dtype == F32 and not is_constant(value) and not value.is_variable)


def activations(graph: Graph) -> list[Value]:
    """Each after those that it is computed from."""
    results = (value for node in graph.nodes() for value in node.outputs)
    return [value for value in (*graph.inputs.values(), *results) if is_activation(value)]


def float_operands(node: Node) -> list[Value]:
    return [value for value in node.operands if value.dtype == F32]


def reads_only_shape(node: Node) -> bool:
    return isinstance(node.op, ops.ShapeOf | DefineSymbol)


def computes_in_float(node: Node) -> bool:
    if reads_only_shape(node) or (node.outputs and all(map(is_constant, node.outputs))):
        return False
    if isinstance(node.op, ops.Quantize | ops.Dequantize):
        return False
    return any(value.dtype == F32 for value in (*node.operands, *node.outputs))


def shares_scale(node: Node) -> bool:
    return node.op.scaling is ops.Scaling.SAME


def passes_scale(node: Node | None) -> bool:
    """Its results have the scale of its first input, and nothing else to agree with."""
    return bool(node and shares_scale(node) and float_operands(node) == node.inputs[:1])


def is_channel_affine(node: Node | None) -> bool:
    """A depthwise convolution that only scales and shifts each channel."""
    if not node or not isinstance(node.op, ops.DepthwiseConv2D):
        return False
    return node.inputs[1].shape == (1, 1, 1, node.inputs[0].shape[3])


def multiplies(node: Node) -> bool:
    """A convolution or a matrix product: where a model's arithmetic is."""
    return isinstance(node.op, ops.Weighted | ops.BatchMatMul | ops.Recurrent)


def is_layer(node: Node) -> bool:
    return multiplies(node) and not is_channel_affine(node)


def has_constant_weights(node: Node | None) -> bool:
    """A float convolution or dense layer, with nothing but its data computed at run time."""
    if not node or not isinstance(node.op, ops.Weighted) or node.op.scaling is not ops.Scaling.FREE:
        return False
    return all(is_constant(x) and x.dtype == F32 and 0 not in x.shape for x in node.operands[1:])


def is_pointwise(node: Node) -> bool:
    """A dense layer, or a convolution that acts as one on each cell."""
    op, (x, weights) = node.op, node.inputs[:2]
    if isinstance(op, ops.Conv2D):
        return weights.shape[1:] == (1, 1, x.shape[3]) and op.stride == (1, 1)
    return isinstance(op, ops.FullyConnected)


def weight_axes(node: Node) -> dict[int, int]:
    """By position, the operands worth storing as integers, with the axis that their scales take."""
    op = node.op
    if isinstance(op, ops.Weighted) and has_constant_weights(node):
        return {1: op.output_axis}
    match op:
        case ops.Gather(axis=0, batch_dims=0):
            axes = {0: 0}
        case ops.EmbeddingLookup():
            axes = {1: 0}
        case ops.BatchMatMul():
            axes = {0: node.inputs[0].rank - 2 + op.adj_x, 1: node.inputs[1].rank - 1 - op.adj_y}
        case ops.Weighted():
            axes = {1: op.output_axis}
        case _:
            axes = (
                dict.fromkeys(range(len(node.inputs)), 0) if isinstance(op, ops.Recurrent) else {}
            )
    return {slot: axis for slot, axis in axes.items() if _is_table(node.inputs[slot])}


def _is_table(value: Value | None) -> bool:
    if not value or value.dtype != F32 or value.rank < 2 or not is_constant(value):
        return False
    return value.type.size >= _LEAST_TABLE_SIZE and min(value.shape[0], value.shape[-1]) > 0


def source_names(node: Node) -> list[str]:
    """Of the source's node, and of the tensors that it gave."""
    labels = [
        Label.parse(x.label.name.removesuffix(EQUALIZED)).name for x in node.outputs if x.label
    ]
    return [node.origin.name, *labels] if node.origin and node.origin.name else labels


def name_of(node: Node) -> str:
    return next(iter(source_names(node)), node.op.name)


def is_rounded(value: Value, plan: Mapping[Node, Precision]) -> bool:
    """Whether the plan rounds it to eight bits anew."""
    if value.producer and plan.get(value.producer) is Precision.INT8:
        return not passes_scale(value.producer)
    return any(plan.get(user) is Precision.INT8 for user in value.users)


def sizes_in(pairs: Iterable[tuple[Value, Array]]) -> dict[Symbolic, int]:
    """The symbolic sizes that these values' arrays settle."""
    axes = (axis for value, array in pairs for axis in zip(value.shape, array.shape, strict=False))
    return {size: found for size, found in axes if isinstance(size, Symbolic)}


def concrete(count: Dim, sizes: Mapping[Symbolic, int]) -> int:
    return max(0, int(substitute(count, {s: sizes.get(s, 1) for s in symbols_in([count])})))


def arithmetic(node: Node, sizes: Mapping[Symbolic, int]) -> int:
    return concrete(node.op.arithmetic(node.input_types, node.output_types), sizes)


class Head(NamedTuple):
    """A tensor whose error is judged."""

    name: str
    value: Value


def _scores(node: Node) -> list[Value]:
    """What the node chooses by, if it is a selection among computed values."""
    if isinstance(node.op, ops.Where) and (test := node.inputs[0].producer):
        node = test
    elif not isinstance(node.op, _SELECTS):
        return []
    return [x for x in node.operands if is_activation(x) and x.rank and x.producer]


def selection_inputs(graph: Graph) -> tuple[list[Head], set[Value]]:
    """What ArgMax, TopK, NMS and thresholds choose by and from, and all that follows the choice.

    A small error can reorder the choices, so only the former have a meaningful SNR.
    """
    heads: dict[Value, Head] = {}
    chosen: set[Value] = set()
    for node in graph.nodes():
        if (scores := _scores(node)) or not chosen.isdisjoint(node.operands):
            chosen.update(node.outputs)
            for x in (*scores, *node.operands):
                if is_activation(x) and x.producer and x not in chosen:
                    heads.setdefault(x, Head(f"input of {node.op.name} {name_of(node)!r}", x))
    return list(heads.values()), chosen


def outputs_of_chosen_layers(graph: Graph) -> list[Value]:
    """The outputs that follow a selection, if layers do too: a second stage, or experts."""
    _, chosen = selection_inputs(graph)
    if not any(value.producer and is_layer(value.producer) for value in chosen):
        return []
    return [value for value in graph.results.inputs if value in chosen and is_activation(value)]


def joined_parts(output: Value) -> tuple[list[Node], Sequence[Value]]:
    """The moves that assemble an output, and the tensors that they start from."""
    moves: dict[Node, None] = {}
    parts, pending = {}, [output]
    while pending:
        node = (value := pending.pop()).producer
        if not node or not isinstance(node.op, ops.Reshape | ops.Transpose | ops.Concatenation):
            parts[value] = None
        elif node not in moves:
            moves[node] = None
            pending += filter(is_activation, reversed(node.inputs))
    return list(moves), list(parts)
