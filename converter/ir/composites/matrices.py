"""Linear algebra on the last two axes."""

from __future__ import annotations

from ....schema.dims import product, same
from ....schema.tensor_types import I32
from ..builder import Builder
from ..graph import Value
from . import expect_few_steps


def determinant(b: Builder, x: Value) -> Value:
    """Gaussian elimination, with the largest element of each column as its pivot."""
    *batch, height, width = x.shape
    size = int(same(height, width, "a square matrix's sides"))
    expect_few_steps(size, "the determinant")
    rest = b.reshape(x, (product(batch), size, size))
    result = b.broadcast_to(b.constant(1, x.dtype), (product(batch), 1, 1))
    for left in range(size - 1, 0, -1):
        chosen = b.expand_dims(b.arg_max(abs(rest[:, :, 0]), 1, I32), 1)
        others = b.iota(left) + 1
        row = b.gather(rest, chosen, 1, 1)
        rest = b.gather(rest, b.select(b.equal(others, chosen), 0, others), 1, 1)
        pivot = row[:, :, :1]
        result = result * b.select(b.expand_dims(chosen > 0, 1), -pivot, pivot)
        factors = rest[:, :, :1] / b.select(b.equal(pivot, 0), 1, pivot)
        rest = rest[:, :, 1:] - factors * row[:, :, 1:]
    return b.reshape(result * rest if size else result, batch)
