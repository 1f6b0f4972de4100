"""Refuses, before anything runs, a model whose operators or data flow rule out running it."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from ..schema.errors import InvalidModel, Unsupported, require
from ..schema.model import ABSENT, Model, Operator, Subgraph
from ..schema.ops import Builtin
from ..schema.ops.fields import Option, storage_of
from ..schema.tensor_types import STRING
from .steps import check_size, op_type_of

MAX_NESTING = 32


def check_runnable(model: Model) -> None:
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
    if unknown := sorted({_described(op) for op in operators if not op_type_of(op)}):
        raise Unsupported(
            f"the interpreter has no kernel for {', '.join(unknown)}",
            hint="convert the model again with builtin operators only",
        )
    for subgraph in model.subgraphs:
        _check_data_flow(subgraph)
    _check_calls(model)


def _described(operator: Operator) -> str:
    if operator.custom_code is None:
        return operator.code
    kind = "Flex" if operator.custom_code.startswith("Flex") else "custom"
    return f"the {kind} operator {operator.custom_code!r}"


def _check_data_flow(subgraph: Subgraph) -> None:
    tensors = subgraph.tensors
    ready = {i for i, t in enumerate(tensors) if t.constant or t.is_variable or not t.type.size}
    ready.update(subgraph.inputs, [ABSENT])

    def read(indices: list[int]) -> None:
        for index in indices:
            require(index in ready, f"tensor {tensors[index].name!r} is read before it is written")

    for operator in subgraph.operators:
        read(operator.inputs)
        ready.update(operator.outputs)
        for tensor in (tensors[index] for index in operator.outputs):
            require(not tensor.constant, f"{operator.code} overwrites the constant {tensor.name!r}")
    read(subgraph.outputs)
    for tensor in (tensors[index] for index in subgraph.inputs):
        require(not tensor.constant, f"the input {tensor.name!r} has constant data")
    for tensor in tensors:
        if tensor.type.dtype == STRING:
            raise Unsupported(f"tensor {tensor.name!r} holds strings, which the interpreter lacks")
        if not tensor.constant:
            check_size(tensor.name, tensor.type)


def _callees(operator: Operator) -> list[int]:
    fields = storage_of(op_type_of(operator) or Builtin).values()
    names = (field.names[0] for field in fields if isinstance(field, Option) and field.subgraph)
    return [operator.options.get(name, 0) for name in names]


def _check_calls(model: Model) -> None:
    calls = {
        index: {callee for operator in subgraph.operators for callee in _callees(operator)}
        for index, subgraph in enumerate(model.subgraphs)
    }
    for callee in set().union(*calls.values()):
        require(callee in calls, f"subgraph index {callee} is out of range: there are {len(calls)}")
    depths: dict[int, int] = {}
    try:
        for index in TopologicalSorter(calls).static_order():
            depths[index] = 1 + max((depths[callee] for callee in calls[index]), default=0)
    except CycleError as error:
        raise InvalidModel(f"subgraph {error.args[1][0]} calls itself") from None
    if max(depths.values()) > MAX_NESTING:
        raise Unsupported(f"subgraphs are nested more than {MAX_NESTING} deep")
