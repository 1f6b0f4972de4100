"""Emits a builtin operator as a file, or MLIR's `tfl` dialect, describes it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....schema import ops
from ....schema.dims import Dim, maximum, product, static, symbols_in
from ....schema.errors import Unsupported, require
from ....schema.tensor_types import F32, Array, TensorType
from ...ir.builder import Builder
from ...ir.graph import Value
from ...ir.neutral import Sizes
from ...passes.canonical import canonical_form, keeps_scale
from ..calling import unknown_operator

# The least that a parameter may be, by operator and position, where that is not 0.
_LEAST = {
    (ops.Reshape, 1): -1,
    (ops.Slice, 2): -1,
    (ops.StridedSlice, 1): -math.inf,
    (ops.StridedSlice, 2): -math.inf,
}
_MAX_PARAMETER_SIZE = 1 << 16


def emit_builtin(
    b: Builder,
    code: str,
    options: Mapping[str, Any],
    operands: Sequence[Value | None],
    declared: Sequence[TensorType],
    intermediates: Sequence[TensorType] = (),
) -> list[Value]:
    """The results of the builtin named `code`, which runs no subgraph.

    `options` go by the schema's field names, with enums as numbers. `operands` are in the
    file's order, parameters included. Of the `declared` results, the dtypes and scales count.
    """
    op_type = ops.BUILTINS.get(code)
    if op_type is None:
        raise unknown_operator(code)
    if options.get("weights_format"):
        raise Unsupported("its weights are shuffled for one processor")
    slots = op_type.input_slots(len(operands))
    parameters = [
        None
        if slot in slots or value is None
        else _parameter(b, value, _LEAST.get((op_type, slot), 0))
        for slot, value in enumerate(operands)
    ]
    inputs: list[Any] = [operands[slot] for slot in slots]
    while issubclass(op_type, ops.Weighted) and inputs[-1] is None:
        inputs.pop()
    op = op_type.decode(options, parameters, [x and x.type for x in inputs], declared)
    if isinstance(op, ops.SequenceLstm) and inputs[0].quantization:
        op = replace(op, intermediates=tuple(intermediates))
    scales = [type_.quantization for type_ in declared]
    results = None
    if inputs and None not in inputs and keeps_scale(inputs, scales):
        results = _through_builder(b, op, inputs, declared) or canonical_form(b, op, inputs)
    if results is None:
        count = len(op.results([x and x.type for x in inputs]))
        results = b.emit_all(op, inputs, scales[:count])
    require(len(results) == len(declared), f"it has {len(results)} results, not {len(declared)}")
    for result, type_ in zip(results, declared, strict=True):
        if result.dtype != type_.dtype:
            raise Unsupported(f"its result is {type_.dtype}, where flatlite gives {result.dtype}")
    return results


def _parameter(b: Builder, value: Value, least: float) -> Array:
    shape = static(value.shape)
    require(math.prod(shape) <= _MAX_PARAMETER_SIZE, f"a parameter cannot be {value.type}")
    # Often one element comes from a loop's counter, and is joined to others that are known.
    is_joined = value.rank == 1 and isinstance(value.op, ops.Concatenation) and not value.constant
    parts = value.producer.inputs if is_joined and value.producer else [value]
    return np.array([n for part in parts for n in b.dims_of(part, least)], object).reshape(shape)


def _slice_size(begin: Dim, size: Dim, length: Dim) -> Dim:
    """A size that is read at run time may turn out to be -1, for the rest of the axis."""
    return size + maximum(0, -size) * (length - begin + 1) if symbols_in([size]) == [size] else size


def _through_builder(
    b: Builder, op: ops.Op, inputs: Sequence[Value], declared: Sequence[TensorType]
) -> list[Value] | None:
    """The operators for which the builder keeps track of sizes."""
    x = inputs[0]
    match op:
        case ops.ShapeOf():
            return [b.shape(x, op.dtype)]
        case ops.Reshape():
            return [b.reshape(x, op.shape)]
        case ops.Range():
            return [b.range(*inputs)]
        case ops.Slice():
            return [b.slice(x, op.begin, list(map(_slice_size, op.begin, op.size, x.shape)))]
        case ops.UnsortedSegmentProd() if x.rank == 1 and isinstance(x.op, Sizes):
            if (ids := inputs[1].array) is not None:  # how TensorFlow merges a shape's axes
                sizes = np.array(x.op.values, object)
                return [b.sizes([product(sizes[ids == i]) for i in range(op.count)], x.dtype)]
        case ops.EmbeddingLookup() if inputs[1].quantization and declared[0].dtype != F32:
            return [b.gather(inputs[1], x)]
    return None
