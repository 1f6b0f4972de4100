"""flatlite's interpreter behind the methods of `RealRuntime`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...runtime.executor import Executor
from ...runtime.kernels import KernelError
from ...runtime.signatures import find_signature
from ...schema.errors import CheckFailed
from ...schema.reader import read_model
from ...schema.tensor_types import Array


class OwnRuntime:
    name = "flatlite's interpreter"

    def __init__(self, kernels: str = "litert") -> None:
        self._kernels = kernels
        self._executor: Executor | None = None
        self.verified: dict[str, float] = {}  # the most steps that each NumericVerify has seen

    def load(self, model: Path | bytes, allocate: bool = True) -> None:
        self._executor = Executor(read_model(model), self._kernels)

    def run(self, inputs: Sequence[Array], signature: str | None = None) -> list[Array]:
        executor = self._executor
        assert executor
        subgraph = 0 if signature is None else find_signature(executor.model, signature).subgraph
        try:
            outputs = executor.run(inputs, subgraph)
        except KernelError as error:
            raise CheckFailed(f"{self.name} stopped: {error.message}") from None
        for name, steps in executor.verified.items():
            self.verified[name] = max(steps, self.verified.get(name, 0))
        return [array.copy() for array in outputs]

    def close(self) -> None:
        self._executor = None
