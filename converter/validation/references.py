"""A .tflite file on the real runtime, as the reference for another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...schema.dims import static
from ...schema.tensor_types import Array
from ..frontends.source import Reference, Source
from ..lowering.export import Export
from ..stages import lower_only
from ..targets import CPU
from .metrics import real_values
from .probes import Probe, computed_tensors, tensor_key
from .running import ModelFile, Runner, TemporaryFile, start_runtime


class FileReference(Reference):
    """Gives inner tensors by their names in the file, and quantized ones as real values."""

    def __init__(
        self, file: ModelFile, name: str, runner: Runner | None = None, calls: int = 2
    ) -> None:
        """With two `calls`, what the first leaves in the model's state is compared too."""
        self.file, self.name, self.calls = file, name, calls
        self._runner = runner or Runner(start_runtime())

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        entry, subgraph = self.file.entries[signature], self.file.subgraph(signature)
        inner = self.inner_tensors(signature)
        known = inner | entry.outputs
        wanted = {name: known[name] for name in tensors if name in known}
        fed = {name: inner[name] for name in inputs if name not in entry.inputs}
        arrays = {name: inputs[name] for name in inputs if name in entry.inputs}
        for name, type_ in self.file.input_types(signature).items():
            if name not in arrays:  # cut off
                arrays[name] = np.zeros(static(type_.shape), type_.dtype)
        if fed or wanted.keys() != entry.outputs.keys():
            probe = Probe(self.file, signature, wanted.values(), set(fed.values()))
            arrays |= {tensor_key(index): inputs[name] for name, index in fed.items()}
            shown = self._runner.run(probe, signature, arrays, self.calls)
            results = {name: shown[tensor_key(index)] for name, index in wanted.items()}
        else:
            results = self._runner.run(self.file, signature, arrays, self.calls)
        return {
            name: real_values(results[name], subgraph.tensors[index].type)
            for name, index in wanted.items()
        }

    def inner_tensors(self, signature: str) -> dict[str, int]:
        subgraph = self.file.subgraph(signature)
        return {subgraph.tensors[index].name: index for index in computed_tensors(subgraph)}

    def close(self) -> None:
        self._runner.close()


def calls_of(reference: Reference) -> int:
    """How often the reference calls a model that has state."""
    return reference.calls if isinstance(reference, FileReference) else 1


class UnoptimizedReference(FileReference):
    """The source as flatlite reads it, with no more done than makes it runnable."""

    def __init__(self, source: Source) -> None:
        program = source.load()
        lower_only(program, source.options, CPU)
        export = Export(program)
        super().__init__(TemporaryFile(export.model), "the unoptimized graph")
        # Other tensors get names such as "add#2", which mean something else in each file.
        self._labelled = {
            key: {
                value.label.name: export.tensors[value]
                for node in graph.nodes()
                for value in node.outputs
                if value.label and not value.label.perm
            }
            for key, graph in program.signatures.items()
        }

    def inner_tensors(self, signature: str) -> dict[str, int]:
        computed = computed_tensors(self.file.subgraph(signature))
        return {name: i for name, i in self._labelled[signature].items() if i in computed}
