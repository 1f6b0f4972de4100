"""Keeps made-up inputs from a model whose loop would never end on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...runtime.executor import Executor
from ...schema import ops
from ...schema.errors import CheckFailed, Error
from ...schema.model import Model
from ...schema.tensor_types import Array
from ..ir.copying import copy_graph
from ..ir.graph import DEFAULT_SIGNATURE, Graph, Program
from ..lowering.export import Export
from ..options import Options
from ..stages import lower_only
from ..targets import CPU

_MOST_CALLS = 10_000  # of subgraphs, in one run


class _LimitedExecutor(Executor):
    calls = 0

    def run(self, inputs: Sequence[Array], *args: Any, **keywords: Any) -> list[Array]:
        self.calls += 1
        if self.calls > _MOST_CALLS:
            raise Error("too many turns")
        return super().run(inputs, *args, **keywords)


class LoopGuard:
    """Tries inputs on the interpreter first, since no other runtime can be told to give up."""

    def __init__(self, graph: Graph) -> None:
        self._model: Model | None = None
        nodes = (node for inner in graph.with_subgraphs() for node in inner.nodes())
        loops = (node.op for node in nodes if isinstance(node.op, ops.While))
        self.is_needed = any(map(_ends_by_floats, loops))
        if self.is_needed:
            program = Program({DEFAULT_SIGNATURE: copy_graph(graph)})
            try:
                lower_only(program, Options(), CPU)
                self._model = Export(program).model
            except Error:  # the conversion will say so, or does without
                pass

    def refuse_endless(self, inputs: Mapping[str, Array]) -> None:
        if self._model:
            executor = _LimitedExecutor(self._model)
            try:
                executor.run(list(inputs.values()))
            except Error:  # anything else is for the reference to refuse
                if executor.calls > _MOST_CALLS:
                    raise CheckFailed("a loop does not end on made-up inputs") from None


def _ends_by_floats(loop: ops.While) -> bool:
    """Whether the condition depends on a float, in this turn or through earlier ones."""
    pending, seen = [(loop.condition, loop.condition.results.inputs[0])], set()
    for graph, result in pending:
        used = {result, *(x for node in graph.nodes([result]) for x in node.operands)}
        if any(value.dtype.kind == "f" for value in used):
            return True
        for position, value in enumerate(graph.inputs.values()):
            if value in used and position not in seen:
                seen.add(position)
                pending.append((loop.body, loop.body.results.inputs[position]))
    return False
