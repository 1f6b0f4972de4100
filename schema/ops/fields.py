"""Declares where the file keeps each field of an op, and converts both ways."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from ..dims import Dim
from ..errors import InvalidModel, Unsupported
from ..names import enum_names, enum_values
from ..tensor_types import DTYPE_NAMES, DTYPES, I32


class Parameter(NamedTuple):
    """A small integer tensor, which may hold sizes known only at run time."""

    values: tuple[Dim, ...]
    shape: tuple[int, ...]

    @staticmethod
    def vector(values: Sequence[Dim]) -> Parameter:
        return Parameter(tuple(values), (len(values),))


class Option(NamedTuple):
    names: tuple[str, ...]
    enum: str | None
    axis: bool
    subgraph: bool


class Operand(NamedTuple):
    slot: int
    form: str
    axis: bool


def option(
    *names: str, enum: str | None = None, axis: bool = False, subgraph: bool = False, **field: Any
) -> Any:
    """A field kept in the options table: a tuple, if it has several `names` there.

    An `enum` is held by its member's name, or as a dtype. An `axis` is never negative. A
    `subgraph` is an index in a file, and a graph in the converter.
    """
    return dataclasses.field(metadata={"stored": Option(names, enum, axis, subgraph)}, **field)


def operand(
    slot: int, form: Literal["scalar", "vector", "pairs"] = "vector", axis: bool = False
) -> Any:
    """A field kept as the operator's input number `slot`."""
    return dataclasses.field(metadata={"stored": Operand(slot, form, axis)})


@cache
def storage_of(op_type: type) -> dict[str, Option | Operand]:
    fields = dataclasses.fields(op_type)
    return {field.name: field.metadata["stored"] for field in fields if "stored" in field.metadata}


@cache
def slots_of(op_type: type) -> frozenset[int]:
    """The positions among an operator's inputs that hold parameters."""
    return frozenset(s.slot for s in storage_of(op_type).values() if isinstance(s, Operand))


@cache
def subgraph_fields(op_type: type) -> tuple[str, ...]:
    stored = storage_of(op_type).items()
    return tuple(name for name, s in stored if isinstance(s, Option) and s.subgraph)


def encode_options(op: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, stored in storage_of(type(op)).items():
        if not isinstance(stored, Option):
            continue
        value = getattr(op, name)
        if stored.names[1:]:
            options.update(zip(stored.names, value, strict=True))
            continue
        if stored.enum:
            value = enum_values(stored.enum)[DTYPE_NAMES.get(value) or value]
        key = stored.names[0]
        options[key] = np.array(value, I32) if isinstance(value, tuple) else value
    return options


def encode_parameters(op: Any) -> dict[int, Parameter]:
    parameters = {}
    for name, stored in storage_of(type(op)).items():
        if isinstance(stored, Operand):
            value = getattr(op, name)
            if stored.form == "scalar":
                parameters[stored.slot] = Parameter((value,), ())
            elif stored.form == "pairs":
                parameters[stored.slot] = Parameter(sum(value, ()), (len(value), 2))
            else:
                parameters[stored.slot] = Parameter.vector(value)
    return parameters


def decode_fields(
    op_type: type, options: Mapping[str, Any], operands: Sequence[Any], inputs: Sequence[Any]
) -> dict[str, Any]:
    fields = {}
    for name, stored in storage_of(op_type).items():
        if isinstance(stored, Option):
            value = _decode_option(stored, options)
        elif stored.slot < len(operands) and operands[stored.slot] is not None:
            value = _decode_operand(stored, operands[stored.slot])
        else:
            raise InvalidModel(f"its input {stored.slot} ({name}) is missing")
        fields[name] = _from_the_front(value, inputs[0].rank) if stored.axis else value
    return fields


def _decode_option(stored: Option, options: Mapping[str, Any]) -> Any:
    # A missing table reads as zeros in the runtime too.
    if stored.names[1:]:
        return tuple(options.get(name, 0) for name in stored.names)
    key = stored.names[0]
    value = options.get(key, 0)
    if not stored.enum:
        return tuple(value.tolist()) if isinstance(value, np.ndarray) else value
    member = enum_names(stored.enum).get(value)
    if member is None or (stored.enum == "TensorType" and member not in DTYPES):
        raise Unsupported(f"{key} is {member or value}")
    return DTYPES[member] if stored.enum == "TensorType" else member


def _decode_operand(stored: Operand, array: Any) -> Any:
    values = np.ravel(array).tolist()
    if stored.form == "pairs":
        return tuple(zip(values[::2], values[1::2], strict=False))
    if stored.form == "scalar" and len(values) != 1:
        raise InvalidModel(f"its input {stored.slot} must hold one number, not {len(values)}")
    return values[0] if stored.form == "scalar" else tuple(values)


def _from_the_front(axes: Any, rank: int) -> Any:
    if isinstance(axes, tuple):
        return tuple(sorted({_from_the_front(axis, rank) for axis in axes}))
    return axes + rank if axes < 0 else axes
