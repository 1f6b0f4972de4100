"""Convolutions, matrix products and batch norm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .....schema import ops
from .....schema.dims import Dim
from .....schema.errors import require
from .....schema.tensor_types import F32, inverse
from ....ir.builder import Builder
from ....ir.composites.convolution import convolution, transposed_convolution
from ....ir.composites.einsum import dot_general, einsum
from ....ir.composites.norms import batch_norm
from ....ir.graph import Value
from ..importer import Importer
from ..registry import mlir_op
from ..tensors import computed_dtype
from .shapes import expect_axes


def _in_result_type(b: Importer, *operands: Value) -> list[Value]:
    """Products are summed in the result's type, which may be wider than the operands'."""
    dtype = F32 if b.declared.uniform else computed_dtype(b.declared)
    return [b.cast(x, dtype) for x in operands]


def _order(
    numbers: Mapping[str, Any], operand: str, first: str, last: str, rank: int
) -> tuple[int, ...]:
    ends = [numbers.get(f"{operand}_{role}_dimension", 0) for role in (first, last)]
    order = (ends[0], *numbers.get(f"{operand}_spatial_dimensions", ()), ends[1])
    expect_axes(order, rank, f"the {operand}'s dimensions")
    require(len(order) == rank, f"the {operand}'s layout must have rank {rank}")
    return order


@mlir_op("convolution", "dynamic_conv")
def convolve(
    b: Importer,
    x: Value,
    kernel: Value,
    dynamic_padding: Value | None = None,
    *,
    dimension_numbers: Mapping[str, Any],
    window_strides: Sequence[int] = (),
    padding: Sequence[Sequence[Dim]] = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision_config: Any = (),
) -> Value:
    x, kernel = _in_result_type(b, x, kernel)
    x = b.transpose(x, _order(dimension_numbers, "input", "batch", "feature", x.rank))
    order = _order(dimension_numbers, "kernel", "output_feature", "input_feature", kernel.rank)
    kernel = b.transpose(kernel, order)
    kernel = b.reverse(kernel, [axis for axis, flag in enumerate(window_reversal, 1) if flag])
    if dynamic_padding:
        amounts = b.dims_of(dynamic_padding)
        padding = list(zip(amounts[::2], amounts[1::2], strict=True))
    require(min(feature_group_count, batch_group_count) > 0, "group counts must be positive")
    if batch_group_count > 1:  # each part of the batch is one group of channels
        parts = b.reshape(x, (batch_group_count, x.shape[0] // batch_group_count, *x.shape[1:]))
        moved = b.move_axis(parts, 0, -2)
        x = b.reshape(moved, (*moved.shape[:-2], batch_group_count * x.shape[-1]))
    groups, ones = feature_group_count * batch_group_count, (1,) * (x.rank - 2)
    steps = [tuple(given) or ones for given in (window_strides, lhs_dilation, rhs_dilation)]
    require(
        all(len(s) == len(ones) and min(s, default=1) > 0 for s in steps), "the window is not valid"
    )
    y = _convolve(b, x, kernel, padding or [(0, 0)] * len(ones), *steps, groups=groups)
    return b.transpose(y, inverse(_order(dimension_numbers, "output", "batch", "feature", y.rank)))


def _convolve(
    b: Builder,
    x: Value,
    kernel: Value,
    pads: Sequence[Sequence[Dim]],
    stride: Sequence[int],
    spacing: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Value:
    """An input with gaps between its cells makes it a transposed convolution."""
    if x.rank == 2:
        return b.squeeze(
            convolution(b, b.expand_dims(x, 1), b.expand_dims(kernel, 1), groups=groups), 1
        )
    if set(spacing) == {1}:
        return convolution(b, x, kernel, stride=stride, dilation=dilation, pads=pads, groups=groups)
    spans = zip(ops.dilated(kernel.shape[1:-1], dilation), pads, strict=True)
    crops = [(span - 1 - before, span - 1 - after) for span, (before, after) in spans]
    flipped = b.reverse(kernel, range(1, x.rank - 1))
    y = transposed_convolution(
        b, x, flipped, stride=spacing, dilation=dilation, crops=crops, groups=groups
    )
    return b.index(y, (slice(None), *(slice(None, None, step) for step in stride)))


@mlir_op("dot_general")
def general_dot(
    b: Importer,
    x: Value,
    y: Value,
    *,
    dot_dimension_numbers: Mapping[str, Any] | None = None,
    precision_config: Any = (),
    precision: Any = (),
    algorithm: Any = None,
) -> Value:
    def axes(role: str) -> tuple[Sequence[int], Sequence[int]]:
        numbers = dot_dimension_numbers or {}
        return numbers.get(f"lhs_{role}_dimensions", ()), numbers.get(f"rhs_{role}_dimensions", ())

    contracting, batch = axes("contracting"), axes("batching")
    for side, operand in enumerate((x, y)):
        expect_axes([*contracting[side], *batch[side]], operand.rank, "the paired dimensions")
    x, y = _in_result_type(b, x, y)
    return dot_general(b, x, y, contracting, batch)


@mlir_op("dot")
def dot(
    b: Importer, x: Value, y: Value, *, precision_config: Any = (), precision: Any = ()
) -> Value:
    return b.matmul(*_in_result_type(b, x, y))


@mlir_op("einsum", "unary_einsum")
def einsum_op(b: Builder, *operands: Value, einsum_config: str = "", config: str = "") -> Value:
    return einsum(b, einsum_config or config, *operands)


@mlir_op("batch_norm_inference")
def batch_norm_inference(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> Value:
    return batch_norm(b, x, mean, variance, scale, offset, epsilon, feature_index)


@mlir_op("batch_norm_training")
def batch_norm_training(
    b: Builder, x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    others = [axis for axis in range(x.rank) if axis != feature_index]
    mean = b.mean(x, others, keep_dims=True)
    mean, variance = b.squeeze(mean, others), b.mean(b.square(x - mean), others)
    return [batch_norm(b, x, mean, variance, scale, offset, epsilon, feature_index), mean, variance]
