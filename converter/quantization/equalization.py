"""Stores each channel divided by a factor, so that weak channels use more of the tensor's range.

The factors go into the weights of the layers on both sides. Channels that meet in between, in a
residual sum for instance, form one class with one factor.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ...schema import ops
from ...schema.constants import Constant
from ...schema.dims import is_static
from ...schema.tensor_types import F32, Array
from ..ir.graph import Graph, Node, Value
from ..ir.labels import Label
from ..validation.channel_factors import EQUALIZED
from .calibration import Range, Ranges, channel_count
from .forms import channel_affine, is_image
from .rebuilding import Rebuilder
from .roles import (
    activations,
    has_constant_weights,
    is_activation,
    is_channel_affine,
    is_constant,
    reads_only_shape,
)
from .weights import array_of, bias_of

_ONE = np.ones((), F32)
_GATES = ops.Logistic, ops.Tanh


class ChannelClasses:
    """Numbers the channels of a graph's tensors; those of one class must share a factor."""

    def __init__(
        self, graph: Graph, shared: Container[Constant], fixed: Sequence[Value], with_inputs: bool
    ) -> None:
        self.shared = shared  # weights that cannot change for one user alone
        self.ids: dict[Value, Array] = {}
        self.costly: list[Value] = []  # dividing these takes one more operator
        self._parents = [0]  # class 0 keeps the factor 1
        for value in graph.inputs.values():
            self.ids[value] = self._fresh(value)
            if with_inputs and is_activation(value) and channel_count(value) > 1:
                self.costly.append(value)
            else:
                self._fix(value)
        for node in graph.nodes():
            found = self._carried(node) if all(map(is_activation, node.outputs)) else None
            if found is None and not reads_only_shape(node):
                for value in node.operands:
                    self._fix(value)
            for index, value in enumerate(node.outputs):
                ids = np.zeros(channel_count(value), np.intp) if found is None else found[index]
                self.ids[value] = ids
        for value in (*graph.results.inputs, *fixed):
            self._fix(value)
        roots = np.array([self._root(each) for each in range(len(self._parents))])
        self.ids = {value: roots[self.ids[value]] for value in activations(graph)}
        self.count = len(roots)

    def _root(self, channel: int) -> int:
        while (parent := self._parents[channel]) != channel:
            self._parents[channel] = self._parents[parent]
            channel = parent
        return channel

    def _join(self, first: Array, second: Array) -> None:
        for pair in zip(first.tolist(), second.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _fix(self, value: Value) -> None:
        if value in self.ids:
            self._join(self.ids[value], np.zeros_like(self.ids[value]))

    def _carried(self, node: Node) -> list[Array] | None:
        """The results' channels, if the node commutes with factors or can absorb them."""
        if not node.outputs or not node.inputs or node.is_quantized:
            return None
        data = [x for x in node.operands if is_activation(x)]
        if not data or not all(
            x.rank and is_static(x.shape[-1:]) and x.shape[-1] for x in (*data, *node.outputs)
        ):
            return None
        if has_constant_weights(node):
            return self._of_layer(node)
        if isinstance(node.op, ops.Additive | ops.Mul):
            return self._of_binary(node, data)
        if isinstance(node.op, _GATES) and is_image(data[0]):
            self.costly.append(data[0])  # the gate needs its true values
            return [np.zeros_like(self.ids[data[0]])]
        if isinstance(node.op, ops.Concatenation) and data == node.inputs:
            if node.op.axis == node.output.rank - 1:
                return [np.concatenate([self.ids[x] for x in data])]
            for other in data[1:]:
                self._join(self.ids[data[0]], self.ids[other])
            return [self.ids[data[0]]]
        return _of_move(node, self.ids[data[0]]) if data == node.inputs[:1] else None

    def _of_layer(self, node: Node) -> list[Array] | None:
        x, weights = node.inputs[:2]
        is_flattening = isinstance(node.op, ops.FullyConnected) and x.shape[-1] != weights.shape[1]
        if weights.constant in self.shared and not is_channel_affine(node):
            return None
        if is_flattening:
            self._fix(x)
        return [self._fresh(node.output)]

    def _fresh(self, value: Value) -> Array:
        first = len(self._parents)
        self._parents += range(first, first + channel_count(value))
        return np.arange(first, len(self._parents))

    def _of_binary(self, node: Node, data: list[Value]) -> list[Array] | None:
        y = node.output
        full = [x for x in data if x.shape[-1] == y.shape[-1]]
        if _excitation(node):
            return [self._fresh(y)]
        if isinstance(node.op, ops.Mul):
            if not full or node.inputs[0] is node.inputs[1]:
                return None
            x = min(full, key=lambda x: (x.shape != y.shape, _is_gate(x)))
            for gate in data:
                if gate is not x:
                    self._fix(gate)
            return [self.ids[x]]
        constants = [x for x in node.inputs if is_constant(x)]
        if full != data or any(x.shape[-1:] != y.shape[-1:] for x in constants):
            return None
        self._join(self.ids[data[0]], self.ids[data[-1]])
        return [self.ids[data[0]]]


def _excitation(node: Node) -> Value | None:
    """In a product of an image and one number per channel, the latter: cheap to rescale."""
    if not isinstance(node.op, ops.Mul) or not all(map(is_image, node.inputs)):
        return None
    small = [x for x in node.inputs if x.shape[1:3] == (1, 1)]
    return small[0] if len(small) == 1 and len({x.shape[3] for x in node.inputs}) == 1 else None


def _is_gate(value: Value) -> bool:
    return isinstance(value.op, _GATES) or is_channel_affine(value.producer)


def _of_move(node: Node, ids: Array) -> list[Array] | None:
    last, channels = node.inputs[0].rank - 1, [channel_count(y) for y in node.outputs]
    match node.op:
        case ops.Clamp() | ops.LeakyRelu() | ops.Prelu() | ops.Resize():
            return [ids]
        case ops.MaxPool2D() | ops.AveragePool2D():
            return [ids]
        case ops.Pad(pads=pads) | ops.MirrorPad(pads=pads) if pads[-1] == (0, 0):
            return [ids]
        case ops.Mean(axes=axes) | ops.ReduceMax(axes=axes) if last not in axes:
            return [ids]
        case ops.Transpose(perm=perm) if perm[-1] == last:
            return [ids]
        case ops.Reshape() if channels[0] % len(ids) == 0:
            return [np.tile(ids, channels[0] // len(ids))]
        case ops.Slice(begin=begin) if isinstance(begin[-1], int):
            return [ids[begin[-1] :][: channels[0]]]
        case ops.Splitting(axis=axis):
            return (
                np.split(ids, np.cumsum(channels)[:-1]) if axis == last else [ids] * len(channels)
            )
    return None


class Equalizer(Rebuilder):
    """Builds the graph with divided channels. `ranges` are then its own."""

    def __init__(self, source: Graph, factors: dict[Value, Array], ranges: Ranges) -> None:
        super().__init__(source)
        self.factors, self._old_ranges = factors, ranges
        self.ranges: Ranges = {}
        self.input_scalings: list[Node] = []  # these must stay float

    def rebuild(self) -> Graph:
        graph = super().rebuild()
        for value in activations(self.source):
            found = self._old_ranges[value]
            self.ranges[self.copies[value]] = found.divided(self.factors.get(value, _ONE))
        for value in self.factors:
            if label := value.label:  # it no longer holds the source tensor's values
                self.copies[value].label = Label(f"{label}{EQUALIZED}")
        return graph

    def entry(self, value: Value, x: Value) -> Value:
        if value not in self.factors:
            return x
        self.ranges[x] = Range(self._old_ranges[value].low, self._old_ranges[value].high)
        factors = self.constant(1 / self.factors[value])
        self.input_scalings.append(self.add_node(ops.Mul(), [x, factors], [x.type]))
        return self.input_scalings[-1].output

    def node(self, node: Node) -> Sequence[Value]:
        inputs = [value and self.copy_of(value) for value in node.inputs]
        before = self.factors.get(node.inputs[0]) if node.inputs else None
        after = self.factors.get(node.output) if node.outputs else None
        if has_constant_weights(node) and (before is not None or after is not None):
            inputs[1:] = self._layer_constants(node, before, after)
        elif isinstance(node.op, _GATES) and before is not None:
            inputs[0] = channel_affine(self, inputs[0], before)
            found = self._old_ranges[node.inputs[0]]
            self.ranges[inputs[0]] = Range(found.low, found.high)
        elif gate := _excitation(node):
            x = node.inputs[node.inputs[0] is gate]
            ratios = self.factors.get(x, _ONE) / self.factors.get(node.output, _ONE)
            if np.any((undone := ratios * self.factors.get(gate, _ONE)) != 1):
                rescaled = channel_affine(self, self.copy_of(gate), undone)
                self.ranges[rescaled] = self._old_ranges[gate].divided(1 / ratios)
                inputs = [self.copy_of(x), rescaled]
        elif isinstance(node.op, ops.Additive) and after is not None:
            inputs = [
                self.constant(array_of(old) / after) if is_constant(old) else new
                for old, new in zip(node.inputs, inputs, strict=True)
            ]
        return self.like(node, node.op, inputs)

    def _layer_constants(
        self, node: Node, before: Array | None, after: Array | None
    ) -> list[Value]:
        assert isinstance(node.op, ops.Weighted)
        weights, bias = array_of(node.inputs[1]), bias_of(node)
        count, inner = len(bias), [1] * (weights.ndim - 2)
        after = np.ones(count, F32) if after is None else after
        if before is None:
            before = np.ones(channel_count(node.inputs[0]), F32)
        if isinstance(node.op, ops.DepthwiseConv2D):
            factors = before.repeat(count // len(before)) / after
        elif (before == 1).all():
            factors = (1 / after).reshape(count, *inner, 1)
        else:
            groups = before.reshape(-1, weights.shape[-1])
            factors = groups.repeat(count // len(groups), axis=0) / after[:, None]
            factors = factors.reshape(count, *inner, -1)
        scaled = self.constant(Constant(weights * factors))
        scaled.take_label(node.inputs[1].label)
        return [scaled, self.constant(bias / after)]
