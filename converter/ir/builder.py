"""The builder that users, frontends and passes share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...schema.dims import symbols_in
from ...schema.errors import require
from .control_flow import ControlFlow
from .copying import copy_graph
from .graph import DEFAULT_SIGNATURE, Graph, Program, Value


class Builder(ControlFlow):
    """Builds a model operator by operator. Types are inferred, and checked, at each call."""

    def build(
        self,
        outputs: Mapping[str, Value] | Sequence[Value] | Value | None = None,
        *,
        signatures: Mapping[str, Mapping[str, Value]] | None = None,
    ) -> Program:
        """A model with these outputs and all the inputs, for `flatlite.convert`.

        Or give `signatures`, the outputs of several entry points; each takes the inputs it needs.
        The builder can be used further.
        """
        require((outputs is None) != (signatures is None), "give either outputs or signatures")
        if isinstance(outputs, Value):
            outputs = {"output": outputs}
        elif isinstance(outputs, Sequence):
            outputs = {f"output_{index}": value for index, value in enumerate(outputs)}
        graphs = {}
        for key, results in (signatures or {DEFAULT_SIGNATURE: outputs or {}}).items():
            require(results, "a model needs an output")
            require(all(isinstance(name, str) for name in (key, *results)), "names must be text")
            wanted = [self.local(value) for value in results.values()]
            inputs = self._inputs_for(wanted) if signatures else None
            graphs[key] = copy_graph(self.graph, inputs, results)
        return Program(graphs)

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        """The graph itself, with these outputs: what a frontend ends with."""
        self.graph.set_outputs(outputs)
        return self.graph

    def _inputs_for(self, outputs: Sequence[Value]) -> dict[str, Value]:
        nodes = self.graph.nodes(outputs)
        used = {*outputs, *(value for node in nodes for value in node.operands)}
        missing = {size for node in nodes for size in node.symbols()}
        missing.difference_update(
            symbols_in(size for value in used for size in value.shape if not value.producer)
        )
        inputs = self.graph.inputs.items()
        return {name: x for name, x in inputs if x in used or missing.intersection(x.shape)}
