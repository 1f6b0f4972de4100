"""One importer per operator and version. Importers state meaning; they choose no layout.

An importer's docstring is shown to users, as the operator's limits in docs/operators.md.
"""
# ruff: noqa: F401

from . import (
    activations,
    attention,
    detection,
    elementwise,
    images,
    indexing,
    layers,
    losses,
    matrices,
    norms,
    pools,
    reductions,
    refused,
    shapes,
    signals,
    text,
)
