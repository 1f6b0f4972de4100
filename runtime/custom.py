"""NumericVerify, the custom operator that TensorFlow's quantization debugger inserts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..schema import ops
from ..schema.tensor_types import F32, TensorType

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class NumericVerify(ops.Builtin):
    """A quantized tensor, dequantized, minus the float tensor that it should equal."""

    tolerance: float | None  # in quantization steps; a larger difference ends the run

    @property
    def name(self) -> str:
        return "NumericVerify"

    def infer(self, quantized: TensorType, reference: TensorType) -> TensorType:
        ops.expect_dtype(reference, [F32], "the reference")
        return TensorType(F32, ops.common_shape(quantized.shape, reference.shape, "the inputs"))

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: ops.Types, outputs: ops.Types) -> Self:
        from flatbuffers import flexbuffers

        # Only two keys are read: expanding a damaged map in full could take any time.
        settings = flexbuffers.GetRoot(options["custom_options"]).AsMap
        tolerance = settings["tolerance"].AsFloat
        return cls(tolerance if settings["log_if_failed"].AsBool and tolerance >= 0.1 else None)
