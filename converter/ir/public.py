"""The builder that users get. It checks what frontends and passes are trusted to get right."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from ...schema import ops
from ...schema.dims import at_least
from ...schema.errors import Error, InvalidModel, require
from ...schema.tensor_types import BOOL, TensorType
from . import builder
from .emitting import Operand
from .graph import Node, Value

_RUN_USER_CODE = {"at", "cond", "while_loop", "result_types"}  # whose errors are the user's own
_INNER_STEPS = {"add_node", "emit", "emit_all", "local", "value", "values"}  # the caller is named


class _Condition(Value):
    """A bool tensor, which Python would take for true whatever it holds."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise InvalidModel(
            "a value has no truth until the model runs",
            hint="use b.select or b.cond instead of `if`, and & | ~ instead of `and`, `or`, `not`",
        )


class Builder(builder.Builder):
    """Builds a model operator by operator. Types are inferred, and checked, at each call."""

    def add_node(self, op: ops.Op, inputs: Sequence[Any], types: Sequence[TensorType]) -> Node:
        negative = any(at_least(-1, size) for type_ in types for size in type_.shape)
        require(not negative, f"{op.name}: a size is negative")
        node = super().add_node(op, inputs, types)
        for result in node.outputs:
            _guard_truth(result)
        return node

    def values(self, *operands: Operand) -> list[Value]:
        values = super().values(*operands)
        if len({value.quantization is None for value in values}) > 1:
            raise InvalidModel(
                "a quantized value meets an operand that is not quantized",
                hint="use b.dequantize on the one, or b.quantize on the other",
            )
        return values


def _guard_truth(value: Value) -> None:
    if value.dtype == BOOL:
        value.__class__ = _Condition


def _checked(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(b: Builder, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = method(b, *arguments, **keywords)
        except Error:
            raise
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            given = dict(
                zip(list(inspect.signature(method).parameters)[1:], arguments, strict=False)
            )
            for key, argument in (given | keywords).items():
                if method.__annotations__.get(key) == "Value" and not isinstance(argument, Value):
                    raise InvalidModel(
                        f"{name}: {key} must be a value, not {type(argument).__name__}",
                        hint="make one with b.input or b.constant",
                    ) from None
            raise InvalidModel(f"{name}: an argument does not fit: {error}") from error
        if isinstance(result, Value):
            _guard_truth(result)
        return result

    return checked


for _name, _method in inspect.getmembers(Builder, inspect.isfunction):
    if not _name.startswith("_") and _name not in _RUN_USER_CODE | _INNER_STEPS:
        setattr(Builder, _name, _checked(_name, _method))
