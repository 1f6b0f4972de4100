"""Which tensors are a model's inputs and outputs, and what the file declares about them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....schema.errors import InvalidModel, Unsupported, UsageError
from ...ir.graph import DEFAULT_SIGNATURE
from ...options import Options, expect_names
from ..input_shapes import Declared
from .graphs import Body, Tensor, text_of
from .importer import PLACEHOLDER_OPS
from .messages import messages
from .reading import TensorFlowFile, natural_order
from .tensors import shape_of, type_name
from .wrappers import meaning, parameter_order

# Nodes that nothing reads, and that still are not a model's results.
_NOT_RESULTS = re.compile(
    r"Const|NoOp|Assert|Print.*|Placeholder.*|Var.*|IsVariableInitialized|Assign(VariableOp)?"
    r"|Save.*|Restore.*|MergeV2Checkpoints|.*Summary.*|Exit|Switch|ControlTrigger"
)
_FLOAT = 1
_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22  # before it, an empty shape is an unknown one


class Declaration(NamedTuple):
    type_code: int
    shape: Declared

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n == -1 else n for n in self.shape]
        return f"{type_name(self.type_code)}[{','.join(map(str, sizes))}]"


@dataclass
class Interface:
    """Tensors by their names in the converted file. They may lie inside functions."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    declarations: dict[Tensor, Declaration]
    roots: list[Tensor]  # what to evaluate in the graph itself, to meet all of them

    def declared(self, file: TensorFlowFile, tensor: Tensor) -> Declaration:
        return self.declarations.get(tensor) or declaration(file, file.graph, tensor)

    def is_inside_functions(self, graph: Body) -> bool:
        return any(
            x.node not in graph.nodes for x in (*self.inputs.values(), *self.outputs.values())
        )


def interfaces(file: TensorFlowFile, options: Options) -> dict[str, Interface]:
    """By signature."""
    if not file.is_saved_model or (not file.signatures and options.outputs):
        expect_names(filter(None, [options.function]), [DEFAULT_SIGNATURE], "signature")
        return {DEFAULT_SIGNATURE: _of_graph(file, options)}
    if not file.signatures:
        raise Unsupported(
            "the SavedModel has no signatures",
            hint="save it again with tf.saved_model.save(model, path, signatures=function)",
        )
    expect_names(filter(None, [options.function]), file.signatures, "signature")
    keys = [options.function] if options.function else list(file.signatures)
    if options.inputs or options.outputs:
        keys = keys[:1]
    return {key: _cut(file, _of_signature(file, key), options) for key in keys}


def _of_graph(file: TensorFlowFile, options: Options) -> Interface:
    graph = file.graph
    names = (Tensor.parse(name).node for name in (*options.inputs, *options.outputs))
    expect_names(names, graph.nodes, "node")
    results = {} if options.outputs else {name: Tensor(name) for name in _unread(graph)}
    if not (results or options.outputs):
        raise UsageError("no node looks like the graph's result", hint="name one with --outputs")
    return _cut(file, Interface({}, results, {}, list(results.values())), options)


def _unread(graph: Body) -> list[str]:
    """The results: nodes that nothing reads, and that depend on an input if any of them does."""
    read = {name for node in graph.nodes.values() for name in node.sources}
    unread = [
        name
        for name, node in graph.nodes.items()
        if name not in read and not _NOT_RESULTS.fullmatch(node.op)
    ]
    inputs = [name for name, node in graph.nodes.items() if node.op in PLACEHOLDER_OPS]
    computed = graph.dependents_of(inputs)
    return [name for name in unread if name in computed] or unread


