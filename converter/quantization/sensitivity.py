"""Measures how much of the outputs' error each rounding would cause, all in one backward pass.

To first order, an error e in a tensor changes a random projection of the outputs by g . e, where
g is the projection's gradient. With each output scaled to length one, the mean of (g . e)^2 is
the ratio of noise to signal that this rounding alone would leave, and the ratios add up.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...runtime.integer.conversions import dequantize
from ...runtime.kernels import evaluate
from ...runtime.real import RealRuntime
from ...schema import ops
from ...schema.tensor_types import F32, Array
from ..ir.copying import pinned
from ..ir.graph import Graph, Node, Value
from ..progress import progress
from .calibration import Ranges
from .clipping import RoundingCost
from .gradients import before_activation, input_gradient
from .measuring import centred, has_common_offset
from .request import Precision
from .roles import (
    has_constant_weights,
    is_activation,
    is_channel_affine,
    reads_only_shape,
    sizes_in,
)
from .samples import Sample
from .tapping import tap
from .weights import WeightStore, array_of


class Sensitivity:
    """Ratios of noise to signal at the `heads`, for a graph whose weights follow `plan`."""

    def __init__(
        self,
        graph: Graph,
        heads: Sequence[Value],
        plan: Mapping[Node, Precision],
        store: WeightStore,
        ranges: Ranges,
    ) -> None:
        self.graph, self.heads, self.plan, self.store = graph, heads, dict(plan), store
        self.ranges, self.count = ranges, 0
        self.roundings = {
            value: RoundingCost(value, found)
            for value, found in ranges.items()
            if is_activation(value) and found.is_bounded
        }
        self._weights: dict[Node, float] = defaultdict(float)
        self._dynamic: dict[Node, float] = defaultdict(float)
        self._constants: dict[Value, Array] = {}
        self._errors: dict[Node, tuple[Array, Array]] = {}
        self._random = np.random.default_rng(0)

    def of_weights(self, node: Node, precision: Precision) -> float:
        if precision is Precision.FLOAT:
            return 0.0
        widened = self.plan[node] is Precision.INT4 and precision is not Precision.INT4
        return self._weights.get(node, 0.0) / max(self.count, 1) / (256 if widened else 1)

    def of_dynamic_input(self, node: Node) -> float:
        return self._dynamic.get(node, 0.0) / max(self.count, 1)

    def observe(self, runtime: RealRuntime, samples: Sequence[Sample]) -> None:
        nodes = self.graph.nodes(self.heads)
        used = (x for node in nodes for x in (*node.operands, *node.outputs))
        values = [x for x in dict.fromkeys([*self.heads, *used]) if _is_worth_reading(x)]
        runs = tap(runtime, self.graph, values, progress(samples, "measuring sensitivity"))
        with np.errstate(all="ignore"):
            for arrays in runs:
                self._backward(nodes, dict(zip(values, arrays, strict=True)))
                self.count += 1
        self._constants.clear()
        self._errors.clear()

    def _backward(self, nodes: Sequence[Node], arrays: dict[Value, Array]) -> None:
        sizes = sizes_in(iter(arrays.items()))
        gradients = {head: self._seed(head, arrays[head]) for head in self.heads}
        for node in reversed(nodes):
            results = {}
            for index, y in enumerate(node.outputs):
                if (gradient := self._settled(y, arrays, gradients)) is not None:
                    results[index] = arrays[y], before_activation(node.op, arrays[y], gradient)
            if not results or reads_only_shape(node):
                continue
            inputs = [x and self._array(x, arrays) for x in node.inputs]
            op = pinned(node.op, sizes) if sizes and not node.subgraphs else node.op
            op = ops.Reshape(()) if _only_converts(node) else op
            for slot, x in enumerate(node.inputs):
                if x in arrays and _is_real(x):
                    gradient = input_gradient(op, inputs, results, slot)
                    gradients[x] = gradients[x] + gradient if x in gradients else gradient
                    if not slot and has_constant_weights(node) and x.dtype == F32:
                        self._layer(node, op, arrays[x], gradient, results[0][1])
        for value in self.graph.inputs.values():
            self._settled(value, arrays, gradients)

    def _array(self, value: Value, arrays: Mapping[Value, Array]) -> Array | None:
        if value.constant and value not in arrays and value not in self._constants:
            self._constants[value] = _real_constant(value)
        return arrays.get(value, self._constants.get(value))

    def _seed(self, head: Value, y: Array) -> Array:
        counts = np.abs(y) < 1e12
        signs = self._random.integers(0, 2, y.shape, np.int8) * np.float32(2) - 1
        # A nearly empty result must not count the most.
        least = max(map(abs, self.ranges[head].interval)) / 10 if head in self.roundings else 0.0
        if has_common_offset(y):
            y, signs, least = centred(y), centred(signs), 0.0
        length = max(float(np.linalg.norm(y[counts].astype(np.float64))), least)
        return np.asarray(signs * counts * np.float32(1 / length if length > 1e-30 else 0), F32)

    def _settled(
        self, value: Value, arrays: Mapping[Value, Array], gradients: dict[Value, Array]
    ) -> Array | None:
        """The value's gradient, now that all its users have added theirs."""
        gradient = gradients.pop(value, None)
        if gradient is None or not gradient.size:
            return None
        gradient = np.ascontiguousarray(gradient, F32).reshape(gradient.shape)
        if not math.isfinite(np.vdot(gradient, gradient)):
            gradient = np.where(np.abs(gradient) < 1e12, gradient, 0).astype(F32)
        if value in self.roundings:
            self.roundings[value].add(arrays[value], gradient)
        return gradient

    def _layer(self, node: Node, op: ops.Op, x: Array, x_gradient: Array, gradient: Array) -> None:
        precision = self.plan.get(node, Precision.FLOAT)
        if precision is Precision.FLOAT or is_channel_affine(node):
            return
        if node not in self._errors:
            weights, found = self.store.encoded(node, 1, precision), self.ranges.get(node.inputs[0])
            shift = self.store.mean_shift(node, weights, found and found.mean)
            self._errors[node] = self.store.error(node, weights), -np.atleast_1d(shift).astype(F32)
        assert isinstance(op, ops.Weighted)
        (change,) = evaluate(replace(op, activation="NONE"), x, *self._errors[node])
        self._weights[node] += _finite(float(np.vdot(change, gradient)) ** 2)

        by_row = self.store.is_rowwise(node, Precision.DYNAMIC)
        rows = x.reshape(-1, int(node.inputs[1].shape[-1])) if by_row else x.reshape(len(x), -1)
        spans = rows.max(axis=1, keepdims=True, initial=0) - rows.min(
            axis=1, keepdims=True, initial=0
        )
        steps = np.maximum(spans / 255, np.float32(1e-30))
        noise = np.rint(rows / steps) * steps - rows
        self._dynamic[node] += _finite(float(np.vdot(noise, x_gradient)) ** 2)


def _real_constant(value: Value) -> Array:
    array = array_of(value)
    return dequantize(array, value.quantization) if value.quantization else array


def _finite(number: float) -> float:
    return number if math.isfinite(number) else 0.0


def _is_real(value: Value) -> bool:
    return value.dtype == F32 or value.quantization is not None


def _only_converts(node: Node) -> bool:
    return isinstance(node.op, ops.Quantize | ops.Dequantize)


def _is_worth_reading(value: Value) -> bool:
    if value.is_variable or value.dtype.kind not in "fiub" or value.type.is_per_axis:
        return False
    if (
        isinstance(value.op, ops.Dequantize)
        and value.producer
        and value.producer.inputs[0].constant
    ):
        return False
    return is_activation(value) or value.constant is None
