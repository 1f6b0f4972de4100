"""Values, nodes, graphs and programs. A graph is whatever its outputs need, in no stored order."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...schema import ops
from ...schema.constants import Constant
from ...schema.dims import Shape, Symbolic, symbols_in
from ...schema.ops.fields import encode_parameters, subgraph_fields
from ...schema.tensor_types import Array, DType, Quantization, TensorType, inverse
from .labels import Label, Origin
from .neutral import Results, Sizes
from .operators import Operators

DEFAULT_SIGNATURE = "serving_default"


class Value(Operators):
    """A tensor: a graph's input, a constant, or a node's result."""

    __slots__ = (
        "constant",
        "footprint",
        "graph",
        "is_variable",
        "label",
        "producer",
        "type",
        "users",
    )

    def __init__(
        self,
        graph: Graph,
        type_: TensorType,
        producer: Node | None = None,
        constant: Constant | None = None,
    ) -> None:
        self.graph = graph
        self.type = type_
        self.producer = producer
        # With a producer too, the data is known but is smaller as the node that computes it.
        self.constant = constant
        self.footprint = constant.nbytes if constant else 0  # bytes that the file spends on it
        self.users: dict[Node, None] = {}
        self.label: Label | None = None
        self.is_variable = False  # state that its user changes in place, zero at first

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization

    @property
    def op(self) -> ops.Op | None:
        return self.producer.op if self.producer else None

    @property
    def is_stored(self) -> bool:
        """A constant that the file holds as it is."""
        return self.constant is not None and self.producer is None

    @property
    def array(self) -> Array | None:
        """The elements, if they are known when converting."""
        return self.constant.array if self.constant else None

    @property
    def scalar(self) -> Any:
        """The one element of an unquantized constant of size 1, or None."""
        if self.constant and self.constant.size == 1 and not self.quantization:
            return self.constant.array.item()
        return None

    @property
    def only_user(self) -> Node | None:
        return next(iter(self.users)) if len(self.users) == 1 else None

    def take_label(self, label: Label | None) -> None:
        """Label this value, and the values that it only rearranges, unless they have labels.

        Layout removes rearrangements, and the label must outlive them.
        """
        value = self
        while label and value.label is None:
            value.label = label
            match value.producer:
                case Node(op=ops.Reshape(), inputs=[source]):
                    value, label = source, label._replace(reshaped=True)
                case Node(op=ops.Transpose(perm=perm), inputs=[source]) if not label.reshaped:
                    value, order = source, ops.pick(label.perm or range(len(perm)), inverse(perm))
                    label = Label(label.name, None if order == tuple(sorted(order)) else order)

    def __repr__(self) -> str:
        return f"<{self.label or (self.op.name if self.op else 'value')}: {self.type}>"


def types_of(inputs: Iterable[Value | None]) -> list[Any]:
    return [None if value is None else value.type for value in inputs]


class Node:
    __slots__ = ("inputs", "op", "origin", "outputs")

    def __init__(self, op: ops.Op, inputs: Iterable[Any], origin: Origin | None = None) -> None:
        self.op = op
        self.inputs: list[Any] = list(inputs)  # Value, or None for an optional one left out
        self.outputs: list[Value] = []
        self.origin = origin
        for value in self.operands:
            value.users[self] = None

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def input_types(self) -> list[Any]:
        return types_of(self.inputs)

    @property
    def output_types(self) -> list[TensorType]:
        return [value.type for value in self.outputs]

    @property
    def is_quantized(self) -> bool:
        return any(value.type.quantization for value in (*self.operands, *self.outputs))

    @property
    def subgraphs(self) -> list[Graph]:
        return [getattr(self.op, name) for name in subgraph_fields(type(self.op))]

    def symbols(self) -> list[Symbolic]:
        """The symbols whose values the node needs at run time."""
        if isinstance(self.op, Sizes):
            return symbols_in(self.op.values)
        return symbols_in(n for p in encode_parameters(self.op).values() for n in p.values)

    def set_inputs(self, inputs: Iterable[Any]) -> None:
        for value in self.operands:
            value.users.pop(self, None)
        self.inputs = list(inputs)
        for value in self.operands:
            value.users[self] = None

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.op}{self.inputs}"


class Graph:
    def __init__(self, name: str = "main") -> None:
        self.name = name
        self.inputs: dict[str, Value] = {}
        self.output_names: list[str] = []
        self.results = Node(Results(), [])
        self.effects: list[Node] = []  # nodes that touch state, in the order they must run
        self.definitions: dict[Symbolic, Node] = {}  # of symbols that no input's shape gives
        self.small_constants: dict[object, Value] = {}  # shared, so that equal nodes look equal
        self.builder: Any = None  # the Builder that a value's operators call

    @property
    def outputs(self) -> dict[str, Value]:
        return dict(zip(self.output_names, self.results.inputs, strict=True))

    def set_outputs(self, outputs: Mapping[str, Value]) -> None:
        self.output_names = list(outputs)
        self.results.set_inputs(outputs.values())

    def knows(self, size: Symbolic) -> bool:
        """Whether the symbol's value can be found at run time."""
        return size in self.definitions or any(size in x.shape for x in self.inputs.values())

    def nodes(
        self, outputs: Sequence[Value] | None = None, known: Container[Value] = ()
    ) -> list[Node]:
        """The nodes that the outputs need beyond `known`, each after those it depends on."""
        wanted = self.results.inputs if outputs is None else outputs
        order: list[Node] = []
        seen: set[Node] = set()
        roots = [*self.effects, *(value.producer for value in wanted if value not in known)]
        stack: list[tuple[Node | None, Iterator[Node | None]]] = [(None, iter(roots))]
        while stack:
            node, pending = stack[-1]
            for needed in pending:
                if needed is not None and needed not in seen:
                    seen.add(needed)
                    stack.append((needed, self._dependencies(needed, known)))
                    break
            else:
                stack.pop()
                if node:
                    order.append(node)
        return order

    def _dependencies(self, node: Node, known: Container[Value]) -> Iterator[Node | None]:
        for value in node.inputs:
            if value is not None and value not in known:
                yield value.producer
        if self.definitions:
            yield from map(self.definitions.get, node.symbols())

    def with_subgraphs(self) -> list[Graph]:
        """This graph and all that it runs, each before its own subgraphs."""
        graphs: list[Graph] = [self]
        for graph in graphs:
            graphs.extend(inner for node in graph.nodes() for inner in node.subgraphs)
        return list(dict.fromkeys(graphs))

    def replace(self, old: Value, new: Value) -> None:
        """Make every user of `old` use `new`."""
        for user in old.users:
            user.inputs = [new if value is old else value for value in user.inputs]
            new.users[user] = None
        old.users = {}
        new.take_label(old.label)

    def swap_input(self, name: str, type_: TensorType, restore: Callable[[Value], Value]) -> None:
        """Give an input another type. `restore` makes the old value from the new."""
        old, new = self.inputs[name], Value(self, type_)
        self.inputs[name], new.label, old.label = new, Label(name), None
        self.replace(old, restore(new))

    def prune(self, nodes: Iterable[Node | None]) -> list[Value]:
        """Detach those nodes, and then their producers, that nothing uses.

        Returns the values that lost a user.
        """
        freed, pending = [], list(nodes)
        while pending:
            node = pending.pop()
            if (
                node
                and node.outputs
                and not node.op.has_effects
                and not any(value.users for value in node.outputs)
            ):
                operands = node.operands
                node.set_inputs([])
                freed += operands
                pending += [value.producer for value in operands]
        return freed

    def drop_unused(self) -> list[Node]:
        """Take nodes that no output needs off the use lists. Returns the others, in order."""
        nodes = self.nodes()
        live = {*nodes, self.results}
        values = {*self.inputs.values(), *self.results.inputs}
        for node in nodes:
            values.update(node.operands, node.outputs)
        # A later rewrite may need a symbol that nothing needs yet.
        live.update(self.definitions.values())
        live.update(self.nodes([node.inputs[0] for node in self.definitions.values()]))
        for value in values:
            if not live.issuperset(value.users):
                value.users = {user: None for user in value.users if user in live}
        return nodes

    def __str__(self) -> str:
        return "\n".join(map(repr, [self.inputs, *self.nodes(), self.outputs]))


@dataclass
class Program:
    """A whole model: one graph per signature, the first being the default."""

    signatures: dict[str, Graph]
    metadata: dict[str, bytes] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what the summary must tell the user
    aliases: dict[str, str] = field(default_factory=dict)  # more keys for those signatures
    # By signature and input or output name, where the tensor list calls it otherwise.
    tensor_names: dict[tuple[str, str], str] = field(default_factory=dict)
    preferred_sizes: dict[Symbolic, int] = field(default_factory=dict)  # before any resize

    @property
    def main(self) -> Graph:
        return next(iter(self.signatures.values()))

    def graphs(self) -> list[Graph]:
        nested = (inner for graph in self.signatures.values() for inner in graph.with_subgraphs())
        return list(dict.fromkeys([*self.signatures.values(), *nested]))
