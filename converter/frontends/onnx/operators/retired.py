"""Experimental operators that ONNX has dropped, and that models of opset 7 to 9 still hold."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.builder import Builder
from ....ir.composites.norms import scale_and_shift
from ....ir.graph import Value
from ..registry import onnx_op
from .shapes import slice_

onnx_op("DynamicSlice")(slice_)


@onnx_op("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@onnx_op("ImageScaler")
def image_scaler(b: Builder, x: Value, *, bias: Sequence[float] = (), scale: float = 1.0) -> Value:
    return scale_and_shift(b, x * scale, None, b.constant(bias) if bias else None, 1)


@onnx_op("Crop")
def crop(b: Builder, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    left, top, right, bottom = border
    size = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.slice(x, (0, 0, top, left), (*x.shape[:2], *size))
