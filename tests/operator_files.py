"""Writes .tflite files of single operators, without the converter."""

import io
from typing import NamedTuple

import numpy as np
from flatlite.schema.constants import Constant
from flatlite.schema.model import ABSENT, Model, Operator, Subgraph, Tensor
from flatlite.schema.tensor_types import I32, Quantization, TensorType
from flatlite.schema.writer import write_model


class Operand(NamedTuple):
    array: np.ndarray
    quantization: Quantization | None = None
    role: str = "input"  # or "constant" or "variable"

    @property
    def type(self):
        return TensorType(self.array.dtype, self.array.shape, self.quantization)


def constant(array, quantization=None):
    return Operand(np.asarray(array), quantization, "constant")


def to_bytes(model):
    file = io.BytesIO()
    write_model(model, file)
    return file.getvalue()


def add_tensor(subgraph, type_, array=None, **fields):
    data = None if array is None else Constant(array)
    subgraph.tensors.append(Tensor(f"t{len(subgraph.tensors)}", type_, data, **fields))
    return len(subgraph.tensors) - 1


def add_operator(
    subgraph, op, inputs, scale=None, dtype=None, version=None, options=None, intermediates=()
):
    """Append `op` on these tensors; `scale` and `dtype` are those of its first result."""
    types = subgraph.types(inputs)
    results = [
        type_.with_shape(tuple(n if isinstance(n, int) else 1 for n in type_.shape))
        for type_ in op.results(types)
    ]
    if scale or dtype:
        results[0] = TensorType(np.dtype(dtype or results[0].dtype), results[0].shape, scale)
    stored = {
        slot: add_tensor(subgraph, TensorType(I32, shape), np.array(values, I32).reshape(shape))
        for slot, (values, shape) in op.parameters(types).items()
    }
    stored |= dict(zip(op.input_slots(len(inputs) + len(stored)), inputs, strict=True))
    outputs = [add_tensor(subgraph, type_) for type_ in results]
    operator = Operator(
        op.code,
        [stored[slot] for slot in sorted(stored)],
        outputs,
        op.table,
        op.options(types) | (options or {}),
        version or op.version(types, results),
        intermediates=[add_tensor(subgraph, type_) for type_ in intermediates],
    )
    subgraph.operators.append(operator)
    return outputs


class Case:
    """An op on operands, which are inputs unless they say otherwise."""

    def __init__(self, op, *operands, **settings):
        self.op, self.settings = op, settings
        self.operands = [
            x if x is None or isinstance(x, Operand) else Operand(np.asarray(x)) for x in operands
        ]
        self.inputs = [x.array for x in self.operands if x and x.role == "input"]

    def model(self, **settings):
        subgraph, indices = Subgraph("main"), []
        for x in self.operands:
            if x is None:
                indices.append(ABSENT)
                continue
            data = x.array if x.role == "constant" else None
            indices.append(add_tensor(subgraph, x.type, data, is_variable=x.role == "variable"))
            subgraph.inputs += indices[-1:] * (x.role == "input")
        subgraph.outputs = add_operator(subgraph, self.op, indices, **self.settings | settings)
        return Model([subgraph])

    def __repr__(self):
        operands = ", ".join(str(x and x.type) for x in self.operands)
        return f"{self.op} on {operands} to {self.settings.get('scale')}"
