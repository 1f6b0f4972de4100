"""Reads an ONNX file, leaving its weights where they are."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ....schema.constants import map_file
from ....schema.errors import InvalidModel, require
from ..input_shapes import Declared
from ..protos import merge_except
from .element_types import type_name
from .messages import messages

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers


class OnnxFile:
    def __init__(self, source: Path | bytes) -> None:
        self.model = messages.Model()
        self.raw_data: dict[str, memoryview] = {}  # of the main graph's initializers
        self.path = source if isinstance(source, Path) else None
        try:
            self._parse(map_file(source) if isinstance(source, Path) else memoryview(source))
        except DecodeError as error:
            raise InvalidModel(
                "the file is not an ONNX model, or it is truncated or damaged",
                hint="export or download it again",
            ) from error
        require(self.model.graph.output, "the file holds no ONNX graph with outputs")
        self.opsets = opsets_of(self.model)
        self.functions = {(domain_of(f), f.name, f.overload): f for f in self.model.functions}

    def _parse(self, data: memoryview) -> None:
        graph = self.model.graph
        for graph_bytes in merge_except(self.model, data, _GRAPH):
            for tensor_bytes in merge_except(graph, graph_bytes, _INITIALIZER):
                tensor = graph.initializer.add()
                for raw in merge_except(tensor, tensor_bytes, _RAW_DATA):
                    self.raw_data[tensor.name] = raw

    @property
    def inputs(self) -> list[Any]:
        """The graph's inputs, without those that older exporters list for each weight."""
        weights = weights_of(self.model.graph)
        return [value for value in self.model.graph.input if value.name not in weights]

    def function_for(self, node: Any) -> Any:
        return self.functions.get((domain_of(node), node.op_type, node.overload))

    def all_nodes(self) -> Iterator[Any]:
        return nodes_within([self.model.graph, *self.model.functions])


def domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def opsets_of(message: Any) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in message.opset_import}


def weights_of(graph: Any) -> dict[str, Any]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return sparse | {tensor.name: tensor for tensor in graph.initializer}


def graphs_of(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nodes_within(bodies: list[Any]) -> Iterator[Any]:
    """The nodes of graphs or functions, and of the graphs in their attributes."""
    for body in bodies:
        for node in body.node:
            yield node
            bodies += graphs_of(node)


def declared_shape(value: Any) -> Declared:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _name(dim.dim_param)
        for dim in tensor.shape.dim
    ]


def _name(text: str) -> str | None:
    # These say "unknown" and, unlike a name, do not say that two sizes are equal.
    return None if text in ("", "?", "None", "-1") else text


def type_text(value: Any) -> str:
    code, shape = value.type.tensor_type.elem_type, declared_shape(value)
    sizes = "..." if shape is None else ",".join("?" if n is None else str(n) for n in shape)
    return f"{type_name(code)}[{sizes}]" if code else "no tensor type"
