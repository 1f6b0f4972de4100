"""Decides whether a comparison shows a fault, and says where it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...schema.errors import CheckFailed
from ...schema.tensor_types import Array
from ..ir.graph import Graph
from .comparison import Comparison, Layer
from .metrics import Difference, difference, is_telling
from .tolerances import Tolerance

_LEAST_REACTION = 1e-2  # of the peak
_MOST_DEPTH = 4  # of a layer whose error is its own, not that of many operators
_MOST_UNDECIDED = 0.5
_CLEAR_SNR_DB = 30  # no chance agreement, whatever rounding could have done


class Verdict(NamedTuple):
    fault: str | None = None
    note: str | None = None
    is_conclusive: bool = True


def decide(
    comparison: Comparison,
    source_graph: Callable[[], Graph] | None,
    spare: Mapping[str, Array] | None = None,
) -> Verdict:
    """`spare` holds the outputs for other inputs. With random weights the signal may die out on
    the way, and outputs that do not react to the inputs say nothing of the first layers."""
    changes = (difference(x, comparison.results[name]) for name, x in (spare or {}).items())
    reacts = not spare or any(change.relative_error > _LEAST_REACTION for change in changes)
    differing = [name for name, output in comparison.outputs.items() if not output.agrees]
    if not differing and reacts and all(map(is_telling, comparison.expected.values())):
        return Verdict()

    lines = [_output_error(comparison, name) for name in differing]
    try:
        layers = comparison.all_layers
    except CheckFailed as refusal:  # of the opened copy, which is no fault of the file
        return Verdict("\n".join(lines) or None, f"its layers cannot be seen: {refusal.message}")
    wrong = [layer for layer in layers if not layer.own.agrees]
    if wrong and not _matter(comparison, wrong):
        layers, wrong = [layer for layer in layers if layer.own.agrees], []
    if wrong:
        place = _place(wrong[0], layers, source_graph)
        error = _error(wrong[0].own.difference, comparison.layer_tolerance)
        lines.append(f"it first diverges at {place}: on identical inputs, {error}")
        return Verdict("\n".join(lines))
    if not differing:
        return Verdict(note="the layers were compared too" if comparison.has_inner_layers else None)
    if comparison.differs_when_opened():
        return Verdict(
            "\n".join([*lines, "each layer is right alone: the runtime fuses them wrongly"])
        )
    if comparison.has_inner_layers:
        return Verdict(
            note=f"rounding errors are amplified before {differing[0]!r};"
            f" on identical inputs, all {len(layers)} layers are within tolerance"
        )
    return Verdict(
        note=f"{differing[0]!r} differs no more than rounding alone can make it",
        is_conclusive=all(
            own.undecided <= _MOST_UNDECIDED or own.difference.snr_db > _CLEAR_SNR_DB
            for own in (layer.own for layer in layers)
        ),
    )


def decide_loss(
    comparison: Comparison,
    source_graph: Callable[[], Graph] | None,
    least_snr: float,
    is_typical: bool,
) -> Verdict:
    """For a file that stores less than its source.

    Inputs that are not `typical` lie outside what it was calibrated for, so noisy outputs alone
    prove nothing, nor do they after a ranking: some layer must be that noisy on its own.
    """
    noisy = {
        name: output
        for name, output in comparison.outputs.items()
        if not output.agrees and output.difference.snr_db < least_snr
    }
    if not noisy:
        return Verdict()
    layers = comparison.all_layers
    values = comparison.counterparts
    is_judged = {x.tensor: not x.own.agrees and values[x.tensor].dtype.kind == "f" for x in layers}
    worst = min(
        layers,
        key=lambda x: (not is_judged[x.tensor], x.depth > _MOST_DEPTH, x.own.difference.snr_db),
    )
    own_snr = worst.own.difference.snr_db
    is_smooth = not comparison.ranked and all(
        comparison.expected[name].dtype.kind == "f" for name in noisy
    )
    is_to_blame = is_judged[worst.tensor] and own_snr < least_snr and worst.depth <= _MOST_DEPTH
    if not (is_typical and is_smooth) and not is_to_blame:
        return Verdict(note="noisy on these inputs, though no layer is on its own; try real ones")
    lines = [
        f"output {name!r}: SNR {output.difference.snr_db:.1f} dB (at least {least_snr:g} needed)"
        for name, output in noisy.items()
    ]
    if comparison.has_inner_layers:
        place = _place(worst, layers, source_graph)
        lines.append(f"most is lost at {place}: on identical inputs, SNR {own_snr:.1f} dB")
    return Verdict("\n".join(lines))


def _place(layer: Layer, layers: list[Layer], source_graph: Callable[[], Graph] | None) -> str:
    names = [other.name for other in layers]
    nodes = SourceNodes(source_graph(), names).making(layer.name) if source_graph else []
    return f"{', '.join(nodes) or layer.operator}, which gives {layer.name!r}"


def _matter(comparison: Comparison, wrong: list[Layer]) -> bool:
    """An inner difference is no fault if the next operators undo it, as a mask undoes a NaN.

    Numbers must be seen to agree again: a class index may agree by chance.
    """
    inner = [x.tensor for x in wrong if x.tensor not in comparison.output_indices.values()]
    if not inner or not all(layer.own.agrees for layer in comparison.layers(skipped=inner)):
        return True
    values = comparison.counterparts
    order = list(values)
    later = (values[index] for index in order[order.index(inner[-1]) + 1 :])
    are_numbers = all(values[i].dtype.kind == "f" and np.isfinite(values[i]).all() for i in inner)
    return are_numbers and not any(map(is_telling, later))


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


class SourceNodes:
    """Which of the source's nodes went into each layer."""

    def __init__(self, graph: Graph, layer_names: Iterable[str]) -> None:
        values = (value for node in graph.nodes() for value in node.outputs)
        named = {value.label.name: value for value in values if value.label} | graph.outputs
        self._graph = graph
        self._results = {name: named[name] for name in layer_names if name in named}
        self._known = set(self._results.values())

    def making(self, name: str) -> list[str]:
        node = self._results[name].producer if name in self._results else None
        nodes = [*self._graph.nodes(node.operands, self._known), node] if node else []
        origins = list(dict.fromkeys(str(node.origin) for node in nodes if node.origin))
        return origins if len(origins) <= 4 else [*origins[:2], "...", origins[-1]]


def run_report(comparison: Comparison, origin: str, verdict: Verdict) -> dict[str, Any]:
    return {
        "signature": comparison.key,
        "inputs": origin,
        "shapes": {name: list(array.shape) for name, array in comparison.inputs.items()},
        "outputs": {name: x.difference._asdict() for name, x in comparison.outputs.items()},
        "tolerance": comparison.tolerance._asdict(),
        "note": verdict.note,
    }
