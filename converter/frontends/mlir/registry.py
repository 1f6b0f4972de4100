"""The importer of each operation: `importer(builder, *operands, **attributes)`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from ..composites import registered_op

F = TypeVar("F", bound=Callable[..., Any])


class Kind(enum.Enum):
    """What the importer needs done around an operation."""

    AS_IS = enum.auto()  # nothing: it is given quantized operands as they are
    COMPUTES = enum.auto()  # quantized operands become real numbers, and results are quantized
    MOVES = enum.auto()  # likewise, unless all of them share one scale
    ELEMENTWISE = enum.auto()  # as COMPUTES, and it is given operands from before their broadcast


class Operator(NamedTuple):
    importer: Callable[..., Any]
    kind: Kind = Kind.AS_IS


OPERATORS: dict[str, Operator] = {}


def mlir_op(*names: str, kind: Kind = Kind.COMPUTES) -> Callable[[F], F]:
    """A name without a dialect is StableHLO's, and MHLO's too."""

    def register(importer: F) -> F:
        for name in names:
            spellings = [name] if "." in name else [f"stablehlo.{name}", f"mhlo.{name}"]
            OPERATORS.update(dict.fromkeys(spellings, Operator(importer, kind)))
        return importer

    return register


def find_operator(name: str) -> Operator | None:
    dialect, _, short = name.rpartition(".")
    importer = None if dialect == "tf" else registered_op(short, dialect)  # its table looks there
    if not importer and dialect in ("tf", "tfl"):  # other frontends, so imported late
        importer = import_module(f".dialects.{dialect}", __package__).importer_for(short)
    return Operator(importer) if importer else OPERATORS.get(name)
