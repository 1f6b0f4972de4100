"""Layers that merge several tensors, and their masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from .....schema.ops import normalize_axis
from ....ir.composites.einsum import dot_general
from ....ir.graph import Value
from ..registry import Masked, keras_layer
from .normalization import l2_normalize
from .operands import promoted

if TYPE_CHECKING:
    from ..importer import Importer

Masks = Sequence[Value | None]

# From this release on, a step is valid if it is in any input, and masked inputs take no part.
_LENIENT_MASKS = (3, 4)


def loses_masks_of_lists(b: Importer) -> bool:
    """In these releases, a layer that takes a list gives its result no mask."""
    return (3,) <= b.version < _LENIENT_MASKS


def _aligned(b: Importer, inputs: Sequence[Value]) -> list[Value]:
    """Missing axes are added after the batch axis."""
    rank = max(x.rank for x in inputs)
    return [b.expand_dims(x, range(1, 1 + rank - x.rank)) for x in promoted(b, *inputs)]


def _merged_mask(b: Importer, masks: Masks) -> Value | None:
    present = [mask for mask in masks if mask]
    if b.version >= _LENIENT_MASKS:
        return reduce(b.logical_or, present) if present and all(masks) else None
    return reduce(b.logical_and, present) if present and not loses_masks_of_lists(b) else None


def _merging(combine: Callable[[Any, Value, Value], Value]) -> Callable[..., Masked]:
    def importer(b: Importer, inputs: list[Value], *, mask: Masks = ()) -> Masked:
        y = reduce(lambda total, x: combine(b, total, x), _aligned(b, inputs))
        y = b.floats(y) / len(inputs) if b.kind == "Average" else y
        return Masked(y, _merged_mask(b, mask))

    return importer


keras_layer("Add", "Average")(_merging(lambda b, x, y: x + y))
keras_layer("Subtract")(_merging(lambda b, x, y: x - y))


@keras_layer("Multiply", "Maximum", "Minimum")
def merge_valid(b: Importer, inputs: list[Value], *, mask: Masks = ()) -> Masked:
    combine = {"Multiply": b.mul, "Maximum": b.maximum, "Minimum": b.minimum}[b.kind]
    inputs, merged = _aligned(b, inputs), _merged_mask(b, mask)
    if not mask or b.version < _LENIENT_MASKS:
        return Masked(reduce(combine, inputs), merged)
    valid = [m and b.expand_dims(m, -1) for m in mask]
    if b.kind == "Multiply":
        y = reduce(
            b.mul, [b.select(m, x, 1) if m else x for x, m in zip(inputs, valid, strict=True)]
        )
        return Masked(b.select(b.expand_dims(merged, -1), y, 0) if merged else y, merged)
    y, seen = inputs[0], valid[0]
    for x, here in zip(inputs[1:], valid[1:], strict=True):
        x = b.select(here, x, y) if here else x
        y = combine(b.select(seen, y, x) if seen else y, x)
        seen = seen | here if seen and here else None
    return Masked(y, merged)


@keras_layer("Concatenate")
def concatenate(b: Importer, inputs: list[Value], *, axis: int = -1, mask: Masks = ()) -> Masked:
    y = b.concatenate(promoted(b, *inputs), axis)
    if not mask or loses_masks_of_lists(b):
        return Masked(y)
    steps = [m or b.broadcast_to(True, x.shape[:-1]) for x, m in zip(inputs, mask, strict=True)]
    if (axis := normalize_axis(axis, y.rank)) < y.rank - 1:
        return Masked(y, b.concatenate(steps, axis))
    return Masked(y, reduce(b.logical_or if b.version >= _LENIENT_MASKS else b.logical_and, steps))


@keras_layer("Dot")
def dot(b: Importer, inputs: list[Value], *, axes: Any, normalize: bool = False) -> Value:
    x, y = inputs
    first, second = (axes, axes) if isinstance(axes, int) else axes
    first, second = normalize_axis(first, x.rank), normalize_axis(second, y.rank)
    if normalize:
        floor = 1e-14 if b.is_keras_3 else 1e-12
        x, y = l2_normalize(b, x, first, floor), l2_normalize(b, y, second, floor)
    product = dot_general(b, x, y, ([first], [second]), ([0], [0]))
    return b.expand_dims(product, 1) if product.rank == 1 else product
