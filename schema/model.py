"""A .tflite file as plain objects: what the writer takes and the reader gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .constants import Constant
from .tensor_types import TensorType

ABSENT = -1  # an optional input that is left out


@dataclass(slots=True)
class Tensor:
    name: str
    type: TensorType  # always static: sizes at which the model is valid
    constant: Constant | None = None
    shape_signature: tuple[int, ...] | None = None  # -1 where a size may change
    is_variable: bool = False


@dataclass(slots=True)
class Operator:
    code: str  # a BuiltinOperator name
    inputs: list[int]
    outputs: list[int]
    options_table: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # by the schema's field names
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes = b""
    intermediates: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Subgraph:
    name: str
    tensors: list[Tensor] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def types(self, indices: list[int]) -> list[TensorType | None]:
        return [None if index == ABSENT else self.tensors[index].type for index in indices]


@dataclass(slots=True)
class Signature:
    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(slots=True)
class Model:
    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)  # a zip archive after the model
    description: str = ""
