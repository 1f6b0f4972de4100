"""Measures how far rounding has moved the channel means that a layer sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...runtime.real import RealRuntime
from ...schema.tensor_types import Array
from ..ir.graph import Graph, Node, Value
from .calibration import channel_count
from .request import Precision
from .roles import has_constant_weights, is_layer, is_rounded, passes_scale
from .samples import Sample
from .tapping import tap

_MOST_INPUTS = 12
_LEAST_SHARE = 0.01  # of all the noise from rounding


def drifting_inputs(
    plan: Mapping[Node, Precision], roundings: Mapping[Value, float]
) -> list[Value]:
    """The inputs of layers whose rounding costs the most, in the order that they are computed."""
    least = _LEAST_SHARE * sum(cost for x, cost in roundings.items() if is_rounded(x, plan))
    costs = {}
    for node in plan:
        if has_constant_weights(node) and is_layer(node):
            value = node.inputs[0]
            while value.producer and passes_scale(value.producer):
                value = value.producer.inputs[0]
            if is_rounded(value, plan) and roundings.get(value, 0) > least:
                costs[node.inputs[0]] = roundings[value]
    worst = sorted(costs, key=costs.__getitem__)[-_MOST_INPUTS:]
    return [value for value in costs if value in worst]


def channel_means(
    runtime: RealRuntime, graph: Graph, values: Sequence[Value], samples: Sequence[Sample]
) -> list[Array]:
    """Only the part of the graph that these values need is run."""
    runs = [
        [
            x.reshape(-1, channel_count(v)).mean(axis=0, dtype=np.float64)
            for v, x in zip(values, arrays, strict=True)
        ]
        for arrays in tap(runtime, graph, values, samples)
    ]
    return [np.nan_to_num(np.mean(means, axis=0)) for means in zip(*runs, strict=True)]
