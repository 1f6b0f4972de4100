"""Raises the precision of the few nodes where that gains the most for its cost."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...schema.dims import Symbolic
from ..ir.graph import Node, Value
from . import roles
from .planning import Plan, float_form, obstacle, pinned
from .request import Precision, Request
from .sensitivity import Sensitivity

GOAL_DB = 27.0  # beyond this, more precision no longer changes what a model predicts
_LEAST_GAIN = 0.015  # of the error that is left
_NODE_COST = 0.01  # of a whole allowance: conversions take time too
_LEAST_ALLOWANCE = 0.01

_ON_INT8_OPERANDS = Precision.INT8, Precision.DYNAMIC, Precision.INT4
_BYTES_PER_WEIGHT = {Precision.FLOAT: 4, Precision.INT4: 0.5625}  # otherwise 1


class Allowance(NamedTuple):
    arithmetic: float  # the share of the layers' that may be done on wider operands
    growth: float  # of the weights, as a share of their size in float


class Predictor:
    """The outputs' ratio of noise to signal under a plan."""

    def __init__(
        self, sensitivity: Sensitivity, roundings: Mapping[Value, float], plan: Plan
    ) -> None:
        self.sensitivity, self.roundings, self.plan = sensitivity, roundings, dict(plan)

    def of_value(self, value: Value) -> float:
        return self.roundings.get(value, 0.0) if roles.is_rounded(value, self.plan) else 0.0

    def of_operands(self, node: Node) -> float:
        precision = self.plan[node]
        is_dynamic = precision in (Precision.DYNAMIC, Precision.INT4)
        weights = self.sensitivity.of_weights(node, precision)
        return weights + is_dynamic * self.sensitivity.of_dynamic_input(node)

    def of_nodes(self, nodes: Iterable[Node]) -> float:
        """From all that these nodes round, read or write."""
        nodes = list(nodes)
        values = dict.fromkeys(x for node in nodes for x in (*node.operands, *node.outputs))
        return sum(map(self.of_value, values)) + sum(map(self.of_operands, nodes))

    def by_node(self) -> dict[Node, float]:
        """Each rounding is put down to one node: the tensor's producer, or its first user."""
        errors = {node: self.of_operands(node) for node in self.plan}
        for value in self.roundings:
            owners = (node for node in (value.producer, *value.users) if node in self.plan)
            if owner := next((n for n in owners if self.plan[n] is Precision.INT8), None):
                errors[owner] += self.of_value(value)
        return errors


