"""A live PyTorch module or ExportedProgram, by way of PyTorch's own ONNX exporter."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.graph import Program
from ...options import Options
from ..onnx import OnnxSource
from ..source import Description, Reference, Source
from .exporting import Exported
from .reference import ModuleReference


class PyTorchSource(Source):
    def __init__(self, model: Any, options: Options) -> None:
        super().__init__(None, options)
        self.exported = Exported(model, options)
        self.onnx = OnnxSource(self.exported.path, options)

    def load(self) -> Program:
        program = self.onnx.load()
        program.notes += self.exported.notes
        return program

    def describe(self) -> Description:
        return replace(self.onnx.describe(), format="PyTorch, exported to ONNX")

    def reference(self) -> Reference | None:
        # The module cannot start or stop at an inner tensor.
        is_cut = self.options.inputs or set(self.options.outputs) - set(self.exported.outputs)
        return self.onnx.reference() if is_cut else ModuleReference(self.exported)


def open_source(source: Any, options: Options) -> Source:
    return PyTorchSource(source, options)
