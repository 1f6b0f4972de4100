"""Turns a program of builtins into schema objects. The program is left as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ...schema import ops
from ...schema.constants import Constant
from ...schema.dims import Dim, Symbolic, substitute, symbols_in
from ...schema.errors import InvalidModel
from ...schema.model import ABSENT, Model, Operator, Signature, Subgraph, Tensor
from ...schema.tensor_types import Array, TensorType
from ..ir.graph import Graph, Node, Program, Value
from ..ir.neutral import DefineSymbol, Sizes
from ..targets.releases import first_release, release_text
from .run_time_sizes import RunTimeSizes
from .valid_sizes import SizeChoice, SizeRules

Order: TypeAlias = Callable[[Graph], Sequence[Node]]


class Export:
    """`model` is the file; `tensors` says where each value went in its graph's subgraph."""

    def __init__(self, program: Program, order: Order = Graph.nodes) -> None:
        self.tensors: dict[Value, int] = {}
        self.release = first_release("RESHAPE", 1)  # the oldest that loads every operator
        self.entries = set(program.signatures.values())
        self.indices = {graph: index for index, graph in enumerate(program.graphs())}
        sizes: dict[Graph, SizeChoice] = {}
        for graph in program.signatures.values():
            rules = SizeRules(graph)
            wishes = {s: n for s, n in program.preferred_sizes.items() if s in rules.symbols}
            sizes |= dict.fromkeys(graph.with_subgraphs(), rules.near(wishes))
        subgraphs = [_GraphExport(self, g, sizes[g]).subgraph(order(g)) for g in self.indices]
        signatures = []
        for key, own_key in ({key: key for key in program.signatures} | program.aliases).items():
            graph = program.signatures[own_key]
            subgraph = subgraphs[self.indices[graph]]
            signatures.append(signature := _signature(key, graph, self.indices[graph], subgraph))
            for name, index in (*signature.inputs.items(), *signature.outputs.items()):
                subgraph.tensors[index].name = program.tensor_names.get((own_key, name), name)
        needed = release_text(self.release).encode().ljust(16, b"\0")
        metadata = program.metadata | {"min_runtime_version": needed}
        self.model = Model(subgraphs, signatures, metadata, program.attachments, "flatlite")


def _signature(key: str, graph: Graph, index: int, subgraph: Subgraph) -> Signature:
    inputs = dict(zip(graph.inputs, subgraph.inputs, strict=True))
    return Signature(
        key, index, inputs, dict(zip(graph.output_names, subgraph.outputs, strict=True))
    )


