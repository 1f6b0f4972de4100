"""Reductions and softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .....schema import dims
from .....schema.ops import normalize_axis
from ....ir.builder import Builder
from ....ir.graph import Value
from ..registry import onnx_op
from .shapes import integers

_REDUCTIONS = {
    "ReduceSum": "sum", "ReduceMean": "mean", "ReduceProd": "reduce_prod",
    "ReduceMax": "reduce_max", "ReduceMin": "reduce_min",
}  # fmt: skip


def _reduction(method: str) -> Callable[..., Value]:
    def importer(
        b: Builder,
        x: Value,
        given: Value | None = None,
        *,
        axes: Sequence[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = integers(b, given, axes) or (() if noop_with_empty_axes else None)
        return getattr(b, method)(x, chosen, bool(keepdims))

    return importer


for _name, _method in _REDUCTIONS.items():
    onnx_op(_name)(_reduction(_method))


@onnx_op("Softmax")
def softmax_flattened(b: Builder, x: Value, *, axis: int = 1) -> Value:
    # Before opset 13, all axes from `axis` on are normalized together.
    axis = normalize_axis(axis, x.rank)
    return b.reshape(
        b.softmax(b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))), x.shape
    )


@onnx_op("Softmax", since=13)
def softmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    return b.softmax(x, axis)
