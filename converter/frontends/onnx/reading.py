"""Reads an ONNX file, leaving its weights where they are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ....schema.constants import Constant, map_file
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType
from ..input_shapes import Declared
from .messages import messages

_DTYPES = {
    1: F32, 2: U8, 3: I8, 4: U16, 5: I16, 6: I32, 7: I64, 9: BOOL,
    10: F16, 11: F64, 12: U32, 13: U64,
}  # fmt: skip
_TYPED_FIELDS = {
    F32: "float_data",
    F64: "double_data",
    I64: "int64_data",
    U32: "uint64_data",
    U64: "uint64_data",
}
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers
_EXTERNAL = 1


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise Unsupported(f"ONNX element type {code} has no TFLite counterpart")
    return _DTYPES[code]


def declared_shape(value: Any) -> Declared:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _name(dim.dim_param)
        for dim in tensor.shape.dim
    ]


def _name(text: str) -> str | None:
    # These say "unknown" and, unlike a name, do not say that two sizes are equal.
    return None if text in ("", "?", "None", "-1") else text


def type_text(value: Any) -> str:
    dtype, shape = _DTYPES.get(value.type.tensor_type.elem_type), declared_shape(value)
    sizes = "..." if shape is None else ",".join("?" if n is None else str(n) for n in shape)
    return f"{dtype.name if dtype else 'other'}[{sizes}]"


class OnnxFile:
    def __init__(self, source: Path | bytes) -> None:
        self.model = messages.Model()
        self.raw_data: dict[str, memoryview] = {}  # of the main graph's initializers
        self.folder = source.parent if isinstance(source, Path) else None
        try:
            self._parse(map_file(source) if isinstance(source, Path) else memoryview(source))
        except (DecodeError, IndexError) as error:
            raise InvalidModel(
                "the file is not an ONNX model, or it is truncated or damaged",
                hint="export or download it again",
            ) from error
        require(self.model.graph.output, "the file holds no ONNX graph with outputs")
        imports = self.model.opset_import
        self.opsets: dict[str, int] = {domain_of(entry): entry.version for entry in imports}

    def _parse(self, data: memoryview) -> None:
        """Protobuf copies what it parses, so the weights are taken out of its way."""
        graph = self.model.graph
        for graph_bytes in _merge_except(self.model, data, _GRAPH):
            for tensor_bytes in _merge_except(graph, graph_bytes, _INITIALIZER):
                tensor = graph.initializer.add()
                for raw in _merge_except(tensor, tensor_bytes, _RAW_DATA):
                    self.raw_data[tensor.name] = raw

    @property
    def inputs(self) -> list[Any]:
        """The graph's inputs, without those that older exporters list for each weight."""
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        return [value for value in graph.input if value.name not in weights]

    def all_nodes(self) -> Iterator[Any]:
        bodies = [self.model.graph, *self.model.functions]
        for body in bodies:
            for node in body.node:
                yield node
                bodies += [attribute.g for attribute in node.attribute if attribute.HasField("g")]

    def constant(self, tensor: Any, raw: memoryview | None = None) -> Constant:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        if tensor.data_location == _EXTERNAL:
            raise Unsupported("external data")
        if data := tensor.raw_data if raw is None else raw:
            array = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        else:
            values = np.array(getattr(tensor, _TYPED_FIELDS.get(dtype, "int32_data")))
            array = values.astype(U16).view(F16) if dtype == F16 else values.astype(dtype)
        if min(shape, default=0) < 0 or array.size != math.prod(shape):
            raise InvalidModel(
                f"tensor {tensor.name!r} has shape {list(shape)} but {array.size} elements"
            )
        return Constant(array.reshape(shape))


def domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def _merge_except(message: Any, data: memoryview, number: int) -> list[memoryview]:
    """Parse all but one length-delimited field into `message`; return that field's contents."""
    found, position, unparsed = [], 0, 0
    while position < len(data):
        start = position
        key, position = _varint(data, position)
        length = {1: 8, 5: 4}.get(key & 7, 0)
        if key & 7 in (0, 2):
            length, position = _varint(data, position)
        position += length if key & 7 else 0
        if key == number << 3 | 2 and position <= len(data):
            message.MergeFromString(bytes(data[unparsed:start]))
            found.append(data[position - length : position])
            unparsed = position
        elif key < 8:
            raise DecodeError
    message.MergeFromString(bytes(data[unparsed:]))
    return found


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        byte = data[position + count]
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise DecodeError
