"""Arithmetic, comparisons, bits and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from .....schema import ops
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import F32, I64
from ....ir.builder import Builder
from ....ir.composites import bits, special
from ....ir.graph import Value
from ..element_types import dtype_of
from ..registry import onnx_op


def plain_operators(**functions: Callable[..., Value]) -> None:
    """Declare operators that have no attributes."""
    for name, function in functions.items():
        onnx_op(name)(_without_keywords(function))


def _without_keywords(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, *inputs: function(b, *inputs)


def _folding(combine: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, *inputs: reduce(lambda x, y: combine(b, x, y), inputs)


plain_operators(
    Abs=Builder.abs, Neg=Builder.neg, Sign=Builder.sign, Sqrt=Builder.sqrt, Erf=Builder.erf,
    Floor=Builder.floor, Ceil=Builder.ceil, Round=Builder.round,
    Exp=Builder.exp, Log=Builder.log, Expm1=special.expm1, Log1p=special.log1p,
    Sin=Builder.sin, Cos=Builder.cos, Tan=special.tan, Sinh=special.sinh, Cosh=special.cosh,
    Asin=special.asin, Acos=special.acos, Atan=special.atan,
    Asinh=special.asinh, Acosh=special.acosh, Atanh=special.atanh,
    Add=Builder.add, Sub=Builder.sub, Mul=Builder.mul, Div=Builder.div,
    Sum=_folding(Builder.add), Max=_folding(Builder.maximum), Min=_folding(Builder.minimum),
    Equal=Builder.equal, Less=Builder.less, LessOrEqual=Builder.less_equal,
    Greater=Builder.greater, GreaterOrEqual=Builder.greater_equal, IsNaN=special.is_nan,
    Not=Builder.logical_not, And=Builder.logical_and, Or=Builder.logical_or, Xor=bits.bitwise_xor,
    BitwiseNot=bits.bitwise_not, BitwiseAnd=bits.bitwise_and,
    BitwiseOr=bits.bitwise_or, BitwiseXor=bits.bitwise_xor, Where=Builder.select,
)  # fmt: skip


@onnx_op("Identity")
def identity(b: Builder, x: Value) -> Value:
    return x


@onnx_op("Dropout")
def dropout(
    b: Builder,
    x: Value,
    share: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Value, Value]:
    """Not in training mode."""
    if training and training.scalar is not False and not (share and share.scalar == 0):
        raise Unsupported(
            "in training mode it drops elements at random",
            hint="call model.eval() before exporting",
        )
    return x, b.broadcast_to(True, x.shape)


@onnx_op("Cast")
def cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return b.cast(x, dtype_of(to))


@onnx_op("CastLike")
def cast_like(
    b: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return b.cast(x, like.dtype)


@onnx_op("BitCast")
def bit_cast(b: Builder, x: Value, *, to: int) -> Value:
    """Of the float types, only float32."""
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize or (dtype.kind == "f" and to != 1):
        raise Unsupported(
            "the bits of floats other than float32 are not kept",
            hint="export the model in float32",
        )
    return b.emit(ops.Bitcast(dtype), x) if F32 in (dtype, x.dtype) else b.cast(x, dtype)


@onnx_op("BitShift")
def bit_shift(b: Builder, x: Value, count: Value, *, direction: str) -> Value:
    require(direction in ("LEFT", "RIGHT"), f"direction={direction!r} is not defined")
    return (bits.shift_left if direction == "LEFT" else bits.shift_right)(b, x, count)


@onnx_op("Reciprocal")
def reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x


@onnx_op("Mean")
def mean(b: Builder, *inputs: Value) -> Value:
    return reduce(b.add, inputs) / len(inputs)


@onnx_op("Mod")
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return special.remainder(b, x, y) if fmod else x % y


@onnx_op("Pow")
def power(b: Builder, x: Value, exponent: Value) -> Value:
    if x.dtype.kind == "f" or exponent.scalar in range(64):
        return x ** b.cast(exponent, x.dtype)
    # The int32 builtin fails on a negative exponent, and float32 loses a large power's last digits.
    result = b.cast(x, I64) ** b.cast(exponent, I64)
    if exponent.dtype.kind == "f":
        rounded = b.cast(b.cast(x, F32) ** exponent, I64)
        result = b.select(b.equal(b.floor(exponent), exponent), result, rounded)
    return b.cast(result, x.dtype)


@onnx_op("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return special.is_inf(b, x)
    if detect_negative or detect_positive:
        return b.equal(x, float("inf" if detect_positive else "-inf"))
    return b.broadcast_to(False, x.shape)


@onnx_op("Clip")
def clip_by_attributes(
    b: Builder, x: Value, *, min: float | None = None, max: float | None = None
) -> Value:
    return b.clip(x, min, max)


@onnx_op("Clip", since=11)
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return b.clip(x, low and b.reshape(low, ()), high and b.reshape(high, ()))
