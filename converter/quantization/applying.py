"""Builds the quantized graph that a plan describes. The float graph is left as it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...runtime.integer.conversions import quantize
from ...schema import ops
from ...schema.constants import Constant
from ...schema.ops.fields import subgraph_fields
from ...schema.tensor_types import F16, F32, I8, I16, U8, Array, DType, Quantization, TensorType
from ..ir.graph import Graph, Node, Value
from . import encoding
from .encoding import Weights
from .kernels import must_flatten
from .rebuilding import Rebuilder
from .request import Precision
from .roles import (
    float_operands,
    has_constant_weights,
    is_activation,
    is_constant,
    passes_scale,
    reads_only_shape,
    shares_scale,
    weight_axes,
)
from .scales import Scales
from .weights import WeightStore, array_of, bias_of

_MOST_RESCALING = (
    100  # kernels refuse, or abort on, a result scale this much finer than its inputs'
)
_LEAST_HALVED_SIZE = 256  # of a constant that is not a layer's weights


class Corrections(NamedTuple):
    """For layers' biases, by each layer's input."""

    means: Mapping[Value, Array | None] = {}  # in the float model
    drifts: Mapping[Value, Array] = {}  # what rounding adds to those


class WeightApplier(Rebuilder):
    """Applies the precisions that leave the data float. `bodies` are the quantized subgraphs."""

    def __init__(
        self,
        source: Graph,
        plan: Mapping[Node, Precision],
        store: WeightStore,
        corrections: Corrections,
        bodies: Mapping[Graph, Graph],
    ) -> None:
        super().__init__(source)
        self.plan, self.store, self.bodies = plan, store, bodies
        self.means, self.drifts = corrections
        self._made: dict[object, Value] = {}

    def real(self, value: Value) -> Value:
        """The value with the type that it had."""
        copy = self.copy_of(value)
        return copy if copy.dtype == value.dtype else self.converted(copy, F32, None)

    def output(self, value: Value) -> Value:
        return self.real(value)

    def converted(self, x: Value, dtype: DType, quantization: Quantization | None) -> Value:
        if (key := (x, dtype, quantization)) not in self._made:
            op = ops.Quantize(dtype) if quantization else ops.Dequantize(dtype)
            self._made[key] = self.add_node(
                op, [x], [TensorType(dtype, x.shape, quantization)]
            ).output
        return self._made[key]

    def weights(self, weights: Weights, original: Value | None = None) -> Value:
        if (key := (weights.stored, weights.quantization)) not in self._made:
            type_ = TensorType(weights.stored.dtype, weights.stored.shape, weights.quantization)
            self._made[key] = Value(self.graph, type_, constant=weights.stored)
            self._made[key].label = original and original.label
        return self._made[key]

    def corrected_bias(self, node: Node, weights: Weights) -> Array:
        shift = self.store.mean_shift(node, weights, self.means.get(node.inputs[0]))
        if (drift := self.drifts.get(node.inputs[0])) is not None:
            assert isinstance(node.op, ops.Weighted)
            shift = shift + encoding.mean_response(node.op, array_of(node.inputs[1]), drift)
        return (bias_of(node) - shift).astype(F32)

    def node(self, node: Node) -> Sequence[Value]:
        op, precision = node.op, self.plan.get(node, Precision.FLOAT)
        if names := subgraph_fields(type(op)):
            op = replace(op, **{name: self.bodies[getattr(op, name)] for name in names})
        form = self.copy_of if reads_only_shape(node) else self.real
        inputs = [value and form(value) for value in node.inputs]
        if precision is Precision.FLOAT16:
            inputs = [x and (self._halved(node, x) or self.real(x)) for x in node.inputs]
        elif precision is not Precision.FLOAT:
            if isinstance(op, ops.Gather):
                return [self._rows_of_table(node, inputs[1])]
            for slot in weight_axes(node):
                weights = self.store.encoded(node, slot, precision)
                if has_constant_weights(node) and self.means.get(node.inputs[0]) is not None:
                    inputs[2:] = [self.constant(self.corrected_bias(node, weights))]
                if self.store.is_rowwise(node, precision):
                    op, weights = _as_dense(node, weights)
                inputs[slot] = stored = self.weights(weights, node.inputs[slot])
                if precision is Precision.WEIGHTS:
                    inputs[slot] = self.converted(stored, F32, None)
        return self.like(node, op, inputs)

    def _halved(self, node: Node, value: Value) -> Value | None:
        if value.dtype != F32 or not (constant := value.constant) or not value.is_stored:
            return None
        is_weights = any(node.inputs[slot] is value for slot in weight_axes(node))
        if (key := (value, F16)) not in self._made:
            if not is_weights and constant.size < _LEAST_HALVED_SIZE:
                return None
            if not encoding.fits_float16(constant.array, each_element=value.rank < 2):
                return None
            halved = Constant.deferred(F16, constant.shape, lambda x: x.astype(F16), constant)
            self._made[key] = self.constant(halved)
            self._made[key].take_label(value.label)
        return self.converted(self._made[key], F32, None)

    def _rows_of_table(self, node: Node, indices: Value) -> Value:
        """Integer rows times their scales. Older runtimes misread EMBEDDING_LOOKUP's row scales."""
        table = node.inputs[0]
        stored, scales = self.store.encoded(node, 0, Precision.WEIGHTS)
        unscaled = self.weights(Weights(stored, Quantization.of(1)), table)
        factors = self.constant(scales.scale.reshape(-1, *[1] * (table.rank - 1)))
        rows = self.converted(self.emit(node.op, unscaled, indices), F32, None)
        return self.emit(ops.Mul(), rows, self.emit(node.op, factors, indices))


