"""The Fourier transform, and the parts of complex numbers."""

from __future__ import annotations

from dataclasses import dataclass

from ..dims import Dim, Shape
from ..errors import require
from ..tensor_types import C64, C128, F32, F64, TensorType
from .base import Builtin, Types, expect_dtype
from .fields import operand
from .unary import Unary


@dataclass(frozen=True)
class Rfft2D(Builtin):
    """Over the last two axes, after they are cropped or padded with zeros to `lengths`."""

    lengths: Shape = operand(1)

    code = "RFFT2D"
    dtypes = (F32,)

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 1 and len(self.lengths) == 2, "the transform is over two axes")
        powers = all(n > 0 and not n & (n - 1) for n in self.lengths if isinstance(n, int))
        require(powers, f"the lengths must be powers of two, not {list(self.lengths)}")
        return TensorType(C64, (*x.shape[:-2], self.lengths[0], self.lengths[1] // 2 + 1))

    def arithmetic(self, inputs: Types, outputs: Types) -> Dim:
        stages = sum(n.bit_length() - 1 for n in self.lengths if isinstance(n, int))
        return 5 * stages * outputs[0].size


class OfComplex(Unary):
    dtypes = (C64, C128)

    def infer(self, x: TensorType) -> TensorType:
        expect_dtype(x, [C64, C128])
        return TensorType(F32 if x.dtype == C64 else F64, x.shape)


class Real(OfComplex):
    code = "REAL"


class Imag(OfComplex):
    code = "IMAG"


class ComplexAbs(OfComplex):
    code = "COMPLEX_ABS"
