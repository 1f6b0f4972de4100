"""Walks regions, calling each operation's importer. Calls are inlined."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ....schema import dims, ops
from ....schema.constants import Constant
from ....schema.dims import Dim
from ....schema.errors import Error, InvalidModel, Unsupported, require
from ...ir.builder import Builder
from ...ir.graph import Value
from ...ir.labels import Origin
from ...options import Options
from ...problems import Problems
from ..calling import call_importer, unknown_operator
from .registry import Kind, Operator, find_operator
from .syntax.elements import Elements
from .syntax.tree import Module, Operation, Region, Variable
from .syntax.types import Type
from .tensors import (
    check_type,
    computed_dtype,
    quantization_of,
    quantized_as,
    real_values,
    stored_constant,
)

if TYPE_CHECKING:
    from .dialects.windows import WindowSum

FAILED: Any = object()  # stands for the result of an operation that has been reported
MISSING: Any = object()  # stands for a result that is an error only if it is used
WITHOUT_EFFECT = "tf.Assert", "tf.NoOp", "tf.PrintV2"  # on the model's results

_LISTED_ELEMENTS = 256  # integer attributes up to this size are tuples, as `array<i64: ...>` is
_STORED_SPLAT_BYTES = 1 << 24
_HINTS = "result_layout", "xla_shape", "device", "fastmath", "overflowFlags", "result_accuracy"


class Abandoned(Exception):
    """A region's result depends on an operation that has been reported."""


