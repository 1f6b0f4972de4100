"""The stored weights of each layer under a precision, encoded once for all the plans tried."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.constants import Constant
from ...schema.tensor_types import F32, Array
from ..ir.graph import Node, Value
from .encoding import Weights, int4_weights, int8_weights, mean_response
from .kernels import scales_dense_rows, scales_integer_rows
from .request import Precision, Request
from .roles import is_pointwise, weight_axes


def array_of(value: Value) -> Array:
    assert value.constant
    return value.constant.array


def bias_of(node: Node) -> Array:
    assert isinstance(node.op, ops.Weighted)
    channels = int(node.inputs[1].shape[node.op.output_axis])
    return array_of(node.operands[2]).ravel() if node.operands[2:] else np.zeros(channels, F32)


class WeightStore:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._encoded: dict[tuple[Constant | None, int | None, bool], Weights] = {}
        self._shifts: dict[tuple[Node, Constant], Array | float] = {}

    def is_rowwise(self, node: Node, precision: Precision) -> bool:
        """Whether it becomes a hybrid FULLY_CONNECTED, which scales each row of data by itself."""
        if precision not in (Precision.DYNAMIC, Precision.INT4) or not is_pointwise(node):
            return False
        return isinstance(node.op, ops.FullyConnected) or (
            scales_dense_rows(self.request) and self.request.target.name == "cpu"
        )

    def scale_axis(self, node: Node, slot: int, precision: Precision) -> int | None:
        """None where the weights must have a single scale."""
        if isinstance(node.op, ops.FullyConnected) and precision is not Precision.WEIGHTS:
            takes_rows = scales_integer_rows if precision.dtype else scales_dense_rows
            return 0 if takes_rows(self.request) else None
        return weight_axes(node)[slot]

    def encoded(self, node: Node, slot: int, precision: Precision) -> Weights:
        value, is_int4 = node.inputs[slot], precision is Precision.INT4
        axis = self.scale_axis(node, slot, precision)
        if (key := (value.constant, axis, is_int4)) not in self._encoded:
            array = array_of(value)
            self._encoded[key] = (
                int4_weights(array.reshape(len(array), -1))
                if is_int4
                else int8_weights(array, axis)
            )
        return self._encoded[key]

    def error(self, node: Node, weights: Weights) -> Array:
        """What rounding added to a layer's weights."""
        exact = array_of(node.inputs[1])
        return weights.real().reshape(exact.shape) - exact

    def mean_shift(self, node: Node, weights: Weights, mean: Array | None) -> Array | float:
        """What that adds to each output channel on average, for the bias to take back."""
        assert isinstance(node.op, ops.Weighted)
        if mean is None:
            return 0.0
        if (key := (node, weights.stored)) not in self._shifts:
            self._shifts[key] = mean_response(node.op, self.error(node, weights), mean)
        return self._shifts[key]
