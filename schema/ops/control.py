"""Operators that run subgraphs.

A subgraph field is an index in a file. In the converter it is a graph, and the result types,
which the subgraphs' declarations cannot give for every size, are worked out by whoever builds it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import require
from ..tensor_types import BOOL, TensorType
from .base import Builtin, Types, expect_dtype
from .fields import decode_fields, option, subgraph_fields

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class ControlFlow(Builtin):
    result_types: tuple[TensorType, ...]

    @property
    def has_effects(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        subgraphs = (getattr(self, name) for name in subgraph_fields(type(self)))
        return any(getattr(subgraph, "effects", None) for subgraph in subgraphs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.result_types

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Self:
        return cls(tuple(outputs), **decode_fields(cls, options, operands, inputs))


@dataclass(frozen=True)
class If(ControlFlow):
    """The inputs after the condition go to the branch that runs."""

    then_branch: Any = option("then_subgraph_index", subgraph=True)
    else_branch: Any = option("else_subgraph_index", subgraph=True)

    code = "IF"
    table = "IfOptions"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        expect_dtype(inputs[0], [BOOL], "the condition")
        require(not inputs[0].is_static or inputs[0].size == 1, "the condition must be one value")
        return self.result_types


@dataclass(frozen=True)
class While(ControlFlow):
    """Replaces its inputs by `body` of them for as long as `condition` of them holds."""

    condition: Any = option("cond_subgraph_index", subgraph=True)
    body: Any = option("body_subgraph_index", subgraph=True)

    code = "WHILE"
    table = "WhileOptions"
