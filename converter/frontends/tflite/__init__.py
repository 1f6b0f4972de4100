"""A .tflite file as a source, to optimize, cut, quantize or retarget it."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path

from ....schema.model import Tensor
from ...ir.graph import Program
from ...options import Options
from ...validation.references import FileReference
from ...validation.running import ModelFile
from ..source import Description, Reference, Source
from .importer import import_program, is_known


class TfliteSource(Source):
    def __init__(self, model: Path | bytes, options: Options) -> None:
        super().__init__(model if isinstance(model, Path) else None, options)
        self.model = model

    @cached_property
    def file(self) -> ModelFile:
        return ModelFile(self.model)

    def load(self) -> Program:
        return import_program(self.file, self.options)

    def describe(self) -> Description:
        key, entry = next(iter(self.file.entries.items()))
        tensors = self.file.subgraph(key).tensors
        operators = [op for subgraph in self.file.model.subgraphs for op in subgraph.operators]
        return Description(
            "TFLite",
            {name: _type_text(tensors[index]) for name, index in entry.inputs.items()},
            {name: _type_text(tensors[index]) for name, index in entry.outputs.items()},
            Counter(op.custom_code or op.code for op in operators),
            sorted({op.custom_code or op.code for op in operators if not is_known(op)}),
        )

    def reference(self) -> Reference | None:
        return FileReference(self.file, "the source file")


def open_source(source: Path | bytes, options: Options) -> Source:
    return TfliteSource(source, options)


def _type_text(tensor: Tensor) -> str:
    sizes = ("?" if n < 0 else str(n) for n in tensor.shape_signature or tensor.type.shape)
    return f"{tensor.type.dtype.name}[{','.join(sizes)}]"
