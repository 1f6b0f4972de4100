"""Conversions to and from quantized types. A pass makes integer operators of what lies between."""

from __future__ import annotations

from typing import Any

from .....schema.errors import require
from ....ir.graph import Value
from ..importer import Importer
from ..registry import Kind, mlir_op
from ..tensors import (
    computed_dtype,
    is_accumulator,
    quantization_of,
    quantized_as,
    real_values,
    scaled_to_real,
    scaled_to_steps,
)


def _casts(name: str) -> tuple[str, str]:
    return f"quant.{name}", f"quantfork.{name}"


@mlir_op("uniform_quantize", *_casts("qcast"), kind=Kind.AS_IS)
def quantize(b: Importer, x: Value, *, volatile: bool = False) -> Value:
    scales, real = quantization_of(b.declared), real_values(b, x)
    require(scales and real.dtype.kind == "f", f"{x.type} cannot be quantized as {b.declared}")
    if scales and is_accumulator(b.declared):
        return scaled_to_real(b, scaled_to_steps(b, real, scales), scales)
    return quantized_as(b, real, b.declared)


@mlir_op("uniform_dequantize", *_casts("dcast"), kind=Kind.AS_IS)
def dequantize(b: Importer, x: Value) -> Value:
    return real_values(b, x)


@mlir_op(*_casts("scast"), kind=Kind.AS_IS)
def reinterpret(b: Importer, x: Value) -> Value:
    """The same integers, with or without their scales."""
    source, scales = b.operation.operands[0].type, quantization_of(b.declared)
    if source and (own := quantization_of(source)):
        x = b.cast(scaled_to_steps(b, real_values(b, x), own), computed_dtype(source))
    x = b.cast(x, computed_dtype(b.declared))
    return quantized_as(b, scaled_to_real(b, x, scales), b.declared) if scales else x


@mlir_op(*_casts("stats"), kind=Kind.AS_IS)
def statistics(b: Importer, x: Value, **ranges: Any) -> Value:
    """Recorded ranges change no value."""
    return x
