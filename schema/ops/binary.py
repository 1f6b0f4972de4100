"""Elementwise functions of several tensors, which broadcast as in NumPy."""

from __future__ import annotations

from typing import Any, ClassVar

from ..dims import broadcast
from ..tensor_types import BOOL, C64, F16, F32, I8, I16, I32, I64, U8, U16, U32, TensorType
from .base import Activated, Builtin, Scaling, Types, common_dtype, expect_dtype


class Binary(Builtin):
    commutative: ClassVar[bool] = False
    elementwise = True
    dtypes = (F32, I32, I64)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(common_dtype(a, b), broadcast(a.shape, b.shape), a.quantization)


def _broadcasts_above_rank_4(inputs: Types) -> bool:
    a, b = inputs
    return a.shape != b.shape and max(a.rank, b.rank) > 4


class Additive(Binary, Activated):
    scaling = Scaling.FREE

    def options(self, inputs: Types) -> dict[str, Any]:
        # The default would demand that int16 scales be powers of two.
        return super().options(inputs) | {"pot_scale_int16": inputs[0].dtype != I16}


class Add(Additive):
    code = "ADD"
    table = "AddOptions"
    commutative = True
    versions = {I8: 2, I16: 3, I64: 4, F16: 6}

    def version(self, inputs: Types, outputs: Types) -> int:
        plain_int16 = inputs[0].dtype == I16 and not inputs[0].quantization
        return 5 if plain_int16 else super().version(inputs, outputs)


class Sub(Additive):
    code = "SUB"
    table = "SubOptions"
    versions = {I8: 2, I64: 4, I16: 5}

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(super().version(inputs, outputs), 3 if _broadcasts_above_rank_4(inputs) else 1)


class Mul(Binary, Activated):
    code = "MUL"
    table = "MulOptions"
    commutative = True
    scaling = Scaling.FREE
    versions = {I8: 2, I16: 4, I64: 5, C64: 6, U32: 7, F16: 8}

    def version(self, inputs: Types, outputs: Types) -> int:
        by_type = super().version(inputs, outputs)
        a, b, y = (tensor.quantization for tensor in (*inputs, *outputs))
        if not (a and b and y):
            return 7 if inputs[0].dtype == I16 else by_type
        return max(by_type, 3 if a.scale[0] * b.scale[0] >= y.scale[0] else 1)


class Div(Binary, Activated):
    """Integers are truncated toward zero."""

    code = "DIV"
    table = "DivOptions"
    dtypes = (F32, I32)

    def version(self, inputs: Types, outputs: Types) -> int:
        return 2 if _broadcasts_above_rank_4(inputs) else 1


class Extremum(Binary):
    commutative = True
    scaling = Scaling.SAME
    dtypes = (F32, I32, I64, I16, I8, U8)
    versions = {I8: 2, I16: 4}

    def version(self, inputs: Types, outputs: Types) -> int:
        return max(super().version(inputs, outputs), 3 if _broadcasts_above_rank_4(inputs) else 1)


class Maximum(Extremum):
    code = "MAXIMUM"


class Minimum(Extremum):
    code = "MINIMUM"


class Pow(Binary):
    code = "POW"
    dtypes = (F32, I32)


class FloorDiv(Binary):
    code = "FLOOR_DIV"
    dtypes = (F32, I32, I16, I8)
    versions = {F32: 2, I8: 3, I16: 3}


class FloorMod(Binary):
    """The remainder has the divisor's sign."""

    code = "FLOOR_MOD"
    dtypes = (F32, I32, I64, I16, I8)
    versions = {I8: 2, I16: 2}


class SquaredDifference(Binary):
    code = "SQUARED_DIFFERENCE"
    commutative = True
    scaling = Scaling.FREE
    dtypes = (F32, I32)
    versions = {I8: 2}


class Prelu(Binary):
    code = "PRELU"
    scaling = Scaling.FREE
    dtypes = (F32,)


class Atan2(Binary):
    """The kernel does not broadcast."""

    code = "ATAN2"
    dtypes = (F32,)


class BitwiseXor(Binary):
    code = "BITWISE_XOR"
    commutative = True
    dtypes = (I8, U8, I16, U16, I32, U32)


class RightShift(Binary):
    code = "RIGHT_SHIFT"
    dtypes = (I8, U8, I16, U16, I32, U32)


class Comparison(Binary):
    scaling = Scaling.FREE
    versions = {I8: 2}

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(BOOL, super().infer(a, b).shape)


class Equal(Comparison):
    code = "EQUAL"
    commutative = True
    dtypes = (F32, I32, I64, BOOL)
    versions = {I8: 2, I16: 5}


class NotEqual(Comparison):
    code = "NOT_EQUAL"
    commutative = True
    dtypes = (F32, I32, I64, BOOL)
    versions = {I8: 2, I16: 4}


class Less(Comparison):
    code = "LESS"
    versions = {I8: 2, I16: 3}


class LessEqual(Comparison):
    code = "LESS_EQUAL"


class Greater(Comparison):
    code = "GREATER"


class GreaterEqual(Comparison):
    code = "GREATER_EQUAL"
    versions = {I8: 2, I16: 3}


class Logical(Binary):
    commutative = True
    dtypes = (BOOL,)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        expect_dtype(a, [BOOL])
        return super().infer(a, b)


class LogicalAnd(Logical):
    code = "LOGICAL_AND"


class LogicalOr(Logical):
    code = "LOGICAL_OR"


class SelectV2(Builtin):
    code = "SELECT_V2"
    elementwise = True
    scaling = Scaling.SAME

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        expect_dtype(condition, [BOOL], "the condition")
        shape = broadcast(condition.shape, a.shape, b.shape)
        return TensorType(common_dtype(a, b), shape, a.quantization)

    def version(self, inputs: Types, outputs: Types) -> int:
        return 2 if outputs[0].dtype == U32 else 1
