"""Reductions, searches and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from .....schema.dims import at_least, maximum, product, symbols_in
from .....schema.tensor_types import BOOL, F32, I64
from ....ir.builder import Builder
from ....ir.composites import sorting
from ....ir.composites.cumulative import accumulate
from ....ir.composites.special import is_finite, log_add_exp
from ....ir.graph import Value
from ....ir.shaping import normalize_axes
from ..registry import onnx_op
from .shapes import integers

Reduction: TypeAlias = Callable[[Builder, Value, Sequence[int], bool], Value]


def _maximum(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return (b.reduce_any if x.dtype == BOOL else b.reduce_max)(x, axes, keep)


def _minimum(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return (b.reduce_all if x.dtype == BOOL else b.reduce_min)(x, axes, keep)


def _mean(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """Where the data can leave nothing to average, that gives 0, as in onnxruntime."""
    count = product(x.shape[axis] for axis in axes)
    if at_least(count, 1) or not any(size in b.graph.definitions for size in symbols_in([count])):
        return b.mean(x, axes, keep)
    return b.sum(x, axes, keep) / maximum(count, 1)


def _in_float(reduction: Reduction) -> Reduction:
    return lambda b, x, axes, keep: b.cast(reduction(b, b.cast(x, F32), axes, keep), x.dtype)


def _log_sum_exp(b: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    peak = b.reduce_max(x, axes, keep_dims=True)
    limit = np.finfo(F32).max
    sums = b.sum(b.exp(x - b.clip(peak, -limit, limit)), axes, keep_dims=True)
    y = b.select(is_finite(b, peak), b.log(sums) + peak, peak)
    return y if keep else b.squeeze(y, axes)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": Builder.sum,
    "ReduceMean": _mean,
    "ReduceProd": Builder.reduce_prod,
    "ReduceMax": _maximum,
    "ReduceMin": _minimum,
    "ReduceL1": lambda b, x, *how: b.sum(abs(x), *how),
    "ReduceSumSquare": lambda b, x, *how: b.sum(b.square(x), *how),
    "ReduceL2": _in_float(lambda b, x, *how: b.sqrt(b.sum(b.square(x), *how))),
    "ReduceLogSum": _in_float(lambda b, x, *how: b.log(b.sum(x, *how))),
    "ReduceLogSumExp": _in_float(_log_sum_exp),
}


def _importer(reduction: Reduction) -> Callable[..., Value]:
    def importer(
        b: Builder,
        x: Value,
        given: Value | None = None,
        *,
        axes: Sequence[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        """Constant axes."""
        chosen = integers(b, given, axes) or (() if noop_with_empty_axes else None)
        return reduction(b, x, normalize_axes(chosen, x.rank), bool(keepdims))

    return importer


for _name, _reduction in _REDUCTIONS.items():
    onnx_op(_name)(_importer(_reduction))


def _search(find: Callable[..., Value]) -> Callable[..., Value]:
    def importer(
        b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        if select_last_index:
            found = b.sub(x.shape[axis] - 1, find(b, b.reverse(x, axis), axis))
        else:
            found = find(b, x, axis)
        return b.expand_dims(found, axis) if keepdims else found

    return importer


onnx_op("ArgMax")(_search(Builder.arg_max))
onnx_op("ArgMin")(_search(Builder.arg_min))


@onnx_op("TopK")
def top_k(
    b: Builder,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, Value]:
    values, indices = sorting.top_k(
        b, x, b.dims_of(count, 0)[0] if count else k, axis, largest != 0
    )
    return values, b.cast(indices, I64)


@onnx_op("CumSum")
def cum_sum(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """A constant axis."""
    return b.cumsum(x, integers(b, axis)[0], bool(exclusive), bool(reverse))


@onnx_op("CumProd")
def cum_prod(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """A constant axis."""
    return accumulate(b, b.mul, x, integers(b, axis)[0], bool(reverse), 1 if exclusive else None)


@onnx_op("LogCumSumExp")
def log_cum_sum_exp(b: Builder, x: Value, *, axis: int = 0) -> Value:
    return accumulate(b, lambda earlier, later: log_add_exp(b, earlier, later), x, axis)
