"""Finds an op's kernel, and gives every kernel the same manners."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...schema import ops
from ...schema.errors import Error, Unsupported
from ...schema.tensor_types import Array

F = TypeVar("F", bound=Callable[..., Any])

MAX_TENSOR_BYTES = 1 << 32


class KernelError(Error, RuntimeError):
    """An operator met values that it cannot take, such as an index out of range."""


class Registry(dict[type[ops.Op], Callable[..., Any]]):
    """Functions by op class. A function for a family serves all its members."""

    def __call__(self, *op_types: type[ops.Op]) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(op_types, function))
            return function

        return register

    def find(self, op_type: type[ops.Op]) -> Callable[..., Any] | None:
        return next((self[base] for base in op_type.__mro__ if base in self), None)


# (op, *arrays) -> a result or a tuple of them. A kernel may return views, but not if the op has a
# fused activation, which is applied in place.
kernel = Registry()


def has_kernel(op: ops.Op) -> bool:
    return kernel.find(type(op)) is not None


def evaluate(op: ops.Op, *arrays: Array | None) -> tuple[Array, ...]:
    """The op's results, which may be views of its inputs. The inputs must pass `op.infer`."""
    with np.errstate(all="ignore"):
        return bind(op)(*arrays)


def bind(op: ops.Op) -> Callable[..., tuple[Array, ...]]:
    """`evaluate` for repeated use. The caller silences NumPy's floating-point warnings."""
    function = kernel.find(type(op))
    if function is None:
        raise Unsupported(f"flatlite cannot compute {op.name}")
    interval = activation_interval(op)

    def run(*arrays: Array | None) -> tuple[Array, ...]:
        result = function(op, *arrays)
        if isinstance(result, tuple):
            return tuple(map(_as_array, result))
        result = _as_array(result)
        return (clamp(result, *interval, out=result) if interval else result,)

    return run


def activation_interval(op: ops.Op) -> tuple[float, float] | None:
    """What the op's fused activation clamps to, if it has one."""
    if not isinstance(op, ops.Activated) or op.activation == "NONE":
        return None
    if op.activation not in ops.ACTIVATIONS:
        raise Unsupported(f"the runtimes do not agree on a fused {op.activation}")
    return ops.ACTIVATIONS[op.activation]


def clamp(x: Array, low: float, high: float, out: Array | None = None) -> Array:
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low, high = int(max(low, limits.min)), int(min(high, limits.max))
    return x.clip(x.dtype.type(low), x.dtype.type(high), out=out)


def _as_array(result: Any) -> Array:
    # NumPy turns results of rank 0 into scalars, and those of object arrays into the bare object.
    return np.asarray(result, None if isinstance(result, np.ndarray | np.generic) else object)
