"""The real runtimes: LiteRT, tflite-runtime and TFLite Micro, each in a child process."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..schema.errors import UsageError
from ..schema.model import Model
from ..schema.reader import read_model
from ..schema.tensor_types import Array
from .signatures import find_signature
from .workers.process import RuntimeCrashed, RuntimeMissing, RuntimeRefused, Worker

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["KERNELS", "RealRuntime", "RuntimeCrashed", "RuntimeMissing", "RuntimeRefused"]

KERNELS = {
    "default": "the TFLite runtime",  # XNNPACK, and the optimized kernels for what it declines
    "optimized": "the TFLite runtime (optimized kernels)",
    "reference": "the TFLite runtime (reference kernels)",
    "micro": "TFLite Micro",
}


class RealRuntime:
    """Runs one model after another. Failures raise `RuntimeRefused` or `RuntimeCrashed`.

    The child starts at once, so that its imports overlap the caller's work. `python` is the
    interpreter of the environment that holds the runtime, if not this one.
    """

    def __init__(
        self,
        kernels: str = "default",
        python: str | os.PathLike[str] | None = None,
        threads: int = 1,
    ) -> None:
        if kernels not in KERNELS:
            raise UsageError(f"kernels must be one of {', '.join(KERNELS)}, not {kernels!r}")
        script = Path(__file__).with_name("workers") / "tflite_service.py"
        self._worker = Worker(KERNELS[kernels], script, kernels, str(threads), python=python)
        self._is_micro = kernels == "micro"
        self._source: str | bytes = b""
        self._model: Model | None = None

    @cached_property
    def name(self) -> str:
        """The package and its version, such as "ai-edge-litert 2.4.1"."""
        return self._worker.call("name")

    def load(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        keep_tensors: bool = False,
        arena_size: int | None = None,
        allocate: bool = True,
    ) -> None:
        """Load a path or a file's bytes.

        `keep_tensors` lets `run` return any tensor, and `arena_size` is Micro's memory in bytes.
        Without `allocate`, the file need not be valid until its inputs are resized.
        """
        self._source = model if isinstance(model, bytes) else os.path.abspath(model)
        self._model = None
        self._worker.call(
            "load",
            self._source,
            keep_tensors=keep_tensors,
            arena_size=arena_size,
            allocate=allocate,
        )

    def run(
        self, inputs: Sequence[Array], *, signature: str | None = None, tensors: Sequence[int] = ()
    ) -> list[Array]:
        """The subgraph's outputs, then the `tensors`. Variables persist from run to run."""
        arrays, extra = list(map(np.asarray, inputs)), list(map(int, tensors))
        if signature is None and not self._is_micro:
            return self._worker.call("run", arrays, extra)
        self._model = self._model or read_model(self._source)
        if signature is None:  # Micro does not tell how many outputs there are
            return self._worker.call("run", arrays, extra, len(self._model.subgraphs[0].outputs))
        entry = find_signature(self._model, signature)
        subgraph = self._model.subgraphs[entry.subgraph]
        by_index = dict(zip(subgraph.inputs, arrays, strict=True))
        named = {name: by_index[index] for name, index in entry.inputs.items()}
        wanted = subgraph.outputs + extra
        return self._worker.call("run_signature", signature, named, entry.subgraph, wanted)

    def delegated(self) -> list[bool]:
        """For each operator of the first subgraph, whether XNNPACK took it."""
        return self._worker.call("delegated")

    def time(self, inputs: Sequence[Array], seconds: float) -> list[float]:
        """The duration of each run, after a first one, for about `seconds` in all."""
        self.run(inputs)
        return self._worker.call("time", seconds)

    def close(self) -> None:
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
