"""The importers, by family. Importing this package fills the registry, but for `tf` and `tfl`."""

from . import (  # noqa: F401
    arith,
    control_flow,
    elementwise,
    indexing,
    layers,
    quantized,
    reductions,
    shapes,
    windows,
)
