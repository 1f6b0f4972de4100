"""Elementwise operations of StableHLO and CHLO."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .....schema import ops
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import BOOL, F32, I32
from ....ir.builder import Builder
from ....ir.composites import bits, special
from ....ir.folding import known_sizes
from ....ir.graph import Value
from ....ir.neutral import Sizes
from ..importer import Importer
from ..registry import Kind, mlir_op
from ..syntax.elements import stored_dtype
from ..tensors import computed_dtype
from .windows import as_average

elementwise = partial(mlir_op, kind=Kind.ELEMENTWISE)

COMPARISONS = {
    "EQ": Builder.equal,
    "NE": Builder.not_equal,
    "LT": Builder.less,
    "LE": Builder.less_equal,
    "GT": Builder.greater,
    "GE": Builder.greater_equal,
}


def _or_for_bools(on_numbers: Callable[..., Value], on_bools: Callable[..., Value]) -> Any:
    return lambda b, x, y: on_bools(b, x, y) if x.dtype == BOOL else on_numbers(b, x, y)


def _both(b: Builder, x: Value, y: Value) -> Value:
    """JAX guards its shape arithmetic with conditions of which one is often known to be false."""
    decided = [z for z in (x, y) if z.dtype == BOOL and z.scalar is False]
    return decided[0] if decided else bits.bitwise_and(b, x, y)


def multiply(b: Importer, x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return x & y
    averages = (
        as_average(b, s, 1 / n) for s, n in ((x, y), (y, x)) if s in b.window_sums and n.constant
    )
    return next(filter(None, averages), None) or x * y


def _divides_safely(x: Value, y: Value) -> bool:
    """The integer kernels stop at a divisor of 0, and at the lowest integer over -1."""
    if x.dtype.kind not in "iu" or isinstance(y.op, Sizes):
        return True
    return y.array is not None and not np.isin(y.array, (0, -1)).any()


def _safe_divisor(b: Builder, y: Value) -> Value:
    return b.select((y >= (-1 if y.dtype.kind == "i" else 0)) & (y <= 0), 1, y)


def divide(b: Importer, x: Value, y: Value) -> Value:
    """As in XLA, an integer over 0 has all its bits set."""
    if _divides_safely(x, y):
        return as_average(b, x, y) or b.div(x, y)
    quotient = b.div(x, _safe_divisor(b, y))
    if x.dtype.kind == "u":
        return b.select(b.equal(y, 0), int(np.iinfo(x.dtype).max), quotient)
    return b.select(b.equal(y, 0), -1, b.select(b.equal(y, -1), -x, quotient))


def remainder(b: Builder, x: Value, y: Value) -> Value:
    """As in XLA, an integer is its own remainder by 0."""
    if not _divides_safely(x, y):
        return b.select(b.equal(y, 0), x, special.remainder(b, x, _safe_divisor(b, y)))
    are_sizes = x.dtype.kind == "i" and all(known_sizes(z) is not None for z in (x, y))
    return x - b.div(x, y) * y if are_sizes else special.remainder(b, x, y)


def power(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "i" or (y.array is not None and (y.array >= 0).all()):
        return b.pow(x, y)
    # The kernel refuses negative exponents, which leave nothing of any base but 1 and -1.
    whole = b.pow(x, b.select(y < 0, y % 2, y))
    return b.select((y < 0) & b.not_equal(b.abs(x), 1), 0, whole)


BINARY: dict[str, Callable[..., Value]] = {
    "add": _or_for_bools(Builder.add, Builder.logical_or),
    "subtract": lambda b, x, y: x - y,
    "multiply": multiply,
    "divide": divide,
    "remainder": remainder,
    "power": power,
    "maximum": _or_for_bools(Builder.maximum, Builder.logical_or),
    "minimum": _or_for_bools(Builder.minimum, Builder.logical_and),
    "atan2": special.atan2,
    "and": _both,
    "or": bits.bitwise_or,
    "xor": bits.bitwise_xor,
    "shift_left": bits.shift_left,
    "shift_right_logical": lambda b, x, y: bits.shift_right(b, x, y, logical=True),
    "shift_right_arithmetic": lambda b, x, y: b.cast(
        bits.shift_right(b, *(b.cast(z, f"i{z.dtype.itemsize}") for z in (x, y))), x.dtype
    ),
}


def _cube_root(b: Builder, x: Value) -> Value:
    return b.sign(x) * b.pow(b.abs(x), 1 / 3)


def _round_away(b: Builder, x: Value) -> Value:
    whole = special.truncate(b, x)
    return b.select(b.abs(x - whole) >= 0.5, whole + b.sign(x), whole)


def _sign(b: Builder, x: Value) -> Value:
    return b.clip(x, -1, 1) if x.dtype.kind == "i" else b.sign(x)  # which folds for sizes


def _count_bits(b: Builder, x: Value) -> Value:
    digits = (bits.shift_right(b, x, at) % 2 for at in range(1, 8 * x.dtype.itemsize))
    return sum(digits, x % 2)


UNARY: dict[str, Callable[[Any, Value], Value]] = {
    "abs": Builder.abs,
    "cbrt": _cube_root,
    "ceil": Builder.ceil,
    "cosine": Builder.cos,
    "exponential": Builder.exp,
    "exponential_minus_one": special.expm1,
    "floor": Builder.floor,
    "is_finite": special.is_finite,
    "log": Builder.log,
    "log_plus_one": special.log1p,
    "logistic": Builder.logistic,
    "negate": Builder.neg,
    "not": bits.bitwise_not,
    "popcnt": _count_bits,
    "round_nearest_afz": _round_away,
    "round_nearest_even": Builder.round,
    "rsqrt": Builder.rsqrt,
    "sign": _sign,
    "sine": Builder.sin,
    "sqrt": Builder.sqrt,
    "tan": special.tan,
    "tanh": Builder.tanh,
}
_CHLO_UNARY: dict[str, Callable[[Any, Value], Value]] = {
    "acos": special.acos,
    "acosh": special.acosh,
    "asin": special.asin,
    "asinh": special.asinh,
    "atan": special.atan,
    "atanh": special.atanh,
    "cosh": special.cosh,
    "erf": Builder.erf,
    "erfc": Builder.erfc,
    "is_inf": special.is_inf,
    "is_neg_inf": lambda b, x: b.equal(x, -math.inf),
    "is_pos_inf": lambda b, x: b.equal(x, math.inf),
    "sinh": special.sinh,
    "square": lambda b, x: x * x,
    "tan": special.tan,
}


@elementwise("compare")
def compare(
    b: Builder, x: Value, y: Value, *, comparison_direction: str, compare_type: str = ""
) -> Value:
    require(comparison_direction in COMPARISONS, f"{comparison_direction!r} is no comparison")
    return COMPARISONS[comparison_direction](b, x, y)


def _broadcasting(function: Callable[..., Value]) -> Callable[..., Value]:
    """CHLO's form of a binary operation, where the operand of lower rank names its axes."""

    def importer(
        b: Builder, *operands: Value, broadcast_dimensions: Any = None, **rest: Any
    ) -> Value:
        rank = max(x.rank for x in operands)

        def placed(x: Value) -> Value:
            if broadcast_dimensions is None or x.rank in (0, rank):
                return x
            order = sorted(range(x.rank), key=broadcast_dimensions.__getitem__)
            others = [axis for axis in range(rank) if axis not in broadcast_dimensions]
            return b.expand_dims(b.transpose(x, order), others)

        return function(b, *map(placed, operands), **rest)

    return importer


