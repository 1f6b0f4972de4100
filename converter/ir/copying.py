"""Re-creates a graph through a builder: to inline it, cut it, or pin its sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.dims import Dim, Symbolic, bounds, fresh_symbol, substitute
from ...schema.errors import InvalidModel
from ...schema.ops.fields import subgraph_fields
from ...schema.tensor_types import TensorType
from .emitting import Emitting
from .folding import known_sizes
from .graph import Graph, Value
from .neutral import DefineSymbol, Sizes


def replay(
    b: Emitting,
    graph: Graph,
    given: Mapping[Value, Value],
    outputs: Sequence[Value],
    sizes: Mapping[Symbolic, Dim] | None = None,
) -> list[Value]:
    """Compute `outputs` of `graph` with `b`, from the `given` stand-ins for some of its values."""
    copies, sizes = dict(given), dict(sizes or {})

    def copy_of(value: Value) -> Value:
        if value not in copies:
            if value.is_variable:
                copies[value] = Value(b.graph, value.type)
                copies[value].is_variable = True
            elif value.constant:
                copies[value] = b.constant(value.constant, None, value.quantization)
            else:
                raise InvalidModel(f"the outputs need {value!r}, which is not among the inputs")
            copies[value].take_label(value.label)
        return copies[value]

    for node in graph.nodes(outputs, known=given):
        inputs: list[Any] = [None if value is None else copy_of(value) for value in node.inputs]
        with b.at(node.origin or b.origin):
            match op := pinned(node.op, sizes):
                case DefineSymbol():
                    _redefine(b, op, inputs[0], sizes)
                    continue
                case Sizes():
                    results = [b.sizes(np.array(op.values, object).reshape(op.shape), op.dtype)]
                case _:
                    results = b.emit_all(op, inputs, [x.quantization for x in node.outputs])
        for old, new in zip(node.outputs, results, strict=True):
            copies.setdefault(old, new)
            new.take_label(old.label)
    return [copy_of(value) for value in outputs]


def _redefine(b: Emitting, op: DefineSymbol, source: Value, sizes: dict[Symbolic, Dim]) -> None:
    symbol = sizes.get(op.symbol, op.symbol)
    if op.in_shape:
        sizes[op.symbol] = source.shape[op.position]
    elif known_sizes(source) is not None:
        sizes[op.symbol] = b.dims_of(source)[op.position]
    elif isinstance(symbol, Symbolic) and symbol.atom:
        b.define(dataclasses.replace(op, symbol=symbol), source)


def inline(b: Emitting, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """The graph's outputs for these inputs."""
    given = dict(zip(graph.inputs.values(), arguments, strict=True))
    sizes: dict[Symbolic, Dim] = {size: fresh_symbol(*bounds(size)) for size in graph.definitions}
    for formal, actual in given.items():
        pairs = zip(formal.shape, actual.shape, strict=True)
        sizes.update({size: found for size, found in pairs if isinstance(size, Symbolic)})
    return replay(b, graph, given, graph.results.inputs, sizes)


def copy_graph(
    graph: Graph,
    inputs: Mapping[str, Value] | None = None,
    outputs: Mapping[str, Value] | None = None,
    sizes: Mapping[Symbolic, Dim] | None = None,
) -> Graph:
    """The part of `graph` between these inputs and outputs, with some symbols replaced."""
    b = Emitting()
    inputs = graph.inputs if inputs is None else inputs
    outputs = graph.outputs if outputs is None else outputs
    given = {}
    for name, value in inputs.items():
        dtype, shape, quantization = pinned(value.type, sizes or {})
        given[value] = b.input(name, shape, dtype, quantization)
    results = replay(b, graph, given, list(outputs.values()), sizes)
    b.graph.name = graph.name
    b.graph.set_outputs(dict(zip(outputs, results, strict=True)))
    return b.graph


def pinned(item: Any, sizes: Mapping[Symbolic, Dim]) -> Any:
    """An op, or a field of one, with symbols replaced and subgraphs copied."""
    match item:
        case Graph():
            return copy_graph(item, sizes=sizes)
        case DefineSymbol():
            return item
        case ops.Op() if sizes or subgraph_fields(type(item)):
            changed = {
                f.name: pinned(getattr(item, f.name), sizes) for f in dataclasses.fields(item)
            }
            return dataclasses.replace(item, **changed)
        case Symbolic():
            return substitute(item, sizes)
        case TensorType():
            return item.with_shape(pinned(item.shape, sizes))
        case tuple():
            return tuple(pinned(part, sizes) for part in item)
    return item
