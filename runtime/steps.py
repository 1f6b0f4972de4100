"""One operator of a file, made ready to run on inputs of a given shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..schema import ops
from ..schema.dims import Shape
from ..schema.errors import Error, InvalidModel, Unsupported, require
from ..schema.model import ABSENT, Operator, Subgraph
from ..schema.tensor_types import Array, TensorType
from .custom import NumericVerify
from .integer.site import Site
from .kernels import KernelError
from .kernels.registry import MAX_TENSOR_BYTES

Operands: TypeAlias = Sequence[Any]  # an array per input in the file; None where left out
Call: TypeAlias = Callable[..., Sequence[Array]]

# What NumPy and `infer` raise when a file gives an operator the wrong number or kind of tensors.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Plan(NamedTuple):
    op: ops.Builtin
    results: list[TensorType]
    call: Call


def op_type_of(operator: Operator) -> type[ops.Builtin] | None:
    if operator.custom_code == "NumericVerify":
        return NumericVerify
    return ops.BUILTINS.get(operator.code)


def check_size(name: str, type_: TensorType) -> None:
    require(min(type_.shape, default=0) >= 0, f"tensor {name!r} would be {type_}")
    if type_.with_shape(tuple(filter(None, type_.shape))).stored_bytes > MAX_TENSOR_BYTES:
        limit = f"{MAX_TENSOR_BYTES >> 30} GiB"
        raise Unsupported(f"tensor {name!r} is {type_}, above the interpreter's limit of {limit}")


class Step:
    """Runs an operator. It is prepared again only when shapes or parameters change."""

    def __init__(self, subgraph: Subgraph, index: int, bind: Callable[[Site], Call]) -> None:
        self.subgraph, self.index, self._bind = subgraph, index, bind
        self.operator = operator = subgraph.operators[index]
        op_type = op_type_of(operator)
        assert op_type
        self.op_type = op_type
        self.slots = op_type.input_slots(len(operator.inputs))
        require(max(self.slots, default=-1) < len(operator.inputs), f"{self} lacks an input")
        varying = [
            slot
            for slot, index in enumerate(operator.inputs)
            if index != ABSENT and subgraph.tensors[index].constant is None
        ]
        self._shaped = [slot for slot in varying if slot in self.slots]
        self.computed_parameters = [slot for slot in varying if slot not in self.slots]
        self._key: object = None
        self._plan: Plan | None = None

    def __call__(self, operands: Operands) -> Sequence[Array]:
        call = self.plan(operands).call
        try:
            return call(*[operands[slot] for slot in self.slots])
        except (Error, MemoryError, *_MISFITS) as error:
            raise self._located(error) from error

    def __str__(self) -> str:
        names = [repr(self.subgraph.tensors[index].name) for index in self.operator.outputs[:1]]
        return " ".join([f"operator {self.index}, {self.operator.code}", *names])

    def plan(self, operands: Operands) -> Plan:
        """Reads the shapes of the op's own inputs, and the values of its parameters."""
        key = [operands[slot].shape for slot in self._shaped]
        key += [operands[slot].tolist() for slot in self.computed_parameters]
        if self._plan is None or key != self._key:
            try:
                self._plan, self._key = self._prepare(operands), key
            except (Error, MemoryError, *_MISFITS) as error:
                raise self._located(error) from error
        return self._plan

    def _prepare(self, operands: Operands) -> Plan:
        operator, tensors = self.operator, self.subgraph.tensors
        declared = self.subgraph.types(operator.inputs)
        for slot, type_ in enumerate(declared):
            if type_ and slot not in self.slots:
                require(type_.dtype.kind == "i", f"its input {slot} must be integers, not {type_}")
        inputs = [
            (type_ := declared[slot]) and self._as_run(type_, operands[slot].shape)
            for slot in self.slots
        ]
        outputs = [tensors[index].type for index in operator.outputs]
        options = operator.options | {"custom_options": operator.custom_options}
        op = self.op_type.decode(options, operands, inputs, outputs)
        inferred = op.results(inputs)
        require(
            len(inferred) == len(outputs), f"it has {len(inferred)} results, not {len(outputs)}"
        )
        results = [
            self._as_run(*pair) for pair in zip(outputs, (t.shape for t in inferred), strict=True)
        ]
        for index, result in zip(operator.outputs, results, strict=True):
            if result.is_static:
                check_size(tensors[index].name, result)
        site = Site(
            op,
            inputs,
            results,
            [None if slot in self._shaped else operands[slot] for slot in self.slots],
            operator.options,
            [tensors[index].type for index in operator.intermediates],
        )
        if not site.is_quantized:
            for wanted, result in zip(outputs, inferred, strict=True):
                require(
                    wanted.dtype == result.dtype, f"it gives {result}, but the file says {wanted}"
                )
        return Plan(op, results, self._bind(site))

    def _as_run(self, type_: TensorType, shape: Shape) -> TensorType:
        """Converters leave scales on floats, booleans and indices, where runtimes ignore them."""
        widest = 4 if self.op_type is ops.Quantize else 2
        scaled = type_.dtype.kind in "iu" and type_.dtype.itemsize <= widest
        return TensorType(type_.dtype, shape, type_.quantization if scaled else None)

    def _located(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return type(error)(f"{self}: {error.message}", hint=error.hint)
        if isinstance(error, MemoryError):
            return KernelError(f"{self}: there is not enough memory")
        given = ", ".join(map(str, self.subgraph.types(self.operator.inputs)))
        return InvalidModel(f"{self}: it cannot take ({given}): {error}")
