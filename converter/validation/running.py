"""Runs a .tflite file by the names of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...runtime.real import RealRuntime
from ...schema import ops
from ...schema.model import Model, Signature, Subgraph
from ...schema.reader import read_model
from ...schema.tensor_types import Array, TensorType
from ...schema.writer import write_model
from ..converted import drafting
from ..ir.graph import DEFAULT_SIGNATURE

if TYPE_CHECKING:
    from .own_runtime import OwnRuntime


class ModelFile:
    """A file, with an entry for each signature, or for its first subgraph if it has none."""

    def __init__(self, source: Path | bytes, model: Model | None = None) -> None:
        self.source = source
        self.model = model or read_model(source)
        self.entries = entries_of(self.model)

    def subgraph(self, key: str) -> Subgraph:
        return self.model.subgraphs[self.entries[key].subgraph]

    def input_types(self, key: str) -> dict[str, TensorType]:
        tensors = self.subgraph(key).tensors
        return {name: tensors[index].type for name, index in self.entries[key].inputs.items()}

    @property
    def is_stateful(self) -> bool:
        subgraphs = self.model.subgraphs
        return any(tensor.is_variable for s in subgraphs for tensor in s.tensors) or any(
            operator.code == ops.AssignVariable.code for s in subgraphs for operator in s.operators
        )


class TemporaryFile(ModelFile):
    """A model that is written to disk for as long as this object lasts."""

    def __init__(self, model: Model) -> None:
        with drafting(None, None) as self._draft, self._draft.path.open("wb") as stream:
            write_model(model, stream)
        super().__init__(self._draft.path, model)


def entries_of(model: Model) -> dict[str, Signature]:
    """Inputs and outputs are in the order of the subgraph's lists, whatever the signature's is."""
    entries = {}
    for signature in model.signatures or [Signature(DEFAULT_SIGNATURE, 0, {}, {})]:
        subgraph = model.subgraphs[signature.subgraph]
        inputs = _named(subgraph, subgraph.inputs, signature.inputs, "input")
        outputs = _named(subgraph, subgraph.outputs, signature.outputs, "output")
        entries[signature.key] = Signature(signature.key, signature.subgraph, inputs, outputs)
    return dict(sorted(entries.items(), key=lambda item: item[1].subgraph))


def _named(
    subgraph: Subgraph, indices: list[int], declared: Mapping[str, int], role: str
) -> dict[str, int]:
    unused, named = dict(declared), {}
    for position, index in enumerate(indices):
        name = next((n for n, i in unused.items() if i == index), subgraph.tensors[index].name)
        unused.pop(name, None)
        named[name if name and name not in named else f"{role}_{position}"] = index
    return named


def start_runtime(name: str = "default", threads: int = 1) -> RealRuntime | OwnRuntime:
    """Real kernels by name, or "flatlite", which is the default where no runtime is installed."""
    is_missing = not (find_spec("ai_edge_litert") or find_spec("tflite_runtime"))
    if name == "flatlite" or (name == "default" and is_missing):
        from .own_runtime import OwnRuntime

        return OwnRuntime()
    return RealRuntime(name, threads=threads)


class Runner:
    """Runs files on one runtime, each from its initial state."""

    def __init__(self, runtime: RealRuntime | OwnRuntime) -> None:
        self.runtime = runtime
        self._loaded: ModelFile | None = None  # held, so that it is not removed while in use
        self._is_fresh = False

    def load(self, file: ModelFile, allocate: bool = False) -> None:
        self._is_fresh = False
        self.runtime.load(file.source, allocate=allocate)
        self._loaded, self._is_fresh = file, True

    def run(
        self, file: ModelFile, key: str, inputs: Mapping[str, Array], calls: int = 1
    ) -> dict[str, Array]:
        """The outputs of the last of `calls` equal calls, which differ only if there is state."""
        if self._loaded is not file or not self._is_fresh:
            self.load(file)
        entry, is_stateful = file.entries[key], file.is_stateful
        arrays = [inputs[name] for name in entry.inputs]
        results: Sequence[Array] = ()
        self._is_fresh = False  # a failure may leave the runtime without a model
        for _ in range(calls if is_stateful else 1):
            results = self.runtime.run(arrays, signature=key if entry.subgraph else None)
        self._is_fresh = not is_stateful
        return dict(zip(entry.outputs, results, strict=True))

    def close(self) -> None:
        self.runtime.close()
        self._loaded = None
