"""Narrows each range to the values that the tensor's users can tell apart."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from ...schema import ops
from ...schema.tensor_types import I16, DType
from ..ir.graph import Graph, Node, Value
from .calibration import Range, Ranges
from .roles import float_operands, is_channel_affine, is_constant, reads_only_shape
from .weights import array_of

Interval: TypeAlias = tuple[float, float]

_ALL: Interval = (-math.inf, math.inf)
_HUGE_FACTOR = 1e3  # as in (1 - mask) * -10000


def limit_ranges(graph: Graph, ranges: Ranges, dtype: DType) -> None:
    """Also adds the ranges of constants, other than the weights of layers."""
    nodes = graph.nodes()
    for node in nodes:
        for value in float_operands(node)[: 1 if isinstance(node.op, ops.Weighted) else None]:
            if is_constant(value) and value not in ranges:
                array = np.nan_to_num(array_of(value)).ravel()
                low, high = (end(array, initial=0, keepdims=True) for end in (np.min, np.max))
                ranges[value] = Range(low, high)
    limits = _Limits(ranges, 11.1 if dtype == I16 else 6.3)
    for node in reversed(nodes):
        for value in node.outputs:
            limits.settle(value)
    for value in [value for value in ranges if value.producer is None]:
        limits.settle(value)


class _Limits:
    def __init__(self, ranges: Ranges, depth: float) -> None:
        self.ranges = ranges
        self.depth = depth  # exp(-depth) is half a step of a probability
        self.needed: dict[Value, Interval] = {}

    def settle(self, value: Value) -> None:
        needs = [self._need(user, value) for user in value.users if not reads_only_shape(user)]
        if value in self.ranges and needs:
            low, high = min(need[0] for need in needs), max(need[1] for need in needs)
            self.needed[value], found = (low, high), self.ranges[value]
            with np.errstate(over="ignore"):
                found.low, found.high = found.low.clip(low, high), found.high.clip(low, high)

    def _need(self, user: Node, x: Value) -> Interval:
        """Beyond this interval, all values of `x` have the same effect through `user`."""
        op, depth = user.op, self.depth
        match op:
            case ops.Clamp():
                return op.interval
            case ops.Logistic():
                return -depth, depth
            case ops.Tanh():
                return -depth / 2, depth / 2
            case ops.HardSwish():
                return -3, math.inf
            case ops.Gelu():
                return -math.sqrt(2 * depth) - 0.5, math.inf
            case ops.Elu():
                return -depth, math.inf
            case ops.Softmax(beta=beta) if beta > 0 and x in self.ranges:
                peak, length = self.ranges[x].least_row_peak, x.shape[-1]
                spread = depth + math.log(length + 1 if isinstance(length, int) else 512)
                return (peak - spread / beta, math.inf) if peak < math.inf else _ALL
            case ops.MaxPool2D() | ops.ReduceMax() if user.output in self.ranges:
                return self.ranges[user.output].interval[0], math.inf
            case ops.Movement() | ops.SelectV2() if len(user.outputs) == 1:
                return self.needed.get(user.output, _ALL)
            case ops.DepthwiseConv2D() if (shut := _shut_below(user)) is not None:
                return shut, math.inf
            case ops.Add() | ops.Mul() | ops.Extremum() if user.inputs[0] is not user.inputs[1]:
                return self._need_of_operand(user, x, user.inputs[user.inputs[0] is x])
        return _ALL

    def _need_of_operand(self, user: Node, x: Value, other: Value) -> Interval:
        if x not in self.ranges or other not in self.ranges:
            return _ALL
        low, high = self.needed.get(user.output, _ALL)
        least, most = self.ranges[other].interval
        match user.op:
            case ops.Add():
                return low - most if most < math.inf else -math.inf, math.inf
            case ops.Maximum() if other.scalar is not None:
                return other.scalar, math.inf
            case ops.Minimum() if other.scalar is not None:
                return -math.inf, other.scalar
            case ops.Mul() if x.scalar is not None:
                # One step of the other operand is then enough to leave what is needed.
                is_mask = x.scalar <= -_HUGE_FACTOR and least == 0 < most and low < 0
                return (255 * low / most, math.inf) if is_mask else _ALL
            case ops.Mul() if 0 < (factor := other.scalar or 0) < _HUGE_FACTOR:
                return low / factor, high / factor
            case ops.Mul() if (gate := other.producer) and gate.inputs[:1] == [x]:
                if isinstance(gate.op, ops.Logistic):
                    return -self.depth - math.log(self.depth), math.inf
                if (shut := _shut_below(gate)) is not None:
                    return shut, math.inf
        return _ALL


def _shut_below(node: Node) -> float | None:
    """For a rising, rectified line per channel, the input below which all its results are zero."""
    if not is_channel_affine(node) or getattr(node.op, "activation", "") not in ("RELU", "RELU6"):
        return None
    slopes, offsets = (value.array for value in node.inputs[1:])
    if slopes is None or offsets is None or slopes.dtype.kind != "f" or (slopes <= 0).any():
        return None
    return float((-offsets / slopes.ravel()).min())
