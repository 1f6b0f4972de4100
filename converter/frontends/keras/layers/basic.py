"""Dense layers, embeddings, wrappers, and the layers that do nothing outside training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.errors import InvalidModel
from .....schema.tensor_types import I32, I64
from ....ir.composites.attention import soft_cap
from ....ir.composites.einsum import einsum
from ....ir.graph import Value
from ..architecture import Layer, flatten
from ..registry import Masked, keras_layer
from .activations import activate
from .operands import refuse_training

if TYPE_CHECKING:
    from ..importer import Importer

LORA = "lora_rank lora_alpha"  # a .keras file holds the merged weights


def hands_on_masks(b: Importer) -> bool:
    """Whether recurrent layers and wrappers give their results a mask."""
    return b.version < (3, 16)


@keras_layer("InputLayer", ignores="sparse ragged optional")
def nested_input(
    b: Importer, x: Value | None = None, *, batch_shape: Any = None, mask: Value | None = None
) -> Masked:
    """A nested model adds or drops a last axis of 1, and converts the type, to fit its input."""
    if x is None:
        raise InvalidModel("the model's outputs need it, but it is not among the model's inputs")
    if batch_shape and x.rank == len(batch_shape) + 1 and x.shape[-1] == 1:
        x = b.squeeze(x, -1)
    elif batch_shape and x.rank == len(batch_shape) - 1 and batch_shape[-1] == 1:
        x = b.expand_dims(x, -1)
    policy = b.layer.policy or x.dtype.name
    return Masked(b.floats(x) if "float" in policy else b.cast(x, policy), mask)


@keras_layer("Dense", ignores=LORA, keeps_mask=True)
def dense(
    b: Importer, x: Value, *, units: int, activation: Any = None, use_bias: bool = True
) -> Value:
    kernel = b.transpose(b.weight(x.shape[-1], units))
    y = b.fully_connected(b.floats(x), kernel, b.weight(units) if use_bias else None)
    return activate(b, y, activation)


@keras_layer("EinsumDense", ignores=f"output_shape {LORA}")
def einsum_dense(
    b: Importer, x: Value, *, equation: str, activation: Any = None, bias_axes: str | None = None
) -> Value:
    y = einsum(b, equation, b.floats(x), b.weight())
    return activate(b, y + b.weight() if bias_axes else y, activation)


@keras_layer("Embedding", ignores=f"input_length {LORA}")
def embedding(
    b: Importer, x: Value, *, input_dim: int, output_dim: int, mask_zero: bool = False
) -> Masked:
    return _look_up(b, b.weight(input_dim, output_dim), x, mask_zero)


def _look_up(b: Importer, table: Value, x: Value, mask_zero: bool) -> Masked:
    indices = x if x.dtype in (I32, I64) else b.cast(x, I32)
    if b.is_keras_3:
        indices = b.wrap_indices(indices, table.shape[0])
    return Masked(b.gather(table, indices), b.not_equal(x, 0) if mask_zero else None)


@keras_layer("ReversibleEmbedding", ignores="reverse_dtype")
def reversible_embedding(
    b: Importer,
    x: Value,
    reverse: bool = False,
    *,
    input_dim: int,
    output_dim: int,
    tie_weights: bool = True,
    mask_zero: bool = False,
    logit_soft_cap: float | None = None,
) -> Masked:
    table = b.weight(input_dim, output_dim)
    head = table if tie_weights else b.transpose(b.weight(output_dim, input_dim))
    if reverse:
        return Masked(soft_cap(b, b.fully_connected(x, head), logit_soft_cap or 0))
    return _look_up(b, table, x, mask_zero)


@keras_layer("Masking")
def masking(b: Importer, x: Value, *, mask_value: float = 0.0) -> Masked:
    kept = b.reduce_any(b.not_equal(b.floats(x), mask_value), -1)
    return Masked(b.select(b.expand_dims(kept, -1), x, 0) if mask_value else x, kept)


@keras_layer("Identity")
def identity(b: Importer, x: Any, mask: Any = None) -> list[Masked]:
    masks = flatten(mask) if mask and b.is_keras_3 else [None] * len(flatten(x))
    return list(map(Masked, flatten(x), masks))


keras_layer("ActivityRegularization", ignores="l1 l2", keeps_mask=True)(lambda b, x: x)


@keras_layer(
    *("Dropout", "SpatialDropout{}", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    ignores="noise_shape data_format",
    keeps_mask=True,
)
def noise(
    b: Importer, x: Value, training: bool = False, *, rate: float = 0, stddev: float = 0
) -> Value:
    refuse_training(training and (rate or stddev))
    return x


@keras_layer("TimeDistributed")
def time_distributed(
    b: Importer, x: Any, training: bool = False, mask: Any = None, *, layer: Layer
) -> list[Masked]:
    inputs = flatten(x)
    batch, steps = inputs[0].shape[:2]
    masks = flatten(mask) if mask else [None] * len(inputs)

    def merged(value: Value) -> Value:
        return b.reshape(value, (batch * steps, *value.shape[2:]))

    def parted(value: Value) -> Value:
        return b.reshape(value, (batch, steps, *value.shape[1:]))

    rows = [
        Masked(merged(value), merged(valid) if valid and valid.rank > 2 else None)
        for value, valid in zip(inputs, masks, strict=True)
    ]
    results = b.call(layer, [rows if isinstance(x, list) else rows[0]], {"training": training})
    outer = masks[0]
    if b.is_keras_3:
        return [Masked(parted(y.value), outer if hands_on_masks(b) else None) for y in results]
    outer = outer and b.reduce_any(outer, range(2, outer.rank))
    return [Masked(parted(y.value), parted(y.mask) if y.mask else outer) for y in results]


@keras_layer("SpectralNormalization", ignores="power_iterations")
def spectral_normalization(b: Importer, x: Value, training: bool = False, *, layer: Layer) -> Value:
    """Training leaves the kernel normalized."""
    refuse_training(training)
    return b.call(layer, [Masked(x)], {})[0].value


# The helper layers of keras.applications


@keras_layer("LayerScale", ignores="init_values")
def layer_scale(b: Importer, x: Value, *, projection_dim: int) -> Value:
    return x * b.weight(projection_dim)


@keras_layer("StochasticDepth")
def stochastic_depth(
    b: Importer, x: Value, training: bool = False, *, drop_path_rate: float
) -> Value:
    refuse_training(training and drop_path_rate)
    return x


@keras_layer("CustomScaleLayer")
def scaled_residual(b: Importer, inputs: list[Value], *, scale: float) -> Value:
    x, residual = inputs
    return x + residual * np.float32(scale)
