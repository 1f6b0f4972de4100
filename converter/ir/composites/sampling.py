"""Reading images at places that a tensor gives. Images are [N, *spatial, C]."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ....schema.dims import Dim, product
from ....schema.errors import require
from ....schema.tensor_types import F32, I32
from ..builder import Builder
from ..graph import Value
from .padding import fold_positions
from .resize import kernel_weights

_FAR = 2.0**30  # outside every image, yet inside int32
_MOST_UNROLLED = 16


class Tap(NamedTuple):
    """A valid index on one axis for each place read, and the weight of that element."""

    position: Value
    weight: Value | None = None


def axis_taps(
    b: Builder, positions: Value, length: Dim, mode: str = "linear", outside: str = "zeros"
) -> list[Tap]:
    """The neighbours of float positions. `outside` is "zeros" or a mode of `fold_positions`."""
    require(mode in ("nearest", "linear", "cubic"), f"the mode {mode!r} is not defined")
    positions = b.clip(positions, -_FAR, _FAR)
    base = b.round(positions) if mode == "nearest" else b.floor(positions)
    taps = []
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        weight = None
        if mode != "nearest":
            weight = kernel_weights(b, abs((positions - base) - offset), mode)
        index = b.cast(base, I32) + offset
        valid = fold_positions(b, index, length, "edge" if outside == "zeros" else outside)
        if outside == "zeros":
            weight = b.cast(b.equal(index, valid), F32) * (weight or 1)
        taps.append(Tap(valid, weight))
    return taps


def weighted_cells(b: Builder, x: Value, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """One term per combination of taps, which are given for every axis but the channels."""
    cells = b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    for corner in itertools.product(*taps):
        offsets = (
            tap.position * product(x.shape[axis + 1 : -1]) for axis, tap in enumerate(corner)
        )
        term = b.gather(cells, reduce(b.add, offsets))
        weights = [tap.weight for tap in corner if tap.weight]
        yield term * b.expand_dims(reduce(b.mul, weights), -1) if weights else term


def interpolate(b: Builder, x: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    return reduce(b.add, weighted_cells(b, x, taps))


def grid_sample(
    b: Builder, x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool
) -> Value:
    """As in PyTorch. `grid` is [N, *places, axes], from -1 to 1, with the last axis first."""
    outside = {"zeros": "zeros", "border": "edge", "reflection": "symmetric"}.get(padding_mode, "")
    require(outside, f"the padding mode {padding_mode!r} is not defined")
    outside = "reflect" if outside == "symmetric" and align_corners else outside
    batch, *places, count = grid.shape
    taps = [[Tap(b.expand_dims(b.iota(batch), 1))]]
    coordinates = b.unstack(b.reshape(grid, (batch, product(places), count)), -1)[::-1]
    for coordinate, length in zip(coordinates, x.shape[1:-1], strict=True):
        if align_corners:
            positions = (coordinate + 1) * 0.5 * (length - 1)
        else:
            positions = ((coordinate + 1) * length - 1) * 0.5
        if mode == "nearest" and padding_mode == "reflection":  # a tie is rounded once reflected
            margin = 0 if align_corners else 0.5
            span = b.maximum(b.value(length - 1, F32) + 2 * margin, 1)
            positions = span - abs((positions + margin) % (span * 2) - span) - margin
        taps.append(axis_taps(b, positions, length, mode, outside))
    return b.reshape(interpolate(b, x, taps), (batch, *places, x.shape[-1]))


def roi_align(
    b: Builder,
    x: Value,
    images: Value,
    starts: Value,
    extents: Value,
    size: Sequence[int],
    samples: int = 0,
    mode: str = "avg",
) -> Value:
    """Pool regions, whose starts and extents are rows (y, x), to [regions, *size, C].

    Each bin has `samples` by `samples` points, or if that is 0, about one per pixel.
    """
    require(mode in ("avg", "max"), f"the mode {mode!r} is not defined")
    bins = extents / list(size)
    grids = b.constant([[samples] * 2], F32) if samples > 0 else b.relu(b.ceil(bins))

    def taps_at(axis: int, sample: Value) -> tuple[list[Tap], Value]:
        start, step, grid = (_column(b, v, axis) for v in (starts, bins, grids))
        sample, length = b.cast(sample, F32), x.shape[axis + 1]
        at = start + _bins(b, size, axis) * step + (sample + 0.5) * step / b.maximum(grid, 1)
        reached = b.cast((at >= -1) & (at <= length), F32)
        taps = axis_taps(b, b.clip(at, 0, length - 1), length, outside="edge")
        return [Tap(index, reached * (weight or 1)) for index, weight in taps], sample < grid

    def add_sample(total: Value, row: Value, column: Value) -> Value:
        (rows, has_row), (columns, has_column) = taps_at(0, row), taps_at(1, column)
        combine = b.add if mode == "avg" else b.maximum
        terms = weighted_cells(b, x, [[Tap(_column(b, b.cast(images, I32)))], rows, columns])
        counted = b.expand_dims(has_row & has_column, -1)
        return b.select(counted, combine(total, reduce(combine, terms)), total)

    shape = (starts.shape[0], *size, x.shape[-1])
    total = b.broadcast_to(0.0 if mode == "avg" else -math.inf, shape)
    total = _over_grid(b, add_sample, total, b.cast(grids, I32))
    counts = b.reshape(b.reduce_prod(grids, 1), (grids.shape[0], 1, 1, 1))
    return total / b.maximum(counts, 1) if mode == "avg" else b.select(counts > 0, total, 0)


def roi_max_pool(
    b: Builder, x: Value, images: Value, starts: Value, extents: Value, size: Sequence[int]
) -> Value:
    """The maximum over the whole pixels that each bin touches; 0 where there is none."""
    firsts, counts = [], []
    for axis, length in enumerate(x.shape[1:3]):
        start, step = _column(b, starts, axis), _column(b, extents / list(size), axis)
        ends = b.floor(_bins(b, size, axis) * step), b.ceil((_bins(b, size, axis) + 1) * step)
        first, end = (b.clip(b.cast(start + edge, I32), 0, length) for edge in ends)
        firsts.append(first)
        counts.append(end - first)

    def add_pixel(best: Value, *offsets: Value) -> Value:
        places = (
            [Tap(b.maximum(first + b.minimum(offset, count - 1), 0))]
            for first, count, offset in zip(firsts, counts, offsets, strict=True)
        )
        return b.maximum(best, interpolate(b, x, [[Tap(_column(b, b.cast(images, I32)))], *places]))

    grids = b.stack([b.reduce_max(count, (1, 2)) for count in counts], 1)
    best = b.broadcast_to(-math.inf, (starts.shape[0], *size, x.shape[-1]))
    filled = b.expand_dims((counts[0] > 0) & (counts[1] > 0), -1)
    return b.select(filled, _over_grid(b, add_pixel, best, grids), 0)


def _column(b: Builder, rows: Value, index: int | None = None) -> Value:
    """One number per region, as [regions, 1, 1]."""
    return b.reshape(rows if index is None else rows[:, index], (rows.shape[0], 1, 1))


def _bins(b: Builder, size: Sequence[int], axis: int) -> Value:
    return b.expand_dims(b.iota(size[axis], F32), 1 - axis)


def _over_grid(b: Builder, step: Callable[..., Value], state: Value, grids: Value) -> Value:
    """Apply `step(state, row, column)` over the largest of the grids, one point at a time."""
    rows, columns = b.unstack(b.reduce_max(b.pad(grids, [(0, 1), (0, 0)]), 0))
    count = rows * columns

    def advance(done: Value, state: Value) -> list[Value]:
        return [done + 1, b.reshape(step(state, done // columns, done % columns), state.shape)]

    carried = [b.constant(0), state]
    if count.scalar is None or count.scalar > _MOST_UNROLLED:
        return b.while_loop(lambda done, _: done < count, advance, carried)[1]
    for _ in range(count.scalar):
        carried = advance(*carried)
    return carried[1]
