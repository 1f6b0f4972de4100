"""What every source format provides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...schema.tensor_types import Array
from ..ir.graph import Program
from ..options import Options


class Reference:
    """Runs the source model with code that is not ours. Raises `CheckFailed` if it will not."""

    name: str  # as the summary says it, e.g. "onnxruntime 1.20.1"

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        """The named outputs, and those of the named inner tensors that it can give.

        Arrays have the source's own layout. With `Options.inputs`, inputs are inner tensors too.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Stop any process that it started."""


@dataclass
class Description:
    """A source as it is, whether or not it can be converted."""

    format: str
    inputs: dict[str, str]  # types as text, by name
    outputs: dict[str, str]
    operators: Counter[str]
    unsupported: list[str] = field(default_factory=list)  # among the operators


class Source:
    """A model in some format. Creating one is cheap; each method reads what it needs."""

    def __init__(self, path: Path | None, options: Options) -> None:
        self.path, self.options = path, options

    def load(self) -> Program:
        """A new program, cut to `Options.inputs` and `outputs`, with `shape` and `dim` applied."""
        raise NotImplementedError

    def describe(self) -> Description:
        raise NotImplementedError

    def reference(self) -> Reference | None:
        """The source's own framework, if it is at hand. Called before `load`, so must not wait."""
        return None
