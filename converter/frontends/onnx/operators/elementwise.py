"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from .....schema.tensor_types import F32
from ....ir.builder import Builder
from ....ir.graph import Value
from ..reading import dtype_of
from ..registry import onnx_op

_SAME_AS_BUILDER = {
    "Abs": "abs", "Neg": "neg", "Sign": "sign", "Sqrt": "sqrt", "Exp": "exp", "Log": "log",
    "Sin": "sin", "Cos": "cos", "Erf": "erf", "Floor": "floor", "Ceil": "ceil", "Round": "round",
    "Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic", "HardSwish": "hard_swish",
    "Not": "logical_not", "And": "logical_and", "Or": "logical_or", "Xor": "not_equal",
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "MatMul": "matmul", "Where": "select",
    "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
    "Greater": "greater", "GreaterOrEqual": "greater_equal",
}  # fmt: skip


def _calling(method: str) -> Callable[..., Value]:
    return lambda b, *inputs: getattr(b, method)(*inputs)


def _folding(method: str) -> Callable[..., Value]:
    return lambda b, *inputs: reduce(getattr(b, method), inputs)


for _name, _method in _SAME_AS_BUILDER.items():
    onnx_op(_name)(_calling(_method))
for _name, _method in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    onnx_op(_name)(_folding(_method))


@onnx_op("Identity")
def identity(b: Builder, x: Value) -> Value:
    return x


@onnx_op("Cast")
def cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return b.cast(x, dtype_of(to))


@onnx_op("CastLike")
def cast_like(
    b: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return b.cast(x, like.dtype)


@onnx_op("Reciprocal")
def reciprocal(b: Builder, x: Value) -> Value:
    return 1 / x


@onnx_op("Pow")
def power(b: Builder, x: Value, exponent: Value) -> Value:
    if x.dtype.kind == exponent.dtype.kind or x.dtype.kind == "f":
        return x ** b.cast(exponent, x.dtype)
    return b.cast(b.cast(x, F32) ** b.cast(exponent, F32), x.dtype)


@onnx_op("IsNaN")
def is_nan(b: Builder, x: Value) -> Value:
    return b.not_equal(x, x)


@onnx_op("Clip")
def clip_by_attributes(
    b: Builder, x: Value, *, min: float | None = None, max: float | None = None
) -> Value:
    return b.clip(x, min, max)


@onnx_op("Clip", since=11)
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return b.clip(x, low, high)


@onnx_op("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.clip(x * alpha + beta, 0, 1)


@onnx_op("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.leaky_relu(x, alpha)


@onnx_op("PRelu")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.prelu(x, slope) if x.dtype == F32 else b.select(x < 0, x * slope, x)


@onnx_op("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    return b.gelu(x, {"none": False, "tanh": True}[approximate])
