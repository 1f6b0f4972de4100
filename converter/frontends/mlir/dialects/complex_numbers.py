"""Complex tensors and Fourier transforms, held as two real tensors as TensorFlow's are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .....schema.errors import Unsupported
from .....schema.tensor_types import F32
from ....ir.builder import Builder
from ....ir.graph import Value
from ...tensorflow.operators import apply_operator
from ...tensorflow.operators.spectral import Complex
from ..importer import Importer
from ..registry import Kind, Operator
from .elementwise import convert

_AS_IN_TENSORFLOW = {
    "real": "Real",
    "imag": "Imag",
    "abs": "ComplexAbs",
    "multiply": "Mul",
    "divide": "RealDiv",
    "exponential": "Exp",
}


def _tensorflow(b: Builder, name: str, *inputs: Any) -> Any:
    return apply_operator(b, name, inputs, {})[0]


def _parts(b: Builder, x: Any) -> Complex:
    if isinstance(x, Complex):
        return x
    if x.dtype.kind != "c":
        return Complex(b.cast(x, F32), b.broadcast_to(0.0, x.shape))
    if x.array is not None:
        return Complex(b.constant(x.array.real, F32), b.constant(x.array.imag, F32))
    return Complex(_tensorflow(b, "Real", x), _tensorflow(b, "Imag", x))


def on_complex(
    b: Importer, operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any]
) -> Any:
    """The result of an operation with a complex operand or result."""
    name = b.operation.name.partition(".")[2]
    if operator.kind is Kind.MOVES or name in ("add", "subtract", "negate", "select"):
        is_data = [not isinstance(x, Value) or x.dtype.kind == "c" for x in inputs]
        pairs = [
            _parts(b, x) if data else Complex(x, x) for x, data in zip(inputs, is_data, strict=True)
        ]
        halves = [z.real for z in pairs], [z.imag for z in pairs]
        return Complex(*(operator.importer(b, *half, **attributes) for half in halves))
    if name in _AS_IN_TENSORFLOW:
        return _tensorflow(b, _AS_IN_TENSORFLOW[name], *(_parts(b, x) for x in inputs))
    if name not in _OPERATIONS:
        raise Unsupported(
            "it cannot be computed on complex numbers",
            hint="work on the real and imaginary parts instead",
        )
    return _OPERATIONS[name](b, *inputs, **attributes)


def _fft(b: Builder, x: Any, *, fft_type: str, fft_length: Sequence[int]) -> Any:
    """Only the last axis is real; any before it are transformed as complex ones."""
    length = b.sizes(fft_length[-1:])
    if fft_type == "RFFT":
        x = _tensorflow(b, "RFFT", x, length)
    z = _parts(b, x)
    for axis in range(-len(fft_length), -1 if "R" in fft_type else 0):
        moved = Complex(*(b.move_axis(part, axis, -1) for part in (z.real, z.imag)))
        z = _tensorflow(b, fft_type.replace("R", ""), moved)
        z = Complex(*(b.move_axis(part, -1, axis) for part in (z.real, z.imag)))
    return _tensorflow(b, "IRFFT", z, length) if fft_type == "IRFFT" else z


def _convert(b: Importer, x: Any) -> Any:
    z = _parts(b, x)
    return z if b.declared.is_complex else convert(b, z.real)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "complex": lambda b, real, imag: Complex(real, imag),
    "convert": _convert,
    "fft": _fft,
}
