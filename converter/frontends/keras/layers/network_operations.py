"""Op layers for convolution, normalization and images, and the raw nodes of TensorFlow 2.0-2.3."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.composites import norms
from ....ir.graph import Value
from ..architecture import flatten
from ..registry import keras_layer, operation
from .convolutions import as_grouped, convolve
from .normalization import EPSILON, along, l2_normalize
from .operands import Ints, Layout, dtype_named, refuse_unless, sizes_in, tensor, tf_operator
from .preprocessing import resized

if TYPE_CHECKING:
    from ..importer import Importer


@operation("Conv", "DepthwiseConv")
def convolution(
    b: Importer,
    x: Value,
    kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
) -> Value:
    layout, kernel = Layout(b, data_format), b.floats(tensor(b, kernel))
    kernel = as_grouped(b, kernel) if b.kind == "DepthwiseConv" else kernel
    return layout.leave(convolve(b, layout.enter(x), kernel, None, strides, padding, dilation_rate))


@operation("Normalize")
def normalize(
    b: Importer, x: Value, axis: Ints = -1, order: int = 2, epsilon: float | None = None
) -> Value:
    floor = epsilon or EPSILON
    if order == 2:
        return l2_normalize(b, x, axis, floor**2)
    return x / b.maximum(b.sum(b.abs(x) ** order, axis, keep_dims=True) ** (1 / order), floor)


@operation("RMSNorm")
def rms_norm(
    b: Importer, x: Value, scale: Any = None, axis: Ints = -1, epsilon: float | None = None
) -> Value:
    y = norms.rms_norm(b, x, axis, EPSILON if epsilon is None else epsilon)
    return y if scale is None else y * b.floats(tensor(b, scale))


@operation("LayerNorm")
def layer_norm(
    b: Importer,
    x: Value,
    gamma: Any = None,
    beta: Any = None,
    axis: Ints = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Value:
    refuse_unless(not rms_scaling, "rms_scaling is not supported in this operation")
    y = b.normalize(x, axis, EPSILON if epsilon is None else epsilon)
    y = y if gamma is None else y * along(b, b.floats(tensor(b, gamma)), x, axis)
    return y if beta is None else y + along(b, b.floats(tensor(b, beta)), x, axis)


@operation("DepthToSpace", "tf.nn.depth_to_space", "tf.compat.v1.depth_to_space")
@operation("SpaceToDepth", "tf.nn.space_to_depth", "tf.compat.v1.space_to_depth")
def move_blocks(b: Importer, x: Value, block_size: int, data_format: str | None = None) -> Value:
    layout = Layout(b, data_format)
    refuse_unless(not (layout.is_first and b.is_keras_3), "channels_first is not supported here")
    move = b.depth_to_space if b.kind.lower().endswith("space") else b.space_to_depth
    return layout.leave(move(layout.enter(x), block_size))


@operation("tf.image.resize")
def resize(
    b: Importer,
    x: Value,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    refuse_unless(not preserve_aspect_ratio, "preserve_aspect_ratio is not supported")
    return resized(b, x, sizes_in(b, size), method, antialias)


@operation("tf.compat.v1.image.resize_bilinear", "tf.compat.v1.image.resize_nearest_neighbor")
def resize_as_version_1(b: Importer, x: Value, size: Any, **flags: bool) -> list[Value]:
    name = "ResizeBilinear" if b.kind.endswith("bilinear") else "ResizeNearestNeighbor"
    return tf_operator(b, name, x, size, **flags)


@operation("tf.image.extract_patches")
def image_patches(
    b: Importer, x: Value, sizes: Ints, strides: Ints, rates: Ints, padding: str
) -> list[Value]:
    window = {"ksizes": sizes, "strides": strides, "rates": rates}
    return tf_operator(b, "ExtractImagePatches", x, padding=padding, **window)


@operation("tf.nn.bias_add")
def bias_add(b: Importer, x: Value, bias: Any, data_format: str | None = None) -> Value:
    layout = Layout(b, data_format)
    return layout.leave(layout.enter(x) + tensor(b, bias, x.dtype))


@keras_layer("TensorFlowOpLayer")
def graph_node(
    b: Importer, x: Any, *, node_def: dict[str, Any], constants: dict[str, Any] | None = None
) -> list[Value]:
    """A NodeDef as JSON. Constant inputs are kept apart, by position, and without their types."""
    attributes = {key: _attribute(value) for key, value in node_def.get("attr", {}).items()}
    data_type, inputs = attributes.get("T"), flatten(x)
    for position, constant in sorted((int(at), value) for at, value in (constants or {}).items()):
        value = tensor(b, constant)
        is_same_kind = isinstance(data_type, np.dtype) and data_type.kind == value.dtype.kind
        inputs.insert(position, tensor(b, constant, data_type) if is_same_kind else value)
    if attributes.pop("Truncate", False):
        refuse_unless(False, "a truncating cast is not supported")
    return tf_operator(b, node_def["op"], *inputs, **attributes)


def _attribute(saved: dict[str, Any]) -> Any:
    match saved:
        case {"i": number}:
            return int(number)
        case {"f": number}:
            return float(number)
        case {"b": flag}:
            return flag
        case {"s": text}:
            return base64.b64decode(text).decode()
        case {"type": name}:
            return dtype_named(
                {"DT_HALF": "float", "DT_DOUBLE": "float"}.get(name, name[3:].lower())
            )
        case {"list": listed}:
            return tuple(_attribute({kind: item}) for kind in listed for item in listed[kind])
    return saved
