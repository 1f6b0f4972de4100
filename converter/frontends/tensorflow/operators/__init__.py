"""TensorFlow's operators. Importing this package fills the table."""

from . import (  # noqa: F401
    control_flow,
    convolutions,
    elementwise,
    gradients,
    images,
    indexing,
    layers,
    lists,
    quantized,
    reductions,
    shapes,
    spectral,
)
from .table import OPERATORS, apply_operator

__all__ = ["OPERATORS", "apply_operator"]
