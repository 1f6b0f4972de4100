"""Walks an ONNX graph, calling each node's importer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ....schema.errors import Error, InvalidModel, Unsupported
from ...ir.builder import Builder
from ...ir.graph import Graph, Value
from ...ir.labels import Origin
from ...options import Options, expect_names
from ...problems import Problems
from ..calling import call_importer, check_attributes, unknown_operator
from ..composites import registered_op
from ..input_shapes import input_shapes
from . import operators  # noqa: F401 (fills the registry)
from .reading import OnnxFile, declared_shape, domain_of, dtype_of
from .registry import OLDEST_OPSET, importer_for


class Importer(Builder):
    """The builder that ONNX importers are given."""

    def __init__(self, file: OnnxFile, options: Options) -> None:
        super().__init__()
        self.file, self.options = file, options
        self.node: Any = None  # the one being imported
        self.notes: dict[str, None] = {}
        self.problems = Problems()
        self.tensors: dict[str, Value | None] = {}  # None where the producer failed
        self.weights = {tensor.name: tensor for tensor in file.model.graph.initializer}

    @property
    def opset(self) -> int:
        return self.file.opsets.get(domain_of(self.node), 1)

    def find(self, node: Any) -> Callable[..., Any] | None:
        domain = domain_of(node)
        opset = self.file.opsets.get(domain, 1)
        return registered_op(node.op_type, domain) or importer_for(domain, node.op_type, opset)

    def main_graph(self) -> Graph:
        graph, options = self.file.model.graph, self.options
        if self.file.opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
            raise Unsupported(
                f"opset {self.file.opsets['']} is older than {OLDEST_OPSET}, the oldest supported",
                hint="export again, or upgrade it with onnx.version_converter",
            )
        inputs = [value.name for value in self.file.inputs]
        outputs = list(options.outputs) or [value.name for value in graph.output]
        if options.inputs or options.outputs:
            made = [name for node in graph.node for name in node.output]
            expect_names([*options.inputs, *options.outputs], [*inputs, *made], "tensor")
        nodes, needed = needed_nodes(graph.node, outputs, options.inputs)
        if options.inputs or options.outputs:
            inputs = list(dict.fromkeys([*options.inputs, *(n for n in inputs if n in needed)]))
        self._declare_inputs(inputs)
        for node in nodes:
            self._import_node(node)
        self.problems.raise_if_any()
        return self.finish({name: self.tensor(name) for name in outputs})

    def _declare_inputs(self, names: Sequence[str]) -> None:
        graph = self.file.model.graph
        infos = {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        declared = {name: declared_shape(infos[name]) if name in infos else None for name in names}
        for name, shape in input_shapes(declared, self.options).items():
            dtype = dtype_of(infos[name].type.tensor_type.elem_type if name in infos else 1)
            self.tensors[name] = self.input(name, shape, dtype)

    def tensor(self, name: str) -> Any:
        if name not in self.tensors:
            if name not in self.weights:
                raise InvalidModel(f"tensor {name!r} is used, but nothing defines it")
            constant = self.file.constant(self.weights[name], self.file.raw_data.get(name))
            self.tensors[name] = self.label(self.constant(constant), name)
        return self.tensors[name]

    def _import_node(self, node: Any) -> None:
        self.node = node
        self.origin = Origin(
            node.op_type, node.name or "".join(node.output[:1]), f"opset {self.opset}"
        )
        inputs, results = [], []
        try:
            if not (importer := self.find(node)):
                raise unknown_operator(".".join(filter(None, [domain_of(node), node.op_type])))
            inputs = [self.tensor(name) if name else None for name in node.input]
            attributes = {
                attribute.name: self._attribute(attribute) for attribute in node.attribute
            }
            if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
                check_attributes(importer, attributes)  # all that can be known without its inputs
            else:
                results = call_importer(importer, self, inputs, attributes)
                if any(node.output[len(results) :]):
                    raise Unsupported(f"only its first {len(results)} outputs can be converted")
        except Error as error:
            self.problems.add(self.origin, error, inputs)
            results = []
        for index, name in enumerate(node.output):
            if name and name not in self.options.inputs:
                self.tensors[name] = self.label(results[index], name) if results else None

    def _attribute(self, attribute: Any) -> Any:
        match attribute.type:
            case 1:
                return attribute.f
            case 2:
                return attribute.i
            case 3:
                return attribute.s.decode(errors="replace")
            case 4:
                return self.constant(self.file.constant(attribute.t))
            case 6:
                return tuple(attribute.floats)
            case 7:
                return tuple(attribute.ints)
            case 8:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
        raise Unsupported(
            f"attribute {attribute.name!r} is of a kind ({attribute.type}) that is not read"
        )


def needed_nodes(
    nodes: Sequence[Any], outputs: Iterable[str], given: Iterable[str] = ()
) -> tuple[list[Any], set[str]]:
    """The nodes that make `outputs` from `given`, in a valid order, and the tensors they read."""
    given = set(given)
    producers = {name: node for node in nodes for name in node.output if name and name not in given}
    order, needed, done = [], set(), set()
    stack = [(name, False) for name in reversed(list(outputs))]
    while stack:
        name, inputs_done = stack.pop()
        if inputs_done:
            order.append(producers[name])
            done.update(producers[name].output)
        elif name not in needed and name not in done:
            needed.add(name)
            if name in producers:
                stack.append((name, True))
                stack += [(source, False) for source in reversed(producers[name].input) if source]
    return order, needed
