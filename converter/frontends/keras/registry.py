"""The importer of each layer and op layer: `importer(builder, *inputs, **settings)`.

Settings are the layer's configuration and its call's keywords. One that the importer neither takes
nor lists under `ignores` is an error. An importer that has a `mask` keyword is given the first
input's mask, and one that has `NAME_mask` that of the input NAME.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ...ir.graph import Value

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Masked:
    """A tensor, with the bool mask of its valid time steps that Keras attaches to it."""

    value: Value
    mask: Value | None = None


@dataclass(frozen=True)
class Entry:
    importer: Callable[..., Any]
    ignores: tuple[str, ...] = ()
    keeps_mask: bool = False  # the first input's mask is also the result's

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.importer).parameters)[1:]

    @cached_property
    def takes_anything(self) -> bool:
        return inspect.getfullargspec(self.importer).varkw is not None


LAYERS: dict[str, Entry] = {}  # by class
OPERATIONS: dict[str, Entry] = {}  # keras.ops by class, and TensorFlow's functions by path


def keras_layer(*names: str, ignores: str = "", keeps_mask: bool = False) -> Callable[[F], F]:
    """A name with {} stands for its 1D, 2D and 3D classes."""

    def register(importer: F) -> F:
        entry = Entry(importer, tuple(ignores.split()), keeps_mask)
        LAYERS.update({name.format(f"{rank}D"): entry for name in names for rank in (1, 2, 3)})
        return importer

    return register


def operation(*names: str, ignores: str = "") -> Callable[[F], F]:
    def register(importer: F) -> F:
        OPERATIONS.update(dict.fromkeys(names, Entry(importer, tuple(ignores.split()))))
        return importer

    return register
