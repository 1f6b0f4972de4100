"""Reductions, sorting and top-k."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .....schema.dims import Dim, product
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import BOOL, DType
from ....ir.builder import Builder
from ....ir.composites import sorting
from ....ir.composites.indexing import gather_elements
from ....ir.composites.pooling import lowest
from ....ir.graph import Value
from ..importer import Importer
from ..registry import mlir_op
from ..syntax.tree import Region
from .bodies import probe, single_operation, used_arguments
from .shapes import expect_axes

_ON_NUMBERS: dict[str | None, Callable[..., Value]] = {
    "add": Builder.sum,
    "multiply": Builder.reduce_prod,
    "maximum": Builder.reduce_max,
    "minimum": Builder.reduce_min,
}
_ON_BOOLS: dict[str | None, Callable[..., Value]] = {
    **dict.fromkeys(("or", "add", "maximum"), Builder.reduce_any),
    **dict.fromkeys(("and", "multiply", "minimum"), Builder.reduce_all),
}


def identity_of(name: str | None, dtype: DType) -> float | None:
    """The number that a known combining operation ignores."""
    if dtype == BOOL:
        return _ON_BOOLS[name] is Builder.reduce_all if name in _ON_BOOLS else None
    highest = np.inf if dtype.kind == "f" else np.iinfo(dtype).max
    return {"add": 0, "multiply": 1, "maximum": lowest(dtype), "minimum": highest}.get(name or "")


def with_initial(b: Importer, body: Region, y: Value, initial: Value) -> Value:
    """An initial value that is not the identity counts once, as in XLA."""
    name = single_operation(body)
    if initial.scalar is not None and initial.scalar == identity_of(name, y.dtype):
        return y
    if name in ("maximum", "minimum") and y.dtype != BOOL:
        return b.maximum(y, initial) if name == "maximum" else b.minimum(y, initial)
    return b.run_elementwise(body, [initial, y])[0]


@mlir_op("reduce")
def reduce(b: Importer, *operands: Value, dimensions: Sequence[int]) -> list[Value]:
    (body,), count = b.operation.regions, len(operands) // 2
    data, initial = operands[:count], operands[count:]
    x = data[0]
    expect_axes(dimensions, x.rank, "dimensions")
    require(len(initial) == count and not any(v.rank for v in initial), "each input needs a scalar")
    shape = [size for axis, size in enumerate(x.shape) if axis not in dimensions]
    if 0 in x.shape:
        return [b.spread(value, shape) for value in initial]
    if builtin := (_ON_BOOLS if x.dtype == BOOL else _ON_NUMBERS).get(single_operation(body)):
        x = b.cast(x, initial[0].dtype)
        return [with_initial(b, body, builtin(b, x, dimensions), initial[0])]
    if (
        count == 2
        and len(dimensions) == 1
        and (found := _search(b, body, data, initial, *dimensions))
    ):
        return found
    order = [*dimensions, *(axis for axis in range(x.rank) if axis not in dimensions)]
    length = int(product(x.shape[axis] for axis in dimensions))
    columns = [b.reshape(b.transpose(each, order), (length, *shape)) for each in data]
    return b.run_elementwise(body, [*initial, *_in_pairs(b, body, columns)])


def _in_pairs(b: Importer, body: Region, columns: list[Value]) -> list[Value]:
    """Reduce axis 0 by combining neighbours, which keeps the order of the operands."""
    while (length := int(columns[0].shape[0])) > 1:
        even = length - length % 2
        pairs = [b.index(x, slice(start, even, 2)) for start in (0, 1) for x in columns]
        combined = zip(b.run_elementwise(body, pairs), columns, strict=True)
        columns = [b.concatenate([y, b.narrow(x, 0, even, length - even)]) for y, x in combined]
    return [b.squeeze(x, 0) for x in columns]


def _search(
    b: Importer, body: Region, data: Sequence[Value], initial: Sequence[Value], axis: int
) -> list[Value] | None:
    """An extreme value with its first position: ARG_MAX or ARG_MIN."""
    x, positions = data
    if not b.counts_along(positions, axis) or initial[1].scalar != 0 or len(body.arguments) != 4:
        return None
    if not (probed := probe(b, body, body.arguments)):
        return None
    (value, at, other, other_at), results = probed
    for name, sign in (("maximum", 1), ("minimum", -1)):
        wins = (sign * value > sign * other) | ((value == other) & (at < other_at))
        expected = np.where(wins, value, other), np.where(wins, at, other_at)
        if np.array_equal(results, expected) and initial[0].scalar == identity_of(name, x.dtype):
            extremes = (_ON_BOOLS if x.dtype == BOOL else _ON_NUMBERS)[name](b, x, axis)
            found = (b.arg_max if sign > 0 else b.arg_min)(x, axis, np.int32)
            return [extremes, b.cast(found, positions.dtype)]
    return None


@mlir_op("sort")
def sort(
    b: Importer, *operands: Value, dimension: int = -1, is_stable: bool = False
) -> list[Value]:
    """Several keys are sorted by in turn, the last first, since each sort is stable."""
    results = list(operands)
    for key, descending in reversed(_sort_keys(b, *b.operation.regions)):
        values, order = sorting.sort(b, results[key], dimension, descending)
        results = [
            values if index == key else _reordered(b, x, order, dimension % x.rank)
            for index, x in enumerate(results)
        ]
    return results


def _reordered(b: Importer, x: Value, order: Value, axis: int) -> Value:
    return b.cast(order, x.dtype) if b.counts_along(x, axis) else gather_elements(b, x, order, axis)


def _sort_keys(b: Importer, comparator: Region) -> list[tuple[int, bool]]:
    """The operands that are compared, one after another, and whether each is to descend."""
    keys = sorted({comparator.arguments.index(x) // 2 for x in used_arguments(comparator)})
    varied = [x for key in keys for x in comparator.arguments[2 * key : 2 * key + 2]]
    if probed := probe(b, comparator, varied):
        trials, (comes_first,) = probed
        undecided, found = np.ones(comes_first.shape, bool), []
        for key, left, right in zip(keys, trials[::2], trials[1::2], strict=True):
            deciding = undecided & (left != right)
            descending = np.array_equal(comes_first[deciding], (left > right)[deciding])
            if not descending and not np.array_equal(
                comes_first[deciding], (left < right)[deciding]
            ):
                break
            undecided &= left == right
            found.append((key, descending))
        else:
            return found
    raise Unsupported(
        "its comparator is not a plain order of up to three operands",
        hint="compute the key first, and sort by that",
    )


@mlir_op("chlo.top_k", "mhlo.topk")
def top_k(
    b: Builder, x: Value, *, k: Dim, largest: bool = True, is_stable: Any = True
) -> Sequence[Value]:
    return sorting.top_k(b, x, k, largest=largest)
