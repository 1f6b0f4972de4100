"""Reads the dialects' own forms of operations, giving each the attributes of its generic form.

Most are operands and `key = value` pairs in some order, and one loose grammar reads those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .....schema.errors import Error, InvalidModel, Unsupported
from .attributes import Symbol
from .elements import Elements, ListedElements
from .operations import OperationParser
from .scanner import Text
from .tree import Module, Operation, Region, Variable
from .types import FunctionType, Type

Types: TypeAlias = Sequence[Type | None]

_DIALECTS = "func", "builtin", "arith", "stablehlo", "mhlo", "chlo", "tfl", "tf_executor"

# By an operation's short name: what its keys stand for, and its bare values by their position.
_KEYS: dict[str, dict[str | int, str]] = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "call": {0: "callee"},
    "cmpf": {0: "predicate"},
    "cmpi": {0: "predicate"},
    "compare": {0: "comparison_direction", 1: "compare_type"},
    "composite": {0: "name"},
    "concatenate": {"dim": "dimension"},
    "custom_call": {0: "call_target_name"},
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "get_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "reverse": {"dims": "dimensions"},
    "transpose": {"dims": "permutation"},
}
_WINDOW_KEYS = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


class Parser(OperationParser):
    def __init__(self, text: Text, span: range) -> None:
        super().__init__(text, span)
        self._unreadable: dict[Operation, Error] = {}

    def module(self) -> Module:
        top = Region()
        while self.kind != "end":
            if self.kind in ("attribute", "type"):
                self.alias_definition()
            elif self.token == "{-#":
                self.file_metadata()
            else:
                self.statement(top)
        symbols: dict[str, Operation] = {}
        for operation in (pending := top.operations):
            if operation.name == "builtin.module":
                pending += [inner for region in operation.regions for inner in region.operations]
            name = operation.attributes.get("sym_name")
            is_symbol = isinstance(name, str) and operation.name != "builtin.module"
            if is_symbol and symbols.setdefault(str(name), operation) is not operation:
                raise self.text.error(operation.offset, f"{name!r} is defined twice")
        return Module(self.text, symbols, self.locations, self._unreadable)

    def pretty_form(self, operation: Operation) -> Types:
        dialect, _, short = operation.name.partition(".")
        match "hlo" if dialect in ("stablehlo", "mhlo") else dialect, short:
            case "builtin", "module":
                return self._module(operation)
            case "func", "func":
                return self._function(operation)
            case "hlo" | "arith" | "chlo", "constant":
                return self._constant(operation)
            case "hlo", "reduce":
                return self._reduce(operation)
            case "hlo", "while":
                return self._while(operation)
            case ("tf_executor", "graph" | "island") | ("tfl", "control_node"):
                return self._group(operation)
            case "sdy", "mesh":
                return self._mesh()
        try:
            return self._loose_form(operation, _KEYS.get(short, {}))
        except InvalidModel as error:
            if dialect in _DIALECTS:
                raise
            raise Unsupported(
                f"{self.text.place(operation.offset)}: flatlite cannot read {operation.name}",
                hint="convert the model while it is in the stablehlo, mhlo, tf or tfl dialect",
            ) from error

    def _loose_form(self, operation: Operation, keys: dict[str | int, str]) -> Types:
        bare: list[Any] = []
        while self.token not in (":", "{", "}", "loc"):
            if self.token == "<":
                self._angled(operation)
            elif self.token == "(":
                self.listed("(", lambda: self._item(operation, keys, bare))
            else:
                self._item(operation, keys, bare)
            self.accept(",")
        if len(bare) > sum(isinstance(key, int) for key in keys):
            raise self.text.error(operation.offset, f"{operation.name} takes no {bare[-1]!r}")
        operation.attributes |= {keys[position]: value for position, value in enumerate(bare)}
        operation.attributes |= self.optional_dictionary()
        return self._result_types(operation) if self.accept(":") else []

    def _angled(self, operation: Operation) -> None:
        if operation.name.startswith(("sdy.", "arith.")):  # a sharding, or fast-math flags
            self.skip_brackets()
        else:
            self.properties(operation)

    def _item(self, operation: Operation, keys: dict[str | int, str], bare: list[Any]) -> None:
        if self.kind == "variable":
            operation.operands.append(self.operand())
        elif self.token == "[":
            operation.attributes |= self._subscript(operation)
        elif self.kind in ("symbol", "string"):
            bare.append(Symbol(self.symbol()) if self.kind == "symbol" else self.string())
        elif word := self.take("word", "an operand, an attribute or ':'"):
            if self.accept("="):
                self._keyed(operation, keys.get(word, word))
            elif word not in ("fastmath", "overflow"):
                bare.append(word)

    def _subscript(self, operation: Operation) -> dict[str, Any]:
        """`[1:5:2, 0:3]` of a slice, or `[1]` of a tuple."""

        def bounds() -> tuple[int, ...]:
            start = self.integer()
            limit = self.integer() if self.accept(":") else start
            return start, limit, self.integer() if self.accept(":") else 1

        axes = self.listed("[", bounds)
        if operation.name.endswith("get_tuple_element") and axes:
            return {"index": axes[0][0]}
        names = "start_indices", "limit_indices", "strides"
        return {name: tuple(axis[i] for axis in axes) for i, name in enumerate(names)}

    def _keyed(self, operation: Operation, key: str) -> None:
        attributes = operation.attributes
        if key == "dim_numbers":
            attributes["dimension_numbers"] = self.convolution_layouts()
        elif key == "window":
            attributes |= {_WINDOW_KEYS.get(k, k): v for k, v in self.dictionary().items()}
        elif key in ("batching_dims", "contracting_dims"):
            numbers = attributes.setdefault("dot_dimension_numbers", {})
            numbers[f"lhs_{key[:-1]}ensions"] = self.attribute()
            self.expect("x")
            numbers[f"rhs_{key[:-1]}ensions"] = self.attribute()
        elif self.token == "<":
            self.skip_brackets()
            attributes[key] = True
        else:  # the type after a number is the operation's
            attributes[key] = self.integer() if self.kind == "number" else self.attribute()

    def _result_types(self, operation: Operation) -> Types:
        start, is_function = self.start, self.token == "("
        types = self.types() if is_function else self.separated(self.type)
        if self.accept("->") or self.accept("to") or (is_function and self.expect("->")):
            self.check_operands(operation, types, start)
            return self.types()
        short = operation.name.partition(".")[2]
        if short in ("return", "yield", "fetch", "optimization_barrier"):
            self.check_operands(operation, types, start)
            return types if short == "optimization_barrier" else []
        return [None] if short in ("cmpf", "cmpi") else types[-1:]

    def _keyword_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.accept("attributes") else {}

    def _module(self, operation: Operation) -> Types:
        if self.kind == "symbol":
            self.symbol()
        operation.attributes = self._keyword_dictionary()
        operation.regions = [self.region()]
        return []

    def _mesh(self) -> Types:
        self.symbol()
        self.expect("=")
        if self.token == "<":
            self.skip_brackets()
        self.optional_dictionary()
        return []

    def _function(self, operation: Operation) -> Types:
        visibility = self.advance() if self.token in ("public", "private", "nested") else "public"
        name, arguments = self.symbol(), []

        def parameter() -> tuple[Type, dict[str, Any]]:
            name = self.new_name() if self.kind == "variable" else None
            self.expect(*[":"] * (name is not None))
            type_, attributes, location = self.type(), self.optional_dictionary(), self.location()
            arguments.extend([Variable(name, type_, location)] if name else [])
            return type_, attributes

        inputs, results = self.listed("(", parameter), []
        if self.accept("->"):
            results = self.listed("(", parameter) if self.token == "(" else [(self.type(), {})]
        operation.attributes = {
            "sym_visibility": visibility,
            **self._keyword_dictionary(),
            "sym_name": name,
            "function_type": FunctionType([t for t, _ in inputs], [t for t, _ in results]),
            "arg_attrs": tuple(attributes for _, attributes in inputs),
            "res_attrs": tuple(attributes for _, attributes in results),
        }
        if self.token == "{":
            operation.regions = [self._body(operation, arguments)]
        return []

    def _body(self, function: Operation, arguments: list[Variable]) -> Region:
        """What cannot be read in one function does not stop the others from converting."""
        opening = self.start
        try:
            return self.region(arguments)
        except Unsupported as error:
            self._unreadable[function] = error
        self.seek(opening)
        try:
            self.skip_brackets()
        except InvalidModel:
            raise self._unreadable[function] from None
        return Region(arguments)

    def _constant(self, operation: Operation) -> Types:
        if self.accept("("):  # the form for a type that the value cannot have, a quantized one
            self.expect(")")
        self.properties(operation)
        operation.attributes |= self.optional_dictionary()
        if self.accept(":"):
            return self.function_type().results
        if self.kind == "number":
            literal = self.advance().encode()
            value = ListedElements(self.type() if self.accept(":") else Type("i64"), literal)
        elif self.token in ("true", "false"):
            value = ListedElements(Type("i1"), self.advance().encode())
        else:
            value = self.attribute()
        operation.attributes["value"] = value
        return [value.type if isinstance(value, Elements) else Type("none")]

    def _reduce(self, operation: Operation) -> Types:
        def pair() -> tuple[Variable, Variable]:
            self.expect("(")
            data = self.operand()
            self.expect("init", ":")
            initial = self.operand()
            self.expect(")")
            return data, initial

        data, initial = zip(*self.separated(pair), strict=True)
        operation.operands = [*data, *initial]
        applied = self.take("word", "an operation") if self.accept("applies") else None
        self.expect("across", "dimensions", "=")
        operation.attributes = {"dimensions": self.attribute(), **self.optional_dictionary()}
        self.expect(":")
        types = self._result_types(operation)
        if applied:
            *arguments, result = (Variable("", initial[0].type) for _ in range(3))
            step = Operation(applied, operation.offset, arguments, results=[result])
            operation.regions = [Region(arguments, [step], [result])]
        else:
            self.expect("reducer")
            pairs = [self.listed("(", self.argument) for _ in data]
            operation.regions = [
                self.region([x for at in (0, 1) for p in pairs for x in p[at:][:1]])
            ]
        return types

    def _while(self, operation: Operation) -> Types:
        def carried() -> str:
            name = self.new_name()
            self.expect("=")
            operation.operands.append(self.operand())
            return name

        names, start = self.listed("(", carried), self.start
        types = self.separated(self.type) if self.accept(":") else []
        self.check_operands(operation, types, start)
        operation.attributes = self._keyword_dictionary()
        for keyword in ("cond", "do"):
            self.expect(keyword)
            operation.regions.append(self.region(list(map(Variable, names, types))))
        return types

    def _group(self, operation: Operation) -> Types:
        if self.token == "(":  # control dependencies, which the order of the text already meets
            self.listed("(", self.operand)
        if self.accept("wraps") or self.accept("controls"):
            with self.nested():
                inner = self.operation()
            operation.regions = [Region([], [inner], inner.results)]
        else:
            operation.regions = [self.region()]
            self.optional_dictionary()
        return []
