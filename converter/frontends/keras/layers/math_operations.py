"""Op layers for arithmetic: keras.ops classes, and the TensorFlow functions of TFOpLambda."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.tensor_types import BOOL, I32, I64
from ....ir.builder import Builder
from ....ir.composites import sorting, special
from ....ir.composites.cumulative import accumulate
from ....ir.composites.einsum import dot_general, einsum
from ....ir.graph import Value
from ..registry import operation
from .normalization import variance
from .operands import dtype_named, promoted, refuse_unless, tensor, tf_operator

if TYPE_CHECKING:
    from ..importer import Importer


def _names(text: str) -> list[str]:
    """Keras's classes are capitalized; the rest are in tf.math, unless their path is given."""
    return [
        name if name[0].isupper() or "." in name else f"tf.math.{name}" for name in text.split()
    ]


def _elementwise(operator: str | Callable[..., Value], kind: str) -> Callable[..., Value]:
    """A TensorFlow operator or a function, whose operands are made of `kind`, or else alike."""

    def importer(b: Importer, x: Any, y: Any = None) -> Value:
        operands = promoted(b, *([x] if y is None else [x, y]))
        if kind != "alike":
            operands = [b.cast(operand, dtype_named(kind)) for operand in operands]
        if isinstance(operator, str):
            return tf_operator(b, operator, *operands)[0]
        return operator(b, *operands)

    return importer


_ELEMENTWISE: dict[str, dict[str, str | Callable[..., Value]]] = {
    "alike": {
        "Add add tf.__operators__.add": Builder.add,
        "Subtract subtract": Builder.sub,
        "Multiply multiply": Builder.mul,
        "Power pow": Builder.pow,
        "Maximum maximum": Builder.maximum,
        "Minimum minimum": Builder.minimum,
        "FloorDivide floordiv tf.compat.v1.floor_div": Builder.floor_div,
        "Mod floormod": Builder.floor_mod,
        "Fmod": special.remainder,
        "squared_difference": Builder.squared_difference,
        "Equal equal": Builder.equal,
        "NotEqual not_equal": Builder.not_equal,
        "Less less": Builder.less,
        "LessEqual less_equal": Builder.less_equal,
        "Greater greater": Builder.greater,
        "GreaterEqual greater_equal": Builder.greater_equal,
        "Abs Absolute abs": Builder.abs,
        "Negative negative": Builder.neg,
        "Sign sign": Builder.sign,
        "Square square": Builder.square,
        "multiply_no_nan": "MulNoNan",
        "Copy StopGradient tf.identity tf.stop_gradient": lambda b, x: x,
    },
    "float": {
        "Divide TrueDivide divide truediv tf.realdiv": Builder.div,
        "DivideNoNan divide_no_nan": "DivNoNan",
        "Reciprocal reciprocal": lambda b, x: 1 / x,
        "Sqrt sqrt": Builder.sqrt,
        "Rsqrt rsqrt": Builder.rsqrt,
        "Exp exp": Builder.exp,
        "Exp2": lambda b, x: b.exp(x * math.log(2)),
        "Expm1 expm1": special.expm1,
        "Log log": Builder.log,
        "Log2": lambda b, x: b.log(x) / math.log(2),
        "Log10": lambda b, x: b.log(x) / math.log(10),
        "Log1p log1p": special.log1p,
        "Logaddexp": special.log_add_exp,
        "Sin sin": Builder.sin,
        "Cos cos": Builder.cos,
        "Tan tan": special.tan,
        "Sinh sinh": special.sinh,
        "Cosh cosh": special.cosh,
        "Arcsin asin": special.asin,
        "Arccos acos": special.acos,
        "Arctan atan": special.atan,
        "Arctan2": special.atan2,
        "Arcsinh asinh": special.asinh,
        "Arccosh acosh": special.acosh,
        "Arctanh atanh": special.atanh,
        "Erf erf": Builder.erf,
        "Erfc erfc": special.erfc,
        "Floor floor": Builder.floor,
        "Ceil ceil": Builder.ceil,
        "Trunc": special.truncate,
        "Isnan is_nan": special.is_nan,
        "Isinf is_inf": special.is_inf,
        "Isfinite is_finite": special.is_finite,
    },
    "bool": {
        "LogicalNot logical_not": Builder.logical_not,
        "LogicalAnd logical_and": Builder.logical_and,
        "LogicalOr logical_or": Builder.logical_or,
        "LogicalXor logical_xor": Builder.not_equal,
    },
}
for _kind, _operators in _ELEMENTWISE.items():
    for _text, _operator in _operators.items():
        operation(*_names(_text))(_elementwise(_operator, _kind))

