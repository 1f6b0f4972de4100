"""The `tf` dialect, through the TensorFlow frontend's operators.

MLIR leaves out the attributes that an operation's types imply, so those are put back.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .....schema.errors import InvalidModel
from ...tensorflow.operators import apply_operator
from ...tensorflow.operators.table import find_operator
from ..importer import MISSING, Importer
from ..syntax.attributes import Shape, Symbol
from ..syntax.tree import Region
from ..syntax.types import Type
from ..tensors import computed_dtype

_REGIONS = {"IfRegion": ("then_branch", "else_branch"), "WhileRegion": ("cond", "body")}
_FIRST_RESULT_TYPE = "DstT", "out_type", "output_type", "type", "Tout", "dtype"
_LAST_RESULT_TYPE = "out_idx", "index_type", "Targmax"


def importer_for(name: str) -> Callable[..., Any] | None:
    return _importer(name) if find_operator(name.removesuffix("Region")) else None


@cache
def _importer(name: str) -> Callable[..., Any]:
    return partial(_import, name)


def _import(name: str, b: Importer, /, *inputs: Any, **given: Any) -> list[Any]:
    operation, plain = b.operation, name.removesuffix("Region")
    if name == "Cast" and b.declared.is_handle:  # only to a less exact type
        return list(inputs)
    operator = find_operator(plain)
    assert operator
    attributes = _implied(b, operator.keywords) | {
        key: _attribute(b, value)
        for key, value in given.items()
        if operator.takes(key) and key != "is_stateless"
    }
    functions = tuple(_function(b, region) for region in operation.regions)
    if functions:
        keys = _REGIONS.get(name)
        attributes |= dict(zip(keys, functions, strict=True)) if keys else {"branches": functions}
    results = apply_operator(b, plain, inputs, attributes)
    return (results + [MISSING] * len(operation.results))[: len(operation.results)]


def _implied(b: Importer, wanted: set[str]) -> dict[str, Any]:
    results = b.operation.results
    implied: dict[str, Any] = dict.fromkeys(wanted & {"num", "num_split"}, len(results))
    for key in wanted.intersection(_FIRST_RESULT_TYPE + _LAST_RESULT_TYPE):
        type_ = results[-(key in _LAST_RESULT_TYPE)].type
        implied[key] = type_ and computed_dtype(type_)
    if "element_dtype" in wanted and (element := _list_element(b.declared)):
        implied["element_dtype"] = computed_dtype(element)
    return implied


def _list_element(variant: Type) -> Type | None:
    """The f32 of `!tf_type.variant<tensor<?x3xf32>>`."""
    _, found, inner = str(variant.element).partition("variant<tensor<")
    return Type(inner.rstrip(">").rpartition("x")[2]) if found else None


def _attribute(b: Importer, value: Any) -> Any:
    match value:
        case Symbol():
            return _function(b, b.function(value))
        case Type():
            return computed_dtype(value)
        case Shape(sizes):
            return sizes and tuple(-1 if size is None else size for size in sizes)
        case tuple():
            return tuple(_attribute(b, each) for each in value)
        case dict():
            raise InvalidModel("a TensorFlow operator has no attributes that are dictionaries")
    return value


def _function(b: Importer, region: Region) -> Callable[..., list[Any]]:
    return lambda *inputs: b.run(region, inputs)