class Promoter(Predictor):
    def __init__(
        self,
        sensitivity: Sensitivity,
        roundings: Mapping[Value, float],
        request: Request,
        sizes: Mapping[Symbolic, int],
        allowance: Allowance,
    ) -> None:
        super().__init__(sensitivity, roundings, sensitivity.plan)
        self.request = request
        self.work = {n: roles.arithmetic(n, sizes) for n in self.plan if roles.multiplies(n)}
        self.weights = {
            node: sum(int(node.inputs[slot].type.size) for slot in roles.weight_axes(node))
            for node in self.plan
        }
        whole = sum(self.work.values())
        wide = sum(self._costs(node, precision)[0] for node, precision in self.plan.items())
        self.room = (
            max(allowance.arithmetic * whole - wide, _LEAST_ALLOWANCE * whole, 1),
            max(allowance.growth * 4 * sum(self.weights.values()), 1),
        )
        self._queue: list[tuple[float, int, Plan]] = []
        self._order = itertools.count()

    def promote(self) -> Plan:
        error, left = self.of_nodes(self.plan), self.room
        self._offer(self.plan)
        small: list[Plan] = []  # these may be worth it once the error has fallen
        error_then = error
        while self._queue and error > 10 ** (-GOAL_DB / 10):
            rank, _, change = heapq.heappop(self._queue)
            change = {n: p for n, p in change.items() if _is_higher(p, self.plan[n])}
            gain, costs = self._effect(change)
            if gain <= 0 or costs[0] > left[0] or costs[1] > left[1]:
                continue
            if gain < _LEAST_GAIN * error:
                small.append(change)
            elif self._rank(change, gain, costs) > rank * 0.999:  # another change took some gain
                self._push(change)
            else:
                self.plan.update(change)
                error, left = error - gain, (left[0] - costs[0], left[1] - costs[1])
                self._offer(change)
                if error < 0.8 * error_then:
                    error_then = error
                    while small:
                        self._push(small.pop())
        return self.plan

    def _offer(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        for value in dict.fromkeys(x for node in nodes for x in (*node.operands, *node.outputs)):
            if self.of_value(value):
                for change in self._ways_to_keep(value):
                    self._push(change)
        for node in nodes:
            if self.of_operands(node) and self.request.fallback == "float":
                for wanted in (Precision.DYNAMIC, Precision.WEIGHTS, Precision.FLOAT):
                    self._push(self._raised([node], wanted))

    def _ways_to_keep(self, value: Value) -> Iterator[Plan]:
        """Raising its producer and the moves after it; then those and all who use them."""
        makers, users, values = [value.producer], [], [value]
        for each in values:
            for user in each.users:
                (makers if roles.passes_scale(user) else users).append(user)
                values += user.outputs if roles.passes_scale(user) else []
        for wanted in (Precision.DYNAMIC, Precision.WEIGHTS):
            yield self._raised(makers, wanted)
            yield self._raised(makers + users, wanted)

    def _raised(self, nodes: Iterable[Node | None], wanted: Precision) -> Plan:
        change, request = {}, self.request
        for node in nodes:
            if node is None or node not in self.plan or pinned(node, request):
                continue
            if request.fallback == "float":
                change[node] = float_form(node, request, wanted)
            elif not obstacle(node, Precision.INT16, request, self.sensitivity.ranges):
                change[node] = Precision.INT16
        return change

    def _push(self, change: Plan) -> None:
        change = {n: p for n, p in change.items() if _is_higher(p, self.plan[n])}
        gain, costs = self._effect(change)
        if gain > 0:
            heapq.heappush(
                self._queue, (self._rank(change, gain, costs), next(self._order), change)
            )

    def _rank(self, change: Plan, gain: float, costs: tuple[float, float]) -> float:
        spent = sum(max(cost, 0) / room for cost, room in zip(costs, self.room, strict=True))
        return -gain / (spent + _NODE_COST * len(change))

    def _effect(self, change: Plan) -> tuple[float, tuple[float, float]]:
        """The error that the change removes, and the arithmetic and bytes that it adds."""
        before, kept = self.of_nodes(change), {node: self.plan[node] for node in change}
        self.plan.update(change)
        gain = before - self.of_nodes(change)
        self.plan.update(kept)
        pairs = [(self._costs(n, change[n]), self._costs(n, kept[n])) for n in change]
        work, size = (sum(new[kind] - old[kind] for new, old in pairs) for kind in (0, 1))
        return gain, (work, size)

    def _costs(self, node: Node, precision: Precision) -> tuple[float, float]:
        is_narrow = precision in _ON_INT8_OPERANDS
        work = 0 if is_narrow else self.work.get(node, 0)
        return work, self.weights[node] * _BYTES_PER_WEIGHT.get(precision, 1)


def _is_higher(first: Precision, second: Precision) -> bool:
    order = list(Precision)
    return order.index(first) < order.index(second)


def int8_share(plans: Iterable[tuple[Plan, Mapping[Symbolic, int]]]) -> float:
    """Of the arithmetic of convolutions and matrix products, what has int8 or int4 operands."""
    narrow = whole = 0
    for plan, sizes in plans:
        for node in filter(roles.multiplies, plan):
            whole += (work := roles.arithmetic(node, sizes))
            narrow += work * (plan[node] in _ON_INT8_OPERANDS)
    return narrow / whole if whole else 0.0
