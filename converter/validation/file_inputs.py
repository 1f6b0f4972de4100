"""The file that `validate` or `run` is given, and inputs for it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ...runtime.steps import check_size
from ...schema.errors import Error, UsageError
from ..converted import ConvertedModel
from ..frontends.file_kinds import check_model_file
from ..frontends.tflite.importer import import_program, sizes_in_file, type_of
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..options import Options, expect_names
from .cases import Cases
from .given import UNNAMED, read_inputs
from .mapping import InterfaceMapping
from .running import ModelFile

ModelLike: TypeAlias = str | os.PathLike[str] | bytes | ConvertedModel


def open_file(model: ModelLike) -> ModelFile:
    """With a name of its own for every tensor, which not every converter gives."""
    if isinstance(model, ConvertedModel):
        model = model.path
    if not isinstance(model, str | os.PathLike | bytes):
        raise UsageError(f"expected a .tflite file or its bytes, not a {type(model).__name__}")
    if not isinstance(model, bytes):
        check_model_file(model := Path(model))
    file = ModelFile(model)
    for subgraph in file.model.subgraphs:
        counts = Counter(tensor.name for tensor in subgraph.tensors)
        for index, tensor in enumerate(subgraph.tensors):
            if counts[tensor.name] > 1 or not tensor.name:
                tensor.name = f"{tensor.name} (tensor {index})".lstrip()
    return file


def cases_for(
    file: ModelFile, given: Any, signature: str | None = None, as_declared: bool = False
) -> list[Cases]:
    """For that signature, or each. `given` holds arrays or paths by name, or is one of those.

    Made-up inputs have the sizes that the file declares if `as_declared`, and else several.
    """
    if signature is not None:
        expect_names([signature], file.entries, "signature")
    keys = [key for key in file.entries if signature in (None, key)]
    names = dict.fromkeys(name for key in keys for name in file.entries[key].inputs)
    if not isinstance(given, Mapping):
        given = {} if given is None else {UNNAMED: given}
    # A signature may call an input one thing, and the list of tensors another.
    aliases = {
        file.subgraph(key).tensors[index].name: name
        for key in keys
        for name, index in file.entries[key].inputs.items()
    }
    given = {name if name in names else aliases.get(name, name): x for name, x in given.items()}
    arrays = read_inputs(given, list(names))
    for name in InterfaceMapping.recorded(file.model.metadata, {}).pixels.keys() & arrays.keys():
        if arrays[name].dtype.kind == "f":
            raise UsageError(f"input {name!r} takes uint8 pixels, and normalizes them itself")
    cases = []
    for key in keys:
        graph = _graph(file, key)
        sizes = sizes_in_file(file, key, graph) if as_declared else None
        cases.append(Cases(key, graph, arrays, InterfaceMapping(), sizes=sizes))
    return cases


def _graph(file: ModelFile, key: str) -> Graph:
    """Where the operators cannot be imported, the inputs alone, at the file's own sizes."""
    entry, tensors = file.entries[key], file.subgraph(key).tensors
    for index in entry.inputs.values():
        check_size(tensors[index].name, tensors[index].type)
    try:
        return import_program(file, Options(function=key)).main
    except Error:
        b = Builder()
        for name, index in entry.inputs.items():
            dtype, shape, quantization = type_of(tensors[index])
            b.input(name, shape, dtype, quantization)
        return b.finish(dict.fromkeys(entry.outputs, b.constant(0)))
