"""Convolutions. ONNX puts channels on axis 1."""

from __future__ import annotations

from .....schema.dims import Shape, maximum, product, static
from .....schema.errors import require
from .....schema.tensor_types import F32
from ....ir.builder import Builder
from ....ir.composites.activations import swish
from ....ir.composites.convolution import convolution, pad_spatial, transposed_convolution
from ....ir.composites.norms import along_axis
from ....ir.composites.pooling import patches
from ....ir.composites.sampling import Tap, axis_taps, interpolate
from ....ir.graph import Value
from ..registry import onnx_op
from .shapes import integers
from .windows import Ints, window_of


@onnx_op("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """One to three spatial axes."""
    window = window_of(x.shape[2:], weights.shape[2:], strides, dilations, pads, auto_pad)
    x, weights = b.channels_last(x), b.channels_last(weights)
    settings = {"stride": window.strides, "dilation": window.dilations, "pads": window.pads}
    return b.channels_first(convolution(b, x, weights, bias, groups=group, **settings))


@onnx_op("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """One to three spatial axes."""
    sizes, (inputs, outputs, *kernel) = x.shape[2:], weights.shape
    strides, dilations, spans, given = window_of(sizes, kernel, strides, dilations, pads, auto_pad)
    crops = []
    for axis, (before, after) in enumerate(given):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = (
                output_shape[axis - len(sizes)] if output_shape else sizes[axis] * strides[axis]
            )
            total = (sizes[axis] - 1) * strides[axis] + spans[axis] + extra - wanted
            before = (maximum(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = (total if output_shape else maximum(total, 0)) - before
        crops.append((before, after - extra))
    grouped = b.move_axis(b.reshape(weights, (group, inputs // group, outputs, *kernel)), 1, -1)
    weights = b.reshape(grouped, (group * outputs, *kernel, inputs // group))
    settings = {"stride": strides, "dilation": dilations, "crops": crops, "groups": group}
    return b.channels_first(
        transposed_convolution(b, b.channels_last(x), weights, bias, **settings)
    )


@onnx_op("CausalConvWithState")
def causal_conv_with_state(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    require(activation in ("none", "silu", "swish"), f"activation={activation!r} is not defined")
    history = (weights.shape[2] - 1) * dilation
    whole = b.concatenate([past, x], 2) if past else b.pad(x, [(0, 0), (0, 0), (history, 0)])
    state = b.narrow(whole, 2, x.shape[2], history)
    if x.shape[2] == 0:
        return x, state
    y = conv(b, whole, weights, bias, dilations=[dilation], group=int(weights.shape[0]))
    return y if activation == "none" else swish(b, y), state


@onnx_op("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    (batch, channels, *sizes), kernel = x.shape, static(weights.shape[2:])
    window, places = window_of(sizes, kernel, strides, dilations, pads), offsets.shape[2:]
    images, cells, count = batch * offset_group, product(kernel), product(places)
    offsets = b.reshape(offsets, (images, cells, len(sizes), count))
    taps = [[Tap(b.reshape(b.iota(images), (images, 1, 1)), None)]]
    if mask:
        taps = [[taps[0][0]._replace(weight=b.reshape(mask, (images, cells, count)))]]
    for axis, length in enumerate(sizes):
        cell = _coordinate(b, kernel, axis) * window.dilations[axis]
        start = _coordinate(b, places, axis) * window.strides[axis] - window.pads[axis][0]
        taps.append(axis_taps(b, b.expand_dims(cell, 1) + start + offsets[:, :, axis], length))
    x = b.channels_last(b.reshape(x, (images, channels // offset_group, *sizes)))
    sampled = b.reshape(interpolate(b, x, taps), (batch, offset_group, cells, count, x.shape[-1]))
    # Each window's cells now lie side by side, for an ordinary convolution.
    rows = b.reshape(b.transpose(sampled, (0, 3, 2, 1, 4)), (batch, count, cells, channels))
    weights = b.channels_last(b.reshape(weights, (*weights.shape[:2], 1, cells)))
    y = convolution(b, rows, weights, bias, groups=group)
    return b.channels_first(b.reshape(y, (batch, *places, weights.shape[0])))


def _coordinate(b: Builder, shape: Shape, axis: int) -> Value:
    """One coordinate of each cell of a grid, in row-major order."""
    steps = along_axis(b, b.iota(shape[axis], F32), len(shape), axis)
    return b.reshape(b.broadcast_to(steps, shape), [product(shape)])


@onnx_op("Col2Im")
def col_2_im(
    b: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """A constant block shape."""
    sizes, kernel = b.dims_of(image_shape, 0), integers(b, block_shape)
    window = window_of(sizes, kernel, strides, dilations, pads)
    padded = [
        before + size + after for size, (before, after) in zip(sizes, window.pads, strict=True)
    ]
    (batch, rows, blocks), cells, area = x.shape, product(kernel), product(padded)
    planes = batch * (rows // cells)
    positions = b.reshape(b.iota(area), (1, *padded, 1))
    positions = patches(b, positions, kernel, window.strides, window.dilations)
    updates = b.transpose(b.reshape(x, (planes, cells, blocks)))
    image = b.scatter_nd(b.reshape(positions, (blocks, cells, 1)), updates, (area, planes))
    crops = tuple((-before, -after) for before, after in window.pads)
    image = pad_spatial(b, b.reshape(image, (1, *padded, planes)), crops)
    return b.reshape(b.channels_first(image), (batch, rows // cells, *sizes))
