"""Quantized operators, computed exactly as the runtimes' reference kernels compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...schema import ops
from ...schema.errors import Unsupported, require
from ...schema.tensor_types import Array
from . import activations, binary, conversions, image, recurrent, reductions, softmax, weighted  # noqa: F401
from .dialects import Dialect
from .site import Site, quantized


def bind_quantized(site: Site, dialect: Dialect) -> Callable[..., Sequence[Array]]:
    """The function from the operator's stored inputs to its stored results."""
    prepare = quantized.find(type(site.op))
    if prepare is None:
        moves = site.op.scaling == ops.Scaling.SAME
        if not (moves or isinstance(site.op, conversions.SCALE_FREE)):
            raise Unsupported(f"the interpreter has no kernel for it on {site.inputs[0]}")
        prepare = conversions.on_stored_values
    for tensor in filter(None, (*site.inputs, *site.outputs)):
        if tensor.quantization and tensor.quantization.per_tensor:
            require(0 <= tensor.quantization.scale.item() < np.inf, f"{tensor} has no valid scale")
    with np.errstate(all="ignore"):
        function = prepare(site, dialect)

    def run(*arrays: Array | None) -> Sequence[Array]:
        result = function(*arrays)
        return result if isinstance(result, tuple) else (np.asarray(result),)

    return run
