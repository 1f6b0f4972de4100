"""The gradients that saliency maps and unpooling use. The others are refused."""

from __future__ import annotations

from .....schema import ops
from ....ir.builder import Builder
from ....ir.composites.pooling import max_pool, max_pool_indices
from ....ir.graph import Value
from .data_format import Ints, Layout
from .table import tf_op


@tf_op("ReluGrad")
def relu_gradient(b: Builder, gradient: Value, x: Value) -> Value:
    return b.select(x > 0, gradient, 0)


@tf_op("Relu6Grad")
def relu6_gradient(b: Builder, gradient: Value, x: Value) -> Value:
    return b.select((x > 0) & (x < 6), gradient, 0)


@tf_op("BiasAddGrad")
def bias_gradient(b: Builder, gradient: Value, *, data_format: str = "NHWC") -> Value:
    return b.sum(gradient, Layout(b, data_format).reordered(range(gradient.rank))[:-1])


@tf_op("MaxPoolGrad")
def max_pool_gradient(
    b: Builder,
    x: Value,
    pooled: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    """Each window's gradient goes to the first cell that holds its maximum."""
    layout = Layout(b, data_format)
    x, gradient = layout.enter(x), layout.enter(gradient)
    window = layout.spatial(ksize), layout.spatial(strides), layout.pads(padding, explicit_paddings)
    # TensorFlow too pools again, and does not look at the values of `pooled`.
    cells = max_pool_indices(b, x, max_pool(b, x, *window), *window)
    batch, height, width, channels = x.shape
    cells = cells + b.expand_dims(b.iota(batch), (1, 2, 3)) * (height * width)
    flat = (b.reshape(y, [y.type.size]) for y in (gradient, cells * channels + b.iota(channels)))
    return layout.leave(b.reshape(b.emit(ops.UnsortedSegmentSum(x.type.size), *flat), x.shape))
