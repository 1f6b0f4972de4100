"""Products and parts of matrices."""

from __future__ import annotations

from .....schema.dims import at_least
from .....schema.ops import expect_rank
from .....schema.tensor_types import I32
from ....ir.builder import Builder
from ....ir.composites.einsum import einsum
from ....ir.composites.masks import band_mask, band_part
from ....ir.composites.matrices import determinant
from ....ir.graph import Value
from ..element_types import dtype_of
from ..registry import onnx_op


@onnx_op("MatMul")
def mat_mul(b: Builder, x: Value, y: Value) -> Value:
    return x @ y


@onnx_op("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    rows = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    product = rows @ (b.transpose(y) if transB else y) * alpha
    return product + c * beta if c and beta else product


@onnx_op("Einsum")
def einsum_(b: Builder, *operands: Value, equation: str) -> Value:
    return einsum(b, equation, *operands)


@onnx_op("GroupedMatMul")
def grouped_mat_mul(
    b: Builder,
    x: Value,
    weights: Value,
    groups: Value,
    bias: Value | None = None,
    *,
    transB: int = 0,
) -> Value:
    """Unless there are few rows, every group's product is computed."""
    matrix = "nk" if transB else "kn"
    if at_least(weights.shape[0], groups.type.size):
        y = einsum(b, f"mk,ms{matrix}->msn", x, b.gather(weights, groups))
    else:  # gathering would copy a matrix for each row
        y = b.gather(einsum(b, f"mk,g{matrix}->mgn", x, weights), groups, 1, 1)
    return y + b.gather(bias, groups) if bias else y


@onnx_op("Det")
def det(b: Builder, x: Value) -> Value:
    """Matrices of a fixed size."""
    return determinant(b, x)


@onnx_op("Trilu")
def trilu(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = b.cast(b.clip(b.reshape(k, ()), -(2**30), 2**30), I32) if k else 0
    return band_part(b, x, low=diagonal) if upper else band_part(b, x, high=diagonal)


@onnx_op("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    expect_rank(x.type, 2)
    return b.cast(band_mask(b, x.shape[0], x.shape[1], k, k), dtype_of(dtype) if dtype else x.dtype)
