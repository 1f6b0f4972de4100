"""Convolutions and their transposes."""

from __future__ import annotations

from collections.abc import Callable

from .....schema.dims import Dim
from .....schema.ops import dilated
from ....ir.builder import Builder
from ....ir.composites.convolution import (
    convolution,
    explicit_pads,
    transposed_convolution,
)
from ....ir.graph import Value
from .data_format import Ints, Layout
from .shapes import mirror_pad
from .table import result_count, tf_op


def _dense_kernel(b: Builder, kernel: Value, x: Value) -> tuple[Value, int]:
    """[*window, in / groups, out] as the composite takes it, and the number of groups."""
    groups = x.shape[-1] // kernel.shape[-2] if isinstance(x.shape[-1], int) else 1
    return b.move_axis(kernel, -1, 0), int(groups)


def _depthwise_kernel(b: Builder, kernel: Value, x: Value) -> tuple[Value, int]:
    *window, channels, multiplier = kernel.shape
    return b.move_axis(b.reshape(kernel, (*window, 1, channels * multiplier)), -1, 0), int(channels)


def _convolution(arrange: Callable[..., tuple[Value, int]]) -> Callable[..., Value]:
    def importer(
        b: Builder,
        x: Value,
        kernel: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (),
    ) -> Value:
        layout = Layout(b, data_format)
        x = layout.enter(x)
        weights, groups = arrange(b, kernel, x)
        y = convolution(
            b,
            x,
            weights,
            stride=layout.spatial(strides),
            dilation=layout.spatial(dilations),
            pads=layout.pads(padding, explicit_paddings),
            groups=groups,
        )
        return layout.leave(y)

    return importer


tf_op("Conv2D", "Conv3D")(_convolution(_dense_kernel))
tf_op("DepthwiseConv2dNative")(_convolution(_depthwise_kernel))


@tf_op("FusedPadConv2D")
def mirror_padded_convolution(
    b: Builder, x: Value, paddings: Value, kernel: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    x = mirror_pad(b, x, paddings, mode=mode)
    return _convolution(_dense_kernel)(b, x, kernel, strides=strides, padding=padding)


@tf_op("FusedResizeAndPadConv2D")
def resized_convolution(
    b: Builder,
    x: Value,
    size: Value,
    paddings: Value,
    kernel: Value,
    *,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Value:
    x = b.resize_bilinear(x, b.dims_of(size, least=1), resize_align_corners)
    return mirror_padded_convolution(
        b, x, paddings, kernel, mode=mode, strides=strides, padding=padding
    )


def _dense_transposed_kernel(b: Builder, kernel: Value, result_channels: Dim) -> tuple[Value, int]:
    """The forward [*window, in / groups, out] as the composite takes it, and the groups."""
    groups = int(result_channels // kernel.shape[-2]) if isinstance(result_channels, int) else 1
    return b.concatenate(b.split(b.move_axis(kernel, -2, 0), result_count(groups), -1)), groups


def _transposed_convolution(arrange: Callable[..., tuple[Value, int]]) -> Callable[..., Value]:
    def importer(
        b: Builder,
        result_shape: Value,
        kernel: Value,
        x: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (),
    ) -> Value:
        layout = Layout(b, data_format)
        x, shape = layout.enter(x), b.dims_of(result_shape, least=0)
        *window, channels, _ = kernel.shape
        if len(shape) != len(window):  # it may give the spatial sizes alone
            *shape, channels = layout.reordered(shape)[1:]
        weights, groups = arrange(b, kernel, channels)
        stride, dilation = layout.spatial(strides), layout.spatial(dilations) or (1,) * len(window)
        spans = dilated(window, dilation)
        pads = explicit_pads(layout.pads(padding, explicit_paddings), shape, spans, stride)
        axes = zip(x.shape[1:-1], stride, spans, pads, shape, strict=True)
        crops = [(before, (n - 1) * s + k - before - size) for n, s, k, (before, _), size in axes]
        y = transposed_convolution(
            b, x, weights, stride=stride, dilation=dilation, crops=crops, groups=groups
        )
        return layout.leave(y)

    return importer


tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2")(
    _transposed_convolution(_dense_transposed_kernel)
)
tf_op("DepthwiseConv2dNativeBackpropInput")(
    _transposed_convolution(
        lambda b, kernel, _: (b.move_axis(kernel, -2, 0), int(kernel.shape[-2]))
    )
)
