"""The generated code, addressed by the names that tflite.fbs uses."""

import re
from functools import cache
from types import ModuleType

from . import generated


@cache
def enum_values(enum: str) -> dict[str, int]:
    members = vars(getattr(generated, enum)).items()
    return {name: value for name, value in members if not name.startswith("_")}


@cache
def enum_names(enum: str) -> dict[int, str]:
    return {value: name for name, value in enum_values(enum).items()}


@cache
def table_fields(table: str, module: ModuleType = generated) -> dict[str, str]:
    """Each field's name in the schema, with its name in the generated code."""
    prefix = f"{table}Add"
    accessors = [name.removeprefix(prefix) for name in vars(module) if name.startswith(prefix)]
    return {re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower(): name for name in accessors}
