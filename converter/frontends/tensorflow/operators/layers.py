"""Convolutions, pools and batch normalization, in either data format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .....schema import ops
from .....schema.dims import product, static
from .....schema.errors import Unsupported, require
from .....schema.ops import dilated
from .....schema.tensor_types import I64, DType
from ....ir.builder import Builder
from ....ir.composites import norms
from ....ir.composites.convolution import (
    PadsOrMode,
    convolution,
    explicit_pads,
    pad_spatial,
    transposed_convolution,
)
from ....ir.composites.pooling import average_pool, lowest, max_pool, max_pool_indices, patches
from ....ir.graph import Value
from .shapes import mirror_pad, pairs
from .table import known_ints, tf_op

Ints = Sequence[int]


@dataclass(frozen=True)
class Layout:
    """Moves tensors and per-axis attributes between a `data_format` and channels-last."""

    b: Builder
    data_format: str

    def __post_init__(self) -> None:
        if self.data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Unsupported(
                f"data_format={self.data_format!r} is not converted", hint="export with NHWC"
            )

    @property
    def is_channels_first(self) -> bool:
        return self.data_format[1] == "C"

    def enter(self, x: Value) -> Value:
        return self.b.channels_last(x) if self.is_channels_first else x

    def leave(self, x: Value) -> Value:
        return self.b.channels_first(x) if self.is_channels_first else x

    @property
    def channel_axis(self) -> int:
        return 1 if self.is_channels_first else -1

    def reordered(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        return (entries[0], *entries[2:], entries[1]) if self.is_channels_first else tuple(entries)

    def spatial(self, entries: Sequence[Any], neutral: Any = 1) -> tuple[Any, ...]:
        batch, *spatial, channels = self.reordered(entries) if entries else (neutral, neutral)
        require(batch == channels == neutral, f"{list(entries)} reaches beyond the spatial axes")
        return tuple(spatial)

    def pads(self, padding: str, explicit: Ints = ()) -> PadsOrMode:
        if padding in ("SAME", "VALID"):
            return padding
        require(padding == "EXPLICIT", f"padding {padding!r} is not SAME, VALID or EXPLICIT")
        return self.spatial(pairs(explicit), (0, 0))


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return norms.scale_and_shift(b, x, None, bias, Layout(b, data_format).channel_axis)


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


@tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def convolution_transposed(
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
    *window, result_channels, channels = kernel.shape
    if len(shape) != len(window):
        *shape, result_channels = layout.reordered(shape)[1:]
    if channels != x.shape[-1] and isinstance(x.shape[-1], int):  # depthwise: `channels` per group
        groups, weights = int(result_channels), b.move_axis(kernel, -2, 0)
    else:
        groups = int(result_channels // kernel.shape[-2]) if isinstance(result_channels, int) else 1
        weights = b.concatenate(b.split(b.move_axis(kernel, -2, 0), groups, -1))
    stride, dilation = layout.spatial(strides), layout.spatial(dilations) or (1,) * len(window)
    spans = dilated(window, dilation)
    pads = explicit_pads(layout.pads(padding, explicit_paddings), shape, spans, stride)
    axes = zip(x.shape[1:-1], stride, spans, pads, shape, strict=True)
    crops = [(before, (n - 1) * s + k - before - size) for n, s, k, (before, _), size in axes]
    return layout.leave(
        transposed_convolution(
            b, x, weights, stride=stride, dilation=dilation, crops=crops, groups=groups
        )
    )


@tf_op("MaxPool", "MaxPool3D")
def pool_maximum(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    layout = Layout(b, data_format)
    x, pads = layout.enter(x), layout.pads(padding, explicit_paddings)
    window, stride = layout.reordered(ksize), layout.reordered(strides)
    if window[-1] > 1 and set(window[:-1] + stride[:-1]) == {1} and window == stride:
        return layout.leave(b.reduce_max(b.reshape(x, _grouped_channels(x, window[-1])), -1))
    return layout.leave(max_pool(b, x, layout.spatial(ksize), layout.spatial(strides), pads))


def _grouped_channels(x: Value, size: int) -> tuple[Any, ...]:
    return *x.shape[:-1], x.shape[-1] // size, size


@tf_op("MaxPoolV2")
def pool_maximum_by_inputs(
    b: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, stride = known_ints(ksize, "the window"), known_ints(strides, "the strides")
    return pool_maximum(
        b, x, ksize=window, strides=stride, padding=padding, data_format=data_format
    )


@tf_op("MaxPoolWithArgmax", outputs="output argmax")
def pool_maximum_with_positions(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = I64,
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    layout = Layout(b, "NHWC")
    settings = layout.spatial(ksize), layout.spatial(strides), layout.pads(padding)
    pooled, channels = max_pool(b, x, *settings), x.shape[-1]
    positions = max_pool_indices(b, x, pooled, *settings) * channels + b.iota(channels)
    if include_batch_in_index:
        positions = positions + b.expand_dims(b.iota(x.shape[0]), (1, 2, 3)) * product(x.shape[1:])
    return pooled, b.cast(positions, Targmax)


@tf_op("AvgPool", "AvgPool3D")
def pool_average(
    b: Builder, x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Value:
    layout = Layout(b, data_format)
    window, stride = layout.spatial(ksize), layout.spatial(strides)
    return layout.leave(average_pool(b, layout.enter(x), window, stride, layout.pads(padding)))


@tf_op("ExtractImagePatches")
def image_patches(
    b: Builder, x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str
) -> Value:
    layout = Layout(b, "NHWC")
    window, stride, dilation = map(layout.spatial, (ksizes, strides, rates))
    pads = explicit_pads(layout.pads(padding), x.shape[1:-1], dilated(window, dilation), stride)
    cells = patches(b, pad_spatial(b, x, pads), window, stride, dilation)
    return b.reshape(cells, (*cells.shape[:3], product(cells.shape[3:])))


@tf_op("Dilation2D")
def morphological_dilation(
    b: Builder, x: Value, kernel: Value, *, strides: Ints, rates: Ints, padding: str
) -> Value:
    layout, window = Layout(b, "NHWC"), static(kernel.shape[:2])
    stride, dilation = layout.spatial(strides), layout.spatial(rates)
    pads = explicit_pads(layout.pads(padding), x.shape[1:-1], dilated(window, dilation), stride)
    cells = patches(b, pad_spatial(b, x, pads, lowest(x.dtype)), window, stride, dilation)
    return b.reduce_max(cells + b.reshape(kernel, cells.shape[-2:]), -2)


@tf_op("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(b, data_format)
    return layout.leave(b.depth_to_space(layout.enter(x), block_size))


@tf_op("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(b, data_format)
    return layout.leave(b.space_to_depth(layout.enter(x), block_size))


@tf_op(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    outputs="y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    layout, dtype = Layout(b, data_format), x.dtype
    x = b.cast(x, scale.dtype)
    if not is_training:
        y = norms.batch_norm(b, x, mean, variance, scale, offset, epsilon, layout.channel_axis)
        return [b.cast(y, dtype), mean, variance]
    # Keras 2 writes layer normalization this way too.
    axes = layout.reordered(range(x.rank))[:-1]
    y = norms.scale_and_shift(b, b.normalize(x, axes, epsilon), scale, offset, layout.channel_axis)
    count = b.value(product(x.shape[axis] for axis in axes), x.dtype)
    squares = b.sum(b.squared_difference(x, b.mean(x, axes, keep_dims=True)), axes)
    statistics = [b.mean(x, axes), squares / b.maximum(count - 1, 1)]
    if exponential_avg_factor != 1:
        moving = zip((mean, variance), statistics, strict=True)
        statistics = [old + (new - old) * exponential_avg_factor for old, new in moving]
    return [b.cast(y, dtype), *statistics]


@tf_op("BatchNormWithGlobalNormalization")
def batch_norm_before_2016(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else b.constant(1, x.dtype)
    statistics = scale, offset, mean, variance
    return batch_norm(b, x, *statistics, epsilon=variance_epsilon, is_training=False)[0]


@tf_op("LRN")
def local_response_norm(
    b: Builder,
    x: Value,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    return b.emit(ops.LocalResponseNormalization(depth_radius, bias, alpha, beta), x)
