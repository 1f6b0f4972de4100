"""Python's operators on values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .graph import Value


def _unary(method: str) -> Callable[[Any], Value]:
    return lambda x: getattr(x.graph.builder, method)(x)


def _binary(method: str) -> Callable[[Any, Any], Value]:
    return lambda x, other: getattr(x.graph.builder, method)(x, other)


def _reflected(method: str) -> Callable[[Any, Any], Value]:
    return lambda x, other: getattr(x.graph.builder, method)(other, x)


class Operators:
    """`==` stays identity, so that values can be keys; use `Builder.equal`."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `array + value` come here
    __iter__ = None

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _reflected("floor_div")
    __mod__, __rmod__ = _binary("floor_mod"), _reflected("floor_mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _binary("logical_or"), _reflected("logical_or")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("logical_not")
    __getitem__ = _binary("index")
