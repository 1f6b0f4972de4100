"""Walks ONNX graphs and functions, calling each node's importer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from ....schema.errors import Error, InvalidModel, Unsupported, require
from ....schema.tensor_types import TensorType
from ...ir.builder import Builder
from ...ir.graph import Graph, Value
from ...ir.labels import Origin
from ...options import Options
from ...problems import Problems
from ..calling import call_importer, check_attributes, unknown_operator
from ..composites import registered_op
from . import operators  # noqa: F401 (fills the registry)
from .element_types import OTHER_FLOATS, PACKED
from .ordering import needed_nodes
from .reading import OnnxFile, domain_of, graphs_of, nodes_within, opsets_of, weights_of
from .registry import importer_for
from .scaled import ScaledTensors
from .tensors import read_sparse, read_tensor

MAX_NESTING = 24
MAX_EXPANDED_NODES = 100_000  # from all calls of functions and bodies

_FAILED = object()  # stands for a tensor whose producer could not be converted


class _Reported(Error):
    """A graph cannot be finished, for a cause that is among the problems already."""


@dataclass
class Scope:
    """The names that nodes see: those of one call of a graph or function, then the `parent`'s."""

    graph: Graph
    opsets: Mapping[str, int]
    needed: set[str]
    weights: Mapping[str, Any]
    parent: Scope | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of the function being called
    tensors: dict[str, Any] = field(default_factory=dict)
    depth: int = 0


class Body:
    """A graph attribute, as a function from its inputs to its outputs."""

    def __init__(self, b: Importer, graph: Any) -> None:
        self._b, self._graph, self._parent = b, graph, b.scope

    @cached_property
    def size(self) -> int:
        return sum(1 for _ in nodes_within([self._graph]))

    def __call__(self, *arguments: Any) -> list[Any]:
        graph, parent = self._graph, self._parent
        weights = weights_of(graph)
        inputs = [value.name for value in graph.input if value.name not in weights]
        require(len(inputs) == len(arguments), f"its body takes {len(inputs)} inputs")
        scope = Scope(self._b.graph, parent.opsets, set(), weights, parent, parent.attributes)
        scope.tensors.update(zip(inputs, arguments, strict=True))
        return self._b.call(scope, graph.node, [value.name for value in graph.output])


