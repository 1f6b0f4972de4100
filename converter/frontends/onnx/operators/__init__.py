"""One importer per operator and version. Importers state meaning; they choose no layout.

An importer's docstring is shown to users, as the operator's limits in docs/operators.md.
"""
# ruff: noqa: F401

from . import (
    activations,
    attention,
    control_flow,
    detection,
    elementwise,
    images,
    indexing,
    layers,
    losses,
    matrices,
    microsoft,
    microsoft_attention,
    microsoft_quantized,
    norms,
    packing,
    pools,
    quantized,
    recurrent,
    reductions,
    refused,
    retired,
    sequences,
    shapes,
    signals,
    text,
)
