"""Sequences and optionals. Neither exists at run time: they are resolved into tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .....schema import dims
from .....schema.errors import Unsupported, require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import I64
from ....ir.builder import Builder
from ....ir.graph import Value
from ..registry import onnx_op

_MAX_LISTED = 4096


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known when converting."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Stacked:
    """A sequence of tensors of one shape, along axis 0."""

    rows: Value


Tensors: TypeAlias = Listed | Stacked


def rows_of(b: Builder, sequence: Tensors) -> Value:
    if isinstance(sequence, Stacked):
        return sequence.rows
    items = sequence.items
    if not items or any(x.type != items[0].type for x in items):
        raise Unsupported(
            "a sequence that is indexed or sized at run time needs tensors of one shape",
            hint="pin the inputs' sizes with --dim or --shape, or export with tensors for lists",
        )
    return b.stack(items)


def _items(b: Builder, sequence: Tensors) -> list[Value]:
    return list(sequence.items) if isinstance(sequence, Listed) else b.unstack(sequence.rows)


def _position(b: Builder, position: Value, count: int, last: int) -> int:
    (at,) = dims.static(b.dims_of(position))
    require(-count <= at <= last, f"position {at} is outside a sequence of {count}")
    return at + count * (at < 0)


@onnx_op("SequenceEmpty", "SequenceConstruct")
def sequence_construct(b: Builder, *items: Value, dtype: int = 1) -> Listed:
    """A sequence cannot be an input or an output of the model."""
    return Listed(items)


@onnx_op("SequenceLength")
def sequence_length(b: Builder, sequence: Tensors) -> Value:
    is_listed = isinstance(sequence, Listed)
    return b.sizes(len(sequence.items) if is_listed else sequence.rows.shape[0], I64)


@onnx_op("SequenceAt")
def sequence_at(b: Builder, sequence: Tensors, position: Value) -> Value:
    if isinstance(sequence, Listed) and position.constant:
        count = len(sequence.items)
        return sequence.items[_position(b, position, count, count - 1)]
    rows = rows_of(b, sequence)
    return b.gather(rows, b.wrap_indices(b.reshape(position, ()), rows.shape[0]))


@onnx_op("SequenceInsert")
def sequence_insert(
    b: Builder, sequence: Tensors, item: Value, position: Value | None = None
) -> Tensors:
    """The position must be constant."""
    if isinstance(sequence, Stacked) and position is None:
        return Stacked(b.concatenate([sequence.rows, b.expand_dims(item, 0)]))
    items = _items(b, sequence)
    items.insert(_position(b, position, len(items), len(items)) if position else len(items), item)
    return Listed(tuple(items))


@onnx_op("SequenceErase")
def sequence_erase(b: Builder, sequence: Tensors, position: Value | None = None) -> Tensors:
    """The position must be constant."""
    if isinstance(sequence, Stacked) and position is None:
        return Stacked(sequence.rows[:-1])
    items = _items(b, sequence)
    del items[_position(b, position, len(items), len(items) - 1) if position else -1]
    return Listed(tuple(items))


@onnx_op("SplitToSequence")
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    if split and split.rank:
        return Listed(tuple(b.split(x, b.dims_of(split, 0), axis)))
    axis = normalize_axis(axis, x.rank)
    length, size = x.shape[axis], b.dims_of(split, 1)[0] if split else 1
    keep = bool(split or keepdims)
    if size == 1 and not (isinstance(length, int) and length <= _MAX_LISTED):
        rows = b.move_axis(x, axis, 0)
        return Stacked(b.expand_dims(rows, axis + 1) if keep else rows)
    count = int(dims.ceil_divide(length, size))
    require(0 <= count <= _MAX_LISTED, f"a sequence holds at most {_MAX_LISTED} tensors")
    parts = b.split(x, [size] * (count - 1) + [-1], axis) if count else []
    return Listed(tuple(part if keep else b.squeeze(part, axis) for part in parts))


@onnx_op("ConcatFromSequence")
def concat_from_sequence(b: Builder, sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Listed):
        return (b.stack if new_axis else b.concatenate)(sequence.items, axis)
    count, *shape = sequence.rows.shape
    axis = normalize_axis(axis, len(shape) + bool(new_axis))
    stacked = b.move_axis(sequence.rows, 0, axis)
    if new_axis:
        return stacked
    return b.reshape(stacked, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))


@onnx_op("SequenceMap")
def sequence_map(
    b: Builder, first: Tensors, *others: Any, body: Callable[..., list[Value]]
) -> list[Listed]:
    """The sequences' length must be known when converting."""
    items = _items(b, first)
    columns = [[x] * len(items) if isinstance(x, Value) else _items(b, x) for x in others]
    results = [body(*row) for row in zip(items, *columns, strict=True)]
    return [Listed(column) for column in zip(*results, strict=True)]


@onnx_op("Optional")
def optional(b: Builder, x: Any = None, *, type: None = None) -> list[Any]:
    """Whether it is empty must be known when converting."""
    return [x]


@onnx_op("OptionalHasElement")
def optional_has_element(b: Builder, x: Any = None) -> Value:
    return b.constant(x is not None)


@onnx_op("OptionalGetElement")
def optional_get_element(b: Builder, x: Any) -> Any:
    require(x is not None, "the optional is empty")
    return x
