"""Decides whether a comparison shows a fault, and says where it is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ...schema.tensor_types import Array
from ..ir.graph import Graph
from .comparison import Comparison, Layer
from .metrics import Difference
from .tolerances import Tolerance

_MOST_UNDECIDED = 0.5


class Verdict(NamedTuple):
    fault: str | None = None
    note: str | None = None
    is_conclusive: bool = True


def is_telling(outputs: Iterable[Array]) -> bool:
    """Whether outputs could hardly agree by chance: not so a class index, or all zeros."""
    for array in outputs:
        sample = array.ravel()[:: array.size // 4096 + 1]
        values = np.unique(sample[np.isfinite(sample)])
        if len(values) > 2 or (array.dtype.kind == "f" and np.any(values != np.rint(values))):
            return True
    return False


def decide(comparison: Comparison, source_graph: Callable[[], Graph]) -> Verdict:
    differing = [name for name, output in comparison.outputs.items() if not output.agrees]
    if not differing and is_telling(comparison.expected.values()):
        return Verdict()

    layers = comparison.layers()
    wrong = [layer for layer in layers if not layer.own.agrees]
    if wrong and not _matter(comparison, wrong):
        layers, wrong = [layer for layer in layers if layer.own.agrees], []
    lines = [_output_error(comparison, name) for name in differing]
    if wrong:
        first, error = wrong[0], _error(wrong[0].own.difference, comparison.layer_tolerance)
        if comparison.inner_values:
            nodes = source_nodes(source_graph(), first.name, {layer.name for layer in layers})
            place = f"{', '.join(nodes) or first.operator}, which gives {first.name!r}"
            lines.append(f"it first diverges at {place}: on identical inputs, {error}")
        return Verdict("\n".join(lines or [f"{first.name!r}: {error}"]))
    if not differing:
        return Verdict(note=f"the outputs tell little, so {len(layers)} layers were compared too")
    if comparison.differs_when_opened():
        return Verdict(
            "\n".join([*lines, "each layer is right alone: the runtime fuses them wrongly"])
        )
    if len(layers) > len(comparison.expected):
        return Verdict(
            note=f"rounding grows or tips a choice on the way to {differing[0]!r};"
            f" on identical inputs, all {len(layers)} layers agree"
        )
    return Verdict(
        note=f"{differing[0]!r} differs no more than rounding alone can make it",
        is_conclusive=all(layer.own.undecided <= _MOST_UNDECIDED for layer in layers),
    )


def _matter(comparison: Comparison, wrong: list[Layer]) -> bool:
    """A difference that the very next operators undo, as softmax undoes a shift, is no fault."""
    tensors = {layer.tensor for layer in wrong}
    if tensors.intersection(comparison.output_indices.values()):
        inner = tensors.difference(comparison.output_indices.values())
        if not inner:
            return True
        tensors = inner
    return not all(layer.own.agrees for layer in comparison.layers(skipped=tensors))


def _output_error(comparison: Comparison, name: str) -> str:
    got, want = comparison.results[name], comparison.expected[name]
    if got.shape != want.shape:
        return f"output {name!r} has shape {list(got.shape)}, not {list(want.shape)}"
    return f"output {name!r}: {_error(comparison.outputs[name].difference, comparison.tolerance)}"


def _error(found: Difference, tolerance: Tolerance) -> str:
    if not np.isfinite(found.max_error):
        return "the shapes differ, or only one side is NaN"
    if found.steps is not None:
        return f"error {found.steps:.3g} steps (tolerance {tolerance.steps})"
    relative = f"{found.relative_error:.2g} of the peak (tolerance {tolerance.relative:g})"
    return f"error {found.max_error:.3g}, or {relative}"


def source_nodes(graph: Graph, name: str, boundaries: Collection[str]) -> list[str]:
    """The source's nodes that make the tensor `name` from the other `boundaries`, in order."""
    values = [value for node in graph.nodes() for value in node.outputs]
    named = {value.label.name: value for value in values if value.label} | graph.outputs
    if name not in named:
        return []
    known = {named[other] for other in boundaries if other != name and other in named}
    nodes = graph.nodes([named[name]], known - {named[name]})
    origins = list(dict.fromkeys(str(node.origin) for node in nodes if node.origin))
    return origins if len(origins) <= 4 else [*origins[:2], "...", origins[-1]]
