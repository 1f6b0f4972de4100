"""Reads a GraphDef or a SavedModel, leaving large weights where they are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ....schema.constants import map_file
from ....schema.errors import InvalidModel, Unsupported
from ...ir.graph import DEFAULT_SIGNATURE
from ..file_kinds import check_model_file
from ..protos import merge_except
from .checkpoint import Checkpoint
from .graphs import Body, Node, text_of
from .messages import messages
from .operators import OPERATORS

_META_GRAPH, _GRAPH, _NODE, _ATTRIBUTE, _VALUE, _TENSOR, _CONTENT = 2, 2, 1, 5, 2, 8, 4  # fields
_LARGE_NODE_BYTES = 1 << 14
_SAVED_MODEL_FILES = "saved_model.pb", "saved_model.pbtxt"


class TensorFlowFile:
    """A GraphDef is read as a SavedModel with neither signatures nor variables."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            path = next(path / name for name in _SAVED_MODEL_FILES if (path / name).is_file())
        head = check_model_file(path)
        self.path, self.is_saved_model = path, path.name in _SAVED_MODEL_FILES
        # tf.io.write_graph writes text unless it is told not to, whatever the file's name.
        self.is_text = path.suffix.lower() == ".pbtxt" or head.startswith(b"node {")
        graphs = self._parse_text() if self.is_text else self._parse_binary()
        if not any(nodes for _, nodes in graphs):
            raise InvalidModel(
                f"{path} holds no TensorFlow graph",
                hint="give a frozen GraphDef, or the folder of a SavedModel",
            )
        self.position = min(range(len(graphs)), key=lambda index: _tag_rank(graphs[index][0]))
        self.meta, nodes = graphs[self.position]
        self.graph = Body(nodes)
        library = self.meta.graph_def.library.function
        self.functions = {text_of(function.signature.name): function for function in library}
        self._bodies: dict[str, Body] = {}

    def _parse_binary(self) -> list[tuple[Any, list[Node]]]:
        data, graphs = map_file(self.path), []
        try:
            saved = self.is_saved_model
            for part in merge_except(messages.SavedModel(), data, _META_GRAPH) if saved else [data]:
                meta, nodes = messages.MetaGraph(), []
                for graph in merge_except(meta, part, _GRAPH) if saved else [part]:
                    nodes += map(_node, merge_except(meta.graph_def, graph, _NODE))
                graphs.append((meta, nodes))
        except DecodeError as error:
            kind = "SavedModel" if self.is_saved_model else "GraphDef"
            raise InvalidModel(
                f"{self.path} is not a TensorFlow {kind}, or it is truncated or damaged",
                hint="export or download it again; a SavedModel's file must be saved_model.pb",
            ) from error
        return graphs

    def _parse_text(self) -> list[tuple[Any, list[Node]]]:
        from google.protobuf import text_format

        model = messages.SavedModel()
        root = model if self.is_saved_model else model.meta_graphs.add().graph_def
        try:
            text_format.Parse(self.path.read_text("utf-8-sig"), root, allow_unknown_field=True)
        except (text_format.Error, ValueError, RecursionError) as error:
            reason = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
            reason = reason if len(reason) < 200 else f"{reason[:100]} ... {reason[-100:]}"
            raise InvalidModel(
                f"{self.path} is not a TensorFlow graph in UTF-8 text: {reason}",
                hint="a binary GraphDef must be named .pb",
            ) from None
        return [(meta, list(map(Node, meta.graph_def.node))) for meta in model.meta_graphs]

    @cached_property
    def signatures(self) -> dict[str, Any]:
        """The default one first."""
        named = {text_of(entry.key): entry.value for entry in self.meta.signature_def}
        keys = sorted(named, key=lambda key: (key != DEFAULT_SIGNATURE, natural_order(key)))
        return {key: named[key] for key in keys if not key.startswith("__saved_model_")}

    @cached_property
    def checkpoint(self) -> Checkpoint:
        if not self.is_saved_model:
            raise Unsupported(
                "a GraphDef holds no values for its variables",
                hint="freeze the graph, or export a SavedModel",
            )
        return Checkpoint(self.path.parent / "variables" / "variables")

    def function(self, name: str) -> Body:
        if name not in self.functions:
            raise InvalidModel(f"function {name!r} is called, but the file does not hold it")
        if name not in self._bodies:
            self._bodies[name] = Body.of_function(self.functions[name], self.output_names)
        return self._bodies[name]

    def functions_of(self, node: Node) -> list[str]:
        """The names of those that the node calls."""
        names = [node.op] if node.op in self.functions else []
        for attribute in node.attributes.values() if node.op in _CALLERS else ():
            called = [attribute.func] if attribute.HasField("func") else attribute.list.func
            names += (text_of(function.name) for function in called)
        return names

    def output_names(self, op: str) -> Sequence[str]:
        """Empty if nothing says. Where an operator has several, each is one tensor."""
        if op in OPERATORS:
            return OPERATORS[op].outputs
        definition = self.functions[op].signature if op in self.functions else self._ops.get(op)
        outputs = definition.output_arg if definition else []
        has_list = any(output.number_attr or output.type_list_attr for output in outputs)
        return [] if has_list and len(outputs) > 1 else [output.name for output in outputs]

    @cached_property
    def _ops(self) -> dict[str, Any]:
        return {op.name: op for op in self.meta.meta_info_def.stripped_op_list.op}


_CALLERS = {name for name in OPERATORS if re.search("(Call|If|Case|While)$", name)}


def natural_order(name: str) -> list[str]:
    """A sort key by which output_2 comes before output_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _tag_rank(meta: Any) -> tuple[bool, bool, int]:
    """The plainest graph for serving is least."""
    tags = meta.meta_info_def.tags
    return "serve" not in tags, "train" in tags, len(tags)


def _node(data: memoryview) -> Node:
    if len(data) < _LARGE_NODE_BYTES:
        return Node(messages.Node.FromString(bytes(data)))
    message, content = messages.Node(), None
    for attribute in merge_except(message, data, _ATTRIBUTE):
        entry = message.attr.add()
        for value in merge_except(entry, attribute, _VALUE):
            for tensor in merge_except(entry.value, value, _TENSOR):
                if entry.key == "value":
                    content = (merge_except(entry.value.tensor, tensor, _CONTENT) or [None])[-1]
                else:
                    entry.value.tensor.MergeFromString(bytes(tensor))
    return Node(message, content)
