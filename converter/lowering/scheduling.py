"""Orders a graph's nodes so that the most memory in use at once is small."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from ..ir.graph import Graph, Node, Value
from ..passes.moves import typical_bytes

_BEAM = 32  # partial orders kept at each step
_CHOICES = 8  # of the nodes that could run next


class _Partial(NamedTuple):
    peak: int
    live: int
    done: int  # a bit per node
    ready: tuple[int, ...]
    history: tuple[int, object] | None  # the last node, and what came before it


def frugal_order(graph: Graph) -> list[Node]:
    """A beam search over orders, which is exact unless many branches are open at once."""
    nodes = graph.nodes()
    if graph.definitions:  # such nodes depend on each other through sizes as well
        return nodes
    search = _Search(graph, nodes)
    beam = [search.start()]
    plain = beam[0]
    for index in range(len(nodes)):
        steps = (search.after(partial, at) for partial in beam for at in partial.ready[:_CHOICES])
        best = {partial.done: partial for partial in sorted(steps, key=lambda p: p[:2])[::-1]}
        beam = sorted(best.values(), key=lambda partial: partial[:2])[:_BEAM]
        plain = search.after(plain, index)
    order, link = [], min(plain, beam[0], key=lambda partial: partial.peak).history
    while link:
        index, link = link  # pyright: ignore[reportGeneralTypeIssues]
        order.append(nodes[index])
    return order[::-1]


class _Search:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.graph, self.nodes = graph, nodes
        position = {node: index for index, node in enumerate(nodes)}
        self.before: list[set[int]] = [
            {position[x.producer] for x in node.operands if x.producer} for node in nodes
        ]
        for earlier, later in pairwise(graph.effects):
            self.before[position[later]].add(position[earlier])
        self.followers: list[list[int]] = [[] for _ in nodes]
        self.readers: dict[Value, list[int]] = {}
        for index, node in enumerate(nodes):
            for earlier in self.before[index]:
                self.followers[earlier].append(index)
            for value in node.operands:
                if not value.is_stored and graph.results not in value.users:
                    self.readers.setdefault(value, []).append(index)

    def start(self) -> _Partial:
        live = sum(map(typical_bytes, self.graph.inputs.values()))
        ready = tuple(index for index, earlier in enumerate(self.before) if not earlier)
        return _Partial(live, live, 0, ready, None)

    def after(self, partial: _Partial, index: int) -> _Partial:
        node, done = self.nodes[index], partial.done | 1 << index

        def all_done(indices: set[int] | list[int]) -> bool:
            return all(done >> at & 1 for at in indices)

        during = partial.live + sum(map(typical_bytes, node.outputs))
        dead = [
            x for x in set(node.operands) if x in self.readers and all_done(self.readers[x][::-1])
        ]
        opened = (at for at in self.followers[index] if all_done(self.before[at]))
        ready = (*opened, *(at for at in partial.ready if at != index))
        live = during - sum(map(typical_bytes, dead))
        return _Partial(max(partial.peak, during), live, done, ready, (index, partial.history))