class _GraphExport:
    def __init__(self, export: Export, graph: Graph, sizes: Mapping[Symbolic, int]) -> None:
        self.export, self.graph, self.sizes = export, graph, sizes
        self.result = Subgraph(graph.name)
        self.types: list[TensorType] = []  # per tensor, with symbolic sizes
        self.names = dict.fromkeys([*graph.inputs, *graph.output_names], 0)
        self.constants: dict[object, int] = {}
        self.concrete: dict[Dim, int] = {}
        self.run_time = RunTimeSizes(graph, self)
        # A value that is several outputs, or an input too, has its first name here.
        outputs = [item for item in graph.outputs.items() if not self.needs_copy(item[1])]
        self.interface = {x: name for name, x in reversed([*graph.inputs.items(), *outputs])}

    def subgraph(self, nodes: Sequence[Node]) -> Subgraph:
        self.result.inputs = [self.tensor_of(value) for value in self.graph.inputs.values()]
        for node in nodes:
            self.node(node)
        self.result.outputs = [self.output(*item) for item in self.graph.outputs.items()]
        return self.result

    def node(self, node: Node) -> None:
        match node.op:
            case DefineSymbol():
                pass
            case Sizes(values=values, shape=shape, dtype=dtype):
                self.export.tensors[node.output] = self.run_time.tensor(values, shape, dtype)
            case ops.Builtin() as op:
                inputs = [ABSENT if x is None else self.tensor_of(x) for x in node.inputs]
                self.operator(op, inputs, [self.tensor_of(value) for value in node.outputs])
            case op:
                raise AssertionError(f"{op.name} was not lowered")

    def output(self, name: str, value: Value) -> int:
        index = self.tensor_of(value)
        if self.result.tensors[index].name == name and not value.is_stored:
            return index
        # Each output is a tensor of its own, with its name, that an operator writes.
        copy = self.tensor(name, value.type)
        self.operator(
            ops.Cast(value.dtype) if self.needs_copy(value) else ops.Reshape(value.shape),
            [index],
            [copy],
        )
        return copy

    def needs_copy(self, output: Value) -> bool:
        """The runtimes' Python API cannot read an empty tensor that a kernel sized while it ran."""
        if (
            self.graph not in self.export.entries
            or output.quantization
            or output.dtype.kind not in "fiub"
        ):
            return False
        plain = isinstance(
            output.op,
            ops.Gather | ops.Concatenation | ops.Transpose | ops.Unary | ops.Binary | ops.Cast,
        )
        return not plain and any(
            size in self.graph.definitions for size in symbols_in(output.shape)
        )

    def operator(self, op: ops.Builtin, inputs: Sequence[int], outputs: list[int]) -> None:
        input_types = [None if index == ABSENT else self.types[index] for index in inputs]
        slots = {slot: self.run_time.tensor(*p) for slot, p in op.parameters(input_types).items()}
        slots.update(zip(op.input_slots(len(inputs) + len(slots)), inputs, strict=True))
        version = op.version(input_types, [self.types[index] for index in outputs])
        self.export.release = max(self.export.release, first_release(op.code, version))
        options: dict[str, Any] = {
            name: self.export.indices[value] if isinstance(value, Graph) else value
            for name, value in op.options(input_types).items()
        }
        operands = [slots[slot] for slot in range(len(slots))]
        operator = Operator(op.code, operands, outputs, op.table, options, version)
        for type_ in getattr(op, "intermediates", ()):  # an integer LSTM keeps scales there
            operator.intermediates.append(self.tensor(self.unique("intermediate"), type_))
        self.result.operators.append(operator)

    def tensor_of(self, value: Value) -> int:
        if value not in self.export.tensors:
            stored = value.constant if value.is_stored else None
            name = None if stored else self.interface.get(value)
            index = self.tensor(name or self.unique(_describe(value)), value.type, stored)
            self.result.tensors[index].is_variable = value.is_variable
            self.export.tensors[value] = index
        return self.export.tensors[value]

    def constant(self, array: Array) -> int:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            type_ = TensorType(array.dtype, array.shape)
            self.constants[key] = self.tensor(self.unique("setting"), type_, Constant(array))
        return self.constants[key]

    def apply(self, op: ops.Builtin, *inputs: int) -> int:
        (type_,) = op.results([self.types[index] for index in inputs])
        output = self.tensor(self.unique("size"), type_)
        self.operator(op, inputs, [output])
        return output

    def tensor(self, name: str, type_: TensorType, constant: Constant | None = None) -> int:
        tensor = Tensor(name, type_, constant)
        if not type_.is_static:
            tensor.type = type_.with_shape(tuple(map(self.concrete_size, type_.shape)))
            tensor.shape_signature = tuple(n if isinstance(n, int) else -1 for n in type_.shape)
        self.result.tensors.append(tensor)
        self.types.append(type_)
        return len(self.types) - 1

    def concrete_size(self, size: Dim) -> int:
        if size not in self.concrete:
            # A size that depends on the data is settled when the operator runs.
            sizes = {symbol: self.sizes.get(symbol, 1) for symbol in symbols_in([size])}
            try:
                self.concrete[size] = max(0, int(substitute(size, sizes)))
            except InvalidModel:  # a division by zero
                self.concrete[size] = 1
        return self.concrete[size]

    def unique(self, name: str) -> str:
        candidate = name
        while candidate in self.names:
            self.names[name] += 1
            candidate = f"{name}#{self.names[name]}"
        self.names[candidate] = 0
        return candidate


def _describe(value: Value) -> str:
    if value.label:
        return str(value.label)
    node = value.producer or next(iter(value.users), None)
    role = value.op.name.lower() if value.op else "state" if value.is_variable else "constant"
    return f"{node.origin.name}:{role}" if node and node.origin and node.origin.name else role
