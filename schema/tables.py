"""Writes flatbuffer tables by their names in a schema, through its generated code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import flatbuffers
import numpy as np

from .names import table_fields
from .tensor_types import I32, Array


class Tables:
    """Each method returns the offset of what it wrote."""

    def __init__(self, generated: ModuleType) -> None:
        self.generated = generated
        self.builder = flatbuffers.Builder(1 << 16)
        self.shared: dict[object, int] = {}  # what is written once and used often

    def finish(self, root: int, identifier: bytes) -> bytearray:
        self.builder.Finish(root, file_identifier=identifier)
        return bytearray(self.builder.Output())

    def table(self, table: str, /, **fields: Any) -> int:
        """Write a table of scalars, strings and offsets; a field that is None is left out."""
        builder, accessors = self.builder, table_fields(table, self.generated)
        for name, value in fields.items():
            if isinstance(value, str):
                fields[name] = builder.CreateString(value)
        getattr(self.generated, table + "Start")(builder)
        for name, value in fields.items():
            if value is not None:
                getattr(self.generated, f"{table}Add{accessors[name]}")(builder, value)
        return builder.EndObject()

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def ints(self, values: Iterable[Any]) -> int:
        return self.vector(np.array(values, I32))

    def vector(self, array: Array) -> int:
        key = array.dtype, array.tobytes()
        if key not in self.shared:
            self.shared[key] = self.builder.CreateNumpyVector(array)
        return self.shared[key]
