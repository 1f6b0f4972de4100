"""Which functions an entry runs, and the limits within which they can all be inlined."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....schema.errors import Unsupported
from .syntax.attributes import Symbol
from .syntax.scanner import MAX_NESTING
from .syntax.tree import Module, Operation

MAX_OPERATIONS = 1_000_000

_TRACES_PER_LOOP = 3  # a loop's body is imported again until its types have settled


class _Extent(NamedTuple):
    operations: int
    levels: int


def symbols_in(attribute: Any) -> Iterator[str]:
    if isinstance(attribute, Symbol):
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for inner in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from symbols_in(inner)


def reachable_functions(module: Module, entry: Operation) -> list[Operation]:
    """The entry and all that it runs. Refuses recursion, and calls too deep or too many."""
    inlining = _Inlining(module)
    if inlining.function(entry, depth=0).operations > MAX_OPERATIONS:
        raise Unsupported(f"with its calls inlined, it has more than {MAX_OPERATIONS} operations")
    return list(inlining.extents)


class _Inlining:
    def __init__(self, module: Module) -> None:
        self.module, self.functions = module, module.functions
        self.extents: dict[Operation, _Extent] = {}
        self._entered: set[Operation] = set()

    def function(self, function: Operation, depth: int) -> _Extent:
        if function in self.module.unreadable:
            raise self.module.unreadable[function]
        if function not in self.extents:
            if function in self._entered:
                place, name = self._place(function), function.attributes["sym_name"]
                raise Unsupported(f"{place}: @{name} calls itself", hint="write it as a loop")
            self._entered.add(function)
            operations = function.regions[0].operations
            self.extents[function] = _together([self._operation(op, depth) for op in operations])
        self._check_depth(function, depth + self.extents[function].levels)
        return self.extents[function]

    def _operation(self, operation: Operation, depth: int) -> _Extent:
        callees = [
            self.functions[n] for n in symbols_in(operation.attributes) if n in self.functions
        ]
        own_levels = (len(callees) + len(operation.regions)).bit_length()  # branches form a tree
        self._check_depth(operation, depth := depth + own_levels)
        parts = [self.function(callee, depth) for callee in callees]
        for region in operation.regions:
            parts += [self._operation(inner, depth) for inner in region.operations]
        operations, levels = _together(parts)
        traces = _TRACES_PER_LOOP if "while" in operation.name.lower() else 1
        return _Extent(1 + operations * traces, own_levels + levels)

    def _check_depth(self, operation: Operation, depth: int) -> None:
        if depth > MAX_NESTING:
            raise Unsupported(
                f"{self._place(operation)}: calls, branches and loops are nested more than "
                f"{MAX_NESTING} levels deep"
            )

    def _place(self, operation: Operation) -> str:
        return self.module.text.place(operation.offset)


def _together(parts: list[_Extent]) -> _Extent:
    levels = max((part.levels for part in parts), default=0)
    return _Extent(sum(part.operations for part in parts), levels)
