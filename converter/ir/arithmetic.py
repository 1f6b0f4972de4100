"""Builder methods for elementwise arithmetic and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...schema import ops
from ...schema.dims import Dim, ceil_divide, maximum, same
from ...schema.errors import require
from ...schema.ops import normalize_axis
from ...schema.tensor_types import BOOL, F32, I32, Quantization
from .emitting import Operand, tensor_dtype
from .folding import known_sizes
from .graph import Value
from .neutral import Erf, Erfc, Normalize, Softplus
from .shaping import Shaping, as_size, normalize_axes

Activation: TypeAlias = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]
Axes: TypeAlias = int | Sequence[int] | None


def checked_activation(activation: str | None) -> str:
    name = activation or "NONE"
    require(name in ops.ACTIVATIONS, f"activation {name!r} is not one of {list(ops.ACTIVATIONS)}")
    return name


def _unary(op: ops.Op) -> Callable[[Any, Operand], Value]:
    return lambda b, x: b.emit(op, b.value(x))


def _binary(op: ops.Op) -> Callable[[Any, Operand, Operand], Value]:
    return lambda b, x, y: b.emit(op, *b.values(x, y))


def _activated(op: Any):  # noqa: ANN202 (inferred, so that the keywords show)
    def method(b: Any, x: Operand, y: Operand, activation: Activation | None = None) -> Value:
        return b.emit(op(activation=checked_activation(activation)), *b.values(x, y))

    return method


def _reduction(op: type[ops.Reduce]):  # noqa: ANN202
    def method(b: Any, x: Value, axes: Axes = None, keep_dims: bool = False) -> Value:
        chosen = normalize_axes(axes, x.rank)
        return b.emit(op(chosen, bool(keep_dims)), x) if chosen else x

    return method


def _arg_extremum(op: type[ops.ArgExtremum]):  # noqa: ANN202
    def method(b: Any, x: Value, axis: int = -1, dtype: DTypeLike = np.int64) -> Value:
        return b.emit(op(normalize_axis(axis, x.rank), np.dtype(dtype)), x)

    return method


class Arithmetic(Shaping):
    abs = _unary(ops.Abs())
    neg = _unary(ops.Neg())
    sign = _unary(ops.Sign())
    square = _unary(ops.Square())
    sqrt = _unary(ops.Sqrt())
    rsqrt = _unary(ops.Rsqrt())
    exp = _unary(ops.Exp())
    log = _unary(ops.Log())
    sin = _unary(ops.Sin())
    cos = _unary(ops.Cos())
    erf = _unary(Erf())
    softplus = _unary(Softplus())
    erfc = _unary(Erfc())
    floor = _unary(ops.Floor())
    ceil = _unary(ops.Ceil())
    round = _unary(ops.Round())
    logical_not = _unary(ops.LogicalNot())
    relu = _unary(ops.Relu())
    relu6 = _unary(ops.Relu6())
    elu = _unary(ops.Elu())
    tanh = _unary(ops.Tanh())
    logistic = _unary(ops.Logistic())
    hard_swish = _unary(ops.HardSwish())
    dequantize = _unary(ops.Dequantize(F32))

    add = _activated(ops.Add)
    sub = _activated(ops.Sub)
    mul = _activated(ops.Mul)
    div = _activated(ops.Div)
    pow = _binary(ops.Pow())
    maximum = _binary(ops.Maximum())
    minimum = _binary(ops.Minimum())
    floor_div = _binary(ops.FloorDiv())
    floor_mod = _binary(ops.FloorMod())
    squared_difference = _binary(ops.SquaredDifference())
    prelu = _binary(ops.Prelu())
    equal = _binary(ops.Equal())
    not_equal = _binary(ops.NotEqual())
    less = _binary(ops.Less())
    less_equal = _binary(ops.LessEqual())
    greater = _binary(ops.Greater())
    greater_equal = _binary(ops.GreaterEqual())
    logical_and = _binary(ops.LogicalAnd())
    logical_or = _binary(ops.LogicalOr())

    sum = _reduction(ops.Sum)
    mean = _reduction(ops.Mean)
    reduce_prod = _reduction(ops.ReduceProd)
    reduce_max = _reduction(ops.ReduceMax)
    reduce_min = _reduction(ops.ReduceMin)
    reduce_any = _reduction(ops.ReduceAny)
    reduce_all = _reduction(ops.ReduceAll)
    arg_max = _arg_extremum(ops.ArgMax)
    arg_min = _arg_extremum(ops.ArgMin)

    def leaky_relu(self, x: Value, alpha: float = 0.2) -> Value:
        return self.emit(ops.LeakyRelu(float(alpha)), x)

    def gelu(self, x: Value, approximate: bool = False) -> Value:
        return self.emit(ops.Gelu(bool(approximate)), x)

    def clip(self, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
        """min(max(x, low), high), as one of the RELU family where the bounds allow."""
        lows, highs = (None if end is None else self.value(end, x.dtype) for end in (low, high))
        if x.dtype == F32 and all(end is None or end.rank <= x.rank for end in (lows, highs)):
            interval = lows.scalar if lows else -math.inf, highs.scalar if highs else math.inf
            for op in (ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1):
                if op.interval == interval:
                    return self.emit(op(), x)
        x = self.maximum(x, lows) if lows else x
        return self.minimum(x, highs) if highs else x

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Value:
        return self.emit(
            ops.SelectV2(), self.value(condition, BOOL), *self.values(if_true, if_false)
        )

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.emit(ops.Cast(tensor_dtype(dtype)), x)

    def quantize(
        self,
        x: Value,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = np.int8,
        axis: int = 0,
    ) -> Value:
        quantization = Quantization.of(scale, zero_point, axis)
        require((quantization.scale > 0).all(), "scales must be positive")
        require(np.dtype(dtype).kind in "iu", "quantized values must be integers")
        if not quantization.per_tensor:
            quantization = replace(quantization, axis=normalize_axis(axis, x.rank))
            same(quantization.scale.size, x.shape[axis], "the number of scales and their axis")
        return self.emit(ops.Quantize(np.dtype(dtype)), x, quantization=quantization)

    def range(self, start: Operand, limit: Operand, delta: Operand = 1) -> Value:
        scalars = [self.reshape(value, ()) for value in self.values(start, limit, delta)]
        require(scalars[2].scalar != 0, "the step of a range is 0")
        count = _range_length(scalars)
        return self.emit(ops.Range() if count is None else ops.Range(count=count), *scalars)

    def iota(self, length: Dim, dtype: DTypeLike = np.int32) -> Value:
        """0, 1, ... length - 1."""
        bounds = (self.sizes(bound, I32) for bound in (0, length, 1))
        return self.cast(self.emit(ops.Range(count=as_size(length)), *bounds), dtype)

    def cumsum(
        self, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False
    ) -> Value:
        return self.emit(
            ops.Cumsum(normalize_axis(axis, x.rank), bool(exclusive), bool(reverse)), x
        )

    def softmax(self, x: Value, axis: int = -1, beta: float = 1.0) -> Value:
        return self._along(ops.Softmax(float(beta)), x, axis)[0]

    def log_softmax(self, x: Value, axis: int = -1) -> Value:
        return self._along(ops.LogSoftmax(), x, axis)[0]

    def l2_normalization(self, x: Value, axis: int = -1) -> Value:
        return self._along(ops.L2Normalization(), x, axis)[0]

    def top_k(self, x: Value, k: Dim, axis: int = -1) -> tuple[Value, Value]:
        """The largest values, descending, and their int32 indices."""
        values, indices = self._along(ops.TopKV2(as_size(k)), x, axis)
        return values, indices

    def normalize(self, x: Value, axes: Axes = -1, epsilon: float = 1e-5) -> Value:
        """(x - mean) / sqrt(variance + epsilon) over the axes."""
        return self.emit(Normalize(normalize_axes(axes, x.rank), float(epsilon)), x)

    def _along(self, op: ops.AlongLastAxis, x: Value, axis: int) -> list[Value]:
        results = self.emit_all(op, [self.move_axis(x, axis, -1)])
        return [self.move_axis(result, -1, axis) for result in results]


def _range_length(scalars: Sequence[Value]) -> Dim | None:
    start, limit, delta = (
        known.item() if (known := known_sizes(value)) is not None else value.scalar
        for value in scalars
    )
    if start is None or limit is None or not isinstance(delta, int | float):
        return None
    if isinstance(delta, float):
        length = (np.float32(limit) - np.float32(start)) / np.float32(delta)
        require(np.isfinite(length), "a range has no end")
        return max(0, math.ceil(length))
    return maximum(0, ceil_divide(limit - start if delta > 0 else start - limit, abs(delta)))
