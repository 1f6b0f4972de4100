"""Walks back from the wanted tensors, calling each node's importer and inlining functions."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ....schema.errors import Error, InvalidModel, Unsupported, require
from ...ir.builder import Builder
from ...ir.graph import Value
from ...ir.labels import Origin
from ..calling import call_importer, check_attributes
from ..composites import registered_op
from . import limits
from .dataflow import CLOSING_OPS, FORWARDING_OPS, Branch, Dataflow, Loop
from .graphs import Body, Node, Tensor, text_of
from .operators import control_flow
from .operators.failures import Failed
from .operators.spectral import Complex
from .operators.table import find_operator, missing_operator
from .reading import TensorFlowFile
from .tensors import (
    OTHER_FLOATS,
    computed_dtype,
    interface_dtype,
    shape_of,
    tensor_value,
    type_name,
)
from .variables import VARIABLE_OPS, Variables

PLACEHOLDER_OPS = "Placeholder", "PlaceholderV2"
STRUCTURAL_OPS = *PLACEHOLDER_OPS, *VARIABLE_OPS, *FORWARDING_OPS, *CLOSING_OPS
_TYPES = "T", "DstT", "type"  # attributes


class _TooLarge(Exception):
    """Not an `Error`, which would count against one node and let the walk go on."""


@dataclass
class _Scope:
    """One call of a function, or one trace of a TF1 branch or loop, which sees its surroundings."""

    body: Body
    caller: str = ""
    given: ChainMap[Tensor, Any] = field(default_factory=ChainMap[Any, Any])
    results: ChainMap[Any, Sequence[Any] | Failed] = field(default_factory=ChainMap[Any, Any])

    def inner(self, given: Mapping[Tensor, Any]) -> _Scope:
        return _Scope(
            self.body, self.caller, self.given.new_child(dict(given)), self.results.new_child()
        )

    def has(self, tensor: Tensor) -> bool:
        return tensor.node in self.results or tensor in self.given

    def get(self, tensor: Tensor) -> Any:
        if tensor in self.given:
            return self.given[tensor]
        results = self.results[tensor.node]
        if isinstance(results, Failed):
            return results
        if tensor.position < len(results):
            return results[tensor.position]
        node = self.body.nodes[tensor.node]
        error = Unsupported(f"only its first {len(results)} outputs can be converted")
        return Failed(Origin(node.op, node.name), error)


class Importer:
    """Imports one signature. `inputs` replace tensors, by the names that they are labelled with."""

    def __init__(
        self,
        b: Builder,
        file: TensorFlowFile,
        variables: Variables,
        inputs: Mapping[str, Any],
        unroll: int,
    ) -> None:
        self.b, self.file, self.variables, self.inputs = b, file, variables, inputs
        self.tensors: dict[str, Any] = {}  # by label: all that are outside branches and loops
        self.producers: dict[str, tuple[Body, Tensor]] = {}  # of the same, if they are failures
        self.types_met: set[str] = set()
        self._main_graph, self._depth = b.graph, 0
        self._unroll, self._in_loop = unroll, False
        self._dataflows: dict[Body, Dataflow] = {}
        stored = len(file.graph.nodes) + sum(len(f.node_def) for f in file.functions.values())
        self._limit = self._nodes_left = (
            limits.MAX_EXTRA_NODES + (limits.MAX_COPIES + unroll) * stored
        )
        self._top = _Scope(file.graph)
        for name, value in inputs.items():
            if (tensor := Tensor.parse(name)).node in file.graph.nodes:
                self._top.given[tensor] = value

    def values(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Tensors of the graph itself. One that cannot be converted is `Failed`."""
        try:
            return self._evaluate(self._top, tensors)
        except _TooLarge:
            raise limits.too_many_nodes(self._limit) from None

    def _evaluate(self, scope: _Scope, tensors: Sequence[Tensor]) -> list[Any]:
        limits.check_nesting(self._depth)
        self._depth += 1
        try:
            self._walk(scope, tensors)
        finally:
            self._depth -= 1
        return [scope.get(tensor) for tensor in tensors]

    def _walk(self, scope: _Scope, tensors: Sequence[Tensor]) -> None:
        stack: list[tuple[Tensor, Sequence[Tensor] | None]] = [(x, None) for x in reversed(tensors)]
        waiting: set[str] = set()
        while stack:
            tensor, needs = stack.pop()
            if scope.has(tensor):
                continue
            node = scope.body.producer(tensor)
            origin, inputs = Origin(node.op, node.name), []
            try:
                if needs is None:
                    require(node.name not in waiting, "it depends on its own result")
                    waiting.add(node.name)
                    needs = self._needs(scope, node)
                    stack += [(tensor, needs), *((x, None) for x in reversed(needs))]
                    continue
                inputs = [scope.get(x) for x in needs]
                with self.b.at(origin):
                    results = self._import(scope, node, inputs)
            except Error as error:
                results = Failed(origin, error, inputs)
            scope.results[node.name] = self._labelled(scope, node, tensor, results)

    def _needs(self, scope: _Scope, node: Node) -> Sequence[Tensor]:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _TooLarge
        if node.op in CLOSING_OPS:
            return self._dataflow(scope).closed_by(node).needs
        return node.inputs[:1] if node.op in FORWARDING_OPS else node.inputs

    def _labelled(self, scope: _Scope, node: Node, wanted: Tensor, results: Any) -> Any:
        if self._in_loop or self.b.graph is not self._main_graph:
            return results
        name = node.name
        if scope.body is not self.file.graph:
            is_taken = name in self.tensors or name in self.file.graph.nodes
            name = f"{scope.caller}/{name}" if is_taken else name
        listed = (
            {wanted.position: results} if isinstance(results, Failed) else dict(enumerate(results))
        )
        for position, value in listed.items():
            label = str(Tensor(name, position))
            if label in self.inputs:
                value = scope.given[Tensor(node.name, position)] = self.inputs[label]
            self.tensors.setdefault(label, value)
            if isinstance(value, Value):
                self.b.label(value, label)
            elif isinstance(value, Failed):
                self.producers.setdefault(label, (scope.body, Tensor(node.name, position)))
        return results

    def _import(self, scope: _Scope, node: Node, inputs: list[Any]) -> Sequence[Any] | Failed:
        if node.op in STRUCTURAL_OPS:
            return self._structural(scope, node, inputs)
        if not (operator := find_operator(node.op)):
            if node.op in self.file.functions:
                return self._call(node, node.op, *inputs)
            raise missing_operator(node.op)
        names = [name for name in node.attributes if operator.takes(name)]
        if any(isinstance(x, Failed) for x in inputs[: operator.needed_inputs]):
            check_attributes(operator.importer, names)  # all that can be known without its inputs
            return Failed(None, None, inputs)
        types = {type_name(node.attributes[n].type) for n in _TYPES if n in node.attributes}
        self.types_met |= types
        if node.op == "Bitcast" and not types.isdisjoint(OTHER_FLOATS):
            raise Unsupported("the bits of floats other than float32 are not kept")
        attributes = {name: self._attribute(node, name) for name in names}
        if operator.importer is control_flow.loop:
            return self._while(inputs, attributes)
        try:
            results = call_importer(operator.importer, self.b, inputs, attributes)
        except InvalidModel:
            if operator.needed_inputs is None and any(isinstance(x, Complex) for x in inputs):
                hint = "apply it to tf.math.real and tf.math.imag"
                raise Unsupported("it is not converted for complex numbers", hint=hint) from None
            raise
        if len(results) > 1 and scope.body is not self.file.graph and registered_op(node.op, "tf"):
            require(self.file.output_names(node.op), "the file does not name its outputs")
        return results

    def _call(self, caller: Node, function: str, *arguments: Any) -> list[Any]:
        body = self.file.function(function)
        if len(arguments) != len(body.arguments):
            raise InvalidModel(
                f"function {function!r} takes {len(body.arguments)} inputs, not {len(arguments)}"
            )
        given = ChainMap(dict(zip(body.arguments, arguments, strict=True)))
        return self._evaluate(_Scope(body, caller.name, given), body.results)

    def _attribute(self, node: Node, name: str) -> Any:
        decoders: dict[str, Callable[[Any], Any]] = {
            "s": text_of,
            "type": lambda code: computed_dtype(interface_dtype(code)),
            "shape": shape_of,
            "tensor": lambda x: tensor_value(self.b, x, node.content if name == "value" else None),
            "func": lambda function: partial(self._call, node, text_of(function.name)),
        }
        for kind, value in node.attributes[name].ListFields():
            if kind.name != "list":
                return decoders[kind.name](value) if kind.name in decoders else value
            for kind, items in value.ListFields():  # noqa: B020
                return tuple(map(decoders[kind.name], items) if kind.name in decoders else items)
        return ()

    def _structural(self, scope: _Scope, node: Node, inputs: list[Any]) -> Sequence[Any] | Failed:
        if node.op in VARIABLE_OPS:
            return [self.b.constant(self.variables.value(node))]
        if node.op in PLACEHOLDER_OPS:
            raise InvalidModel("it is needed, but it is not among the signature's inputs")
        if node.op in FORWARDING_OPS:
            return inputs * (2 if "Switch" in node.op else 1)
        flow = self._dataflow(scope)
        region = flow.closed_by(node)
        if isinstance(region, Branch):
            if isinstance(inputs[0], Failed):
                return inputs[0]
            return call_importer(self._branch, scope, [region, inputs[0]], {})
        if id(region) not in scope.results:
            scope.results[id(region)] = self._loop(scope, region)
        final: Any = scope.results[id(region)]
        return [final[region.state.index(flow.state_at(node))]]

    def _branch(self, scope: _Scope, branch: Branch, predicate: Value) -> Sequence[Any]:
        return control_flow.branch(
            self.b,
            predicate,
            lambda: self._evaluate(scope.inner({}), [branch.if_true]),
            lambda: self._evaluate(scope.inner({}), [branch.if_false]),
        )

    def _loop(self, scope: _Scope, loop: Loop) -> list[Any]:
        def evaluate(tensors: Sequence[Tensor], *state: Any) -> list[Any]:
            return self._evaluate(scope.inner(dict(zip(loop.state, state, strict=True))), tensors)

        test, step = partial(evaluate, [loop.predicate]), partial(evaluate, loop.updated)
        return self._while(list(map(scope.get, loop.initial)), {"cond": test, "body": step})

    def _while(self, state: Sequence[Any], functions: Mapping[str, Any]) -> list[Any]:
        """Only outermost loops are written out, so that the copies do not multiply."""
        was_in_loop, self._in_loop = self._in_loop, True
        try:
            attributes = {**functions, "unroll": 0 if was_in_loop else self._unroll}
            return call_importer(control_flow.loop, self.b, state, attributes)
        finally:
            self._in_loop = was_in_loop

    def _dataflow(self, scope: _Scope) -> Dataflow:
        if scope.body not in self._dataflows:
            self._dataflows[scope.body] = Dataflow(scope.body)
        return self._dataflows[scope.body]
