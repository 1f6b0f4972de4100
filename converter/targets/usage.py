"""An operator as a runtime sees it, whether it comes from a graph or from a file."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schema import ops
from ...schema.dims import Dim, fresh_symbol, is_static
from ...schema.errors import Error
from ...schema.model import ABSENT, Operator, Subgraph
from ...schema.ops.fields import slots_of
from ...schema.tensor_types import TensorType
from ..ir.graph import Node, Value

_MAX_SETTING_SIZE = 64


class Usage(NamedTuple):
    op: ops.Builtin
    inputs: Sequence[Any]  # TensorType, or None for one left out
    outputs: Sequence[TensorType]
    constant: Sequence[bool]  # per input; a dequantized constant counts
    settings: Sequence[Sequence[Dim]]  # the shapes, axes and the like that are tensors in the file

    @staticmethod
    def of(node: Node) -> Usage:
        assert isinstance(node.op, ops.Builtin)
        inputs = node.input_types
        settings = [parameter.values for parameter in node.op.parameters(inputs).values()]
        constant = [value is None or _is_constant(value) for value in node.inputs]
        return Usage(node.op, inputs, node.output_types, constant, settings)

    @property
    def tensors(self) -> list[TensorType]:
        return [*filter(None, self.inputs), *self.outputs]

    @property
    def data(self) -> TensorType:
        """The tensor whose type decides which kernel runs."""
        selects = isinstance(
            self.op, ops.SelectV2 | ops.Select | ops.EmbeddingLookup | ops.ScatterNd
        )
        return self.inputs[1] if selects else self.tensors[0]

    @property
    def has_fixed_settings(self) -> bool:
        return all(map(is_static, self.settings))

    @property
    def is_hybrid(self) -> bool:
        weighted = isinstance(self.op, ops.Weighted | ops.BatchMatMul | ops.Recurrent)
        looks_up = (
            isinstance(self.op, ops.EmbeddingLookup) and self.outputs[0].dtype != self.data.dtype
        )
        return looks_up or (weighted and self.inputs[1] is not None and ops.is_hybrid(self.inputs))

    @property
    def kind(self) -> str:
        """The kernel's arithmetic: "float32", "int8", "hybrid" and so on."""
        return "hybrid" if self.is_hybrid else self.data.dtype.name if self.tensors else "none"


def _is_constant(value: Value) -> bool:
    widened = value.producer if isinstance(value.op, ops.Dequantize) else None
    return (widened.inputs[0] if widened else value).is_stored


def usages(subgraph: Subgraph) -> list[Usage | None]:
    """For each operator of a file; None for a custom one, or one that cannot be understood."""
    constants = {ABSENT} | {i for i, tensor in enumerate(subgraph.tensors) if tensor.constant}
    widened = (op for op in subgraph.operators if op.code == "DEQUANTIZE")
    constants.update([i for op in widened if constants.issuperset(op.inputs) for i in op.outputs])
    return [_decoded(subgraph, operator, constants) for operator in subgraph.operators]


def _decoded(subgraph: Subgraph, operator: Operator, constants: Container[int]) -> Usage | None:
    if not (op_type := ops.BUILTINS.get(operator.code)):
        return None
    try:
        slots = op_type.input_slots(len(operator.inputs))
        indices = [operator.inputs[slot] for slot in slots]
        inputs, outputs = (
            subgraph.types(indices),
            [subgraph.tensors[i].type for i in operator.outputs],
        )
        operands = [
            _setting(subgraph, index) if slot in slots_of(op_type) and index != ABSENT else None
            for slot, index in enumerate(operator.inputs)
        ]
        op = op_type.decode(operator.options, operands, inputs, outputs)
        op.results(inputs)
    except (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
    settings = [operand.ravel().tolist() for operand in operands if operand is not None]
    return Usage(op, inputs, outputs, [index in constants for index in indices], settings)


def _setting(subgraph: Subgraph, index: int) -> Any:
    tensor = subgraph.tensors[index]
    if tensor.type.size > _MAX_SETTING_SIZE:
        raise ValueError
    if tensor.constant:
        return tensor.constant.array
    return np.array([fresh_symbol() for _ in range(tensor.type.size)]).reshape(tensor.type.shape)  # pyright: ignore
