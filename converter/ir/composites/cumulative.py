"""Running totals of any associative function, in logarithmically many steps."""

from __future__ import annotations

from collections.abc import Callable

from ....schema.ops import normalize_axis
from ..builder import Builder
from ..emitting import Operand
from ..graph import Value
from .norms import along_axis


def accumulate(
    b: Builder,
    combine: Callable[[Value, Value], Value],
    x: Value,
    axis: int,
    reverse: bool = False,
    first: Operand | None = None,
) -> Value:
    """Each element combined with all before it. Given `first`, the totals come one place later."""
    axis = normalize_axis(axis, x.rank)
    if reverse:
        return b.reverse(accumulate(b, combine, b.reverse(x, axis), axis, first=first), axis)
    length = x.shape[axis]
    if first is not None:
        x = b.pad(x, [(1, -1) if own == axis else (0, 0) for own in range(x.rank)], first)

    def doubled(reach: Value, totals: Value) -> list[Value]:
        sources = b.iota(length) - reach
        combined = combine(b.gather(totals, b.maximum(sources, 0), axis), totals)
        return [reach * 2, b.select(along_axis(b, sources >= 0, x.rank, axis), combined, totals)]

    state = [b.constant(1), x]
    if not isinstance(length, int):
        return b.while_loop(lambda reach, _: reach < length, doubled, state)[1]
    for _ in range(max(length - 1, 0).bit_length()):
        state = doubled(*state)
    return state[1]
