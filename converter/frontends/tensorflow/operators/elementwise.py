"""Elementwise arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from .....schema import ops
from .....schema.tensor_types import DType
from ....ir.builder import Builder
from ....ir.composites import activations, bits, special
from ....ir.graph import Value
from .table import tf_op

_UNARY = {
    "Ceil": Builder.ceil,
    "Cos": Builder.cos,
    "Elu": Builder.elu,
    "Erf": Builder.erf,
    "Exp": Builder.exp,
    "Floor": Builder.floor,
    "Log": Builder.log,
    "LogicalNot": Builder.logical_not,
    "Neg": Builder.neg,
    "Abs": Builder.abs,
    "Relu": Builder.relu,
    "Relu6": Builder.relu6,
    "Rint": Builder.round,
    "Round": Builder.round,
    "Rsqrt": Builder.rsqrt,
    "Sigmoid": Builder.logistic,
    "Sign": Builder.sign,
    "Sin": Builder.sin,
    "Sqrt": Builder.sqrt,
    "Square": Builder.square,
    "Tanh": Builder.tanh,
    "Acos": special.acos,
    "Acosh": special.acosh,
    "Asin": special.asin,
    "Asinh": special.asinh,
    "Atan": special.atan,
    "Atanh": special.atanh,
    "Cosh": special.cosh,
    "Erfc": Builder.erfc,
    "Expm1": special.expm1,
    "IsFinite": special.is_finite,
    "IsInf": special.is_inf,
    "IsNan": special.is_nan,
    "Log1p": special.log1p,
    "Sinh": special.sinh,
    "Softplus": Builder.softplus,
    "Tan": special.tan,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "Invert": bits.bitwise_not,
}
_BINARY = {
    "Add": Builder.add,
    "AddV2": Builder.add,
    "Sub": Builder.sub,
    "Mul": Builder.mul,
    "Div": Builder.div,
    "RealDiv": Builder.div,
    "FloorMod": Builder.floor_mod,
    "Pow": Builder.pow,
    "Maximum": Builder.maximum,
    "Minimum": Builder.minimum,
    "SquaredDifference": Builder.squared_difference,
    "Less": Builder.less,
    "LessEqual": Builder.less_equal,
    "Greater": Builder.greater,
    "GreaterEqual": Builder.greater_equal,
    "LogicalAnd": Builder.logical_and,
    "LogicalOr": Builder.logical_or,
    "Atan2": special.atan2,
    "Mod": special.remainder,
    "TruncateMod": special.remainder,
    "BitwiseAnd": bits.bitwise_and,
    "BitwiseOr": bits.bitwise_or,
    "BitwiseXor": bits.bitwise_xor,
}
for _name, _function in (_UNARY | _BINARY).items():
    tf_op(_name)(_function)


@tf_op("Equal")
def equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return b.equal(x, y)


@tf_op("NotEqual")
def not_equal(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return b.not_equal(x, y)


@tf_op("AddN", "AccumulateNV2")
def add_n(b: Builder, *terms: Value, shape: object = None) -> Value:
    return reduce(b.add, terms)


@tf_op("Reciprocal", "Inv")
def reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x


@tf_op("DivNoNan")
def divide_or_zero(b: Builder, x: Value, y: Value) -> Value:
    if y.array is not None and y.array.all():
        return x / y
    return b.select(b.equal(y, 0), 0, x / y)


@tf_op("MulNoNan")
def multiply_or_zero(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.equal(y, 0), 0, x * y)


@tf_op("Xdivy")
def zero_or_quotient(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.equal(x, 0), 0, x / y)


@tf_op("Xlogy")
def zero_or_times_log(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.equal(x, 0), 0, x * b.log(y))


@tf_op("Xlog1py")
def zero_or_times_log1p(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.equal(x, 0), 0, x * special.log1p(b, y))


@tf_op("FloorDiv")
def floored_quotient(b: Builder, x: Value, y: Value) -> Value:
    """FLOOR_DIV divides floats in double precision, so that 1 // 0.1 would be 9."""
    return b.floor(x / y) if x.dtype.kind == "f" else x // y


@tf_op("TruncateDiv")
def truncated_quotient(b: Builder, x: Value, y: Value) -> Value:
    return special.truncate(b, x / y) if x.dtype.kind == "f" else x / y


def _shift(move: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, x, count: move(b, x, b.clip(count, 0, 8 * x.dtype.itemsize - 1))


tf_op("LeftShift")(_shift(bits.shift_left))
tf_op("RightShift")(_shift(bits.shift_right))


@tf_op("ClipByValue")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@tf_op("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.2) -> Value:
    return b.leaky_relu(x, alpha)


@tf_op("Cast")
def cast(b: Builder, x: Value, *, DstT: DType) -> Value:
    return b.cast(x, DstT)


@tf_op("Bitcast")
def bitcast(b: Builder, x: Value, *, type: DType) -> Value:
    return b.emit(ops.Bitcast(type), x)


@tf_op("Select")
def select_rows(b: Builder, condition: Value, if_true: Value, if_false: Value) -> Value:
    """A vector condition chooses along the first axis, not the last."""
    condition = b.expand_dims(condition, range(condition.rank, if_true.rank))
    return select(b, condition, if_true, if_false)


@tf_op("SelectV2")
def select(b: Builder, condition: Value, if_true: Value, if_false: Value) -> Value:
    return b.select(condition, if_true, if_false)
