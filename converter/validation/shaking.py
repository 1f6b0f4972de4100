"""Changes operands in their last digits, to see how much of a difference rounding can explain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ...schema import ops
from ...schema.model import Operator, Subgraph
from ...schema.tensor_types import F32, Array
from .metrics import magnitudes

_SHAKE = 1e-5  # a few times what a long float32 sum loses
_DIRECTIONS = 3  # each is tried both ways
# Operators that rank their operand's elements, with the position of that operand.
_RANKING = {
    ops.ArgMax.code: 0,
    ops.ArgMin.code: 0,
    ops.TopKV2.code: 0,
    ops.NonMaxSuppressionV4.code: 1,
    ops.NonMaxSuppressionV5.code: 1,
}


def ranked_tensors(subgraph: Subgraph) -> set[int]:
    return {op.inputs[_RANKING[op.code]] for op in subgraph.operators if op.code in _RANKING}


def shaking_points(subgraph: Subgraph, computed: Mapping[int, Operator]) -> set[int]:
    """Where shaking a layer's inputs is not enough: scores that may be tied exactly, and floats
    that are looked up by integers."""
    floats = {index for index in computed if subgraph.tensors[index].type.dtype == F32}
    looked_up = {
        index
        for index, operator in computed.items()
        if operator.code in (ops.Gather.code, ops.EmbeddingLookup.code)
        and floats.isdisjoint(operator.inputs)
    }
    return floats & (ranked_tensors(subgraph) | looked_up)


def amplitude(array: Array, is_ranked: bool) -> Array:
    """Whole numbers carry no rounding, so they stay as they are, unless they may be ties."""
    sizes = magnitudes(array) if is_ranked else np.where(array == np.rint(array), 0, np.abs(array))
    return np.where(np.abs(array) < 1e37, _SHAKE * sizes, 0)


def shaken_inputs(
    inputs: Mapping[str, Array], amplitudes: Mapping[str, Array]
) -> Iterator[dict[str, Array]]:
    random = np.random.default_rng(0)
    for _ in range(_DIRECTIONS):
        noise = {
            name: size * random.uniform(-2, 2, size.shape) for name, size in amplitudes.items()
        }
        for sign in (1, -1):
            moved = {name: np.asarray(inputs[name] + sign * x, F32) for name, x in noise.items()}
            yield {**inputs, **moved}