class Importer(Builder):
    """The builder that MLIR importers are given."""

    def __init__(self, module: Module, options: Options, problems: Problems) -> None:
        super().__init__()
        self.module, self.options, self.problems = module, options, problems
        self.operation = Operation("", 0)  # the one being imported
        self.bound: dict[Variable, Any] = {}
        self.window_sums: dict[Value, WindowSum] = {}
        self.repeats = 1  # how often the unrolled loops around this operation repeat it
        self._before_broadcast: dict[Value, Value] = {}
        self._on_whole_tensors = False

    @property
    def declared(self) -> Type:
        """The type of the operation's first result."""
        type_ = self.operation.results[0].type
        assert type_ or self.operation.name.startswith("arith.cmp")
        return type_ or Type("i1", None)

    def spread(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Broadcast, remembering from what. StableHLO spells out every broadcast, and elementwise
        operations need none."""
        if x.constant and x.constant.size == 1:
            x = self.reshape(x, ())
        result = self.broadcast_to(x, shape)
        if result is not x:
            self._before_broadcast[result] = x if x.rank == 0 else self.with_rank(x, len(shape))
        return result

    def unbroadcast(self, x: Value) -> Value:
        """A scalar, or a tensor of the same rank, that `x` only repeats."""
        return self._before_broadcast.get(x, x)

    def counts_along(self, x: Value, axis: int) -> bool:
        """Whether each element is its own position on the axis."""
        source = self.unbroadcast(x)
        if x.shape[axis] == 1:
            return source.scalar == 0
        if source.rank != x.rank or not source.type.size == source.shape[axis] == x.shape[axis]:
            return False
        if source.array is not None:
            return np.array_equal(source.array.ravel(), np.arange(source.array.size))
        while source.producer and isinstance(source.op, ops.Reshape | ops.Cast):
            source = source.producer.inputs[0]
        bounds = (
            source.producer.inputs if source.producer and isinstance(source.op, ops.Range) else []
        )
        return [bound.scalar for bound in bounds[::2]] == [0, 1]

    def tensor(self, elements: Elements, declared: Type | None = None) -> Value:
        declared = declared if declared and declared.uniform else elements.type
        constant, scales = stored_constant(elements, declared), quantization_of(declared)
        if constant.shape == elements.shape:
            return self.constant(constant, None, scales)
        # Layers need their weights stored, even if all are equal.
        filled = Constant(np.broadcast_to(constant.array, elements.shape))
        if scales and not scales.per_tensor:
            return self.constant(filled, None, scales)
        scalar = self.constant(constant, None, scales)
        if filled.nbytes > _STORED_SPLAT_BYTES:
            return self.spread(scalar, elements.shape)
        self._before_broadcast[result := self.constant(filled, None, scales)] = scalar
        return result

    def function(self, name: str) -> Region:
        if not (function := self.module.functions.get(name)):
            raise InvalidModel(f"it refers to @{name}, which has no body here")
        return function.regions[0]

    def run(
        self, region: Region, arguments: Sequence[Any], results: Sequence[Variable] | None = None
    ) -> list[Any]:
        """The values of a region's results, or of only some of them."""
        values = self._run(region, arguments, results)
        if any(value is FAILED for value in values):
            raise Abandoned
        return values

    def run_elementwise(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Apply a function of scalars to every element of tensors."""
        before, self._on_whole_tensors = self._on_whole_tensors, True
        try:
            types = (argument.type for argument in region.arguments)
            typed = [quantized_as(self, x, t) for x, t in zip(arguments, types, strict=True)]
            results = [real_values(self, x) for x in self.run(region, typed)]
        finally:
            self._on_whole_tensors = before
        return [
            self.broadcast_to(x, dims.broadcast(*(a.shape for a in arguments))) for x in results
        ]

    def _run(
        self, region: Region, arguments: Sequence[Any], results: Sequence[Variable] | None = None
    ) -> list[Any]:
        wanted = len(region.arguments)
        require(
            len(arguments) == wanted, f"it gives {len(arguments)} values where {wanted} are taken"
        )
        self.bound.update(zip(region.arguments, arguments, strict=True))
        chosen = region.results if results is None else results
        for operation in needed_operations(region, chosen, whole=results is None)[0]:
            self.import_operation(operation)
        return [self.value_of(variable) for variable in chosen]

    def value_of(self, variable: Variable) -> Any:
        if (value := self.bound.get(variable, MISSING)) is MISSING:
            raise Unsupported(f"%{variable.name} is no result that flatlite can compute here")
        return value

    def import_operation(self, operation: Operation) -> None:
        """Import one operation and bind its results, or report it."""
        outer, inputs = (self.operation, self.origin), []
        name = self.module.name_at(operation.location)
        self.operation = operation
        self.origin = Origin(operation.name, name, self.module.text.place(operation.offset))
        results = [FAILED] * len(operation.results)
        try:
            inputs = [self.value_of(variable) for variable in operation.operands]
            results = self._checked(self._results(inputs))
        except Error as error:
            self.problems.add(self.origin, error, (x for x in inputs if isinstance(x, Value)))
        except Abandoned:
            pass
        finally:
            self.operation, self.origin = outer
        self.bound.update(zip(operation.results, results, strict=True))

    def _results(self, inputs: list[Any]) -> list[Any]:
        operation = self.operation
        if operation.name == "func.call":  # even on failed inputs, to report all that it holds
            return self._run(self.function(str(operation.attributes.get("callee"))), inputs)
        if not (operator := find_operator(operation.name)):
            raise unknown_operator(operation.name)
        if any(x is FAILED for x in inputs):
            raise Abandoned
        if self._on_whole_tensors and operator.kind is not Kind.ELEMENTWISE and inputs:
            if (
                not operation.name.endswith((".reshape", ".broadcast_in_dim"))
                or self.declared.shape
            ):
                raise Unsupported("a reducer or comparator must be made of elementwise operations")
            return inputs
        return self.apply(operator, inputs, operation.attributes)

    def apply(self, operator: Operator, inputs: Sequence[Any], given: dict[str, Any]) -> list[Any]:
        """The results of an operator that stands for the current operation."""
        attributes = {
            key: self._attribute(key, value)
            for key, value in given.items()
            if "." not in key and not key.startswith("_") and key not in _HINTS
        }
        if operator.kind is Kind.AS_IS:
            return call_importer(operator.importer, self, inputs, attributes)
        types = [result.type for result in self.operation.results]
        used = [*types, *(operand.type for operand in self.operation.operands)]
        if any(type_ and type_.is_complex for type_ in used):
            from .dialects.complex_numbers import on_complex

            return call_importer(on_complex, self, [operator, inputs, attributes], {})
        require(all(isinstance(x, Value) for x in inputs), "its operands must be tensors")
        scales = {x.quantization for x in inputs if x.quantization}
        shared = scales == {type_ and quantization_of(type_) for type_ in types}
        if operator.kind is Kind.MOVES and shared and all(s.per_tensor for s in scales):
            return call_importer(operator.importer, self, inputs, attributes)
        if operator.kind is Kind.ELEMENTWISE:
            results = self._elementwise(operator, inputs, attributes)
        else:
            real = [real_values(self, x) for x in inputs]
            results = call_importer(operator.importer, self, real, attributes)
        self._expect_count(results)
        return [quantized_as(self, x, type_) for x, type_ in zip(results, types, strict=True)]

    def _elementwise(
        self, operator: Operator, inputs: Sequence[Value], attributes: dict[str, Any]
    ) -> list[Value]:
        shape = next((x.shape for x in inputs if x.rank), ())
        for x in inputs:
            shape = ops.common_shape(shape, x.shape, "the operands' sizes") if x.rank else shape
        narrow = [real_values(self, self.unbroadcast(x)) for x in inputs]
        (y,) = call_importer(operator.importer, self, narrow, attributes)
        sizes = zip((1,) * (len(shape) - y.rank) + y.shape, shape, strict=True)
        return [self.spread(y, [whole if own == 1 else own for own, whole in sizes])]

    def _attribute(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {field: self._attribute(field, inner) for field, inner in value.items()}
        if not isinstance(value, Elements):
            return value
        if key == "value":
            return self.tensor(value, self.declared if self.operation.results else None)
        if computed_dtype(value.type).kind in "iub" and value.array().size <= _LISTED_ELEMENTS:
            return _as_tuples(value.array().tolist()) if value.array().size else ()
        return self.tensor(value)

    def _expect_count(self, results: Sequence[Any]) -> None:
        declared = len(self.operation.results)
        require(len(results) == declared, f"it has {len(results)} results, but declares {declared}")

    def _checked(self, results: list[Any]) -> list[Any]:
        self._expect_count(results)
        pairs = zip(results, self.operation.results, strict=True)
        return [self.as_declared(x, result.type, "its result") for x, result in pairs]

    def as_declared(self, x: Any, declared: Type | None, what: str) -> Any:
        """Check a tensor against its declared type, and take the sizes that only the type knows."""
        if not isinstance(x, Value) or not declared or declared.is_handle:
            return x
        if self._on_whole_tensors:
            declared = Type(declared.element, None)
        check_type(x, declared, what)
        if declared.shape is None or x.type.is_static:
            return x
        sizes = zip(x.shape, declared.shape, strict=True)
        return self.reshape(x, [own if size is None else size for own, size in sizes])


def needed_operations(
    region: Region, results: Iterable[Variable], whole: bool, given: Container[Variable] = ()
) -> tuple[list[Operation], set[Variable]]:
    """The operations that make `results` from `given`, and the variables that they read.

    If the `whole` region is meant, those without results count too: they are there for an effect.
    """
    needed, chosen = set(results), []
    for operation in reversed(region.operations):
        is_used = any(result in needed and result not in given for result in operation.results)
        if is_used or (whole and not operation.results and operation.name not in WITHOUT_EFFECT):
            chosen.append(operation)
            needed.update(operation.uses())
    return chosen[::-1], needed


def _as_tuples(nested: Any) -> Any:
    return tuple(map(_as_tuples, nested)) if isinstance(nested, list) else nested
