"""Looks through the calls that TF2 wraps around the function behind a signature."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from .graphs import Body, Tensor
from .limits import MAX_NESTING
from .reading import TensorFlowFile


class _Level(NamedTuple):
    body: Body
    results: tuple[Tensor, ...]
    arguments: tuple[tuple[Tensor, Hashable], ...]  # each is an input's name, or a stored node


def meaning(
    file: TensorFlowFile, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor]
) -> Hashable:
    """Signatures for which this is equal compute the same."""
    return _levels(file, inputs, outputs)[-1]


def parameter_order(
    file: TensorFlowFile, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor]
) -> list[str]:
    """A signature's inputs have no order, but the function inside its wrapper has."""
    levels = _levels(file, inputs, outputs)
    return [x for level in levels[2:3] for _, x in level.arguments if isinstance(x, str)]


def _levels(
    file: TensorFlowFile, inputs: Mapping[str, Tensor], results: Sequence[Tensor]
) -> list[_Level]:
    """The graph, and then each function that the one before does nothing but call."""
    body, levels = file.graph, []
    bound: dict[Tensor, Hashable] = {Tensor(n.name): n for n in body.nodes.values() if not n.inputs}
    bound |= {x: name for name, x in inputs.items()}
    while len(levels) < MAX_NESTING:
        levels.append(_Level(body, tuple(results), tuple(bound.items())))
        results = [body.behind(x, {"Identity": False}) for x in results]
        call = body.nodes.get(results[0].node)
        if not (call and call.op.endswith("PartitionedCall") and bound.keys() >= {*call.inputs}):
            break
        callees = list(map(file.function, file.functions_of(call)))
        if len(callees) != 1 or any(
            x.node != call.name or x.position >= len(callees[0].results) for x in results
        ):
            break
        body = callees[0]
        bound = {x: bound[given] for x, given in zip(body.arguments, call.inputs, strict=False)}
        results = [body.results[x.position] for x in results]
    return levels
