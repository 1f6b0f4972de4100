"""Remembers which integer tensors stand for real numbers.

To ONNX they are plain integers, and any operator may treat them so. Each therefore exists twice:
as those integers, and as a tensor with a scale. Whichever nothing uses is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ....schema import ops
from ....schema.tensor_types import F32, I8, U8, DType, Quantization
from ...ir.graph import Value
from ..calling import call_importer

if TYPE_CHECKING:
    from .importer import Importer

_PICKING = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather",
    "MaxPool", "DepthToSpace", "SpaceToDepth", "Resize",
}  # fmt: skip
_TAKING_SCALES = ("DequantizeLinear", "QLinear", "QGemm")


def constant_scales(scale: Value, zero_point: Value | None, axis: int = 0) -> Quantization | None:
    """The two as a tensor's quantization, if they are known and a file can hold them."""
    scales, zeros = scale.array, zero_point.array if zero_point else np.zeros(1)
    if scales is None or zeros is None or scales.ndim > 1 or zeros.size not in (1, scales.size):
        return None
    usable = scales.size and ((scales >= np.finfo(F32).tiny) & np.isfinite(scales)).all()
    return Quantization.of(scales, zeros, axis) if usable else None


class ScaledTensors:
    def __init__(self, b: Importer) -> None:
        self._b = b
        self._typed: dict[Value, Value] = {}
        self.bits: dict[Value, int] = {}  # of constants whose source type has fewer than eight

    def typed(self, integers: Any) -> Value | None:
        return self._typed.get(integers) if isinstance(integers, Value) else None

    def integers(self, typed: Value) -> Value:
        """The plain integers of a tensor with one scale."""
        b, scales = self._b, typed.quantization
        assert scales
        steps = b.round(b.dequantize(typed) / scales.scale.item()) + scales.zero_point.item()
        self._typed[plain := b.cast(steps, typed.dtype)] = typed
        return plain

    def follow(
        self,
        op_type: str,
        importer: Callable[..., Any],
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        results: Sequence[Any],
    ) -> None:
        """What an operator only picks from a scaled tensor has the same scale."""
        if not self._typed or op_type not in _PICKING or not (typed := self.typed(inputs[0])):
            return
        if op_type == "Resize" and attributes.get("mode", "nearest") != "nearest":
            return
        b = self._b
        reals = call_importer(importer, b, [b.dequantize(typed), *inputs[1:]], attributes)
        for plain, real in zip(results, reals, strict=True):
            if real.dtype == F32 and plain not in self._typed:
                op = ops.Quantize(typed.dtype)
                self._typed[plain] = b.emit(op, real, quantization=typed.quantization)

    def of_input(self, name: str, dtype: DType, nodes: Sequence[Any]) -> Quantization | None:
        """The scale that the first operator to read a model's input gives it."""
        b = self._b
        node = next((n for n in nodes if name in n.input), None) if dtype in (I8, U8) else None
        if node is None or not node.op_type.startswith(_TAKING_SCALES) or node.input[0] != name:
            return None
        settings = [setting for setting in node.input[1:3] if setting]
        if not settings or not all(setting in b.scope.weights for setting in settings):
            return None
        scale, zero_point, *_ = *map(b.tensor, settings), None
        scales = constant_scales(scale, zero_point)
        return scales if scales and scales.per_tensor else None
