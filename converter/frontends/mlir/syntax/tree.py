"""What the parser makes: operations, which use variables and hold regions of more operations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .....schema.errors import Error
from .scanner import Text
from .types import Type


@dataclass(eq=False)
class Variable:
    """One SSA value."""

    name: str  # without the %
    type: Type | None  # None where a pretty form leaves it out
    location: str = ""


@dataclass(eq=False)
class Region:
    arguments: list[Variable] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)  # its terminator's operands


@dataclass(eq=False)
class Operation:
    name: str
    offset: int
    operands: list[Variable] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    location: str = ""

    def walk(self) -> Iterator[Operation]:
        """This operation, and all within it."""
        yield self
        for region in self.regions:
            for operation in region.operations:
                yield from operation.walk()

    def uses(self) -> Iterator[Variable]:
        for operation in self.walk():
            yield from operation.operands
            for region in operation.regions:
                yield from region.results


@dataclass
class Module:
    """One case of a file, with the contents of any modules within it."""

    text: Text
    symbols: dict[str, Operation]
    locations: dict[str, str]
    unreadable: dict[Operation, Error]  # functions that hold a form which the parser lacks

    @property
    def functions(self) -> dict[str, Operation]:
        return {
            name: operation
            for name, operation in self.symbols.items()
            if operation.name == "func.func" and operation.regions
        }

    def name_at(self, location: str) -> str:
        """The name that a location gives, if any."""
        name = self.locations.get(location, location)
        return "" if name.startswith("#") else name
