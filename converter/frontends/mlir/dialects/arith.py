"""The `arith` dialect, on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .....schema.tensor_types import BOOL
from ....ir.builder import Builder
from ....ir.composites.special import is_nan
from ....ir.graph import Value
from ..importer import Importer
from ..tensors import computed_dtype
from .elementwise import BINARY, COMPARISONS, convert, elementwise

_AS_IN_STABLEHLO = {
    "add": "addf addi",
    "subtract": "subf subi",
    "multiply": "mulf muli",
    "divide": "divf divsi",
    "remainder": "remf remsi",
    "maximum": "maximumf maxf maxnumf maxsi",
    "minimum": "minimumf minf minnumf minsi",
    "and": "andi",
    "or": "ori",
    "xor": "xori",
    "shift_left": "shli",
    "shift_right_arithmetic": "shrsi",
    "shift_right_logical": "shrui",
}
_ON_UNSIGNED = {"divui": "divide", "remui": "remainder", "maxui": "maximum", "minui": "minimum"}

# The generic form gives a predicate by its position here.
_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()  # noqa: SIM905
_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()  # noqa: SIM905


def _unsigned(b: Builder, x: Value) -> Value:
    return x if x.dtype == BOOL else b.cast(x, f"u{x.dtype.itemsize}")


def _on_unsigned(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, x, y: b.cast(function(b, _unsigned(b, x), _unsigned(b, y)), x.dtype)


for _name, _spellings in _AS_IN_STABLEHLO.items():
    elementwise(*(f"arith.{spelling}" for spelling in _spellings.split()))(BINARY[_name])
for _spelling, _name in _ON_UNSIGNED.items():
    elementwise(f"arith.{_spelling}")(_on_unsigned(BINARY[_name]))

elementwise("arith.negf")(Builder.neg)
elementwise("arith.floordivsi")(Builder.floor_div)
elementwise("arith.ceildivsi")(lambda b, x, y: -(-x // y))
elementwise("arith.extf", "arith.truncf", "arith.fptosi", "arith.fptoui")(convert)
elementwise("arith.extui", "arith.uitofp")(lambda b, x: convert(b, _unsigned(b, x)))


@elementwise("arith.extsi", "arith.sitofp", "arith.index_cast", "arith.trunci")
def convert_signed(b: Importer, x: Value) -> Value:
    """An i1 is one bit: the lowest of a wider integer, and -1 if it is set and read as signed."""
    if computed_dtype(b.declared) == BOOL:
        return convert(b, x % 2)
    return -convert(b, x) if x.dtype == BOOL else convert(b, x)


@elementwise("arith.cmpi")
def compare_integers(b: Builder, x: Value, y: Value, *, predicate: Any) -> Value:
    name = _INTEGER_PREDICATES[predicate] if isinstance(predicate, int) else predicate
    if name.startswith("u"):
        x, y = _unsigned(b, x), _unsigned(b, y)
    return COMPARISONS[name[-2:].upper()](b, x, y)


@elementwise("arith.cmpf")
def compare_floats(b: Builder, x: Value, y: Value, *, predicate: Any) -> Value:
    """An ordered comparison with NaN is false. Each unordered one is the opposite of one."""
    index = predicate if isinstance(predicate, int) else _FLOAT_PREDICATES.index(predicate)
    match name := _FLOAT_PREDICATES[index]:
        case "false":
            return b.constant(False)
        case "one":
            return (x < y) | (x > y)
        case "ord":
            return ~(is_nan(b, x) | is_nan(b, y))
    if name.startswith("o"):
        return COMPARISONS[name[1:].upper()](b, x, y)
    return ~compare_floats(b, x, y, predicate=_OPPOSITES[name])


_OPPOSITES = {
    "true": "false", "uno": "ord", "ueq": "one", "une": "oeq",
    "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt",
}  # fmt: skip
