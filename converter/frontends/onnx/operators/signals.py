"""Fourier transforms, windows and filter banks. Complex numbers are a last axis of two."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .....schema.errors import require
from .....schema.ops import normalize_axis
from .....schema.tensor_types import F32
from ....ir.builder import Builder
from ....ir.composites import fourier
from ....ir.graph import Value
from ..element_types import dtype_of
from ..registry import onnx_op
from .shapes import integers


def _parts(b: Builder, x: Value) -> list[Value]:
    require(x.shape[-1] in (1, 2), "the last axis must be 1 for real numbers, or 2 for complex")
    return b.unstack(x, -1)


def _spectrum(b: Builder, parts: Sequence[Value], onesided: int) -> Sequence[Value]:
    require(len(parts) == 1 or not onesided, "only a real signal has a one-sided spectrum")
    real, imag = parts[0], parts[1] if parts[1:] else None
    return fourier.rfft(b, real) if onesided else fourier.dft(b, real, imag)


@onnx_op("DFT")
def dft_by_attribute(
    b: Builder,
    x: Value,
    length: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = normalize_axis(axis, x.rank)
    parts = [b.move_axis(part, axis, -1) for part in _parts(b, x)]
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = b.dims_of(length, 1)[0] if length else natural
    if inverse and onesided:
        real, imag = parts
        return b.move_axis(b.expand_dims(fourier.irfft(b, real, imag, size), -1), -2, axis)
    parts = [fourier.fit_length(b, part, size) for part in parts]
    parts = fourier.dft(b, *parts, inverse=True) if inverse else _spectrum(b, parts, onesided)
    return b.move_axis(b.stack(parts, -1), -2, axis)


@onnx_op("DFT", since=20)
def dft(
    b: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """A constant axis."""
    (chosen,) = integers(b, axis, [-2])
    return dft_by_attribute(b, x, length, axis=chosen, inverse=inverse, onesided=onesided)


@onnx_op("STFT")
def stft(
    b: Builder,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    parts = [signal] if signal.rank == 2 else _parts(b, signal)  # PyTorch leaves out the last axis
    size = window.shape[0] if window else b.dims_of(length, 1)[0] if length else signal.shape[1]
    frames = [fourier.frames(b, part, size, b.dims_of(step, 1)[0]) for part in parts]
    return b.stack(_spectrum(b, [frame * (window or 1) for frame in frames], onesided), -1)


def _cosine_window(
    b: Builder, size: Value, terms: Sequence[float], periodic: int, datatype: int
) -> Value:
    (count,) = b.dims_of(size, 0)
    angles = b.iota(count, F32) * (2 * math.pi) / (count if periodic else count - 1)
    waves = (b.cos(angles * order) * factor for order, factor in enumerate(terms[1:], 1))
    return b.cast(sum(waves, b.constant(terms[0])), dtype_of(datatype))


@onnx_op("HannWindow")
def hann_window(b: Builder, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_window(b, size, (0.5, -0.5), periodic, output_datatype)


@onnx_op("BlackmanWindow")
def blackman_window(
    b: Builder, size: Value, *, output_datatype: int = 1, periodic: int = 1
) -> Value:
    return _cosine_window(b, size, (0.42, -0.5, 0.08), periodic, output_datatype)


@onnx_op("HammingWindow")
def exact_hamming_window(
    b: Builder, size: Value, *, output_datatype: int = 1, periodic: int = 1
) -> Value:
    return _cosine_window(b, size, (25 / 46, -21 / 46), periodic, output_datatype)


@onnx_op("HammingWindow", since=29)
def hamming_window(
    b: Builder,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    return _cosine_window(b, size, (alpha, -beta), periodic, output_datatype)


@onnx_op("MelWeightMatrix")
def mel_weight_matrix(
    b: Builder,
    bands: Value,
    dft_length: Value,
    sample_rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    (count,), (length,) = b.dims_of(bands, 0), b.dims_of(dft_length, 0)
    # Equal steps in mels are equal ratios of 700 + hertz.
    ratios = ((highest + 700) / (lowest + 700)) ** (b.iota(count + 2, F32) / (count + 2))
    hertz = lowest * ratios + (ratios - 1) * 700
    edges = b.floor(hertz * (length + 1) / b.cast(sample_rate, F32))
    left, center, right = (b.narrow(edges, 0, start, count) for start in range(3))
    bins = b.expand_dims(b.iota(length // 2 + 1, F32), 1)
    side = b.select(bins < center, center - left, right - center)
    triangles = b.relu(1 - abs(bins - center) / b.maximum(side, 1))
    return b.cast(triangles, dtype_of(output_datatype))
