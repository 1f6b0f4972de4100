"""The importer of each operator: `importer(builder, *inputs, **attributes)`.

Attributes are plain Python: numbers, str, tuples, NumPy dtypes, a `Value` for a tensor, a tuple
with -1 (or None, for an unknown rank) for a shape, and `f(*inputs) -> list` for a function.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from .....schema.dims import Dim
from .....schema.errors import Error, Unsupported
from ....ir.builder import Builder
from ....ir.graph import Value
from ...calling import call_importer, unknown_operator
from ...composites import registered_op

F = TypeVar("F", bound=Callable[..., Any])

# Annotations, types and counts that the inputs already show, and hints on how to run.
_REDUNDANT = re.compile(
    r"_.*|T\w*|N|SrcT|U|dtype|index_type|Index|shape_type|use_cudnn_on_gpu|validate_indices"
    r"|grad_[abxy]|parallel_iterations|shape_invariant|output_shapes|config|config_proto|executor_type"
)
_MAX_RESULTS = 1 << 14
_TRAINING = re.compile(r"Grad|Backprop|CrossEntropy|Loss")
_UPDATE = re.compile(r"Assign|Apply|^(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)$|UpTo")
_RANDOM = re.compile(r"Random|TruncatedNormal|Multinomial")
_TEXT = re.compile(r"String|Parse(Example|Seq|Single|Tensor)|Decode|HashTable|LookupTable|Regex")


@dataclass(frozen=True)
class Operator:
    importer: Callable[..., Any]
    outputs: Sequence[str] = ()  # their names, where the operator defines several
    needed_inputs: int | None = None  # those after this many may be `Failed`, and are passed on

    def takes(self, attribute: str) -> bool:
        """Whether the importer is given the attribute. It then fails if it does not know it."""
        return attribute in self.keywords or not _REDUNDANT.fullmatch(attribute)

    @cached_property
    def keywords(self) -> set[str]:
        parameters = inspect.signature(self.importer).parameters.values()
        return {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}


OPERATORS: dict[str, Operator] = {}


def tf_op(*names: str, outputs: str = "", needed_inputs: int | None = None) -> Callable[[F], F]:
    def register(importer: F) -> F:
        OPERATORS.update(dict.fromkeys(names, Operator(importer, outputs.split(), needed_inputs)))
        return importer

    return register


def find_operator(name: str) -> Operator | None:
    ours = OPERATORS.get(name)
    if importer := registered_op(name, "tf"):
        return Operator(importer, ours.outputs if ours else ())
    return ours


def apply_operator(
    b: Builder, name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """The results of a TensorFlow operator. Raises nothing but `Error`."""
    if not (operator := find_operator(name)):
        raise missing_operator(name)
    taken = {key: value for key, value in attributes.items() if operator.takes(key)}
    return call_importer(operator.importer, b, inputs, taken)


@cache
def changes_variable(name: str) -> bool:
    """Whether the operator writes to its first input."""
    return bool(_UPDATE.search(name))


def missing_operator(name: str) -> Error:
    if _TRAINING.search(name) or changes_variable(name):
        return Unsupported(
            f"{name} is a loss, a gradient or an update of a variable",
            hint="name the model's predictions with --outputs",
        )
    if _RANDOM.search(name):
        return Unsupported(
            f"{name} draws random numbers, so its results cannot be reproduced",
            hint="export with training=False, or make the numbers an input with --inputs",
        )
    if _TEXT.search(name):
        return Unsupported(
            f"{name} works on strings or tables, which TFLite's builtins do not",
            hint="start the model at the numbers that it produces, with --inputs",
        )
    if name == "XlaCallModule":
        return Unsupported(
            "XlaCallModule holds a compiled StableHLO program",
            hint="convert the JAX function itself, or its StableHLO",
        )
    if "PyFunc" in name:
        return Unsupported(
            f"{name} calls Python code that is not in the model",
            hint="write that step with TensorFlow operators, or cut it off with --inputs",
        )
    return unknown_operator(name)


def known(x: Value, what: str) -> Any:
    """A constant input as a Python number, or nested lists of them."""
    if x.array is None:
        raise Unsupported(f"{what} must be constant", hint="fix it when exporting the model")
    return x.array.tolist()


def known_ints(x: Value, what: str) -> list[int]:
    values = known(x, what)
    return values if isinstance(values, list) else [values]


def known_int(x: Value, what: str = "the axis") -> int:
    (value,) = known_ints(x, what)
    return value


def result_count(count: Dim) -> int:
    if int(count) > _MAX_RESULTS:
        raise Unsupported(f"its {count} results are more than the limit of {_MAX_RESULTS}")
    return int(count)
