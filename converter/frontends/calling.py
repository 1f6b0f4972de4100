"""Calls an operator's importer, whose signature is the operator's schema.

Inputs are positional parameters, and attributes are keyword-only ones.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from ...schema.errors import Error, InvalidModel, Unsupported

# What Python raises when a node's attributes or inputs are not of the kind its operator defines.
MALFORMED = TypeError, ValueError, LookupError, AttributeError, ArithmeticError

_signature = cache(inspect.signature)


def unknown_operator(name: str) -> Unsupported:
    return Unsupported(
        f"flatlite has no {name} operator",
        hint="define it with flatlite.register_op, or cut it off with --inputs or --outputs",
    )


def check_attributes(importer: Callable[..., Any], names: Iterable[str]) -> None:
    """An attribute that the importer lacks might change the meaning, so it is never ignored."""
    parameters = _signature(importer).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    if unknown := [name for name in names if name not in parameters]:
        raise Unsupported(
            f"the attribute {unknown[0]!r} is not known for this operator",
            hint="export without it, or define the operator with flatlite.register_op",
        )


def call_importer(
    importer: Callable[..., Any], b: Any, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """The importer's results. Raises nothing but `Error`."""
    if attributes:
        check_attributes(importer, attributes)
    try:
        results = importer(b, *inputs, **attributes)
    except Error:
        raise
    except MALFORMED as error:
        detail = f"{type(error).__name__}: {error}"
        raise InvalidModel(
            f"its inputs or attributes do not fit the operator ({detail})"
        ) from error
    return list(results) if isinstance(results, list | tuple) else [results]
