"""`reduce_window`: pools, running totals, and any other window by slices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .....schema import dims, ops
from .....schema.dims import Dim
from .....schema.errors import Unsupported, require
from .....schema.ops import Pads
from .....schema.tensor_types import F32, inverse
from ....ir.builder import Builder
from ....ir.composites.convolution import dilate
from ....ir.composites.cumulative import accumulate
from ....ir.composites.pooling import average_pool, max_pool, reduce_window
from ....ir.graph import Value
from ..importer import Importer
from ..registry import OPERATORS, mlir_op
from ..syntax.tree import Region
from .bodies import single_operation
from .reductions import identity_of, with_initial

MAX_CELLS = 4096  # of a window that no builtin computes: each cell becomes a slice


class Window(NamedTuple):
    """Each field has an entry for every axis."""

    size: tuple[Dim, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pads: Pads

    @property
    def active(self) -> list[int]:
        """The axes along which it does anything."""
        axes = enumerate(zip(self.size, self.stride, self.pads, strict=True))
        return [axis for axis, settings in axes if settings != (1, 1, (0, 0))]

    def counts(self, shape: Sequence[Dim]) -> list[Dim]:
        axes = zip(shape, *self, strict=True)
        return [
            dims.maximum(0, (n + sum(pads) - (size - 1) * gap - 1) // step + 1)
            for n, size, step, gap, pads in axes
        ]


class WindowSum(NamedTuple):
    x: Value
    window: Window


@mlir_op("reduce_window")
def reduce_window_op(
    b: Importer,
    *operands: Value,
    window_dimensions: Sequence[Dim],
    window_strides: Sequence[Dim] = (),
    base_dilations: Sequence[Dim] = (),
    window_dilations: Sequence[Dim] = (),
    padding: Sequence[Sequence[Dim]] = (),
    body: Region | None = None,
) -> list[Value]:
    body, count = body or b.operation.regions[0], len(operands) // 2
    data, initial, rank = operands[:count], operands[count:], operands[0].rank
    require(len(initial) == count and not any(v.rank for v in initial), "each input needs a scalar")
    stride, spacing, dilation = (
        dims.static(steps) or (1,) * rank
        for steps in (window_strides, base_dilations, window_dilations)
    )
    pads = tuple((before, after) for before, after in padding) or ((0, 0),) * rank
    window = Window(tuple(window_dimensions), stride, dilation, pads)
    require(
        {len(each) for each in (*window, spacing)} == {rank},
        "the window must have its input's rank",
    )
    positive = (not dims.at_least(0, n) for n in (*window.size, *stride, *dilation, *spacing))
    require(all(positive), "window sizes, strides and dilations must be positive")

    name = single_operation(body)
    identity = identity_of(name, initial[0].dtype)
    fills = initial if identity is None else [b.constant(identity, initial[0].dtype)]
    data = [dilate(b, b.cast(x, v.dtype), spacing, v) for x, v in zip(data, fills, strict=True)]
    if 0 in (shape := window.counts(data[0].shape)):
        return [b.spread(value, shape) for value in initial]
    if identity is None:
        return _by_cells(b, body, data, initial, window)
    return [with_initial(b, body, _reduced(b, body, data[0], fills[0], window), initial[0])]


def _reduced(b: Importer, body: Region, x: Value, identity: Value, window: Window) -> Value:
    name = single_operation(body)

    def combine(left: Value, right: Value) -> Value:
        return OPERATORS[f"stablehlo.{name}"].importer(b, left, right)

    if running := _running_total(x, window):
        axis, reverse = running
        if name == "add" and x.dtype.kind != "b":
            return b.cumsum(x, axis, reverse=reverse)
        return accumulate(b, combine, x, axis, reverse)
    size = dims.static(window.size)
    if x.dtype == F32 and name in ("maximum", "minimum", "add") and _fits_pool(window):
        if name == "maximum":
            return _pooled(b, max_pool, x, window)
        if name == "minimum":
            return -_pooled(b, max_pool, -x, window)
        total = _padded_average(b, x, window) * math.prod(size)
        b.window_sums[total] = WindowSum(x, window)
        return total
    _expect_few(sum(size))
    x = b.pad(x, window.pads, identity)
    return reduce_window(b, combine, x, size, window.stride, window.dilation)


def _running_total(x: Value, window: Window) -> tuple[int, bool] | None:
    """The axis and direction, if each window reaches from one end of an axis to its own place."""
    if len(window.active) != 1 or {*window.stride, *window.dilation} != {1}:
        return None
    (axis,) = window.active
    reach, pads = x.shape[axis] - 1, window.pads[axis]
    is_running = window.size[axis] == reach + 1 and pads in ((reach, 0), (0, reach))
    return (axis, pads[0] == 0) if is_running else None


def _fits_pool(window: Window) -> bool:
    """A window of padding alone must give infinity, which a pool's kernel clamps."""
    return bool(window.active) and all(
        window.dilation[axis] == 1 and not dims.at_least(amount, window.size[axis])
        for axis in window.active
        for amount in window.pads[axis]
    )


