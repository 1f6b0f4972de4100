"""Finds each variable's value, and the variables that the model changes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ....schema.constants import Constant
from ....schema.errors import Unsupported
from .checkpoint import partitioned_variable
from .graphs import Body, Node, Tensor, text_of
from .limits import check_nesting
from .operators.table import changes_variable
from .reading import TensorFlowFile

VARIABLE_OPS = "VarHandleOp", "VariableV2", "Variable"

_FORWARDING = dict.fromkeys(["Identity", "Enter", "RefEnter", "Switch", "RefSwitch"], False)
_FORWARDING |= dict.fromkeys(["IdentityN", "While"], True)


class _Write(NamedTuple):
    body: Body
    node: Node


class Variables:
    def __init__(self, file: TensorFlowFile, outputs: Iterable[Tensor]) -> None:
        self.file = file
        self._written_arguments: dict[str, dict[int, _Write]] = {}
        self._updates = self._writes_for(tensor.node for tensor in outputs)

    def value(self, variable: Node) -> Constant:
        if update := self._updates.get(Tensor(variable.name)):
            raise Unsupported(
                f"{update.node.op} {update.node.name!r} changes this variable as the model runs",
                hint="export for inference, and pass any state in and out as tensors",
            )
        return self.file.checkpoint.constant(self.key(variable))

    def key(self, variable: Node) -> bytes:
        """Its name in the checkpoint: what the saver restores it from, or else its own."""
        write = self._restores.get(Tensor(variable.name))
        if write and len(write.node.inputs) > 1:
            source = write.body.behind(write.node.inputs[1], _FORWARDING)
            restore = write.body.producer(source)
            if restore.op == "RestoreV2" and len(restore.inputs) == 3:
                keys, slices = (self._strings(write.body, x) for x in restore.inputs[1:])
                if any(slices[source.position : source.position + 1]):
                    raise partitioned_variable()
                if source.position < len(keys):
                    return keys[source.position]
        return variable.name.encode()

    @staticmethod
    def _strings(body: Body, tensor: Tensor) -> list[bytes]:
        value = body.producer(tensor).attributes.get("value")
        return value.tensor.string_val if value else []

    @cached_property
    def _restores(self) -> dict[Tensor, _Write]:
        return self._writes_for(
            [Tensor.parse(text_of(self.file.meta.saver_def.restore_op_name)).node]
        )

    def _writes_for(self, names: Iterable[str]) -> dict[Tensor, _Write]:
        return self._writes(self.file.graph, self.file.graph.needed_by(names, controls=True), 0)

    def _writes(self, body: Body, nodes: Iterable[Node], depth: int) -> dict[Tensor, _Write]:
        """By the variable, or the function's argument, that is written."""
        found = {}
        for node in nodes:
            written = {0: _Write(body, node)} if changes_variable(node.op) else {}
            for name in self.file.functions_of(node):
                # A branch is not given the first input, which chooses it.
                skipped = len(node.inputs) - len(self.file.function(name).arguments)
                written |= {i + skipped: w for i, w in self._in_function(name, depth + 1).items()}
            for position, write in written.items():
                if 0 <= position < len(node.inputs):
                    found[body.behind(node.inputs[position], _FORWARDING)] = write
        return found

    def _in_function(self, name: str, depth: int) -> dict[int, _Write]:
        if name not in self._written_arguments:
            check_nesting(depth)
            body = self.file.function(name)
            writes = self._writes(body, body.nodes.values(), depth)
            arguments = enumerate(body.arguments)
            self._written_arguments[name] = {i: writes[x] for i, x in arguments if x in writes}
        return self._written_arguments[name]