for _name, _function in (UNARY | BINARY).items():
    elementwise(_name)(_function)
for _name, _function in _CHLO_UNARY.items():
    elementwise(f"chlo.{_name}", f"mhlo.{_name}")(_function)
for _name, _function in (BINARY | {"compare": compare, "select": Builder.select}).items():
    mlir_op(f"chlo.broadcast_{_name}")(_broadcasting(_function))

elementwise("select", "arith.select")(Builder.select)
elementwise("clamp")(lambda b, low, x, high: b.clip(x, low, high))
# On real numbers; complex ones go to complex_numbers.py.
elementwise("real")(lambda b, x: x)
elementwise("imag")(lambda b, x: b.constant(0, x.dtype))
mlir_op("complex", "fft")(lambda b, *x, **_: require(False, "its types must include a complex one"))
elementwise("mhlo.copy")(lambda b, x, *, cross_program_prefetch_index=None: x)


@elementwise("convert")
def convert(b: Importer, x: Value) -> Value:
    dtype = F32 if b.declared.uniform else computed_dtype(b.declared)
    if x.dtype == F32 and dtype.kind in "iu":  # as in XLA, NaN becomes 0
        x = b.select(special.is_nan(b, x), 0, x)
    return b.not_equal(x, 0) if dtype == BOOL != x.dtype else b.cast(x, dtype)


@elementwise("chlo.constant_like")
def constant_like(b: Builder, x: Value, *, value: float) -> Value:
    return b.constant(value, x.dtype)


@mlir_op("bitcast_convert")
def bitcast(b: Importer, x: Value) -> Value:
    source = b.operation.operands[0].type or b.declared
    if "bf16" in (source.element, b.declared.element) or source.uniform or b.declared.uniform:
        raise Unsupported(f"the bits of a {source} cannot be read as a {b.declared}")
    x, dtype = b.cast(x, stored_dtype(source)), stored_dtype(b.declared)
    return b.cast(
        x if x.dtype == dtype else b.emit(ops.Bitcast(dtype), x), computed_dtype(b.declared)
    )


@elementwise("reduce_precision")
def reduce_precision(
    b: Builder, x: Value, *, format: str = "", exponent_bits: int = 8, mantissa_bits: int = 23
) -> Value:
    if format:
        exponent_bits, mantissa_bits = map(int, format.removeprefix("e").split("m"))
    require(exponent_bits > 0 and mantissa_bits >= 0, "a format needs an exponent and a mantissa")
    if mantissa_bits < 23:  # round the bit pattern, ties to even
        unit, pattern = 1 << (23 - mantissa_bits), b.emit(ops.Bitcast(I32), x)
        pattern = pattern + (unit // 2 - 1) + pattern // unit % 2
        x = b.emit(ops.Bitcast(F32), pattern - pattern % unit)
    if exponent_bits < 8:
        bias = 2 ** (exponent_bits - 1) - 1
        x = b.select(b.abs(x) < 2.0 ** (1 - bias), 0, x)
        x = b.select(b.abs(x) >= 2.0 ** (bias + 1), x * math.inf, x)
    return x


@mlir_op("map")
def map_(b: Importer, *operands: Value, dimensions: Any = ()) -> list[Value]:
    return b.run_elementwise(b.operation.regions[0], operands)