class Importer(Builder):
    """The builder that ONNX importers are given."""

    def __init__(self, file: OnnxFile, options: Options) -> None:
        super().__init__()
        self.file, self.options = file, options
        self.scope = Scope(self.graph, file.opsets, set(), weights_of(file.model.graph))
        self.node: Any = None  # the one being imported
        self.notes: dict[str, None] = {}
        self.extra_outputs: dict[str, Value] = {}  # follow the model's own; none `in_subgraph`
        self.problems = Problems()
        self.scaled = ScaledTensors(self)
        self.nodes_left = MAX_EXPANDED_NODES

    @property
    def opset(self) -> int:
        return self.scope.opsets.get(domain_of(self.node), 1)

    def is_used(self, output: int) -> bool:
        """Whether anything reads this output of the node being imported."""
        return not self.scope.needed.isdisjoint(self.node.output[output : output + 1])

    def find(self, node: Any) -> Callable[..., Any] | None:
        domain = domain_of(node)
        if users_own := registered_op(node.op_type, domain):
            return users_own
        if self.file.functions and (function := self.file.function_for(node)):
            return partial(_inline, function)
        return importer_for(domain, node.op_type, self.scope.opsets.get(domain, 1))

    def note_precision(self, code: int) -> None:
        if code in OTHER_FLOATS:
            self.notes[f"the source's {OTHER_FLOATS[code]} values are computed in float32"] = None

    def import_nodes(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self._import_node(node)

    def call(self, scope: Scope, nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
        """The outputs of a function or a body, whose inputs are in `scope`."""
        scope.depth = self.scope.depth + 1
        self.nodes_left -= len(nodes) + 1
        if scope.depth > MAX_NESTING:
            self.nodes_left = 0  # no use in going on
            raise Unsupported(f"functions and bodies nest more than {MAX_NESTING} deep")
        if self.nodes_left < 0:
            too_many = f"functions and bodies expand to more than {MAX_EXPANDED_NODES} nodes"
            raise _Reported("") if self.problems else Unsupported(too_many)
        ordered, scope.needed = needed_nodes(nodes, outputs)
        caller, self.scope = (self.scope, self.node, self.origin), scope
        try:
            self.import_nodes(ordered)
            results = [self.tensor(name) for name in outputs]
        finally:
            self.scope, self.node, self.origin = caller
        if _FAILED in results:
            raise _Reported("")
        return results

    def tensor(self, name: str) -> Any:
        scope = self.scope
        while name not in scope.tensors:
            if name in scope.weights:
                # The weight belongs to the graph that declares it, wherever it is first used.
                building, self.graph = self.graph, scope.graph
                try:
                    raw = None if scope.depth else self.file.raw_data.get(name)
                    scope.tensors[name] = self._labelled(
                        self._stored(scope.weights[name], raw), name
                    )
                finally:
                    self.graph = building
            elif scope.parent:
                scope = scope.parent
            else:
                raise InvalidModel(f"tensor {name!r} is used, but nothing defines it")
        return scope.tensors[name]

    def _stored(self, tensor: Any, raw: memoryview | None = None) -> Value:
        if hasattr(tensor, "indices"):
            return self.constant(read_sparse(tensor, self.file.path))
        constant = read_tensor(tensor, raw, self.file.path)
        self.note_precision(tensor.data_type)
        if tensor.data_type not in PACKED:
            return self.constant(constant)
        value = Value(self.graph, TensorType(constant.dtype, constant.shape), constant=constant)
        self.scaled.bits[value] = PACKED[tensor.data_type][0]
        return value

    def _labelled(self, result: Any, name: str) -> Any:
        """Inner names repeat from call to call, so only the main graph's become labels."""
        if isinstance(result, Value) and not self.scope.depth:
            self.label(self.scaled.typed(result) or result, name)
        return result

    def _import_node(self, node: Any) -> None:
        self.node, scope = node, self.scope
        self.origin = Origin(
            node.op_type, node.name or "".join(node.output[:1]), f"opset {self.opset}"
        )
        inputs, results = [], []
        try:
            importer = self._importer(node)
            inputs = [self.tensor(name) if name else None for name in node.input]
            attributes = self.attributes(node.attribute)
            if node.op_type == "Cast":
                self.note_precision(attributes.get("to", 0))
            if _FAILED in inputs:
                check_attributes(importer, attributes)  # all that can be known without its inputs
                raise _Reported("")
            results = call_importer(importer, self, inputs, attributes)
            if not scope.needed.isdisjoint(node.output[len(results) :]):
                raise Unsupported(f"only its first {len(results)} outputs can be converted")
            self.scaled.follow(node.op_type, importer, inputs, attributes, results)
        except Error as error:
            self._report(node, error, inputs)
            results = [_FAILED] * len(node.output)
        for name, result in zip(node.output, results, strict=False):
            if name and (scope.depth or name not in self.options.inputs):
                scope.tensors[name] = self._labelled(result, name)

    def _importer(self, node: Any) -> Callable[..., Any]:
        if not (importer := self.find(node)):
            raise unknown_operator(".".join(filter(None, [domain_of(node), node.op_type])))
        return importer

    def _report(self, node: Any, error: Error, inputs: Sequence[Any]) -> None:
        if not isinstance(error, _Reported):
            self.problems.add(self.origin, error, [x for x in inputs if isinstance(x, Value)])
        # Its bodies may never have been reached.
        function = self.file.function_for(node) if _FAILED in inputs else None
        for inner in nodes_within(graphs_of(node) + [function] * bool(function)):
            try:
                self._importer(inner)
            except Error as unknown:
                name = inner.name or "".join(inner.output[:1])
                self.problems.add(Origin(inner.op_type, name, f"opset {self.opset}"), unknown)

    def attributes(self, attributes: Iterable[Any]) -> dict[str, Any]:
        found = {}
        for attribute in attributes:
            if not attribute.ref_attr_name:
                found[attribute.name] = self._attribute(attribute)
            elif attribute.ref_attr_name in self.scope.attributes:
                found[attribute.name] = self.scope.attributes[attribute.ref_attr_name]
        return found

    def _attribute(self, attribute: Any) -> Any:
        match attribute.type:
            case 1:
                return attribute.f
            case 2:
                return attribute.i
            case 3:
                return attribute.s.decode(errors="replace")
            case 4:
                return self._stored(attribute.t)
            case 5:
                return Body(self, attribute.g)
            case 6:
                return tuple(attribute.floats)
            case 7:
                return tuple(attribute.ints)
            case 8:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case 11:
                return self._stored(attribute.sparse_tensor)
            case 13:  # a type, which only an empty Optional has
                return None
        raise Unsupported(
            f"attribute {attribute.name!r} is of a kind ({attribute.type}) that is not read"
        )


def _inline(function: Any, b: Importer, /, *inputs: Any, **attributes: Any) -> list[Any]:
    require(len(inputs) <= len(function.input), f"it takes {len(function.input)} inputs at most")
    settings = b.attributes(function.attribute_proto) | attributes
    scope = Scope(b.graph, {**b.scope.opsets, **opsets_of(function)}, set(), {}, None, settings)
    scope.tensors.update(
        dict.fromkeys(function.input), **dict(zip(function.input, inputs, strict=False))
    )
    return b.call(scope, function.node, function.output)
