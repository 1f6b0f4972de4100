"""Runs a graph on the real runtime, and returns any of its tensors."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterable, Iterator, Sequence

from ...runtime.real import RealRuntime
from ...schema.errors import CheckFailed
from ...schema.tensor_types import Array
from ...schema.writer import write_model
from ..ir.graph import DEFAULT_SIGNATURE, Graph, Node, Program, Value
from ..ir.neutral import Results
from ..lowering.export import Export
from ..validation.metrics import real_values, stored_values
from .samples import Sample


def tap(
    runtime: RealRuntime, graph: Graph, values: Sequence[Value], samples: Iterable[Sample]
) -> Iterator[list[Array]]:
    """For each sample, the real values of `values`. Nodes that only they need are then dropped."""
    distinct = list(dict.fromkeys(values))
    tapped = copy.copy(graph)
    tapped.results = Node(Results(), distinct)
    tapped.output_names = [f"flatlite/tap/{index}" for index in range(len(distinct))]
    file = io.BytesIO()
    write_model(Export(Program({DEFAULT_SIGNATURE: tapped})).model, file)
    tapped.results.set_inputs([])
    graph.drop_unused()
    runtime.load(file.getvalue())
    del file
    for sample in samples:
        arrays = dict(zip(distinct, _run(runtime, graph, sample), strict=True))
        yield [real_values(arrays[value], value.type) for value in values]


def run_signature(runtime: RealRuntime, program: Program, key: str, sample: Sample) -> list[Array]:
    """The real values of its outputs, with the program's file loaded."""
    graph = program.signatures[key]
    stored = _run(runtime, graph, sample, key if len(program.signatures) > 1 else None)
    return list(map(real_values, stored, (value.type for value in graph.results.inputs)))


def _run(
    runtime: RealRuntime, graph: Graph, sample: Sample, signature: str | None = None
) -> list[Array]:
    """The stored outputs of the loaded file, whose inputs are those of `graph`."""
    pairs = zip(sample.arrays, graph.inputs.values(), strict=True)
    inputs = [x if x.dtype == value.dtype else stored_values(x, value.type) for x, value in pairs]
    try:
        return runtime.run(inputs, signature=signature)
    except CheckFailed as error:
        raise CheckFailed(f"{sample.name}: {error.message}") from None
