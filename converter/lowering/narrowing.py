"""Replaces int64 by int32: at the interface on request, and throughout where a target lacks it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ...schema import ops
from ...schema.constants import Constant
from ...schema.errors import Unsupported
from ...schema.tensor_types import I32, I64, TensorType
from ..ir.builder import Builder
from ..ir.graph import Graph, Node, Program, Value
from ..ir.neutral import DefineSymbol, Sizes
from ..passes.cleanup import merge_casts
from ..passes.driver import Replacement, Rewriter, Rules

NARROW = Rules()
NARROW.on(ops.Cast)(merge_casts)

_LIMITS = np.iinfo(I32)


def narrow_interface(program: Program, graphs: list[Graph]) -> None:
    """Give these graphs int32 for each int64 input and output, and say so."""
    for graph in graphs:
        named = {**graph.inputs, **graph.outputs}
        wide = [repr(name) for name, value in named.items() if value.dtype == I64]
        if wide and graph in program.signatures.values():
            program.notes.append(f"int64 became int32 in {', '.join(wide)}")
        b = Builder(graph)
        for name, old in list(graph.inputs.items()):
            if old.dtype == I64:
                graph.swap_input(name, _narrowed(old.type), partial(b.cast, dtype=I64))
        graph.set_outputs({name: _as_int32(b, value) for name, value in graph.outputs.items()})


def _narrowed(type_: TensorType) -> TensorType:
    return type_._replace(dtype=I32) if type_.dtype == I64 and not type_.quantization else type_


def _as_int32(b: Builder, value: Value) -> Value:
    if value.type == _narrowed(value.type):
        return value
    if (array := value.array) is None:
        return b.cast(value, I32)
    # The extremes of int64 stand for "no limit", and so do those of int32.
    if ((array < _LIMITS.min) | (array > _LIMITS.max))[abs(array / 2**62) < 1].any():
        raise Unsupported(
            "a constant does not fit int32, and the target has no int64", hint="use --target cpu"
        )
    return b.constant(Constant(np.clip(array, _LIMITS.min, _LIMITS.max).astype(I32)))


@NARROW.on(ops.Op)
def compute_in_int32(b: Rewriter, node: Node) -> Replacement:
    """Each node gets casts on both sides, and those between nodes cancel."""
    op, values = node.op, (*node.operands, *node.outputs)
    if all(x.type == _narrowed(x.type) for x in values) or isinstance(op, DefineSymbol | ops.Where):
        return None
    if isinstance(op, ops.Cast):
        (x,) = node.inputs
        widened = x.producer.inputs[0] if isinstance(x.op, ops.Cast) and x.dtype == I64 else None
        return widened and b.cast(b.cast(widened, I32), op.dtype)
    if isinstance(op, ops.ControlFlow):
        op = replace(op, result_types=tuple(map(_narrowed, op.result_types)))
    elif isinstance(op, ops.ArgExtremum | ops.ShapeOf | Sizes):
        op = replace(op, dtype=I32)
    inputs = [value and _as_int32(b, value) for value in node.inputs]
    results = b.emit_all(op, inputs, [value.quantization for value in node.outputs])
    if all(
        x.type == y.type for x, y in zip(values, (*filter(None, inputs), *results), strict=True)
    ):
        return None
    return [b.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]
