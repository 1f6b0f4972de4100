"""Users' own definitions of source operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_REGISTERED: dict[str, Callable[..., Any]] = {}


def register_op(name: str, function: Callable[..., Any] | None = None, *, domain: str = "") -> Any:
    """Define a source operator or layer as `function(builder, *inputs, **attributes)`.

    It returns a value, or a sequence of them, and goes before flatlite's own definition. Without
    a `domain`, it serves that name in every domain. Without a function, this is a decorator.
    """

    def register(function: F) -> F:
        _REGISTERED[f"{domain}.{name}" if domain else name] = function
        return function

    return register(function) if function else register


def registered_op(name: str, domain: str = "") -> Callable[..., Any] | None:
    return _REGISTERED.get(f"{domain}.{name}") or _REGISTERED.get(name)
