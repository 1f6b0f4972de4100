"""Tells what the scalar function in a reduction's or a sort's region computes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .....schema.tensor_types import Array
from ..importer import Importer, needed_operations
from ..syntax.elements import Elements
from ..syntax.tree import Operation, Region, Variable
from ..tensors import computed_dtype

_ORDER_ONLY = "compare", "select", "and", "or", "not", "maximum", "minimum"
_MOST_PROBED = 6


def single_operation(body: Region) -> str | None:
    """The name, without its dialect, of the one operation that combines the two arguments."""
    match body:
        case Region([a, b], [Operation(operands=[x, y]) as only], [result]):
            if {x, y} == {a, b} and only.results == [result] and "hlo." in only.name:
                return only.name.partition(".")[2]
    return None


def used_arguments(body: Region) -> list[Variable]:
    needed = needed_operations(body, body.results, whole=False)[1]
    return [argument for argument in body.arguments if argument in needed]


def probe(
    b: Importer, body: Region, varied: Sequence[Variable]
) -> tuple[Array, list[Array]] | None:
    """The numbers given to the varied arguments, and the results, for every way to order them.

    None unless the body only compares and selects. If it does, it sees nothing of its arguments
    but their order among themselves and against 0, so these trials prove what it computes.
    """
    operations = needed_operations(body, body.results, whole=False)[0]
    own = {*body.arguments, *(result for operation in operations for result in operation.results)}
    if not 0 < len(varied) <= _MOST_PROBED or not all(
        _sees_order_only(b, op, own) for op in operations
    ):
        return None
    numbers = np.arange(-2, 3)
    trials = np.stack(np.meshgrid(*[numbers] * len(varied))).reshape(len(varied), -1)
    arguments = []
    for argument in body.arguments:
        type_ = argument.type
        dtype = np.dtype(np.float32) if not type_ or type_.uniform else computed_dtype(type_)
        if argument in varied:
            at = varied.index(argument)
            trials[at] = (
                trials[at] > 0 if dtype.kind == "b" else trials[at] + 2 * (dtype.kind == "u")
            )
        arguments.append(
            b.constant(trials[varied.index(argument) if argument in varied else 0], dtype)
        )
    results = [result.array for result in b.run_elementwise(body, arguments)]
    known = [array for array in results if array is not None]
    return (trials, known) if len(known) == len(results) else None


def _sees_order_only(b: Importer, operation: Operation, own: set[Variable]) -> bool:
    """Constants may be 0 and NaN, which JAX uses to give those one bit pattern each."""
    short = operation.name.partition(".")[2]
    if short == "constant":
        value = operation.attributes.get("value")
        constants = [value.compact() if isinstance(value, Elements) else None]
    elif short in _ORDER_ONLY:
        is_logical = all(x.type and x.type.element == "i1" for x in operation.operands)
        if short in ("and", "or", "not") and not is_logical:
            return False
        outer = (b.bound.get(x) for x in operation.operands if x not in own)
        constants = [getattr(x, "array", None) for x in outer]
    else:
        return False
    return all(
        c is not None and c.size == 1 and (c == 0 or math.isnan(c.item())) for c in constants
    )
