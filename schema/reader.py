"""Reads a .tflite file into a `Model`, without copying its weights."""

from __future__ import annotations

import io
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
from .tensor_types import DTYPES, F32, I8, I64, STRING, U8, Array, Quantization, TensorType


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


def _items(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, field + "Length")()))


def _vector(table: Any, field: str) -> Array:
    vector = getattr(table, field + "AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, U8)


def _text(raw: bytes | None) -> str:
    return str(raw or b"", "utf-8", "replace")


def _indices(values: list[int], count: int, what: str, least: int = 0) -> list[int]:
    for index in values:
        if not least <= index < count:
            raise InvalidModel(f"{what} index {index} is out of range: there are {count}")
    return values


def _union(name: str, stored: Any) -> Any:
    table = getattr(fb, name)()
    table.Init(stored.Bytes, stored.Pos)
    return table


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.root: Any = fb.Model.GetRootAs(data)
        self.buffers = [self.buffer(buffer) for buffer in _items(self.root, "Buffers")]
        self.opcodes = [self.opcode(opcode) for opcode in _items(self.root, "OperatorCodes")]

    def model(self) -> Model:
        root = self.root
        require(root.Version() == 3, f"schema version {root.Version()} is not 3")
        subgraphs = [self.subgraph(subgraph) for subgraph in _items(root, "Subgraphs")]
        require(subgraphs, "the model has no subgraph")
        return Model(
            subgraphs,
            [self.signature(signature, subgraphs) for signature in _items(root, "SignatureDefs")],
            {
                _text(m.Name()): self.bytes_of(m.Buffer()).tobytes()
                for m in _items(root, "Metadata")
            },
            self.attachments(),
            _text(root.Description()),
        )

    def attachments(self) -> dict[str, bytes]:
        if self.data[-22:-18] != b"PK\x05\x06":
            return {}
        import zipfile

        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    def buffer(self, buffer: Any) -> Array:
        if buffer.Offset() > 1:
            return np.frombuffer(self.data, U8, buffer.Size(), buffer.Offset())
        return _vector(buffer, "Data")

    def bytes_of(self, index: int) -> Array:
        _indices([index], len(self.buffers), "buffer")
        return self.buffers[index]

    def opcode(self, opcode: Any) -> tuple[str, int, str | None]:
        code = max(opcode.BuiltinCode(), opcode.DeprecatedBuiltinCode())
        name = enum_names("BuiltinOperator").get(code, f"BUILTIN_{code}")
        return name, opcode.Version(), _text(opcode.CustomCode()) if name == "CUSTOM" else None

    def subgraph(self, subgraph: Any) -> Subgraph:
        tensors = [self.tensor(tensor, subgraph) for tensor in _items(subgraph, "Tensors")]
        return Subgraph(
            _text(subgraph.Name()),
            tensors,
            _indices(_vector(subgraph, "Inputs").tolist(), len(tensors), "input tensor"),
            _indices(_vector(subgraph, "Outputs").tolist(), len(tensors), "output tensor"),
            [self.operator(operator, len(tensors)) for operator in _items(subgraph, "Operators")],
        )

    def tensor(self, tensor: Any, subgraph: Any) -> Tensor:
        name, shape = _text(tensor.Name()), tuple(_vector(tensor, "Shape").tolist())
        type_name = enum_names("TensorType").get(tensor.Type(), f"type {tensor.Type()}")
        dtype = I8 if type_name == "INT4" else DTYPES.get(type_name)
        if dtype is None or tensor.Sparsity() or tensor.ExternalBuffer():
            kind = type_name if dtype is None else "sparse or stored in another file"
            raise Unsupported(f"tensor {name!r} is {kind}, which flatlite does not read")
        require(min(shape, default=0) >= 0, f"tensor {name!r} has a negative size: {list(shape)}")
        bits = 4 if type_name == "INT4" else None
        type_ = TensorType(dtype, shape, self.quantization(tensor.Quantization(), bits, subgraph))
        return Tensor(
            name,
            type_,
            self.constant(name, type_, self.bytes_of(tensor.Buffer())),
            tuple(_vector(tensor, "ShapeSignature").tolist()) or None,
            tensor.IsVariable(),
        )

    def constant(self, name: str, type_: TensorType, data: Array) -> Constant | None:
        if not data.size or type_.dtype == STRING:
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

    def quantization(self, stored: Any, bits: int | None, subgraph: Any) -> Quantization | None:
        if stored and stored.DetailsType() == fb.QuantizationDetails.BlockwiseQuantization:
            blocks = _union("BlockwiseQuantization", stored.Details())
            _indices([blocks.Scales()], subgraph.TensorsLength(), "block scale tensor")
            holder = subgraph.Tensors(blocks.Scales())
            require(not holder.Quantization(), "block scales are themselves quantized")
            scales = self.tensor(holder, subgraph).constant
            if scales is None or blocks.ZeroPoints() != ABSENT:
                raise Unsupported("blockwise weights need constant scales and no zero points")
            scale = scales.array.astype(F32)
            return Quantization(scale, np.zeros(scale.shape, I64), 0, bits, blocks.BlockSize())
        if not stored or not stored.ScaleLength():
            return Quantization.of(1, bits=bits) if bits else None
        zero_point = _vector(stored, "ZeroPoint") if stored.ZeroPointLength() else 0
        scale = _vector(stored, "Scale")
        return Quantization.of(scale, zero_point, stored.QuantizedDimension(), bits)

    def operator(self, operator: Any, tensor_count: int) -> Operator:
        (index,) = _indices([operator.OpcodeIndex()], len(self.opcodes), "operator code")
        code, version, custom_code = self.opcodes[index]
        inputs, outputs, intermediates = (
            _indices(_vector(operator, field).tolist(), tensor_count, f"{code}: tensor", least)
            for field, least in (("Inputs", ABSENT), ("Outputs", 0), ("Intermediates", 0))
        )
        table, options = self.options(operator)
        custom = _vector(operator, "CustomOptions").tobytes()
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
        return _text(value) if isinstance(value, bytes) else value

    def signature(self, signature: Any, subgraphs: list[Subgraph]) -> Signature:
        (index,) = _indices([signature.SubgraphIndex()], len(subgraphs), "signature's subgraph")
        inputs, outputs = (
            {_text(entry.Name()): entry.TensorIndex() for entry in _items(signature, side)}
            for side in ("Inputs", "Outputs")
        )
        count = len(subgraphs[index].tensors)
        _indices([*inputs.values(), *outputs.values()], count, "signature's tensor")
        return Signature(_text(signature.SignatureKey()), index, inputs, outputs)
