"""Reads operations in the generic form and their regions, and finds each variable's definition."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from .....schema.errors import Unsupported
from .attributes import AttributeParser
from .scanner import Text
from .tree import Operation, Region, Variable
from .types import Type

CONTROL = Type("!tf_executor.control")

# These only group operations, so their contents take their place.
_GROUPS = "tf_executor.graph", "tf_executor.island", "tfl.control_node"
_TERMINATORS = "return", "yield", "fetch", "Yield"


class OperationParser(AttributeParser):
    def __init__(self, text: Text, span: range) -> None:
        super().__init__(text, span)
        self.scope: ChainMap[str, Sequence[Variable]] = ChainMap()

    def pretty_form(self, operation: Operation) -> Sequence[Type | None]:
        """Read what follows an unquoted name into the operation. Returns its result types."""
        raise NotImplementedError

    def statement(self, region: Region) -> None:
        """Add one operation to the region, and define its results."""
        start, names = self.start, []
        if self.kind == "variable":
            names = self.separated(self._result_name)
            self.expect("=")
        operation = self.operation()
        results = operation.results
        if operation.name in _GROUPS and len(operation.regions) == 1:
            (inner,) = operation.regions
            region.operations += inner.operations
            results = [result for result in inner.results if result.type != CONTROL]
            results += [Variable("", CONTROL)] * (operation.name != "tf_executor.graph")
        elif operation.name.rpartition(".")[2] in _TERMINATORS and not results:
            region.results = operation.operands
            if self.token != "}" and self.kind != "block":
                raise self.expected(f"'}}' after {operation.name}")
        else:
            region.operations.append(operation)
        if names and (named := sum(count for _, count in names)) != len(results):
            message = f"{operation.name} has {len(results)} results, but {named} are named"
            raise self.text.error(start, message)
        for name, count in names:
            group, results = results[:count], results[count:]
            self._define(name, group, start)
            for index, variable in enumerate(group):
                variable.name = variable.name or name + f"#{index}" * (index > 0)

    def operation(self) -> Operation:
        start, is_generic = self.start, self.kind == "string"
        name = self.string() if is_generic else self.take("word", "an operation")
        operation = Operation(_current_name(name), start)
        types = self._generic_form(operation) if is_generic else self.pretty_form(operation)
        operation.results = [Variable("", type_) for type_ in types]
        operation.location = self.location()
        return operation

    def region(self, arguments: Sequence[Variable] = ()) -> Region:
        region, outer, start = Region(list(arguments)), self.scope, self.start
        self.expect("{")
        self.scope = outer.new_child()
        try:
            if self.kind == "block":
                self.advance()
                region.arguments += self.listed("(", self.argument) if self.token == "(" else []
                self.expect(":")
            for argument in region.arguments:
                self._define(argument.name, [argument], start)
            with self.nested():
                while self.kind != "block" and self.token != "}":
                    self.statement(region)
        finally:
            self.scope = outer
        if self.kind == "block":
            raise Unsupported(
                f"{self.text.place(self.start)}: a region has more than one block",
                hint="use structured control flow, such as stablehlo.while and stablehlo.if",
            )
        self.advance()
        return region

    def argument(self) -> Variable:
        name = self.new_name()
        self.expect(":")
        return Variable(name, self.type(), self.location())

    def new_name(self) -> str:
        return self.take("variable", "a name that starts with %")[1:]

    def operand(self) -> Variable:
        start = self.start
        name, _, index = self.new_name().partition("#")
        group = self.scope.get(name, ())
        if int(index or 0) >= len(group):
            raise self.text.error(start, f"%{name}{'#' * bool(index)}{index} is not defined")
        return group[int(index or 0)]

    def properties(self, operation: Operation) -> None:
        if self.accept("<"):
            operation.attributes |= self.dictionary()
            self.expect(">")

    def check_operands(self, operation: Operation, types: Sequence[Type], start: int) -> None:
        if len(types) != len(operation.operands):
            counts = f"{len(operation.operands)} operands, but {len(types)} operand types"
            raise self.text.error(start, f"{operation.name} has {counts}")
        for operand, used in zip(operation.operands, types, strict=True):
            own = operand.type or used
            if own.element != used.element or not own.admits(used.shape):
                raise self.text.error(start, f"%{operand.name} is {own}, but is used as {used}")

    def _generic_form(self, operation: Operation) -> list[Type]:
        operation.operands = self.listed("(", self.operand)
        self.properties(operation)
        if self.token == "(":
            operation.regions = self.listed("(", self.region)
        operation.attributes |= self.optional_dictionary()
        self.expect(":")
        start, signature = self.start, self.function_type()
        self.check_operands(operation, signature.inputs, start)
        return signature.results

    def _result_name(self) -> tuple[str, int]:
        name, count = self.new_name(), self.integer() if self.accept(":") else 1
        if count < 1:
            raise self.error(f"%{name} must name at least one result")
        return name, count

    def _define(self, name: str, variables: Sequence[Variable], start: int) -> None:
        if name in self.scope.maps[0]:
            raise self.text.error(start, f"%{name} is defined twice")
        self.scope[name] = variables


def _current_name(name: str) -> str:
    """The name with its dialect, for those that may be written without, or have been renamed."""
    dialect, _, short = name.rpartition(".")
    if dialect in ("", "std", "builtin"):
        return {"module": "builtin.module", "constant": "arith.constant"}.get(
            short, f"func.{short}"
        )
    return name