operation("tf.math.atan2")(lambda b, first, x: special.atan2(b, *promoted(b, first, x)))
operation("tf.math.add_n")(lambda b, terms: reduce(b.add, promoted(b, *terms)))


@operation("Round", "tf.math.round", "tf.math.rint")
def round_(b: Importer, x: Value, decimals: int = 0) -> Value:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    return b.round(x * 10.0**decimals) / 10.0**decimals if decimals else b.round(x)


@operation("Clip")
def clip(b: Importer, x: Any, x_min: Any, x_max: Any) -> Value:
    return b.clip(*promoted(b, x, x_min, x_max))


operation("tf.clip_by_value")(
    lambda b, x, clip_value_min, clip_value_max: clip(b, x, clip_value_min, clip_value_max)
)


@operation("Where", "tf.where")
def where(b: Importer, condition: Any, x: Any = None, y: Any = None) -> Value:
    if x is None and y is None:
        refuse_unless(not b.is_keras_3, "where() without values is not supported")
        return tf_operator(b, "Where", condition)[0]
    return b.select(tensor(b, condition, BOOL), *promoted(b, x, y))


@operation("Cast", "ConvertToTensor", "tf.cast", "tf.convert_to_tensor")
def cast(b: Importer, x: Any, dtype: str | None = None) -> Value:
    y = tensor(b, x)
    if dtype == "float16":
        y = b.cast(b.floats(y), np.float16)
    refuse_unless(dtype != "bfloat16", "TFLite cannot round to bfloat16")
    return b.cast(y, dtype_named(dtype, y.dtype))


def _log_sum_exp(b: Importer, x: Value, axis: Any, keepdims: bool) -> Value:
    peak = b.reduce_max(x, axis, keep_dims=True)
    peak = b.select(special.is_finite(b, peak), peak, 0)
    total = b.log(b.sum(b.exp(x - peak), axis, keepdims))
    return total + b.reshape(peak, total.shape)


def _countable(b: Importer, x: Value) -> Value:
    is_narrow = x.dtype.kind in "biu" and x.dtype.itemsize < 4
    return b.cast(x, np.uint32 if x.dtype.kind == "u" else I32) if is_narrow and b.is_keras_3 else x


def _reduction(reducer: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, x, axis=None, keepdims=False: reducer(b, tensor(b, x), axis, bool(keepdims))


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "Sum reduce_sum": lambda b, x, *how: b.sum(_countable(b, x), *how),
    "Prod reduce_prod": lambda b, x, *how: b.reduce_prod(_countable(b, x), *how),
    "Mean Average": lambda b, x, *how: b.mean(b.floats(x), *how),
    "reduce_mean": lambda b, x, axis, keep: tf_operator(
        b, "Mean", x, list(range(x.rank)) if axis is None else axis, keep_dims=keep
    )[0],
    "Max Amax reduce_max": Builder.reduce_max,
    "Min Amin reduce_min": Builder.reduce_min,
    "Any reduce_any": lambda b, x, *how: b.reduce_any(b.cast(x, BOOL), *how),
    "All reduce_all": lambda b, x, *how: b.reduce_all(b.cast(x, BOOL), *how),
    "Std reduce_std": lambda b, x, *how: b.sqrt(variance(b, x, *how)),
    "Logsumexp reduce_logsumexp": _log_sum_exp,
}
for _text, _reducer in _REDUCTIONS.items():
    operation(*_names(_text))(_reduction(_reducer))


