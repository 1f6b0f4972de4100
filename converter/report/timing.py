"""Times a model operator by operator on the real runtime."""

from __future__ import annotations

import io
import statistics
from dataclasses import replace

import numpy as np

from ...runtime.real import RealRuntime
from ...schema.dims import static
from ...schema.errors import CheckFailed
from ...schema.model import ABSENT, Model, Operator, Subgraph
from ...schema.writer import write_model
from ..progress import progress

_SECONDS_PER_OPERATOR = 0.01


def operator_seconds(subgraph: Subgraph) -> list[float | None]:
    """Each operator's time in a model of its own, on one thread; None if it cannot run alone."""
    widening = {
        operator.outputs[0]: operator
        for operator in subgraph.operators
        if operator.code == "DEQUANTIZE" and subgraph.tensors[operator.inputs[0]].constant
    }
    known: dict[str, float | None] = {}
    times = []
    with RealRuntime() as runtime:
        for operator in progress(subgraph.operators, "timing operators"):
            tensors = [
                subgraph.tensors[i] for i in operator.inputs + operator.outputs if i != ABSENT
            ]
            settings = [
                t.constant.array.tolist()
                for t in tensors
                if t.constant and t.type.dtype == np.int32 and t.type.size < 16
            ]
            key = repr((operator.code, operator.options, [t.type[:2] for t in tensors], settings))
            if operator.outputs and widening.get(operator.outputs[0]) is operator:
                times.append(0.0)  # done once, when the model is loaded
                continue
            if key not in known:
                steps = [*(widening[i] for i in operator.inputs if i in widening), operator]
                known[key] = _seconds(runtime, _alone(subgraph, steps))
            times.append(known[key])
    return times


def _alone(subgraph: Subgraph, operators: list[Operator]) -> Subgraph:
    used = dict.fromkeys(
        i for op in operators for i in op.inputs + op.outputs + op.intermediates if i != ABSENT
    )
    number = {index: at for at, index in enumerate(used)} | {ABSENT: ABSENT}
    made = {index for op in operators for index in op.outputs + op.intermediates}
    tensors = subgraph.tensors
    inputs = [
        i for i in used if i not in made and not tensors[i].constant and not tensors[i].is_variable
    ]

    def renumbered(indices: list[int]) -> list[int]:
        return [number[index] for index in indices]

    return Subgraph(
        "alone",
        [tensors[index] for index in used],
        renumbered(inputs),
        renumbered(operators[-1].outputs),
        [
            replace(
                op,
                inputs=renumbered(op.inputs),
                outputs=renumbered(op.outputs),
                intermediates=renumbered(op.intermediates),
            )
            for op in operators
        ],
    )


def _seconds(runtime: RealRuntime, subgraph: Subgraph) -> float | None:
    if any(name.endswith("subgraph_index") for op in subgraph.operators for name in op.options):
        return None
    write_model(Model([subgraph]), file := io.BytesIO())
    types = (subgraph.tensors[index].type for index in subgraph.inputs)
    # Zero is a valid index, and one is valid for every function.
    inputs = [np.full(static(t.shape), t.dtype.kind == "f", t.dtype) for t in types]
    try:
        runtime.load(file.getvalue())
        return statistics.median(runtime.time(inputs, _SECONDS_PER_OPERATOR))
    except CheckFailed:
        return None
