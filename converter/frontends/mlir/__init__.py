"""MLIR (StableHLO, MHLO, tf and tfl) as text or bytecode, and JAX functions and exports."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from ....schema.constants import map_file, release_mapped_pages
from ...ir.graph import Program
from ...options import Options
from ..source import Description, Reference, Source
from .calls import reachable_functions
from .cases import find_entries
from .entries import import_program
from .importer import WITHOUT_EFFECT
from .jax_models import JaxModel, JaxReference, jax_model, module_text
from .registry import find_operator
from .signatures import Signature
from .syntax.tree import Operation


class MlirSource(Source):
    def __init__(self, source: Any, options: Options) -> None:
        super().__init__(source if isinstance(source, Path) else None, options)
        self._source: Any = source

    @cached_property
    def _content(self) -> memoryview | JaxModel:
        source: Any = map_file(self.path) if self.path else self._source
        if hasattr(source, "as_text"):  # what `jax.jit(f).lower(...)` returns
            source = source.as_text(debug_info=True)
        if isinstance(source, str):
            return memoryview(source.encode(errors="replace"))
        return jax_model(source, self.options) or module_text(memoryview(source))

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        content = self._content
        text = memoryview(content.text().encode()) if isinstance(content, JaxModel) else content
        module, entries = find_entries(text, self.options.function)
        return {key: Signature(module, function) for key, function in entries.items()}

    @cached_property
    def _operations(self) -> list[Operation]:
        entries = self.signatures.values()
        reached = {f: None for s in entries for f in reachable_functions(s.module, s.function)}
        return [operation for function in reached for operation in list(function.walk())[1:]]

    @cached_property
    def _other_floats(self) -> list[str]:
        """The float types besides f32 that it computes in."""
        results = (
            x for operation in self._operations if operation.operands for x in operation.results
        )
        return sorted({str(x.type.element) for x in results if x.type} & {"bf16", "f16", "f64"})

    def load(self) -> Program:
        program = import_program(self.signatures, self.options)
        program.notes += [f"{name} is computed as float32" for name in self._other_floats]
        release_mapped_pages()
        return program

    def describe(self) -> Description:
        signature = next(iter(self.signatures.values()))
        names = Counter(operation.name for operation in self._operations)
        dialects = sorted({name.partition(".")[0] for name in names} - {"func"})
        built_in = {"func.call", *WITHOUT_EFFECT}
        return Description(
            f"MLIR ({', '.join(dialects) or 'func'})",
            {name: str(argument.type) for name, argument in signature.inputs.items()},
            dict(zip(signature.output_names, map(str, signature.output_types), strict=True)),
            names,
            sorted(name for name in names.keys() - built_in if not find_operator(name)),
        )

    def reference(self) -> Reference | None:
        options, content = self.options, self._content
        # JAX runs nothing but the whole model, and rounds to 16 bits where it pleases.
        if not isinstance(content, JaxModel) or options.inputs or options.function:
            return None
        (signature,) = self.signatures.values()
        if {"bf16", "f16"} & {*self._other_floats} or {*options.outputs} - {
            *signature.output_names
        }:
            return None
        return JaxReference(content, list(signature.inputs), signature.output_names)


def open_source(source: Any, options: Options) -> Source:
    return MlirSource(source, options)
