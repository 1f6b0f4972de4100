"""Copies of a file that are opened up, so that any runtime can show what happens inside."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ...schema import ops
from ...schema.constants import Constant
from ...schema.model import ABSENT, Model, Operator, Signature, Subgraph, Tensor
from ...schema.tensor_types import I32, I64, STRING, Array
from .running import ModelFile, TemporaryFile


def tensor_key(index: int) -> str:
    """The name of a tensor among a probe's inputs and outputs."""
    return f"tensor {index}"


def noise_key(index: int) -> str:
    return f"noise {index}"


def computed_tensors(subgraph: Subgraph) -> dict[int, Operator]:
    """The numeric tensors that depend on an input or on state, in order, with their operators."""
    live = {*subgraph.inputs, *(i for i, t in enumerate(subgraph.tensors) if t.is_variable)}
    computed = {}
    for operator in subgraph.operators:
        if live.intersection(operator.inputs) or operator.code == ops.ReadVariable.code:
            live.update(operator.outputs)
            for index in operator.outputs:
                dtype = subgraph.tensors[index].type.dtype
                if dtype != STRING and not dtype.names:
                    computed[index] = operator
    return computed


def size_tensors(subgraph: Subgraph) -> list[int]:
    """The lists of sizes that follow from the inputs' shapes alone."""
    tensors, found = subgraph.tensors, {}
    for operator in subgraph.operators:
        varying = [i for i in operator.inputs if i != ABSENT and not tensors[i].constant]
        known = subgraph.inputs if operator.code == ops.ShapeOf.code else found
        if varying and all(index in known for index in varying):
            sizes = (i for i in operator.outputs if tensors[i].type.dtype in (I32, I64))
            found |= {i: None for i in sizes if -1 not in (tensors[i].shape_signature or ())}
    return list(found)


def needed_operators(
    model: Model, operators: Sequence[Operator], wanted: Iterable[int], given: Iterable[int] = ()
) -> list[Operator]:
    """Those that make the tensors `wanted` from the ones `given`, or may change state."""
    needed, given, kept = set(wanted), set(given), []
    stateful = {ops.CallOnce.code, ops.AssignVariable.code}
    if any(op.code == ops.AssignVariable.code for s in model.subgraphs[1:] for op in s.operators):
        stateful |= {ops.If.code, ops.While.code, ops.Composite.code}
    for operator in reversed(operators):
        if operator.code in stateful or any(
            i in needed and i not in given for i in operator.outputs
        ):
            kept.append(operator)
            needed.update(operator.inputs)
    return kept[::-1]


class Probe(TemporaryFile):
    """One entry of a file, with other inputs and outputs.

    The tensors `shown` are its outputs. Those that are `fed` are read from a new input in
    place of what was computed. To those that are `shaken`, a new input is added. Those that are
    `fixed` are read from constants.
    """

    def __init__(
        self,
        file: ModelFile,
        key: str,
        shown: Iterable[int],
        fed: Collection[int] = (),
        shaken: Collection[int] = (),
        fixed: Mapping[int, Array] | None = None,
    ) -> None:
        entry, original = file.entries[key], file.subgraph(key)
        tensors, inputs = list(original.tensors), dict(entry.inputs)

        def twin(index: int, name: str) -> int:
            tensors.append(Tensor(name, tensors[index].type, None, tensors[index].shape_signature))
            return len(tensors) - 1

        stand_ins = {index: twin(index, tensor_key(index)) for index in fed}
        inputs |= {tensor_key(index): stand_ins[index] for index in fed}
        for index, array in (fixed or {}).items():
            stand_ins[index] = twin(index, f"fixed {index}")
            tensors[-1].constant = Constant(array)
        operators = []
        for operator in original.operators:
            reads = [stand_ins.get(index, index) for index in operator.inputs]
            operators.append(replace(operator, inputs=reads))
            for index in filter(shaken.__contains__, operator.outputs):
                noise = inputs[noise_key(index)] = twin(index, noise_key(index))
                stand_ins[index] = total = twin(index, f"shaken {index}")
                operators.append(Operator(ops.Add.code, [index, noise], [total], ops.Add.table))

        outputs = {tensor_key(index): index for index in shown}
        operators = needed_operators(file.model, operators, outputs.values())
        subgraphs = list(file.model.subgraphs)
        subgraphs[entry.subgraph] = Subgraph(
            original.name, tensors, list(inputs.values()), list(outputs.values()), operators
        )
        signatures = [Signature(key, entry.subgraph, inputs, outputs)]
        model = replace(file.model, subgraphs=subgraphs, signatures=signatures, attachments={})
        super().__init__(model)
