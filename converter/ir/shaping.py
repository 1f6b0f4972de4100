"""Builder methods that move, select and repeat elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Sized
from typing import Any, Literal

from ...schema import dims, ops
from ...schema.dims import Dim, Shape, Symbolic, at_least, maximum, minimum
from ...schema.errors import InvalidModel, require
from ...schema.ops import normalize_axis
from .emitting import Emitting, Operand
from .graph import Value


def as_shape(sizes: Sequence[Any]) -> Shape:
    """Plain ints and symbolic sizes, whatever kind of integer was given."""
    return tuple(size if isinstance(size, Symbolic) else operator.index(size) for size in sizes)


def as_size(size: Any) -> Dim:
    return as_shape([size])[0]


def as_list(numbers: Any) -> list[Any]:
    """One number, or several."""
    return list(numbers) if hasattr(numbers, "__len__") else [numbers]


def normalize_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Ascending and without repeats. None means all."""
    listed = range(rank) if axes is None else as_list(axes)
    return tuple(sorted({normalize_axis(operator.index(axis), rank) for axis in listed}))


class Shaping(Emitting):
    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One size may be -1."""
        sizes = _with_run_time_wildcard(ops.resolve_shape(as_shape(shape), x.type.size), x)
        return x if sizes == x.shape else self.emit(ops.Reshape(sizes), x)

    def expand_dims(self, x: Value, axes: int | Sequence[int]) -> Value:
        """Insert axes of size 1, at these positions of the result."""
        listed, shape = as_list(axes), list(x.shape)
        for axis in normalize_axes(listed, x.rank + len(listed)):
            shape.insert(axis, 1)
        require(len(shape) == x.rank + len(listed), f"axes {listed} repeat")
        return self.reshape(x, shape)

    def with_rank(self, x: Value, rank: int) -> Value:
        """Add leading axes of size 1, as broadcasting would."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def squeeze(self, x: Value, axes: int | Sequence[int] | None = None) -> Value:
        """Drop axes of size 1: all of them, if none is named."""
        if axes is None:
            axes = [axis for axis, size in enumerate(x.shape) if size <= 1 and size == 1]
        dropped = normalize_axes(axes, x.rank)
        for axis in dropped:
            dims.same(x.shape[axis], 1, f"the size of squeezed axis {axis} and 1")
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def transpose(self, x: Value, perm: Sequence[int] | None = None) -> Value:
        listed = range(x.rank)[::-1] if perm is None else perm
        order = tuple(normalize_axis(axis, x.rank) for axis in listed)
        return x if order == tuple(range(x.rank)) else self.emit(ops.Transpose(order), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        moved = order.pop(normalize_axis(source, x.rank))
        order.insert(normalize_axis(destination, x.rank), moved)
        return self.transpose(x, order)

    def concatenate(self, parts: Sequence[Operand], axis: int = 0) -> Value:
        require(len(parts), "there is nothing to concatenate")
        values = self.values(*parts)
        axis = normalize_axis(axis, values[0].rank)
        values = [value for value in values if value.shape[axis:][:1] != (0,)] or values[:1]
        return values[0] if len(values) == 1 else self.emit(ops.Concatenation(axis), *values)

    def stack(self, parts: Sequence[Operand], axis: int = 0) -> Value:
        return self.concatenate([self.expand_dims(x, axis) for x in self.values(*parts)], axis)

    def split(self, x: Value, sizes: int | Sequence[Dim], axis: int = 0) -> list[Value]:
        """Cut into that many equal parts, or into parts of these sizes, of which one may be -1."""
        length = x.shape[normalize_axis(axis, x.rank)]
        if not isinstance(sizes, Sized):
            require(sizes > 0, "the number of parts must be positive")
            sizes = [length // sizes] * sizes
        rest = length - sum(size for size in as_shape(sizes) if size != -1)
        parts, start = [], 0
        for size in as_shape(sizes):
            parts.append(self.narrow(x, axis, start, rest if size == -1 else size))
            start += parts[-1].shape[axis]
        dims.same(start, length, "the sum of the parts and the axis")
        return parts

    def unstack(self, x: Value, axis: int = 0) -> list[Value]:
        count = int(x.shape[normalize_axis(axis, x.rank)])
        return [self.squeeze(self.narrow(x, axis, i, 1), axis) for i in range(count)]

    def slice(self, x: Value, begin: Sequence[Dim], size: Sequence[Dim]) -> Value:
        """`size` elements from `begin`, on every axis. A size of -1 runs to the end."""
        ops.expect_per_axis(begin, x.type, "begin")
        ops.expect_per_axis(size, x.type, "size")
        axes = zip(as_shape(begin), as_shape(size), x.shape, strict=True)
        op = ops.Slice(as_shape(begin), tuple(end - at if n == -1 else n for at, n, end in axes))
        return x if op == ops.Slice((0,) * x.rank, x.shape) else self.emit(op, x)

    def narrow(self, x: Value, axis: int, start: Dim, length: Dim) -> Value:
        """`length` elements from `start`, on one axis."""
        begin: list[Dim] = [0] * x.rank
        begin[normalize_axis(axis, x.rank)] = start
        return self.slice(x, begin, x.type.with_dim(axis % x.rank, length).shape)

    def index(self, x: Value, index: Any) -> Value:
        """`x[index]`: integers, slices, None and `...`. Integers and ends may be symbolic."""
        entries = ops.expand_index(index if isinstance(index, tuple) else (index,), x.rank)
        begin, counts, steps, shape = [], [], [], []
        for entry in entries:
            if entry is None:
                shape.append(1)
                continue
            axis, length = len(begin), x.shape[len(begin)]
            if isinstance(entry, slice):
                first, last = (None if e is None else as_size(e) for e in (entry.start, entry.stop))
                step = 1 if entry.step is None else int(entry.step)
                start, count = ops.resolve_slice(slice(first, last, step), length)
                if step < 0:
                    x, start = self.reverse(x, axis), length - 1 - start
                shape.append(count)
            else:
                step, start, count = 1, _position(entry, length), 1
            begin.append(0 if count == 0 else start)
            counts.append(count)
            steps.append(1 if count in (0, 1) else abs(step))
        if set(steps) <= {1}:
            return self.reshape(self.slice(x, begin, counts), shape)
        ends = (
            at + maximum(0, (n - 1) * step + 1)
            for at, n, step in zip(begin, counts, steps, strict=True)
        )
        picked = self.emit(ops.StridedSlice(tuple(begin), tuple(ends), tuple(steps)), x)
        return self.reshape(picked, shape)

    def reverse(self, x: Value, axes: int | Sequence[int]) -> Value:
        for axis in normalize_axes(axes, x.rank):
            x = x if x.shape[axis] in (0, 1) else self.emit(ops.ReverseV2((axis,)), x)
        return x

    def pad(self, x: Value, pads: Sequence[Sequence[Dim]], value: Operand = 0) -> Value:
        """Add (before, after) elements on every axis. A negative amount crops."""
        ops.expect_per_axis(pads, x.type, "the paddings")
        pairs = [as_shape(pair) for pair in pads]
        added = tuple((maximum(before, 0), maximum(after, 0)) for before, after in pairs)
        if any(pair != (0, 0) for pair in added):
            fill = self.reshape(self.value(value, x.dtype), ())
            op = ops.Pad(added) if fill.scalar == 0 else ops.PadV2(added)
            x = self.emit(op, x) if fill.scalar == 0 else self.emit(op, x, fill)
        cut = [(maximum(-before, 0), maximum(-after, 0)) for before, after in pairs]
        sizes = [size - before - after for size, (before, after) in zip(x.shape, cut, strict=True)]
        require(not any(at_least(-1, size) for size in sizes), "the paddings crop more than all")
        return self.slice(x, [before for before, _ in cut], sizes)

    def mirror_pad(
        self,
        x: Value,
        pads: Sequence[Sequence[Dim]],
        mode: Literal["REFLECT", "SYMMETRIC"] = "REFLECT",
    ) -> Value:
        require(
            mode in ("REFLECT", "SYMMETRIC"), f"mode must be REFLECT or SYMMETRIC, not {mode!r}"
        )
        pairs = tuple((before, after) for before, after in map(as_shape, pads))
        return x if pairs == ((0, 0),) * x.rank else self.emit(ops.MirrorPad(pairs, mode), x)

    def tile(self, x: Value, multiples: Sequence[Dim]) -> Value:
        op = ops.Tile(as_shape(multiples))
        return x if op.multiples == (1,) * x.rank else self.emit(op, x)

    def broadcast_to(self, x: Operand, shape: Sequence[Dim]) -> Value:
        x, sizes = self.value(x), as_shape(shape)
        op = ops.BroadcastTo(sizes)
        op.infer(x.type)
        x = self.with_rank(x, len(sizes))
        return x if sizes == x.shape else self.emit(op, x)

    def gather(self, x: Operand, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Value:
        """Indices must not be negative; see `wrap_indices`."""
        x = self.value(x)
        return self.emit(
            ops.Gather(normalize_axis(axis, x.rank), int(batch_dims)), x, self.value(indices)
        )

    def gather_nd(self, x: Operand, indices: Operand) -> Value:
        return self.emit(ops.GatherNd(), self.value(x), self.value(indices))

    def wrap_indices(self, indices: Value, length: Operand) -> Value:
        """Count negative indices from the end. Those out of range stay so, and fail when used."""
        if (known := indices.array) is not None and (known >= 0).all():
            return indices
        return self.emit(ops.SelectV2(), indices < 0, indices + length, indices)

    def scatter_nd(self, indices: Operand, updates: Value, shape: Sequence[Dim]) -> Value:
        """Add the updates into zeros of this shape."""
        return self.emit(ops.ScatterNd(as_shape(shape)), self.value(indices), updates)

    def dynamic_update_slice(self, x: Value, update: Value, start: Operand) -> Value:
        return self.emit(ops.DynamicUpdateSlice(), x, update, self.value(start))

    def one_hot(
        self, indices: Value, depth: Dim, on: Operand = 1.0, off: Operand = 0.0, axis: int = -1
    ) -> Value:
        op = ops.OneHot(as_size(depth), normalize_axis(axis, indices.rank + 1))
        return self.emit(op, indices, *self.values(on, off))


def _position(index: Any, length: Dim) -> Dim:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise InvalidModel(f"{index!r} is not an integer, a slice, None or ...; use gather")
    at = as_size(index)
    if at_least(at, length) or at_least(-length - 1, at):
        raise InvalidModel(f"index {at} is out of range for an axis of {length}")
    return at + maximum(0, minimum(1, -at)) * length


def _with_run_time_wildcard(shape: Shape, x: Value) -> Shape:
    """A size read from a tensor may turn out to be -1."""
    wild = [
        maximum(0, minimum(1, -size))
        if any(dims.bounds(s)[0] < 0 for s in dims.symbols_in([size]))
        else 0
        for size in shape
    ]
    if not any(flag != 0 for flag in wild) or dims.product(shape) == x.type.size:
        return shape
    positive = [size + 2 * flag for size, flag in zip(shape, wild, strict=True)]
    missing = x.type.size // maximum(1, dims.product(positive))
    return tuple(
        size if flag == 0 else maximum(0, size + flag * (missing - 1))
        for size, flag in zip(positive, wild, strict=True)
    )
