"""Copies a graph node by node, for subclasses that change some nodes on the way."""

from __future__ import annotations

from collections.abc import Sequence

from ...schema import ops
from ...schema.tensor_types import TensorType
from ..ir.emitting import Emitting
from ..ir.graph import Graph, Node, Value
from ..ir.neutral import DefineSymbol


class Rebuilder(Emitting):
    """`copies` says what became of each value. Unlike `copy_graph`, it folds nothing."""

    def __init__(self, source: Graph) -> None:
        super().__init__(Graph(source.name))
        self.source = source
        self.copies: dict[Value, Value] = {}

    def rebuild(self) -> Graph:
        for name, value in self.source.inputs.items():
            dtype, shape, quantization = self.input_type(value)
            self.copies[value] = self.entry(value, self.input(name, shape, dtype, quantization))
        for node in self.source.nodes():
            self.origin = node.origin
            if isinstance(node.op, DefineSymbol):
                self.define(node.op, self.copy_of(node.inputs[0]))
                continue
            for old, new in zip(node.outputs, self.node(node), strict=True):
                self.copies[old] = new
                new.label = new.label or old.label
        outputs = self.source.outputs.items()
        self.graph.set_outputs({name: self.output(value) for name, value in outputs})
        self.graph.drop_unused()
        return self.graph

    def input_type(self, value: Value) -> TensorType:
        return value.type

    def entry(self, value: Value, x: Value) -> Value:
        """What stands for a graph input, given the new input `x`."""
        return x

    def node(self, node: Node) -> Sequence[Value]:
        return self.like(node, node.op, [value and self.copy_of(value) for value in node.inputs])

    def output(self, value: Value) -> Value:
        return self.copy_of(value)

    def like(self, node: Node, op: ops.Op, inputs: Sequence[Value | None]) -> list[Value]:
        """A node with the same result types."""
        results = self.add_node(op, inputs, node.output_types).outputs
        for old, new in zip(node.outputs, results, strict=True):
            new.constant, new.footprint = old.constant, old.footprint
        return results

    def copy_of(self, value: Value) -> Value:
        if value not in self.copies:  # a constant or a variable
            self.copies[value] = copy = Value(self.graph, value.type, constant=value.constant)
            copy.label, copy.is_variable = value.label, value.is_variable
        return self.copies[value]
