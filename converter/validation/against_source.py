"""A source model, made to answer in the terms of a .tflite file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...schema.errors import Unsupported, UsageError
from ...schema.tensor_types import F16, Array, TensorType
from ..frontends import open_source
from ..frontends.source import Reference, Source
from ..ir.graph import Graph, Program
from ..options import Options, expect_names
from .given import fits
from .mapping import InterfaceMapping
from .references import UnoptimizedReference
from .running import ModelFile


class SourceReference(Reference):
    """Takes inputs, and gives outputs, by the file's names and in its layout."""

    def __init__(self, file: ModelFile, source: Any, keywords: Mapping[str, Any]) -> None:
        self.file = file
        self.source, self.program = _loaded(file, source, keywords)
        recorded = InterfaceMapping.recorded(file.model.metadata, self.program.metadata)
        moved = self.source.options.channels_last
        ends = [name for e in file.entries.values() for name in (*e.inputs, *e.outputs)]
        expect_names(moved, dict.fromkeys(ends), "input or output")
        self.mapping = replace(recorded, channels_last={*recorded.channels_last, *moved})
        self.reason: str | None = None  # why the source itself is not what runs
        independent = self.source.reference()
        self.reference = independent or self._unoptimized("there is no independent way to run it")

    @property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.reference.name

    def fall_back(self, reason: str) -> None:
        self.reference.close()
        self.reference = self._unoptimized(reason)

    def _unoptimized(self, reason: str) -> Reference:
        self.reason = reason
        return UnoptimizedReference(self.source)

    def source_key(self, key: str) -> str:
        keys, key = list(self.program.signatures), self.program.aliases.get(key, key)
        if key not in keys and len(keys) > 1:
            raise UsageError(f"the source has no signature {key!r}", hint="give --function")
        return key if key in keys else keys[0]

    def graph(self, key: str) -> Graph:
        return self.program.signatures[self.source_key(key)]

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        entry, graph = self.file.entries[signature], self.graph(signature)
        types, arrays = self.file.input_types(signature), {}
        for ours, theirs in _paired(entry.inputs, graph.inputs, "inputs").items():
            wanted = graph.inputs[theirs].type
            arrays[theirs] = array = self.mapping.to_source(ours, inputs[ours], wanted, types[ours])
            if not fits(array, wanted):
                raise UsageError(
                    f"input {ours!r} is {types[ours]} in the file, but {wanted} in the source",
                    hint=f"if the file has its channels last, give --channels-last {ours}",
                )
        outputs = _paired(entry.outputs, graph.output_names, "outputs")
        asked = {name: outputs.get(name, name) for name in tensors}
        found = self.reference.run(self.source_key(signature), arrays, list(asked.values()))
        return {
            ours: self.mapping.arranged(ours, found[theirs]) if ours in outputs else found[theirs]
            for ours, theirs in asked.items()
            if theirs in found
        }

    def close(self) -> None:
        self.reference.close()

    def is_finer(self) -> bool:
        """Whether the file stores numbers in a way that the source does not."""
        nodes = [node for graph in self.program.graphs() for node in graph.nodes()]
        kept = {_precision(x.type) for node in nodes for x in (*node.operands, *node.outputs)}
        pixels = {
            entry.inputs.get(x) for entry in self.file.entries.values() for x in self.mapping.pixels
        }
        subgraphs = self.file.model.subgraphs
        tensors = (x for s in subgraphs for index, x in enumerate(s.tensors) if index not in pixels)
        return bool({_precision(tensor.type) for tensor in tensors} - kept - {None})


def _precision(type_: TensorType) -> str | None:
    is_scaled = type_.quantization and type_.dtype.kind in "iu" and type_.dtype.itemsize <= 2
    return "integer" if is_scaled else "float16" if type_.dtype == F16 else None


def _loaded(file: ModelFile, source: Any, keywords: Mapping[str, Any]) -> tuple[Source, Program]:
    """If the file starts or ends at inner tensors of the source, the source is cut there too."""
    opened = open_source(source, Options.of(keywords))
    if len(file.entries) > 1 or opened.options.inputs or opened.options.outputs:
        return opened, opened.load()
    (entry,) = file.entries.values()
    whole, inputs = None, list(entry.inputs)
    with contextlib.suppress(Unsupported):  # the cut may leave that part out
        whole = opened.load()
        inputs = [name for name in inputs if name not in whole.main.inputs]
        if not inputs and entry.outputs.keys() <= set(whole.main.output_names):
            return opened, whole
    with contextlib.suppress(UsageError):  # another converter may have renamed them
        ends = {"inputs": inputs, "outputs": list(entry.outputs)}
        cut = open_source(source, Options.of({**keywords, **ends}))
        return cut, cut.load()
    return opened, whole or opened.load()


def _paired(ours: Iterable[str], theirs: Iterable[str], what: str) -> dict[str, str]:
    """By name. The others are paired in order, if both sides have as many."""
    ours, theirs = list(ours), list(theirs)
    unknown, unused = [x for x in ours if x not in theirs], [x for x in theirs if x not in ours]
    if len(unknown) != len(unused) and (unknown or what == "inputs"):
        raise UsageError(f"the file's {what} are {ours}, but the source's are {theirs}")
    return {name: name for name in ours} | dict(zip(unknown, unused, strict=False))
