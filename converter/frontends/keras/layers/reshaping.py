"""Layers that reshape, pad, crop and repeat."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .....schema.dims import Dim, product
from ....ir.graph import Value
from ..registry import keras_layer
from .operands import Ints, Layout, per_axis
from .preprocessing import resized

if TYPE_CHECKING:
    from ..importer import Importer


@keras_layer("Reshape")
def reshape(b: Importer, x: Value, *, target_shape: Sequence[int | None]) -> Value:
    sizes = [-1 if size is None else size for size in target_shape]
    missing = product(x.shape[1:]) // product(size for size in sizes if size != -1)
    return b.reshape(x, (x.shape[0], *(missing if size == -1 else size for size in sizes)))


@keras_layer("Flatten")
def flatten(b: Importer, x: Value, *, data_format: str | None = None) -> Value:
    x = Layout(b, data_format).enter(x) if x.rank > 1 else x
    return b.reshape(x, (x.shape[0], product(x.shape[1:])))


@keras_layer("Permute")
def permute(b: Importer, x: Value, *, dims: Sequence[int]) -> Value:
    return b.transpose(x, (0, *dims))


@keras_layer("RepeatVector")
def repeat_vector(b: Importer, x: Value, *, n: int) -> Value:
    return b.tile(b.expand_dims(x, 1), (1, n, 1))


@keras_layer("ZeroPadding{}")
def zero_padding(b: Importer, x: Value, *, padding: Any, data_format: str | None = None) -> Value:
    layout = Layout(b, data_format)
    return layout.leave(b.pad(layout.enter(x), _margins(padding, x)))


@keras_layer("Cropping{}")
def cropping(b: Importer, x: Value, *, cropping: Any, data_format: str | None = None) -> Value:
    layout = Layout(b, data_format)
    pads = [(-before, -after) for before, after in _margins(cropping, x)]
    return layout.leave(b.pad(layout.enter(x), pads))


def _margins(setting: Any, x: Value) -> list[Sequence[int]]:
    axes = [setting] * (x.rank - 2) if x.rank == 3 or isinstance(setting, int) else setting
    return [(0, 0), *((n, n) if isinstance(n, int) else n for n in axes), (0, 0)]


@keras_layer("UpSampling{}")
def upsampling(
    b: Importer,
    x: Value,
    *,
    size: Ints,
    data_format: str | None = None,
    interpolation: str = "nearest",
) -> Value:
    layout, factors = Layout(b, data_format), per_axis(size, x)
    x = layout.enter(x)
    if x.rank != 4:
        for axis, factor in enumerate(factors, 1):
            x = repeat(b, x, factor, axis)
        return layout.leave(x)
    sizes = x.shape[1] * factors[0], x.shape[2] * factors[1]
    if interpolation == "bilinear" and b.release.is_before_tf_keras:
        return layout.leave(b.resize_bilinear(x, sizes))  # TensorFlow 1 sampled from the corner
    return layout.leave(resized(b, x, sizes, interpolation))


def repeat(b: Importer, x: Value, count: Dim, axis: int) -> Value:
    """Each element `count` times."""
    axis %= x.rank
    rows = b.reshape(x, (product(x.shape[: axis + 1]), product(x.shape[axis + 1 :])))
    return b.reshape(b.tile(rows, (1, count)), x.type.with_dim(axis, x.shape[axis] * count).shape)