@operation("Moments", ignores="synchronized")
@operation("tf.nn.moments")
def moments(b: Importer, x: Value, axes: Any, keepdims: bool = False) -> list[Value]:
    return [b.mean(x, axes, keepdims), variance(b, x, axes, keepdims)]


@operation("Norm", "tf.norm", "tf.compat.v1.norm")
def norm(b: Importer, x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    is_vector = x.rank == 1 or np.size(axis) == 1 and (axis is not None or not b.is_keras_3)
    if ord == 1 and is_vector:
        return b.sum(b.abs(x), axis, keepdims)
    is_euclidean = ord in (None, "euclidean", "fro") or (ord == 2 and is_vector)
    refuse_unless(is_euclidean, f"the norm of order {ord!r:.20} is not supported")
    return b.sqrt(b.sum(b.square(x), axis, keepdims))


@operation("Argmax", "Argmin", "tf.math.argmax", "tf.math.argmin")
def arg_extremum(
    b: Importer, x: Value, axis: int | None = None, keepdims: bool = False, output_type: Any = None
) -> Value:
    find = b.arg_max if b.kind.endswith("max") else b.arg_min
    dtype = dtype_named(output_type, I32 if b.is_keras_3 else I64)
    if axis is None and b.is_keras_3:
        return b.with_rank(find(b.reshape(x, [-1]), 0, dtype), x.rank * keepdims)
    y = find(x, axis or 0, dtype)
    return b.expand_dims(y, axis or 0) if keepdims else y


@operation("Cumsum", "Cumprod")
def running_total(b: Importer, x: Value, axis: int | None = None, dtype: Any = None) -> Value:
    x = b.cast(x, dtype_named(dtype, I32 if x.dtype == BOOL else x.dtype))
    x, axis = (b.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return b.cumsum(x, axis) if b.kind == "Cumsum" else accumulate(b, b.mul, x, axis % x.rank)


operation("tf.math.cumsum")(Builder.cumsum)
operation("TopK", "tf.math.top_k", ignores="sorted is_stable")(lambda b, x, k=1: b.top_k(x, k))


@operation("Sort", "Argsort")
def sort(b: Importer, x: Value, axis: int | None = -1) -> Value:
    x, axis = (b.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return sorting.sort(b, x, axis)[b.kind == "Argsort"]


@operation("Matmul")
def matmul(b: Importer, x: Any, y: Any) -> Value:
    return b.matmul(*promoted(b, x, y))


@operation("tf.linalg.matmul", ignores="a_is_sparse b_is_sparse grad_a grad_b")
def transposing_matmul(
    builder: Importer,
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    flags = {"adj_x": transpose_a or adjoint_a, "adj_y": transpose_b or adjoint_b}
    return tf_operator(builder, "BatchMatMul", *promoted(builder, a, b), **flags)[0]


@operation("Dot")
def dot(b: Importer, x: Any, y: Any) -> Value:
    x, y = promoted(b, x, y)
    if not (x.rank and y.rank):
        return x * y
    return dot_general(b, x, y, ([x.rank - 1], [max(y.rank - 2, 0)]))


@operation("Tensordot", "tf.tensordot")
def tensordot(builder: Importer, a: Any, b: Any, axes: Any = 2) -> Value:
    x, y = promoted(builder, a, b)
    if isinstance(axes, int):
        axes = range(x.rank - axes, x.rank), range(axes)
    first, second = (np.ravel(side).astype(int) for side in axes)
    return dot_general(builder, x, y, ((first % x.rank).tolist(), (second % y.rank).tolist()))


@operation("Einsum", ignores="optimize")
def contract(b: Importer, *operands: Any, subscripts: str) -> Value:
    return einsum(b, subscripts, *promoted(b, *operands))
