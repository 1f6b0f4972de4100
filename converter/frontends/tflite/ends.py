"""What is taken from a file: which signatures, between which tensors, and which metadata."""

from __future__ import annotations

from ....schema.errors import Unsupported, UsageError
from ....schema.model import Model, Signature
from ...options import Options, expect_names
from ...validation.probes import needed_operators
from ...validation.running import ModelFile

# These speak of the old file's layout, or of its tensors and operators by their positions.
_OUTDATED = (
    "min_runtime_version",
    "buffer_location",
    "OfflineMemoryAllocation",
    "model_control_dependencies",
)
_DESCRIBES_INTERFACE = "TFLITE_METADATA"


def selected_entries(file: ModelFile, options: Options) -> list[Signature]:
    if options.function:
        expect_names([options.function], file.entries, "signature")
    entries = [file.entries[key] for key in file.entries if options.function in (None, key)]
    if not (options.inputs or options.outputs):
        return entries
    if len(entries) > 1:
        raise UsageError(
            "a model with several signatures cannot be cut", hint="pick one with --function"
        )
    entry, subgraph = entries[0], file.subgraph(entries[0].key)
    made = (index for operator in subgraph.operators for index in operator.outputs)
    known = {subgraph.tensors[index].name: index for index in made} | entry.outputs | entry.inputs
    expect_names([*options.inputs, *options.outputs], known, "tensor")
    inputs = {name: known[name] for name in options.inputs}
    outputs = {name: known[name] for name in options.outputs} or entry.outputs
    operators = needed_operators(file.model, subgraph.operators, outputs.values(), inputs.values())
    used = {*outputs.values(), *(index for operator in operators for index in operator.inputs)}
    inputs |= {name: index for name, index in entry.inputs.items() if index in used}
    return [Signature(entry.key, entry.subgraph, inputs, outputs)]


def kept_metadata(model: Model, options: Options, notes: list[str]) -> dict[str, bytes]:
    if "COMPRESSION_METADATA" in model.metadata:
        raise Unsupported(
            "the weights are compressed for TFLite Micro", hint="convert the uncompressed file"
        )
    metadata = {name: data for name, data in model.metadata.items() if name not in _OUTDATED}
    if (options.inputs or options.outputs) and metadata.pop(_DESCRIBES_INTERFACE, None):
        notes.append(f"{_DESCRIBES_INTERFACE} is left out: it describes the uncut model")
    return metadata
