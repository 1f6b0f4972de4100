"""Changes to a model's inputs and outputs that the user asked for."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..schema.errors import UsageError
from ..schema.tensor_types import inverse
from .ir.builder import Builder
from .ir.graph import Graph, Program, Value
from .ir.labels import Label
from .options import expect_names

# A JSON list of the inputs and outputs whose axis 1 in the source is last in the file.
CHANNELS_LAST_METADATA = "flatlite.channels_last"


def move_channels_last(program: Program, names: Sequence[str]) -> None:
    graphs = program.signatures.values()
    known = dict.fromkeys(name for graph in graphs for name in (*graph.inputs, *graph.output_names))
    expect_names(names, known, "input or output")
    for graph in graphs:
        _move_channels_last(graph, names)
    if names:
        program.metadata[CHANNELS_LAST_METADATA] = json.dumps(sorted(set(names))).encode()


def _move_channels_last(graph: Graph, names: Sequence[str]) -> None:
    b = Builder(graph)
    for name, old in list(graph.inputs.items()):
        if name in names:
            perm = _channels_last_perm(name, old)
            new = Value(graph, old.type.with_shape(tuple(old.shape[axis] for axis in perm)))
            new.label, graph.inputs[name] = Label(name), new
            old.label = None
            graph.replace(old, b.transpose(new, inverse(perm)))
    outputs = graph.outputs.items()
    graph.set_outputs(
        {n: b.transpose(x, _channels_last_perm(n, x)) if n in names else x for n, x in outputs}
    )


def _channels_last_perm(name: str, value: Value) -> tuple[int, ...]:
    if value.rank < 3:
        raise UsageError(f"{name!r} is {value.type}: channels-last needs rank 3 or more")
    return (0, *range(2, value.rank), 1)
