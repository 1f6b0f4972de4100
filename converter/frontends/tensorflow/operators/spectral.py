"""Fourier transforms. Few builtins take complex numbers, so they are held as two real tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .....schema import dims, ops
from .....schema.tensor_types import F32, DType
from ....ir.builder import Builder
from ....ir.composites import fourier, special
from ....ir.graph import Value
from . import elementwise, indexing, reductions, shapes  # noqa: F401 (extended below)
from .table import OPERATORS, tf_op

_LINEAR = (
    "Add AddV2 Sub Neg Sum Mean Reshape ExpandDims Squeeze Transpose Slice StridedSlice Pad "
    "ConcatV2 Pack Unpack Split SplitV GatherV2 ReverseV2 Tile"
)


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value
    whole: Value | None = None  # the complex tensor, where there is one


def _is_complex(x: Any) -> bool:
    return isinstance(x, Complex) or (isinstance(x, Value) and x.dtype.kind == "c")


def _parts(b: Builder, x: Any) -> Complex:
    if isinstance(x, Complex):
        return x
    return Complex(b.emit(ops.Real(), x), b.emit(ops.Imag(), x), x)


@tf_op("Complex")
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    shape = dims.broadcast(real.shape, imag.shape)
    return Complex(b.broadcast_to(real, shape), b.broadcast_to(imag, shape))


tf_op("Real")(lambda b, x: _parts(b, x).real)
tf_op("Imag")(lambda b, x: _parts(b, x).imag)
tf_op("Conj")(lambda b, x: Complex(_parts(b, x).real, -_parts(b, x).imag))
tf_op("Angle")(lambda b, x: special.atan2(b, _parts(b, x).imag, _parts(b, x).real))


@tf_op("ComplexAbs")
def magnitude(b: Builder, x: Any) -> Value:
    z = _parts(b, x)
    if z.whole:
        return b.emit(ops.ComplexAbs(), z.whole)
    return b.sqrt(b.square(z.real) + b.square(z.imag))


@tf_op("RFFT")
def rfft(b: Builder, x: Value, lengths: Value) -> Complex:
    (length,) = b.dims_of(lengths, least=1)
    if isinstance(length, int) and length > 1 and length.bit_count() == 1:
        spectrum = b.emit(ops.Rfft2D((1, length)), b.expand_dims(x, -2))
        return _parts(b, b.squeeze(spectrum, -2))
    return Complex(*fourier.rfft(b, fourier.fit_length(b, x, length)))


@tf_op("IRFFT")
def irfft(b: Builder, x: Any, lengths: Value) -> Value:
    z = _parts(b, x)
    return fourier.irfft(b, z.real, z.imag, *b.dims_of(lengths, least=1))


def _dft(inverse: bool) -> Callable[..., Complex]:
    return lambda b, x: Complex(*fourier.dft(b, _parts(b, x).real, _parts(b, x).imag, inverse))


tf_op("FFT")(_dft(inverse=False))
tf_op("IFFT")(_dft(inverse=True))


def _extend(name: str, on_complex: Callable[..., Any]) -> None:
    """Give an operator `on_complex(its importer, builder, *inputs)` for complex inputs or types."""
    real = OPERATORS[name].importer

    @functools.wraps(real)
    def importer(b: Builder, *inputs: Any, **attributes: Any) -> Any:
        wanted = attributes.get("DstT")
        if any(map(_is_complex, inputs)) or (wanted is not None and wanted.kind == "c"):
            return on_complex(real, b, *inputs, **attributes)
        return real(b, *inputs, **attributes)

    OPERATORS[name] = replace(OPERATORS[name], importer=importer)


def _part_by_part(real: Callable[..., Any], b: Builder, *inputs: Any, **attributes: Any) -> Any:
    split = [_parts(b, x) if _is_complex(x) else Complex(x, x) for x in inputs]
    reals = real(b, *(z.real for z in split), **attributes)
    imags = real(b, *(z.imag for z in split), **attributes)
    return Complex(reals, imags) if isinstance(reals, Value) else list(map(Complex, reals, imags))


def _multiply(real: Callable[..., Any], b: Builder, x: Any, y: Any) -> Complex:
    x, y = _parts(b, x), _parts(b, y)
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _divide(real: Callable[..., Any], b: Builder, x: Any, y: Any) -> Complex:
    y = _parts(b, y)
    norm = b.square(y.real) + b.square(y.imag)
    return _multiply(real, b, x, Complex(y.real / norm, -y.imag / norm))


def _exponential(real: Callable[..., Any], b: Builder, x: Any) -> Complex:
    size, angle = b.exp((z := _parts(b, x)).real), z.imag
    return Complex(size * b.cos(angle), size * b.sin(angle))


def _cast(real: Callable[..., Any], b: Builder, x: Any, *, DstT: DType) -> Any:
    if DstT.kind != "c":
        return b.cast(_parts(b, x).real, DstT)
    return x if _is_complex(x) else from_parts(b, b.cast(x, F32), b.constant(0.0))


for _name in _LINEAR.split():
    _extend(_name, _part_by_part)
for _name in ("Shape", "Size", "Rank"):
    _extend(_name, lambda real, b, x, **attributes: real(b, _parts(b, x).real, **attributes))
_extend("Mul", _multiply)
_extend("RealDiv", _divide)
_extend("Exp", _exponential)
_extend("Cast", _cast)
