"""Reads a .tflite file into a `Model`, without copying its weights."""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import generated as fb
from .constants import Constant, map_file
from .dims import static
from .errors import Error, InvalidModel, Unsupported, require
from .model import ABSENT, Model, Operator, Signature, Subgraph, Tensor
from .names import enum_names, table_fields
from .tensor_types import DTYPES, F32, I8, STRING, U8, Array, Quantization, TensorType

MAX_TABLES = 1_000_000  # where the runtimes stop too
MAX_RANK = 32
MAX_ELEMENTS = 1 << 36
MAX_ATTACHED_BYTES = 1 << 28


def read_model(source: str | os.PathLike[str] | bytes | memoryview) -> Model:
    """Read a path or a file's bytes. Every index and buffer size in the result is in range."""
    data = memoryview(source) if isinstance(source, bytes | memoryview) else map_file(source)
    require(data[4:8] == b"TFL3", "not a .tflite file: it lacks the identifier TFL3")
    try:
        return _Decoder(data).model()
    except Error:
        raise
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise InvalidModel("the .tflite file is truncated or damaged") from error


def _vector(table: Any, field: str) -> Array:
    vector = getattr(table, field + "AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, U8)


def _indices(values: list[int], count: int, what: str, least: int = 0) -> list[int]:
    for index in values:
        if not least <= index < count:
            raise InvalidModel(f"{what} index {index} is out of range: there are {count}")
    return values


def _union(name: str, stored: Any) -> Any:
    table = getattr(fb, name)()
    table.Init(stored.Bytes, stored.Pos)
    return table


def _attachments(data: memoryview) -> dict[str, bytes]:
    if data[-22:-18] != b"PK\x05\x06":
        return {}
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = archive.infolist()
            if sum(file.file_size for file in files) > MAX_ATTACHED_BYTES:
                raise Unsupported(f"the attached files exceed {MAX_ATTACHED_BYTES >> 20} MiB")
            # Only these two methods stop unpacking at the stated size.
            methods = {file.compress_type for file in files}
            require(
                methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED},
                "an attached file is neither stored nor deflated",
            )
            return {file.filename: archive.open(file).read(file.file_size) for file in files}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidModel(f"the attached files are damaged: {error}") from None


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        # Entries can share what they point to, so a small file could expand without bound.
        self.tables_left, self.copies_left = MAX_TABLES, 4 * len(data) + (1 << 20)
        self.root: Any = fb.Model.GetRootAs(data)
        self.buffers = [self.buffer(buffer) for buffer in self.items(self.root, "Buffers")]
        self.opcodes = [self.opcode(opcode) for opcode in self.items(self.root, "OperatorCodes")]

    def items(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, field + "Length")()
        self.tables_left -= count
        require(self.tables_left >= 0, f"the file lists over {MAX_TABLES} entries: it is damaged")
        self.copying(4 * count)
        return map(getattr(table, field), range(count))

    def copying(self, size: int) -> None:
        self.copies_left -= size
        require(self.copies_left >= 0, "the file describes more than it can hold: it is damaged")

    def text(self, raw: bytes | None) -> str:
        self.copying(len(raw or b""))
        return str(raw or b"", "utf-8", "replace")

    def copy(self, data: Array) -> bytes:
        self.copying(data.size)
        return data.tobytes()

    def ints(self, table: Any, field: str) -> list[int]:
        vector = _vector(table, field)
        require(vector.size <= MAX_TABLES, f"a list of {vector.size} numbers is not plausible")
        self.copying(vector.size)
        return vector.tolist()

    def model(self) -> Model:
        root = self.root
        require(root.Version() == 3, f"schema version {root.Version()} is not 3")
        subgraphs = [self.subgraph(subgraph) for subgraph in self.items(root, "Subgraphs")]
        require(subgraphs, "the model has no subgraph")
        return Model(
            subgraphs,
            [
                self.signature(signature, subgraphs)
                for signature in self.items(root, "SignatureDefs")
            ],
            {
                self.text(m.Name()): self.copy(self.bytes_of(m.Buffer()))
                for m in self.items(root, "Metadata")
            },
            _attachments(self.data),
            self.text(root.Description()),
        )

    def buffer(self, buffer: Any) -> Array:
        if buffer.Offset() > 1:
            fits = buffer.Offset() + buffer.Size() <= len(self.data)
            require(fits, "a buffer ends after the file does: it is truncated")
            return np.frombuffer(self.data, U8, buffer.Size(), buffer.Offset())
        return _vector(buffer, "Data")

    def bytes_of(self, index: int) -> Array:
        _indices([index], len(self.buffers), "buffer")
        return self.buffers[index]

    def opcode(self, opcode: Any) -> tuple[str, int, str | None]:
        code = max(opcode.BuiltinCode(), opcode.DeprecatedBuiltinCode())
        name = enum_names("BuiltinOperator").get(code, f"BUILTIN_{code}")
        return name, opcode.Version(), self.text(opcode.CustomCode()) if name == "CUSTOM" else None

    def subgraph(self, subgraph: Any) -> Subgraph:
        tensors = [self.tensor(tensor, subgraph) for tensor in self.items(subgraph, "Tensors")]
        return Subgraph(
            self.text(subgraph.Name()),
            tensors,
            _indices(self.ints(subgraph, "Inputs"), len(tensors), "input tensor"),
            _indices(self.ints(subgraph, "Outputs"), len(tensors), "output tensor"),
            [
                self.operator(operator, len(tensors))
                for operator in self.items(subgraph, "Operators")
            ],
        )

    def tensor(self, tensor: Any, subgraph: Any) -> Tensor:
        name, shape = self.text(tensor.Name()), tuple(self.ints(tensor, "Shape"))
        type_name = enum_names("TensorType").get(tensor.Type(), f"number {tensor.Type()}")
        dtype = I8 if type_name == "INT4" else DTYPES.get(type_name)
        data = self.bytes_of(tensor.Buffer())
        if dtype is None or (dtype == STRING and data.size):
            raise self.unreadable(f"tensor {name!r} is of type {type_name}")
        if tensor.Sparsity() or tensor.ExternalBuffer():
            place = "sparse" if tensor.Sparsity() else "stored in another file"
            raise self.unreadable(f"tensor {name!r} is {place}")
        require(len(shape) <= MAX_RANK, f"tensor {name!r} has {len(shape)} axes")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise InvalidModel(f"tensor {name!r} has an impossible shape: {list(shape)}")
        require(not (data.size and tensor.IsVariable()), f"the variable {name!r} has constant data")
        bits = 4 if type_name == "INT4" else None
        try:
            quantization = self.quantization(tensor.Quantization(), shape, bits, subgraph)
        except Error as error:
            raise type(error)(f"tensor {name!r}: {error.message}") from None
        type_, signature = (
            TensorType(dtype, shape, quantization),
            self.ints(tensor, "ShapeSignature"),
        )
        return Tensor(
            name,
            type_,
            self.constant(name, type_, data),
            tuple(signature) if len(signature) == len(shape) > 0 else None,
            tensor.IsVariable(),
        )

    def unreadable(self, what: str) -> Unsupported:
        # Such tensors usually serve a custom operator, which is the more useful thing to know.
        custom = ", ".join(sorted({repr(name) for _, _, name in self.opcodes if name}))
        also = f"; the model also has the custom operators {custom}" if custom else ""
        return Unsupported(f"{what}, which flatlite does not read{also}")

    def constant(self, name: str, type_: TensorType, data: Array) -> Constant | None:
        if not data.size:
            return None
        if data.size < type_.stored_bytes:
            raise InvalidModel(f"tensor {name!r} is {type_}, but its buffer has {data.size} bytes")
        data, shape = data[: type_.stored_bytes], static(type_.shape)
        if not type_.is_int4:
            return Constant(data.view(type_.dtype).reshape(shape))

        def unpack() -> Array:
            pairs = np.stack([(data << 4).view(I8) >> 4, data.view(I8) >> 4], axis=-1)
            return pairs.ravel()[: int(type_.size)].reshape(shape)

        return Constant.deferred(I8, shape, unpack)

    def quantization(
        self, stored: Any, shape: tuple[int, ...], bits: int | None, subgraph: Any
    ) -> Quantization | None:
        if stored and (kind := stored.DetailsType()):
            if kind != fb.QuantizationDetails.BlockwiseQuantization or not stored.Details():
                raise Unsupported(
                    f"it has {enum_names('QuantizationDetails').get(kind, 'unknown quantization')}"
                )
            return self.blocks(
                _union("BlockwiseQuantization", stored.Details()), shape, bits, subgraph
            )
        if not stored or not stored.ScaleLength():
            return Quantization.of(1, bits=bits) if bits else None
        scale, zero_point = _vector(stored, "Scale"), _vector(stored, "ZeroPoint")
        # Early converters gave a bias the axis of its weights.
        axis = 0 if len(shape) == 1 else stored.QuantizedDimension()
        if scale.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scale.size):
            raise InvalidModel(f"{scale.size} scales do not fit axis {axis} of {list(shape)}")
        paired = zero_point.size in (0, 1, scale.size)
        require(paired, f"it has {scale.size} scales, but {zero_point.size} zero points")
        return Quantization.of(scale, zero_point if zero_point.size else 0, axis, bits)

    def blocks(
        self, blocks: Any, shape: tuple[int, ...], bits: int | None, subgraph: Any
    ) -> Quantization:
        _indices([blocks.Scales()], subgraph.TensorsLength(), "block scale tensor")
        holder, size = subgraph.Tensors(blocks.Scales()), blocks.BlockSize()
        nested = holder.Quantization() and holder.Quantization().DetailsType()
        require(not nested, "its block scales are themselves in blocks")
        scales = self.tensor(holder, subgraph).constant
        if scales is None or scales.dtype.kind != "f" or blocks.ZeroPoints() != ABSENT:
            raise Unsupported("blockwise weights need constant float scales and no zero points")
        whole = len(shape) == 2 and size > 0 and shape[1] % size == 0
        fits = whole and scales.size * size == math.prod(shape)
        require(fits, f"{scales.size} blocks of {size} do not make up {list(shape)}")
        self.copying(scales.size)
        scale = scales.array.astype(F32).reshape(shape[0], shape[1] // size)
        return Quantization(scale, np.broadcast_to(np.int64(0), scale.shape), 0, bits, size)

    def operator(self, operator: Any, tensor_count: int) -> Operator:
        (index,) = _indices([operator.OpcodeIndex()], len(self.opcodes), "operator code")
        code, version, custom_code = self.opcodes[index]
        inputs, outputs, intermediates = (
            _indices(self.ints(operator, field), tensor_count, f"{code}: tensor", least)
            for field, least in (("Inputs", ABSENT), ("Outputs", 0), ("Intermediates", 0))
        )
        table, options = self.options(operator)
        custom = self.copy(_vector(operator, "CustomOptions"))
        return Operator(
            code, inputs, outputs, table, options, version, custom_code, custom, intermediates
        )

    def options(self, operator: Any) -> tuple[str | None, dict[str, Any]]:
        for union in ("BuiltinOptions", "BuiltinOptions2"):
            tag, stored = getattr(operator, union + "Type")(), getattr(operator, union)()
            if tag and stored and (name := enum_names(union).get(tag)):
                table = _union(name, stored)
                fields = {key: self.field(table, at) for key, at in table_fields(name).items()}
                return name, {key: value for key, value in fields.items() if value is not None}
        return None, {}

    def field(self, table: Any, accessor: str) -> Any:
        if hasattr(table, accessor + "AsNumpy"):
            return None if getattr(table, accessor + "IsNone")() else _vector(table, accessor)
        value = getattr(table, accessor)()
        return self.text(value) if isinstance(value, bytes) else value

    def signature(self, signature: Any, subgraphs: list[Subgraph]) -> Signature:
        (index,) = _indices([signature.SubgraphIndex()], len(subgraphs), "signature's subgraph")
        inputs, outputs = (
            {self.text(entry.Name()): entry.TensorIndex() for entry in self.items(signature, side)}
            for side in ("Inputs", "Outputs")
        )
        count = len(subgraphs[index].tensors)
        _indices([*inputs.values(), *outputs.values()], count, "signature's tensor")
        return Signature(self.text(signature.SignatureKey()), index, inputs, outputs)
