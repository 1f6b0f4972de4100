"""TensorFlow, in a child process, as the reference for a GraphDef or a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ....runtime.workers.process import Worker
from ....schema.errors import CheckFailed, Error
from ....schema.tensor_types import Array
from ..source import Reference
from .graphs import Tensor
from .importer import STRUCTURAL_OPS
from .operators import OPERATORS
from .variables import VARIABLE_OPS

if TYPE_CHECKING:
    from .source import TensorFlowSource

# TensorFlow is given no other operators: some call Python, and some read or write files.
_HARMLESS = {*OPERATORS, *STRUCTURAL_OPS, "NoOp", "Assert", "OptionalFromValue", "OptionalNone"}
_WRONG_AFTER_FIRST_IMAGE = {"FusedPadConv2D", "FusedResizeAndPadConv2D"}  # in TensorFlow


class TensorFlowReference(Reference):
    def __init__(self, source: TensorFlowSource) -> None:
        self._source = source
        script = Path(__file__).with_name("tensorflow_service.py")
        self._worker = Worker("TensorFlow", script)

    @cached_property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._worker.call("name")

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        file, interface = self._source.file, self._source.interfaces[signature]
        if interface.is_inside_functions(file.graph):
            raise CheckFailed("TensorFlow cannot cut a model inside a function")
        if self._source.types_met & {"float16", "bfloat16"}:
            raise CheckFailed("TensorFlow would round every step to 16 bits")
        given = {interface.inputs[name]: array for name, array in inputs.items()}
        nodes = file.graph.needed_by((x.node for x in interface.roots), given, controls=True)
        names = {node.name for node in nodes}
        wanted = {name: interface.outputs.get(name) or Tensor.parse(name) for name in tensors}
        wanted = {name: x for name, x in wanted.items() if x.node in names}
        variables = {}
        for node in nodes:
            if node.op in VARIABLE_OPS and Tensor(node.name) not in given:
                with suppress(Error):  # an output that needs it has been refused
                    variables[node.name] = self._source.variables.key(node)
        path = file.path.absolute()
        self._worker.call(
            "load",
            {
                "path": str(path),
                "is_text": file.is_text,
                "meta_graph": file.position if file.is_saved_model else None,
                "nodes": sorted(names),
                "inputs": {
                    f"{x.node}:{x.position}": array.dtype.name for x, array in given.items()
                },
                "variables": variables,
                "checkpoint": str(path.parent / "variables" / "variables"),
                "harmless": sorted(_HARMLESS - _WRONG_AFTER_FIRST_IMAGE),
            },
        )
        fetches = {name: f"{x.node}:{x.position}" for name, x in wanted.items()}
        return self._worker.call("run", list(given.values()), fetches, list(interface.outputs))

    def close(self) -> None:
        self._worker.close()
