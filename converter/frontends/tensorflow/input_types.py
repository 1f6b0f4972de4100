"""The types of a model's inputs, with `--shape` and `--dim` applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ....schema.errors import Error, Unsupported
from ....schema.tensor_types import DType
from ...options import Options
from ..input_shapes import Declared, input_shapes
from .interface import Declaration
from .tensors import interface_dtype


class InputType(NamedTuple):
    dtype: DType
    shape: Declared


def input_type(declared: Declaration) -> InputType | Error:
    """What is wrong with an input matters only if an output needs it."""
    try:
        return InputType(interface_dtype(declared.type_code), declared.shape)
    except Unsupported as error:
        return error


def pinned_inputs(
    signatures: Mapping[str, Mapping[str, InputType | Error]], options: Options
) -> dict[str, dict[str, InputType | Error]]:
    """By signature. The options call inputs that share a name, but not a shape, KEY/NAME."""
    shapes: dict[str, set[Any]] = {}
    for inputs in signatures.values():
        for name, x in inputs.items():
            if isinstance(x, InputType):
                shapes.setdefault(name, set()).add(x.shape)
    result = {key: dict(inputs) for key, inputs in signatures.items()}
    places: dict[str, list[tuple[str, str, InputType]]] = {}
    for key, inputs in signatures.items():
        for name, x in inputs.items():
            if isinstance(x, Error):
                options = replace(
                    options, shape={n: s for n, s in options.shape.items() if n != name}
                )
                continue
            unique = name if len(shapes[name]) == 1 else f"{key}/{name}"
            if x.shape is None and unique not in options.shape:
                result[key][name] = Unsupported(
                    "its rank is not declared", hint=f"give --shape {unique}=SIZES"
                )
            else:
                places.setdefault(unique, []).append((key, name, x))
    declared = {unique: found[0][2].shape for unique, found in places.items()}
    for unique, shape in input_shapes(declared, options).items():
        for key, name, x in places[unique]:
            result[key][name] = x._replace(shape=shape)
    return result
