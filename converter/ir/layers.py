"""Builder methods for the layers of a network. Images are [batch, height, width, channels]."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Sized
from typing import Any, Literal, TypeAlias

import numpy as np

from ...schema import ops
from ...schema.dims import Dim, static
from ...schema.errors import require
from .arithmetic import Activation, Arithmetic, checked_activation
from .emitting import Operand
from .graph import Value
from .shaping import as_shape

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["SAME", "VALID"]


def _pair(value: Pair, what: str) -> tuple[int, ...]:
    pair = static(as_shape(value if isinstance(value, Sized) else [value] * 2))
    require(len(pair) == 2, f"{what} must be a number, or a height and a width, not {value}")
    return pair


def _window(stride: Pair, padding: str, activation: str | None) -> dict[str, Any]:
    require(padding in ("SAME", "VALID"), f"padding must be SAME or VALID, not {padding!r}")
    fused = checked_activation(activation)
    return {"stride": _pair(stride, "stride"), "padding": padding, "activation": fused}


def _convolution(op: type[ops.Convolution]):  # noqa: ANN202 (inferred, so that the keywords show)
    def method(
        b: Any,
        x: Value,
        weights: Operand,
        bias: Operand | None = None,
        stride: Pair = 1,
        padding: Padding = "VALID",
        dilation: Pair = 1,
        activation: Activation | None = None,
    ) -> Value:
        window = _window(stride, padding, activation)
        return b.weighted(op(dilation=_pair(dilation, "dilation"), **window), x, weights, bias)

    return method


def _pool(op: type[ops.Pool2D]):  # noqa: ANN202
    def method(
        b: Any,
        x: Value,
        filter: Pair,
        stride: Pair | None = None,
        padding: Padding = "VALID",
        activation: Activation | None = None,
    ) -> Value:
        """The stride is the filter's size unless it is given."""
        window = _window(filter if stride is None else stride, padding, activation)
        return b.emit(op(_pair(filter, "filter"), **window), x)

    return method


def _resize(op: type[ops.Resize]):  # noqa: ANN202
    def method(
        b: Any,
        x: Value,
        size: Sequence[Dim],
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Value:
        return b.emit(op(as_shape(size), bool(align_corners), bool(half_pixel_centers)), x)

    return method


class Layers(Arithmetic):
    conv_2d = _convolution(ops.Conv2D)
    """Weights are [out, height, width, in / groups]."""
    depthwise_conv_2d = _convolution(ops.DepthwiseConv2D)
    """Weights are [1, height, width, in * multiplier]."""
    max_pool_2d = _pool(ops.MaxPool2D)
    average_pool_2d = _pool(ops.AveragePool2D)
    resize_bilinear = _resize(ops.ResizeBilinear)
    resize_nearest_neighbor = _resize(ops.ResizeNearestNeighbor)

    def transpose_conv(
        self,
        x: Value,
        weights: Operand,
        bias: Operand | None = None,
        stride: Pair = 1,
        padding: Padding = "VALID",
        activation: Activation | None = None,
    ) -> Value:
        """Weights are [out, height, width, in]."""
        window, weights = _window(stride, padding, activation), self.value(weights, x.dtype)
        ops.expect_rank(x.type, 4)
        ops.expect_rank(weights.type, 4, "the weights")
        axes = zip(x.shape[1:3], weights.shape[1:3], window["stride"], strict=True)
        sizes = (n * s + (max(span - s, 0) if padding == "VALID" else 0) for n, span, s in axes)
        op = ops.TransposeConv((x.shape[0], *sizes, weights.shape[0]), **window)
        return self.weighted(op, x, weights, bias)

    def fully_connected(
        self,
        x: Value,
        weights: Operand,
        bias: Operand | None = None,
        activation: Activation | None = None,
    ) -> Value:
        """Weights are [out, in]; they apply to the last axis."""
        op = ops.FullyConnected(x.rank != 2, activation=checked_activation(activation))
        ops.FullyConnected(True).infer(x.type, (weights := self.value(weights, x.dtype)).type)
        return self.weighted(op, x, weights, bias)

    def weighted(self, op: ops.Weighted, x: Value, weights: Operand, bias: Operand | None) -> Value:
        """Apply a convolution or dense op. Convolution kernels need a bias, so it may be zeros."""
        weights = self.value(weights, x.dtype)
        if bias is None and isinstance(op, ops.Convolution):
            ops.expect_rank(weights.type, op.weights_rank, "the weights")
            bias = np.zeros(int(weights.shape[op.output_axis]), x.dtype)
        vector = None if bias is None else self.reshape(self.value(bias, x.dtype), [-1])
        return self.emit(op, x, weights, vector)

    def matmul(self, a: Operand, b: Operand) -> Value:
        """As `numpy.matmul`."""
        a, b = self.values(a, b)
        rows = self.expand_dims(a, 0) if a.rank == 1 else a
        columns = self.expand_dims(b, 1) if b.rank == 1 else b
        product = self.emit(ops.BatchMatMul(), rows, columns)
        return self.squeeze(product, [-2] * (a.rank == 1) + [-1] * (b.rank == 1))

    def depth_to_space(self, x: Value, block_size: int) -> Value:
        return self.emit(ops.DepthToSpace(operator.index(block_size)), x)

    def space_to_depth(self, x: Value, block_size: int) -> Value:
        return self.emit(ops.SpaceToDepth(operator.index(block_size)), x)

    def channels_last(self, x: Value) -> Value:
        """[N, C, ...] as [N, ..., C]."""
        return self.move_axis(x, 1, -1)

    def channels_first(self, x: Value) -> Value:
        """[N, ..., C] as [N, C, ...]."""
        return self.move_axis(x, -1, 1)
