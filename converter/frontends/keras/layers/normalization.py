"""Normalization layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.dims import static
from ....ir.composites import norms
from ....ir.graph import Value
from ....ir.shaping import normalize_axes
from ..registry import Masked, keras_layer, operation
from .operands import Ints, refuse_training, refuse_unless

if TYPE_CHECKING:
    from ..importer import Importer

EPSILON = 1e-7  # keras.config.epsilon()


def along(b: Importer, values: Value, x: Value, axes: Ints) -> Value:
    """One value for each position on these axes of `x`, shaped to broadcast."""
    chosen = normalize_axes(axes, x.rank)
    shape = [size if axis in chosen else 1 for axis, size in enumerate(x.shape)]
    return b.reshape(values, shape[min(chosen, default=x.rank) :])


def _affine(b: Importer, x: Value, axes: Ints, scale: bool, center: bool) -> Value:
    x = x * along(b, b.weight(), x, axes) if scale else x
    return x + along(b, b.weight(), x, axes) if center else x


@keras_layer(
    *("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"),
    ignores="momentum synchronized fused renorm_clipping renorm_momentum virtual_batch_size mask",
    keeps_mask=True,
)
def batch_normalization(
    b: Importer,
    x: Value,
    training: bool = False,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    renorm: bool = False,
) -> Value:
    refuse_training(training and b.layer.trainable)
    gamma, beta = (b.weight() if used else None for used in (scale, center))
    mean, variance, *_ = (b.weight() for _ in range(5 if renorm else 2))
    factor = (gamma or 1) / b.sqrt(variance + epsilon)
    shift = (beta or 0) - mean * factor
    return b.floats(x) * along(b, factor, x, axis) + along(b, shift, x, axis)


@keras_layer("LayerNormalization", keeps_mask=True)
def layer_normalization(
    b: Importer,
    x: Value,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Value:
    refuse_unless(x.dtype.kind == "f", "its input is not of floats")
    if rms_scaling:  # despite its name, this divides by the deviation
        return _affine(b, x * b.rsqrt(variance(b, x, axis, True) + epsilon), axis, True, False)
    return _affine(b, b.normalize(x, axis, epsilon), axis, scale, center)


@operation("Var", "tf.math.reduce_variance")
def variance(b: Importer, x: Value, axis: Ints | None = None, keepdims: bool = False) -> Value:
    x = b.floats(x)
    return b.mean(b.squared_difference(x, b.mean(x, axis, keep_dims=True)), axis, keepdims)


@keras_layer("RMSNormalization")
def rms_normalization(b: Importer, x: Value, *, axis: Ints = -1, epsilon: float = 1e-6) -> Value:
    return norms.rms_norm(b, x, axis, epsilon) * b.weight()


@keras_layer("GroupNormalization", keeps_mask=True)
def group_normalization(
    b: Importer,
    x: Value,
    mask: Value | None = None,
    *,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    refuse_unless(b.is_keras_3 or not mask, "it is given a mask")
    count = int(x.shape[axis]) if groups == -1 else groups
    return _affine(b, norms.group_norm(b, x, count, epsilon, axis), axis, scale, center)


@keras_layer("UnitNormalization", keeps_mask=True)
def unit_normalization(b: Importer, x: Value, *, axis: Ints = -1) -> Value:
    return l2_normalize(b, x, axis, 1e-24 if b.is_keras_3 else 1e-12)


@operation("tf.math.l2_normalize", "tf.nn.l2_normalize", "tf.linalg.l2_normalize")
def l2_normalize(b: Importer, x: Value, axis: Ints | None = None, epsilon: float = 1e-12) -> Value:
    return x * b.rsqrt(b.maximum(b.sum(b.square(x), axis, keep_dims=True), epsilon))


@keras_layer("Normalization")
def standardize(
    b: Importer,
    x: Value,
    mask: Value | None = None,
    *,
    axis: Ints | None = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Masked:
    axes = normalize_axes(() if axis is None else axis, x.rank)
    if mean is None:
        centre, spread, _count = (b.weight() for _ in range(3))
    else:
        sizes = static(x.shape[axis] for axis in axes)
        centre, spread = (
            b.broadcast_to(b.constant(v, np.float32), sizes) for v in (mean, variance)
        )
    centre, spread = (
        along(b, centre, x, axes),
        b.maximum(b.sqrt(along(b, spread, x, axes)), EPSILON),
    )
    y = centre + b.floats(x) * spread if invert else (b.floats(x) - centre) / spread
    return Masked(y, mask if b.is_keras_3 else None)
