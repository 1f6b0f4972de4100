"""Finds the nodes that some outputs need, and an order for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ....schema.errors import InvalidModel
from .reading import graphs_of, weights_of


def needed_nodes(
    nodes: Sequence[Any], outputs: Iterable[str], given: Iterable[str] = ()
) -> tuple[list[Any], set[str]]:
    """The nodes that make `outputs` from `given`, in a valid order, and all the tensors read."""
    nodes, producers, given = list(nodes), {}, {"", *given}
    for index, node in enumerate(nodes):
        for name in node.output:
            if name not in given and producers.setdefault(name, index) != index:
                raise InvalidModel(f"tensor {name!r} is made by two nodes")
    order, needed, is_done = [], set(), {}
    stack = [(name, False) for name in reversed(list(outputs))]
    while stack:
        name, inputs_done = stack.pop()
        needed.add(name)
        if (index := producers.get(name)) is None or is_done.get(index):
            continue
        if inputs_done:
            order.append(nodes[index])
        elif index in is_done:
            raise InvalidModel(f"the graph has a cycle: tensor {name!r} depends on itself")
        else:
            stack.append((name, True))
            stack += [(source, False) for source in reversed(_reads(nodes[index]))]
        is_done[index] = inputs_done
    return order, needed - {""}


def _reads(node: Any) -> list[str]:
    """Its inputs, and the outer tensors that its graphs use. Protobuf limits their nesting."""
    names = list(node.input)
    for graph in graphs_of(node):
        own = {*weights_of(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        names += [name for name in used + [y.name for y in graph.output] if name not in own]
    return list(dict.fromkeys(names))
