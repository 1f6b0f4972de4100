"""Chooses each tensor's scale, so that tensors which must agree mostly do without requantizing."""

from __future__ import annotations

from collections.abc import Mapping

from ...schema import ops
from ...schema.tensor_types import I8, DType, Quantization
from ..ir.graph import Graph, Node, Value
from .calibration import Ranges
from .encoding import covering
from .limits import Interval
from .request import Precision
from .roles import float_operands, is_activation, passes_scale, shares_scale

_INT16_HEADROOM = 1.25  # a third of a bit, for inputs beyond those seen


class Scales:
    """The scale that a tensor should be given by the node that first rounds it."""

    def __init__(
        self,
        graph: Graph,
        plan: Mapping[Node, Precision],
        ranges: Ranges,
        clipped: Mapping[Value, Interval],
    ) -> None:
        self.plan, self.ranges, self.clipped = plan, ranges, clipped
        self._joins: dict[Value, Value] = {}  # a tensor takes the scale of the one that it joins
        self._symmetric: set[Value] = set()
        for node in reversed(graph.nodes()):
            if not (dtype := self._dtype(node)):
                continue
            if isinstance(node.op, ops.BatchMatMul):  # XNNPACK takes no zero point there
                self._symmetric |= {node.inputs[1], self._start(node.inputs[1], dtype)[0]}
            elif shares_scale(node) and not passes_scale(node):
                self._join(node, dtype)

    def of(self, value: Value, dtype: DType) -> Quantization:
        value = self._joins.get(value, value)
        low, high = self._interval(value, dtype)
        return covering(low, high, dtype, value in self._symmetric)

    def _interval(self, value: Value, dtype: DType) -> Interval:
        low, high = self.ranges[value].interval
        if dtype == I8:
            return self.clipped.get(value, (low, high))
        headroom = _INT16_HEADROOM if is_activation(value) else 1
        return low * headroom, high * headroom

    def _dtype(self, node: Node) -> DType | None:
        return self.plan.get(node, Precision.FLOAT).dtype

    def _start(self, value: Value, dtype: DType) -> tuple[Value, bool]:
        """The tensor whose scale reaches `value` through moves, and whether only it does."""
        alone = len(value.users) == 1
        while (node := value.producer) and passes_scale(node) and self._dtype(node) == dtype:
            value = node.inputs[0]
            alone &= len(value.users) == 1 and len(node.outputs) == 1
        return value, alone

    def _join(self, node: Node, dtype: DType) -> None:
        whole = self._joins.get(node.output, node.output)
        low, high = self._interval(whole, dtype)
        for operand in filter(is_activation, float_operands(node)):
            start, alone = self._start(operand, dtype)
            least, most = self._interval(start, dtype)
            slack = (most - least) / 20
            suits = (
                low <= least + slack and most - slack <= high and high - low <= 2 * (most - least)
            )
            if alone or suits:
                self._joins.setdefault(start, whole)