def _of_signature(file: TensorFlowFile, key: str) -> Interface:
    interface, signature = Interface({}, {}, {}, []), file.signatures[key]
    for tensors, entries in (
        (interface.inputs, signature.inputs),
        (interface.outputs, signature.outputs),
    ):
        for name, info in sorted(
            {text_of(entry.key): entry.value for entry in entries}.items(),
            key=lambda item: natural_order(item[0]),
        ):
            if not info.name:
                raise Unsupported(
                    f"{name!r} of signature {key!r} is a sparse or ragged tensor",
                    hint="export a signature of dense tensors",
                )
            tensors[name] = tensor = Tensor.parse(text_of(info.name))
            file.graph.producer(tensor)
            known = declaration(file, file.graph, tensor)
            shape = shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None
            interface.declarations[tensor] = Declaration(
                info.dtype or known.type_code, known.shape if shape is None else shape
            )
    if not interface.outputs:
        raise InvalidModel(f"signature {key!r} has no outputs", hint="pick another with --function")
    interface.roots = list(interface.outputs.values())
    order = parameter_order(file, interface.inputs, interface.roots)
    interface.inputs = {name: interface.inputs[name] for name in order} | interface.inputs
    return interface


def _cut(file: TensorFlowFile, whole: Interface, options: Options) -> Interface:
    graph, known = file.graph, whole.outputs | whole.inputs
    cut_inputs, cut_outputs = (
        {name: known.get(name) or Tensor.parse(name) for name in names}
        for names in (options.inputs, options.outputs)
    )
    if whole.declarations and not (cut_inputs or cut_outputs):
        return whole
    outputs = cut_outputs or whole.outputs
    roots = [x for x in outputs.values() if x.node in graph.nodes]
    roots += whole.roots if len(roots) < len(outputs) else []
    given = set(cut_inputs.values())
    needed = graph.needed_by((x.node for x in roots if x not in given), given)
    used = {*roots, *(x for node in needed for x in node.inputs)} - given
    inputs = cut_inputs | {name: x for name, x in whole.inputs.items() if x in used}
    if not whole.declarations:
        inputs |= {n.name: Tensor(n.name) for n in needed if n.op in PLACEHOLDER_OPS}
    return Interface(inputs, outputs, whole.declarations, roots)


def declaration(file: TensorFlowFile, body: Body, tensor: Tensor) -> Declaration:
    """What the attributes of a tensor's producer, or of a node that reads it, say about it."""
    node, absent = body.producer(tensor), messages.Attribute()

    def listed(kind: str, *names: str) -> list[Any]:
        lists = (getattr(node.attributes.get(name, absent).list, kind) for name in names)
        return [items[tensor.position] for items in lists if tensor.position < len(items)]

    shapes = list(map(shape_of, listed("shape", "_output_shapes", "output_shapes")))
    codes = listed("type", "output_types", "component_types", "Tout")
    if node.op.startswith("Placeholder"):
        codes.append(node.attributes.get("dtype", absent).type)
        shape = shape_of(node.attributes["shape"].shape) if "shape" in node.attributes else None
        producer = file.meta.graph_def.versions.producer
        if shape or (shape == () and producer >= _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS):
            shapes.insert(0, shape)
    if not any(codes):
        readers = [other for other in body.nodes.values() if other.inputs[:1] == [tensor]]
        codes = [x.attributes.get(name, absent).type for x in readers for name in ("SrcT", "T")]
        codes += [node.attributes.get(n, absent).type for n in ("DstT", "out_type", "dtype", "T")]
    return Declaration(next(filter(None, codes), _FLOAT), shapes[0] if shapes else None)


def twins(file: TensorFlowFile, found: Mapping[str, Interface]) -> dict[str, str]:
    """For each signature that only repeats an earlier one, as Keras exports them, that one."""
    first: dict[Hashable, str] = {}
    repeats = {}
    for key, each in found.items():
        types = tuple((name, each.declarations.get(x)) for name, x in each.inputs.items())
        computed = meaning(file, each.inputs, list(each.outputs.values()))
        if (earlier := first.setdefault((types, tuple(each.outputs), computed), key)) != key:
            repeats[key] = earlier
    return repeats
