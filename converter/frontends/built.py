"""A `Program` as a source: cuts and pins a copy of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...schema.dims import Dim, Symbolic
from ...schema.errors import UsageError
from ..ir.copying import copy_graph
from ..ir.graph import Graph, Program, Value
from ..options import Options, expect_names
from .input_shapes import input_shapes
from .source import Source


class BuiltSource(Source):
    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(None, options)
        self.program = program

    def load(self) -> Program:
        return cut_and_pinned(self.program, self.options)


def open_source(source: Program, options: Options) -> Source:
    return BuiltSource(source, options)


def cut_and_pinned(program: Program, options: Options) -> Program:
    """A copy with the interface that the options ask for."""
    if (options.inputs or options.outputs) and len(program.signatures) > 1:
        raise UsageError(
            "a model with several signatures cannot be cut", hint="pick one with --function"
        )
    ends = {key: _ends(graph, options) for key, graph in program.signatures.items()}
    inputs = {name: value for starts, _ in ends.values() for name, value in starts.items()}
    declared = {
        name: [n if isinstance(n, int) else str(n) for n in x.shape] for name, x in inputs.items()
    }
    sizes: dict[Symbolic, Dim] = {}
    for name, shape in input_shapes(declared, options).items():
        for size, pin in zip(inputs[name].shape, shape, strict=True):
            if isinstance(size, Symbolic) and isinstance(pin, int):
                sizes[size] = pin
    graphs = {
        key: copy_graph(graph, *ends[key], sizes) for key, graph in program.signatures.items()
    }
    return replace(
        program, signatures=graphs, metadata=dict(program.metadata), notes=list(program.notes)
    )


def _ends(graph: Graph, options: Options) -> tuple[dict[str, Value], dict[str, Value]]:
    outputs = _named(graph, options.outputs) or graph.outputs
    if not (options.inputs or options.outputs):
        return graph.inputs, outputs
    inputs = _named(graph, options.inputs)
    nodes = graph.nodes(list(outputs.values()), known=set(inputs.values()))
    used = {*outputs.values(), *(value for node in nodes for value in node.operands)}
    return inputs | {name: x for name, x in graph.inputs.items() if x in used}, outputs


def _named(graph: Graph, names: Sequence[str]) -> dict[str, Value]:
    if not names:
        return {}
    values = (value for node in graph.nodes() for value in node.outputs)
    known = (
        {str(value.label): value for value in values if value.label} | graph.outputs | graph.inputs
    )
    expect_names(names, known, "tensor")
    return {name: known[name] for name in names}
