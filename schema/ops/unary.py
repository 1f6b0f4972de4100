"""Elementwise functions of one tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from ..tensor_types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, DType, TensorType
from .base import Builtin, Scaling, Types, expect_dtype
from .fields import option


class Unary(Builtin):
    elementwise = True
    dtypes = (F32,)

    def infer(self, x: TensorType) -> TensorType:
        return x


class Clamp(Unary):
    """Limits values to `interval`."""

    interval: ClassVar[tuple[float, float]]
    scaling = Scaling.FREE


class Relu(Clamp):
    code = "RELU"
    interval = (0.0, float("inf"))
    versions = {I8: 2, U8: 2, I16: 3}


class Relu6(Clamp):
    code = "RELU6"
    interval = (0.0, 6.0)
    versions = {I8: 2, I16: 3}


class ReluN1To1(Clamp):
    code = "RELU_N1_TO_1"
    interval = (-1.0, 1.0)


class Relu0To1(Clamp):
    code = "RELU_0_TO_1"
    interval = (0.0, 1.0)


class Logistic(Unary):
    code = "LOGISTIC"
    scaling = Scaling.FREE
    fixed_output = {I8: (1 / 256, -128), U8: (1 / 256, 0), I16: (1 / 32768, 0)}
    versions = {I8: 2, I16: 3}


class Tanh(Unary):
    code = "TANH"
    scaling = Scaling.FREE
    fixed_output = {I8: (1 / 128, 0), U8: (1 / 128, 128), I16: (1 / 32768, 0)}
    versions = {I8: 2, I16: 3}


class HardSwish(Unary):
    code = "HARD_SWISH"
    scaling = Scaling.FREE


class Elu(Unary):
    code = "ELU"
    scaling = Scaling.FREE


@dataclass(frozen=True)
class LeakyRelu(Unary):
    alpha: float = option("alpha")

    code = "LEAKY_RELU"
    table = "LeakyReluOptions"
    scaling = Scaling.FREE
    versions = {I16: 2}


@dataclass(frozen=True)
class Gelu(Unary):
    approximate: bool = option("approximate", default=False)  # the tanh form

    code = "GELU"
    table = "GeluOptions"
    scaling = Scaling.FREE
    versions = {I8: 2, U8: 2, F16: 3}


class Abs(Unary):
    code = "ABS"
    scaling = Scaling.FREE
    dtypes = (F32, I32, I16)
    versions = {I8: 2, U8: 2, I16: 3, I32: 5}

    def version(self, inputs: Types, outputs: Types) -> int:
        plain_int16 = inputs[0].dtype == I16 and not inputs[0].quantization
        return 4 if plain_int16 else super().version(inputs, outputs)


class Neg(Unary):
    code = "NEG"
    dtypes = (F32, I32, I64)


class Sign(Unary):
    code = "SIGN"
    dtypes = (F32, I32)
    versions = {I32: 2}


class Square(Unary):
    code = "SQUARE"


class Sqrt(Unary):
    code = "SQRT"
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 2}


class Rsqrt(Unary):
    code = "RSQRT"
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 3}


class Exp(Unary):
    code = "EXP"
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 2}


class Log(Unary):
    code = "LOG"
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 2}


class Sin(Unary):
    code = "SIN"
    versions = {F16: 2}


class Cos(Unary):
    code = "COS"
    versions = {F16: 2}


class Floor(Unary):
    code = "FLOOR"


class Ceil(Unary):
    code = "CEIL"


class Round(Unary):
    """Ties go to the even neighbour."""

    code = "ROUND"


class LogicalNot(Unary):
    code = "LOGICAL_NOT"
    dtypes = (BOOL,)

    def infer(self, x: TensorType) -> TensorType:
        expect_dtype(x, [BOOL])
        return x


@dataclass(frozen=True)
class Conversion(Builtin):
    """Changes the element type to `dtype`, which the file keeps on the result tensor alone."""

    dtype: DType

    elementwise = True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    @classmethod
    def decode(cls, options: Any, operands: Any, inputs: Types, outputs: Types) -> Any:
        return cls(outputs[0].dtype)


class Cast(Conversion):
    """Floats are truncated toward zero; integers wrap."""

    code = "CAST"
    versions = {U32: 2, I8: 3, U16: 4, F16: 5, F64: 5}

    def version(self, inputs: Types, outputs: Types) -> int:
        sides = (self.versions.get(side[0].dtype, 1) for side in (inputs, outputs))
        return 6 if inputs[0].is_int4 else max(sides)


class Quantize(Conversion):
    """Float to integer, or one scale to another. The scale is the result's."""

    code = "QUANTIZE"
    scaling = Scaling.FREE

    def version(self, inputs: Types, outputs: Types) -> int:
        (y,) = outputs
        return 4 if y.is_int4 else 3 if y.is_per_axis else 2 if y.dtype == I16 else 1


class Dequantize(Conversion):
    code = "DEQUANTIZE"
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 3, F16: 3}

    def version(self, inputs: Types, outputs: Types) -> int:
        (x,) = inputs
        return 6 if x.is_int4 else 5 if x.is_per_axis else super().version(inputs, outputs)
