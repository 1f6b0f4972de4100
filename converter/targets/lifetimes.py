"""When each computed tensor of a subgraph is in memory."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

from ...schema.model import ABSENT, Subgraph


class Lifetime(NamedTuple):
    """Step 0 sets the inputs, and step i + 1 runs operator i."""

    size: int
    first: int
    last: int


def lifetimes(subgraph: Subgraph) -> dict[int, Lifetime]:
    """By tensor index, in order."""
    first, last = dict.fromkeys(subgraph.inputs, 0), {}
    for step, operator in enumerate(subgraph.operators, 1):
        for index in operator.outputs:
            first.setdefault(index, step)
        last.update((index, step) for index in operator.inputs if index != ABSENT)
    last.update(dict.fromkeys(subgraph.outputs, len(subgraph.operators)))
    return {
        index: Lifetime(
            tensor.type.stored_bytes, first[index], max(first[index], last.get(index, 0))
        )
        for index, tensor in enumerate(subgraph.tensors)
        if index in first and not tensor.constant and not tensor.is_variable
    }


def live_bytes(subgraph: Subgraph) -> list[int]:
    """The activations in memory while each operator runs."""
    changes = [0] * (len(subgraph.operators) + 2)
    for size, first, last in lifetimes(subgraph).values():
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))[1:-1]