def _as_dense(node: Node, weights: Weights) -> tuple[ops.Op, Weights]:
    assert isinstance(node.op, ops.Weighted)
    if isinstance(node.op, ops.FullyConnected):
        return replace(node.op, asymmetric_inputs=True), weights
    matrix = Constant(weights.stored.array.reshape(weights.stored.shape[0], -1))
    op = ops.FullyConnected(True, True, activation=node.op.activation)
    return op, weights._replace(stored=matrix)


class Applier(WeightApplier):
    """Also makes integer nodes, and converts data where neighbours differ."""

    def __init__(
        self,
        source: Graph,
        plan: Mapping[Node, Precision],
        store: WeightStore,
        corrections: Corrections,
        bodies: Mapping[Graph, Graph],
        scales: Scales,
    ) -> None:
        super().__init__(source, plan, store, corrections, bodies)
        self.scales, self.io_dtype = scales, store.request.io_dtype

    def input_type(self, value: Value) -> TensorType:
        if not self.io_dtype or not is_activation(value):
            return value.type
        dtype, user = I8 if self.io_dtype == U8 else self.io_dtype, value.only_user
        trained = user and isinstance(user.op, ops.Quantize) and user.output.dtype == dtype
        scale = user.output.quantization if user and trained else None
        scale = scale if scale and scale.per_tensor else self.scales.of(value, dtype)
        if self.io_dtype == U8:
            scale = encoding.with_other_sign(scale, U8)
        return TensorType(self.io_dtype, value.shape, scale)

    def output(self, value: Value) -> Value:
        if not self.io_dtype or value.dtype != F32 or value not in self.scales.ranges:
            return self.real(value)
        stored = self.stored(value, I8 if self.io_dtype == U8 else self.io_dtype)
        if self.io_dtype != U8:
            return stored
        return self.converted(stored, U8, encoding.with_other_sign(_scale(stored), U8))

    def stored(self, value: Value, dtype: DType, scale: Quantization | None = None) -> Value:
        """The value as integers: with this scale, or with any that it already has."""
        if is_constant(value):
            type_ = TensorType(dtype, value.shape, scale or self.scales.of(value, dtype))
            array = quantize(np.nan_to_num(array_of(value)).clip(-1e18, 1e18), type_)
            return self.constant(Constant(array), None, type_.quantization)
        x = self.copy_of(value)
        if (node := x.producer) and isinstance(node.op, ops.Dequantize):
            source = node.inputs[0]
            x = source if source.quantization and source.quantization.per_tensor else x
        if x.dtype == U8:
            x = self.converted(x, I8, encoding.with_other_sign(_scale(x), I8))
        if (x.dtype, dtype) == (I8, I16) and not self.store.request.runtime_has("2.15"):
            x = self.converted(x, F32, None)
        if x.dtype == dtype and scale in (None, x.quantization):
            return x
        return self.converted(x, dtype, scale or self.scales.of(value, dtype))

    def node(self, node: Node) -> Sequence[Value]:
        if isinstance(node.op, ops.Quantize) and self.copy_of(node.inputs[0]).quantization:
            x, y = node.inputs[0], node.output
            if x.dtype == F32 and y.dtype in (I8, I16) and not y.type.is_per_axis:
                return [self.stored(x, y.dtype, y.quantization)]
        if not (dtype := self.plan.get(node, Precision.FLOAT).dtype):
            return super().node(node)
        if isinstance(node.op, ops.Weighted):
            inputs = self._layer_operands(node, dtype)
        else:
            joins = shares_scale(node) and not passes_scale(node)
            common = self._common_scale(node, dtype) if joins else None
            inputs = [
                x and (self.stored(x, dtype, common) if x.dtype == F32 else self.copy_of(x))
                for x in node.inputs
            ]
        if isinstance(node.op, ops.Clamp):  # saturating does that, in an operator XNNPACK takes
            for scale in (_scale(inputs[0]), self.scales.of(node.output, dtype)):
                if _is_within(scale, dtype, node.op.interval):
                    return [self.stored(node.inputs[0], dtype, scale)]
        types = [
            TensorType(dtype, y.shape, self._result_scale(node, y, inputs, dtype))
            if y.dtype == F32
            else y.type
            for y in node.outputs
        ]
        op = node.op
        if isinstance(op, ops.FullyConnected | ops.BatchMatMul):
            op = replace(op, asymmetric_inputs=False)
        if isinstance(op, ops.FullyConnected) and must_flatten(node, dtype, self.store.request):
            flat = replace(op, keep_num_dims=False)
            rows = self.emit(flat, *inputs, quantization=types[0].quantization)
            return [self.emit(ops.Reshape(node.output.shape), rows)]
        return self.add_node(op, inputs, types).outputs

    def _common_scale(self, node: Node, dtype: DType) -> Quantization:
        """That of the operands if they agree and it suits the result, or else the result's own."""
        own = self.scales.of(node.output, dtype)
        data = [self.copy_of(x) for x in float_operands(node) if not is_constant(x)]
        found = {x.quantization if x.dtype == dtype else None for x in data}
        if len(found) == 1 and (shared := found.pop()):
            (low, high), (least, most) = encoding.reach(shared, dtype), encoding.reach(own, dtype)
            step = 2 * shared.scale.item()
            if low - step <= least and most <= high + step:
                return shared
        return own

    def _layer_operands(self, node: Node, dtype: DType) -> list[Value]:
        assert isinstance(node.op, ops.Weighted)
        x = self.stored(node.inputs[0], dtype)
        input_scale = _scale(x).scale.item()
        weights = self.store.encoded(node, 1, self.plan[node])
        least = encoding.least_weight_scale(bias_of(node), input_scale, dtype)
        if (least > weights.quantization.scale).any():
            axis = self.store.scale_axis(node, 1, self.plan[node])
            least = least.max() if axis is None else least
            weights = encoding.int8_weights(array_of(node.inputs[1]), axis, least)
        bias = self.corrected_bias(node, weights)
        stored_bias = encoding.integer_bias(bias, input_scale, weights.quantization, dtype)
        return [x, self.weights(weights, node.inputs[1]), self.weights(stored_bias)]

    def _result_scale(
        self, node: Node, result: Value, inputs: Sequence[Value], dtype: DType
    ) -> Quantization:
        op = node.op
        data = [
            new for old, new in zip(node.inputs, inputs, strict=False) if old and old.dtype == F32
        ]
        if shares_scale(node) or isinstance(op, ops.Relu6):  # which Micro does not rescale
            return _scale(data[0])
        if dtype in op.fixed_output:
            return Quantization.of(*op.fixed_output[dtype])
        scale, steps = self.scales.of(result, dtype), [_scale(x).scale.max() for x in data]
        if isinstance(op, ops.Weighted | ops.BatchMatMul | ops.Mul):
            least = steps[0] * steps[1] / _MOST_RESCALING
        elif isinstance(op, ops.Additive | ops.Mean | ops.HardSwish | ops.LeakyRelu):
            least = max(steps) / _MOST_RESCALING
        else:
            return scale
        return Quantization.of(max(scale.scale.item(), least), scale.zero_point)


def _scale(value: Value) -> Quantization:
    assert value.quantization
    return value.quantization


def _is_within(scale: Quantization, dtype: DType, interval: tuple[float, float]) -> bool:
    (low, high), slack = encoding.reach(scale, dtype), scale.scale.item() / 2
    return interval[0] - slack <= low and high <= interval[1] + slack
