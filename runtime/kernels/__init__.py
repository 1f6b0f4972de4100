"""What each builtin computes, as plain functions of arrays of any type.

Scales are not their concern: `runtime.integer` adds those.
"""

from . import binary, image, indexing, movement, recurrent, reductions, segments, unary, weighted  # noqa: F401
from .registry import KernelError, evaluate, has_kernel
from .unary import erf

__all__ = ["KernelError", "erf", "evaluate", "has_kernel"]
