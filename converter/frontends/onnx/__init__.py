"""ONNX, opset 7 to the newest."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from ...ir.graph import Program
from ...options import Options
from ..source import Description, Reference, Source
from .importer import Importer
from .main_graph import import_program
from .reading import OnnxFile, type_text


class OnnxSource(Source):
    def __init__(self, model: Path | bytes, options: Options) -> None:
        super().__init__(model if isinstance(model, Path) else None, options)
        self.model = model

    @cached_property
    def file(self) -> OnnxFile:
        return OnnxFile(self.model)

    def load(self) -> Program:
        return import_program(self.file, self.options)

    def describe(self) -> Description:
        importer, graph = Importer(self.file, self.options), self.file.model.graph
        nodes = list(self.file.all_nodes())
        return Description(
            f"ONNX, opset {self.file.opsets.get('', 'unknown')}",
            {value.name: type_text(value) for value in self.file.inputs},
            {value.name: type_text(value) for value in graph.output},
            Counter(node.op_type for node in nodes),
            sorted({node.op_type for node in nodes if not importer.find(node)}),
        )

    def reference(self) -> Reference | None:
        from .reference import OnnxRuntimeReference

        return OnnxRuntimeReference(self)


def open_source(source: Any, options: Options) -> Source:
    return OnnxSource(
        source if isinstance(source, Path | bytes) else source.SerializeToString(), options
    )
