"""Convolutions and pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .....schema.dims import ceil_divide, product, static
from .....schema.errors import require
from .....schema.ops import dilated, same_pads
from ....ir.composites import pooling
from ....ir.composites.convolution import PadsOrMode, convolution, transposed_convolution
from ....ir.graph import Value
from ..registry import keras_layer, operation
from .activations import activate
from .basic import LORA
from .operands import Ints, Layout, per_axis, refuse_unless

if TYPE_CHECKING:
    from ..importer import Importer


def _mode(padding: str) -> PadsOrMode:
    require(padding.lower() in ("same", "valid"), f"{padding!r:.60} is not a kind of padding")
    return "SAME" if padding.lower() == "same" else "VALID"


def convolve(
    b: Importer,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
) -> Value:
    """`x` is channels-last, and the kernel [*window, in / groups, out]."""
    stride, dilation = per_axis(strides, x), per_axis(dilation_rate, x)
    spans = dilated(kernel.shape[:-2], dilation)
    pads = [(span - 1, 0) for span in spans] if padding == "causal" else _mode(padding)
    groups, weights = int(x.shape[-1] // kernel.shape[-2]), b.move_axis(kernel, -1, 0)
    return convolution(
        b, b.floats(x), weights, bias, stride=stride, dilation=dilation, pads=pads, groups=groups
    )


def as_grouped(b: Importer, kernel: Value) -> Value:
    """A depthwise kernel [*window, in, multiplier], as that of one group per channel."""
    return b.reshape(kernel, (*kernel.shape[:-2], 1, product(kernel.shape[-2:])))


@keras_layer("Conv{}", "Convolution{}", ignores=LORA)
def convolution_layer(
    b: Importer,
    x: Value,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    groups: int = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    layout = Layout(b, data_format)
    x = layout.enter(x)
    kernel = b.weight(*per_axis(kernel_size, x), x.shape[-1] // groups, filters)
    bias = b.weight(filters) if use_bias else None
    y = convolve(b, x, kernel, bias, strides, padding, dilation_rate)
    return activate(b, layout.leave(y), activation)


# Keras 2 saves `groups` for these layers, and computes as if it were 1.
@keras_layer("DepthwiseConv{}", "SeparableConv{}", ignores="groups")
def depthwise_layer(
    b: Importer,
    x: Value,
    *,
    kernel_size: Ints,
    filters: int | None = None,
    depth_multiplier: int = 1,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    layout = Layout(b, data_format)
    x = layout.enter(x)
    kernel = as_grouped(b, b.weight(*per_axis(kernel_size, x), x.shape[-1], depth_multiplier))
    if b.kind.startswith("Separable"):
        x = convolve(b, x, kernel, None, strides, padding, dilation_rate)
        kernel = b.weight(*per_axis(1, x), x.shape[-1], filters)
        strides, padding, dilation_rate = 1, "valid", 1
    bias = b.weight(kernel.shape[-1]) if use_bias else None
    y = convolve(b, x, kernel, bias, strides, padding, dilation_rate)
    return activate(b, layout.leave(y), activation)


@keras_layer("Conv{}Transpose", ignores="groups")
def transposed_layer(
    b: Importer,
    x: Value,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    layout = Layout(b, data_format)
    x, window = b.floats(layout.enter(x)), per_axis(kernel_size, x)
    weights = b.move_axis(b.weight(*window, filters, x.shape[-1]), -2, 0)
    bias = b.weight(filters) if use_bias else None
    stride, dilation = per_axis(strides, x), per_axis(dilation_rate, x)
    spans, is_same = dilated(window, dilation), _mode(padding) == "SAME"

    axes = list(zip(x.shape[1:-1], spans, stride, strict=True))
    full = [(n - 1) * step + span for n, span, step in axes]
    if output_padding is None:
        sizes = [n * step + (0 if is_same else max(span - step, 0)) for n, span, step in axes]
    else:
        extras = zip(full, spans, per_axis(output_padding, x), strict=True)
        sizes = [n - span // 2 * 2 * is_same + extra for n, span, extra in extras]
    starts = [before * is_same for before, _ in same_pads(sizes, spans, stride)]
    crops = [(at, n - at - size) for n, at, size in zip(full, starts, sizes, strict=True)]
    y = transposed_convolution(b, x, weights, bias, stride=stride, dilation=dilation, crops=crops)
    return activate(b, layout.leave(y), activation)


@keras_layer("LocallyConnected{}")
def locally_connected(
    b: Importer,
    x: Value,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    activation: Any = None,
    use_bias: bool = True,
    implementation: int = 1,
) -> Value:
    is_plain = implementation == 1 and padding == "valid" and not Layout(b, data_format).is_first
    refuse_unless(is_plain, "only implementation=1 with channels_last is supported")
    window, stride = per_axis(kernel_size, x), per_axis(strides, x)
    axes = list(zip(static(x.shape[1:-1]), window, stride, strict=True))
    cells, counts = [x], [(n - size) // step + 1 for n, size, step in axes]
    kernel = b.weight(product(counts), product(window) * x.shape[-1], filters)
    for axis, (n, size, step) in enumerate(axes, 1):
        taps = [(slice(None),) * axis + (slice(i, n - size + 1 + i, step),) for i in range(size)]
        cells = [cell[tap] for cell in cells for tap in taps]
    rows = b.reshape(b.concatenate(cells, -1), (x.shape[0], *kernel.shape[:2]))
    y = b.reshape(b.move_axis(b.move_axis(rows, 0, 1) @ kernel, 0, 1), (-1, *counts, filters))
    return activate(b, y + b.weight(*counts, filters) if use_bias else y, activation)


def _pooling(pool: Callable[..., Value]) -> Callable[..., Value]:
    def importer(
        b: Importer,
        x: Value,
        pool_size: Ints,
        strides: Ints | None = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Value:
        layout, window = Layout(b, data_format), per_axis(pool_size, x)
        stride = per_axis(strides or window, x)
        return layout.leave(pool(b, layout.enter(x), window, stride, _mode(padding)))

    return importer


operation("MaxPool")(keras_layer("MaxPooling{}")(_pooling(pooling.max_pool)))
operation("AveragePool")(keras_layer("AveragePooling{}")(_pooling(pooling.average_pool)))


@keras_layer("GlobalMaxPooling{}")
def global_maximum(
    b: Importer, x: Value, *, data_format: str | None = None, keepdims: bool = False
) -> Value:
    return b.reduce_max(x, _spatial_axes(b, x, data_format), keepdims)


@keras_layer("GlobalAveragePooling{}")
def global_average(
    b: Importer,
    x: Value,
    mask: Value | None = None,
    *,
    data_format: str | None = None,
    keepdims: bool = False,
) -> Value:
    axes = _spatial_axes(b, x, data_format)
    if mask is None or x.rank != 3:
        refuse_unless(b.is_keras_3 or x.dtype.kind == "f", "Keras 2 averages integers as integers")
        return b.mean(b.floats(x), axes, keepdims)
    shares = b.expand_dims(b.floats(mask), 3 - axes[0])
    return b.sum(x * shares, axes, keepdims) / b.sum(shares, axes, keepdims)


def _spatial_axes(b: Importer, x: Value, data_format: str | None) -> range:
    return range(2, x.rank) if Layout(b, data_format).is_first else range(1, x.rank - 1)


@keras_layer("AdaptiveAveragePooling{}", "AdaptiveMaxPooling{}")
@operation("AdaptiveAveragePool", "AdaptiveMaxPool")
def adaptive_pooling(
    b: Importer, x: Value, *, output_size: Ints, data_format: str | None = None
) -> Value:
    is_max = "Max" in b.kind
    layout, sizes = Layout(b, data_format), per_axis(output_size, x)
    x = layout.enter(x)
    lengths = static(x.shape[1:-1])
    require(all(0 < n <= 2 * m for n, m in zip(sizes, lengths, strict=True)), "bad output size")
    if all(length % size == 0 for length, size in zip(lengths, sizes, strict=True)):
        window = [length // size for length, size in zip(lengths, sizes, strict=True)]
        pool = pooling.max_pool if is_max else pooling.average_pool
        return layout.leave(pool(b, x, window, window))
    reduce = b.reduce_max if is_max else b.mean
    for axis, (length, size) in enumerate(zip(lengths, sizes, strict=True), 1):
        bins = [(i * length // size, ceil_divide((i + 1) * length, size)) for i in range(size)]
        parts = [reduce(b.narrow(x, axis, at, end - at), axis, True) for at, end in bins]
        x = b.concatenate(parts, axis)
    return layout.leave(x)
