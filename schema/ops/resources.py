"""Named variables that all subgraphs share, and calls to subgraphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tensor_types import RESOURCE, U8, TensorType
from .base import Builtin, Scaling, Types, expect_dtype
from .control import ControlFlow
from .fields import option

if TYPE_CHECKING:
    from typing_extensions import Self


class Stateful(Builtin):
    has_effects = True
    scaling = Scaling.SAME

    def version(self, inputs: Types, outputs: Types) -> int:
        return 1


@dataclass(frozen=True)
class VarHandle(Stateful):
    shared_name: str = option("shared_name")
    container: str = option("container", default="")

    code = "VAR_HANDLE"
    table = "VarHandleOptions"

    def infer(self) -> TensorType:
        return TensorType(RESOURCE, ())

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        return cls(options.get("shared_name", ""), options.get("container", ""))


@dataclass(frozen=True)
class ReadVariable(Stateful):
    result_type: TensorType

    code = "READ_VARIABLE"

    def infer(self, handle: TensorType) -> TensorType:
        expect_dtype(handle, [RESOURCE], "the handle")
        return self.result_type

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        return cls(outputs[0])


class AssignVariable(Stateful):
    code = "ASSIGN_VARIABLE"

    def infer(self, handle: TensorType, value: TensorType) -> tuple[TensorType, ...]:
        expect_dtype(handle, [RESOURCE], "the handle")
        return ()


@dataclass(frozen=True)
class CallOnce(Stateful):
    """Runs a subgraph without inputs or outputs, in the model's first run only."""

    initializer: Any = option("init_subgraph_index", subgraph=True)

    code = "CALL_ONCE"
    table = "CallOnceOptions"

    def infer(self) -> tuple[TensorType, ...]:
        return ()


@dataclass(frozen=True)
class Composite(ControlFlow):
    """Means its `decomposition`. A delegate that knows the `label` may run its own kernel."""

    decomposition: Any = option("decomposition_subgraph_index", subgraph=True)
    label: str = option("name")
    attributes: bytes = b""  # a FlexBuffer map
    revision: int = option("version", default=0)

    code = "STABLEHLO_COMPOSITE"
    table = "StableHLOCompositeOptions"

    def options(self, inputs: Types) -> dict[str, Any]:
        attributes = np.frombuffer(self.attributes, U8)
        return super().options(inputs) | {"composite_attributes": attributes}

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        return cls(
            tuple(outputs),
            options.get("decomposition_subgraph_index", 0),
            options.get("name", ""),
            bytes(options.get("composite_attributes", b"")),
            options.get("version", 0),
        )
