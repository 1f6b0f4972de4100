"""Keras's layers and op layers. Importing this package fills the tables."""

from . import (  # noqa: F401
    activations,
    array_operations,
    attention,
    basic,
    convolutions,
    math_operations,
    merging,
    network_operations,
    normalization,
    preprocessing,
    recurrent,
    reshaping,
)
