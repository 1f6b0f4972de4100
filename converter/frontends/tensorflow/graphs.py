"""A graph or a function's body, as nodes by name."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ....schema.errors import InvalidModel, require


class Tensor(NamedTuple):
    node: str
    position: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node

    @staticmethod
    def parse(text: str) -> Tensor:
        node, _, position = text.rpartition(":")
        is_numbered = node and position.isdecimal() and len(position) < 10
        return Tensor(node, int(position)) if is_numbered else Tensor(text)


class Node:
    def __init__(self, message: Any, content: memoryview | None = None) -> None:
        self.message = message
        self.name: str = text_of(message.name)
        self.op: str = text_of(message.op)
        self.content = content  # of a large constant, which is left in the file
        self.inputs: list[Tensor] = []
        self.controls: list[str] = []  # nodes that run first

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {text_of(entry.key): entry.value for entry in self.message.attr}

    @property
    def sources(self) -> list[str]:
        return [tensor.node for tensor in self.inputs] + self.controls


class Body:
    """A function's arguments are tensors that no node makes."""

    def __init__(
        self, nodes: Iterable[Node], output_names: Callable[[str], Sequence[str]] | None = None
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.arguments: list[Tensor] = []
        self.results: list[Tensor] = []
        self._output_names = output_names
        for node in nodes:
            require(node.name not in self.nodes, f"two nodes are named {node.name!r}")
            self.nodes[node.name] = node
        for node in self.nodes.values():
            for text in map(text_of, node.message.input):
                if text.startswith("^"):
                    node.controls.append(text[1:])
                else:
                    node.inputs.append(self._tensor(text))

    @staticmethod
    def of_function(function: Any, output_names: Callable[[str], Sequence[str]]) -> Body:
        body = Body(map(Node, function.node_def), output_names)
        returned = {entry.key: text_of(entry.value) for entry in function.ret}
        signature = function.signature
        body.arguments = [body._tensor(text_of(argument.name)) for argument in signature.input_arg]
        body.results = [
            body._tensor(returned.get(result.name, "")) for result in signature.output_arg
        ]
        return body

    def _tensor(self, text: str) -> Tensor:
        """In a function, a tensor is NODE:OUTPUT:INDEX, or an argument's name."""
        if self._output_names is None:
            return Tensor.parse(text)
        name, _, output = text.partition(":")
        if not output:
            return Tensor(f"argument {name}")  # a node may have the same name
        output, position = Tensor.parse(output)
        names = self._output_names(self.nodes[name].op) if name in self.nodes else ()
        return Tensor(name, position + (names.index(output) if output in names else 0))

    def producer(self, tensor: Tensor) -> Node:
        if tensor.node not in self.nodes:
            raise InvalidModel(f"{str(tensor)!r} is used, but no node makes it")
        return self.nodes[tensor.node]

    def behind(self, tensor: Tensor, forwarding: Mapping[str, bool]) -> Tensor:
        """The tensor that these kinds of node hand on: their first input, or, where the mapping
        says so, the input at the position of the output."""
        for _ in self.nodes:
            node = self.nodes.get(tensor.node)
            if not node or node.op not in forwarding:
                break
            position = tensor.position if forwarding[node.op] else 0
            tensor = node.inputs[position] if position < len(node.inputs) else tensor
        return tensor

    def needed_by(
        self, names: Iterable[str], given: Container[Tensor] = (), controls: bool = False
    ) -> list[Node]:
        """These nodes and all that they depend on, in the file's order."""
        pending = list(names)
        seen = set(pending)
        while pending:
            if node := self.nodes.get(pending.pop()):
                sources = [x.node for x in node.inputs if x not in given] + node.controls * controls
                pending += set(sources) - seen
                seen.update(sources)
        return [node for name, node in self.nodes.items() if name in seen]

    def dependents_of(self, names: Iterable[str]) -> set[str]:
        """These nodes and all that are computed from them."""
        readers: dict[str, list[str]] = {}
        for node in self.nodes.values():
            for tensor in node.inputs:
                readers.setdefault(tensor.node, []).append(node.name)
        found = list(names)
        for name in found:
            found += readers.pop(name, [])
        return set(found)


def text_of(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
