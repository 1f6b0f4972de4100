"""What a quantized kernel knows of its operator before it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schema import ops
from ...schema.errors import InvalidModel
from ...schema.tensor_types import Array, TensorType
from ..kernels.registry import Registry, activation_interval
from ..kernels.unary import round_away

# (site, dialect) -> a function of the stored inputs
quantized = Registry()


class Site(NamedTuple):
    op: Any  # an `ops.Builtin`, of the class that the kernel is registered for
    inputs: ops.Types
    outputs: ops.Types
    constants: Sequence[Array | None]  # the data of those inputs that are constant
    options: Mapping[str, Any]
    intermediates: ops.Types

    @property
    def is_quantized(self) -> bool:
        return any(tensor and tensor.quantization for tensor in (*self.inputs, *self.outputs))

    def result(self, interval: tuple[float, float] | None = None) -> Range:
        """The first result's range, narrowed to `interval` or by the fused activation."""
        return Range.of(self.outputs[0], interval or activation_interval(self.op))


class Grid(NamedTuple):
    """The scale and zero point of a tensor that has one of each."""

    scale: np.floating
    zero: int

    @staticmethod
    def of(tensor: TensorType) -> Grid:
        quantization = tensor.quantization
        if not (quantization and quantization.per_tensor and quantization.scale.item() > 0):
            raise InvalidModel(f"{tensor} must have one positive scale")
        zero, limits = int(quantization.zero_point.item()), np.iinfo(tensor.dtype)
        if not limits.min <= zero <= limits.max:
            raise InvalidModel(f"the zero point of {tensor} is outside its type")
        return Grid(quantization.scale.flat[0], zero)

    def centred(self, stored: Array) -> Array:
        """The values in steps from real zero."""
        return np.subtract(stored, self.zero, dtype=np.int64)


class Range(NamedTuple):
    """The stored values that a result may take."""

    dtype: np.dtype[Any]
    zero: int
    low: int
    high: int

    @staticmethod
    def of(tensor: TensorType, interval: tuple[float, float] | None = None) -> Range:
        limits = np.iinfo(tensor.dtype)
        low, high = (-8, 7) if tensor.is_int4 else (limits.min, limits.max)
        scale, zero = Grid.of(tensor) if tensor.quantization else (np.float32(1), 0)
        if interval:
            steps = (np.array(interval, np.float32) / scale).clip(-(2**40), 2**40)
            low, high = (zero + round_away(steps).astype(np.int64)).clip(low, high).tolist()
        return Range(tensor.dtype, zero, low, high)

    def store(self, steps: Array) -> Array:
        """From steps above real zero to stored values."""
        return self.clamp(steps + self.zero)

    def clamp(self, stored: Array) -> Array:
        return stored.clip(self.low, self.high).astype(self.dtype)