def _pooled(b: Builder, pool: Callable[..., Value], x: Value, window: Window) -> Value:
    """Apply a pool of [N, *spatial, C] along the window's axes, wherever those are."""
    spatial = window.active
    if x.rank == 4 and len(spatial) == 1:  # the other axis of an image, to need no reshape
        spatial = [[0, 1], [1, 2], [1, 2], [2, 3]][spatial[0]]
    others = [axis for axis in range(x.rank) if axis not in spatial]
    before = [axis for axis in others if axis < spatial[0]]
    before = before[:-1] if before[1:] and before == others else before
    after = [axis for axis in others if axis not in before]
    order = (*before, *spatial, *after)
    outer, inner = ops.pick(x.shape, before), ops.pick(x.shape, after)
    image = (dims.product(outer), *ops.pick(x.shape, spatial), dims.product(inner))
    size, stride = dims.static(ops.pick(window.size, spatial)), ops.pick(window.stride, spatial)
    pads = ops.pick(window.pads, spatial)
    y = pool(b, b.reshape(b.transpose(x, order), image), size, stride, pads)
    return b.transpose(b.reshape(y, (*outer, *y.shape[1:-1], *inner)), inverse(order))


def _padded_average(b: Builder, x: Value, window: Window) -> Value:
    def pool(b: Builder, x: Value, size: Sequence[int], stride: Sequence[int], pads: Pads) -> Value:
        return average_pool(b, b.pad(x, [(0, 0), *pads, (0, 0)]), size, stride)

    return _pooled(b, pool, x, window)


def as_average(b: Importer, total: Value, divisor: Value) -> Value | None:
    """A window's sum over its size, or over the number of its cells that are not padding."""
    if total not in b.window_sums:
        return None
    x, window = b.window_sums[total]
    if divisor.array is None:
        ones = b.window_sums.get(divisor)
        counts_cells = ones is not None and _counts_cells(b, ones, x, window)
    elif np.allclose(divisor.array, math.prod(dims.static(window.size)), 1e-6, 0):
        return _padded_average(b, x, window)
    else:
        known = dims.is_static(ops.pick(x.shape, window.active))
        counts_cells = known and np.allclose(divisor.array, _cells_inside(x, window), 1e-5, 0)
    crops = (dims.at_least(-1, amount) for pair in window.pads for amount in pair)
    return _pooled(b, average_pool, x, window) if counts_cells and not any(crops) else None


def _counts_cells(b: Importer, ones: WindowSum, x: Value, window: Window) -> bool:
    if ones.window != window or b.unbroadcast(ones.x).scalar != 1:
        return False
    return ops.pick(ones.x.shape, window.active) == ops.pick(x.shape, window.active)


def _cells_inside(x: Value, window: Window) -> np.ndarray:
    cells, counts = np.ones((1,) * x.rank), window.counts(x.shape)
    for axis in window.active:
        starts = np.arange(int(counts[axis])) * window.stride[axis] - int(window.pads[axis][0])
        inside = np.minimum(starts + int(window.size[axis]), int(x.shape[axis])) - starts.clip(0)
        cells = cells * inside.reshape(-1, *(1,) * (x.rank - 1 - axis))
    return cells


def _by_cells(
    b: Importer, body: Region, data: Sequence[Value], initial: Sequence[Value], window: Window
) -> list[Value]:
    """Any body, over any number of inputs: the window's cells in row-major order."""
    size, counts = dims.static(window.size), window.counts(data[0].shape)
    _expect_few(math.prod(size))
    padded = [b.pad(x, window.pads, value) for x, value in zip(data, initial, strict=True)]
    totals = list(initial)
    for cell in np.ndindex(size):
        axes = zip(cell, window.dilation, window.stride, counts, strict=True)
        part = tuple(
            slice(at * gap, at * gap + (n - 1) * step + 1, step) for at, gap, step, n in axes
        )
        totals = b.run_elementwise(body, [*totals, *(b.index(x, part) for x in padded)])
    return totals


def _expect_few(cells: int) -> None:
    if cells > MAX_CELLS:
        raise Unsupported(
            f"no builtin computes this window, and {cells} slices are more than {MAX_CELLS}",
            hint="use a float maximum, minimum or sum without dilation, or a smaller window",
        )
