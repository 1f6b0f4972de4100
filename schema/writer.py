"""Writes a `Model`. Tables go through the flatbuffers builder; weights stream past it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from . import generated as fb
from .constants import CHUNK_BYTES, Constant, ConstantPool, release_mapped_pages
from .errors import Unsupported
from .model import Model, Operator, Signature, Subgraph, Tensor
from .names import enum_values
from .tables import Tables
from .tensor_types import DTYPE_NAMES, F16, F32, I64, U8, Array, Quantization, TensorType

ALIGNMENT = 16
# Flatbuffer offsets are 31 bits; the margin leaves room for the tables.
MAX_INLINE_BYTES = 2**31 - 2**26


def write_model(model: Model, file: BinaryIO) -> None:
    """Write to a new, seekable file."""
    encoder = _Encoder()
    header, placed = encoder.encode(model)
    file.write(header)
    position, unreleased = len(header), 0
    for buffer, start in placed:
        file.write(bytes(start - position - 4) + struct.pack("<I", buffer.size % 2**32))
        for chunk in buffer.chunks():
            file.write(chunk.data)
        position = start + buffer.size
        if (unreleased := unreleased + buffer.size) > 4 * CHUNK_BYTES:
            release_mapped_pages()
            unreleased = 0
    # XNNPACK's kernels may read this far past the last weight.
    file.write(bytes(ALIGNMENT))
    if model.attachments:
        _attach(model.attachments, file)


def _attach(files: dict[str, bytes], file: BinaryIO) -> None:
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)


class _Buffer(NamedTuple):
    constant: Constant
    int4: bool

    @property
    def size(self) -> int:
        return (self.constant.size + 1) // 2 if self.int4 else self.constant.nbytes

    def chunks(self) -> Iterator[Array]:
        if not self.int4:
            return self.constant.chunks()
        nibbles = np.append(self.constant.array, np.int8(0)).view(U8) & 15
        return iter([nibbles[:-1:2] | nibbles[1::2] << 4])


class _Encoder(Tables):
    def __init__(self) -> None:
        super().__init__(fb)
        self.pool = ConstantPool()
        self.buffers: dict[_Buffer, int] = {}
        self.opcodes: dict[tuple[str, str | None], int] = {}
        self.versions: dict[int, int] = {}

    def encode(self, model: Model) -> tuple[bytearray, list[tuple[_Buffer, int]]]:
        """The tables, and where in the file each buffer's data must start."""
        subgraphs = [self.subgraph(subgraph) for subgraph in model.subgraphs]
        entries = dict(model.metadata)
        inline = sum(buffer.size + 2 * ALIGNMENT for buffer in self.buffers) < MAX_INLINE_BYTES
        if not inline:
            entries["buffer_location"] = b"outside flatbuffers"
        metadata = [
            self.table("Metadata", name=name, buffer=self.buffer(Constant(np.frombuffer(data, U8))))
            for name, data in entries.items()
        ]
        buffers, pointers = self.buffer_tables(inline)
        root = self.table(
            "Model",
            version=3,
            operator_codes=self.tables([self.opcode(*item) for item in self.opcodes.items()]),
            subgraphs=self.tables(subgraphs),
            description=model.description,
            buffers=self.tables(buffers),
            metadata=self.tables(metadata),
            signature_defs=self.tables([self.signature(s) for s in model.signatures]),
        )
        header = self.finish(root, b"TFL3")
        placed, end = [], len(header)
        for buffer, from_end in zip(self.buffers, pointers, strict=True):
            start = -(-(end + 4) // ALIGNMENT) * ALIGNMENT
            field = len(header) - from_end
            if inline:  # a vector is addressed by its length prefix, relative to the field
                struct.pack_into("<I", header, field, start - 4 - field)
            else:
                struct.pack_into("<Q", header, field, start)
            placed.append((buffer, start))
            end = start + buffer.size
        return header, placed

    def buffer_tables(self, inline: bool) -> tuple[list[int], list[int]]:
        """Buffers with a placeholder for their data, and each placeholder's offset."""
        builder = self.builder
        tables, pointers = [self.table("Buffer")], []
        for buffer in self.buffers:
            fb.BufferStart(builder)
            if inline:
                fb.BufferAddData(builder, tables[0])
            else:
                fb.BufferAddSize(builder, buffer.size)
                fb.BufferAddOffset(builder, 1)
            pointers.append(builder.Offset())
            tables.append(fb.BufferEnd(builder))
        return tables, pointers

    def buffer(self, constant: Constant | None, int4: bool = False) -> int:
        if constant is None or not constant.size:
            return 0
        buffer = _Buffer(self.pool.intern(constant), int4)
        return self.buffers.setdefault(buffer, len(self.buffers) + 1)

    def subgraph(self, subgraph: Subgraph) -> int:
        tensors = list(subgraph.tensors)  # grows while it is read: block scales are tensors too
        encoded = [self.tensor(tensor, tensors) for tensor in tensors]
        return self.table(
            "SubGraph",
            tensors=self.tables(encoded),
            inputs=self.ints(subgraph.inputs),
            outputs=self.ints(subgraph.outputs),
            operators=self.tables([self.operator(operator) for operator in subgraph.operators]),
            name=subgraph.name,
        )

    def tensor(self, tensor: Tensor, tensors: list[Tensor]) -> int:
        dtype, shape, quantization = tensor.type
        if any(size >= 2**31 for size in shape):
            raise Unsupported(f"tensor {tensor.name!r} is {tensor.type}: sizes must fit 32 bits")
        return self.table(
            "Tensor",
            shape=self.ints(shape),
            type=enum_values("TensorType")["INT4" if tensor.type.is_int4 else DTYPE_NAMES[dtype]],
            buffer=self.buffer(tensor.constant, tensor.type.is_int4),
            name=tensor.name,
            quantization=quantization and self.quantization(quantization, tensor.name, tensors),
            is_variable=tensor.is_variable,
            shape_signature=tensor.shape_signature and self.ints(tensor.shape_signature),
            has_rank=True,
        )

    def quantization(self, quantization: Quantization, name: str, tensors: list[Tensor]) -> int:
        if not quantization.block_size:
            return self.table(
                "QuantizationParameters",
                scale=self.vector(quantization.scale.astype(F32)),
                zero_point=self.vector(quantization.zero_point.astype(I64)),
                quantized_dimension=quantization.axis,
            )
        scales = Constant(quantization.scale.astype(F16))
        tensors.append(Tensor(f"{name}/scales", TensorType(F16, scales.shape), scales))
        blocks = self.table(
            "BlockwiseQuantization",
            scales=len(tensors) - 1,
            zero_points=-1,
            block_size=quantization.block_size,
        )
        kind = fb.QuantizationDetails.BlockwiseQuantization
        return self.table("QuantizationParameters", details_type=kind, details=blocks)

    def operator(self, operator: Operator) -> int:
        index = self.opcodes.setdefault((operator.code, operator.custom_code), len(self.opcodes))
        self.versions[index] = max(self.versions.get(index, 1), operator.version)
        fields: dict[str, Any] = {}
        if table := operator.options_table:
            second = "2" if table in enum_values("BuiltinOptions2") else ""
            fields[f"builtin_options{second}_type"] = enum_values(f"BuiltinOptions{second}")[table]
            fields[f"builtin_options{second}"] = self.options(table, operator.options)
        if operator.custom_options:
            fields["custom_options"] = self.vector(np.frombuffer(operator.custom_options, U8))
        if operator.intermediates:
            fields["intermediates"] = self.ints(operator.intermediates)
        inputs, outputs = self.ints(operator.inputs), self.ints(operator.outputs)
        return self.table("Operator", opcode_index=index, inputs=inputs, outputs=outputs, **fields)

    def options(self, table: str, options: dict[str, Any]) -> int:
        fields = {k: self.vector(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
        key = table, *fields.items()
        if key not in self.shared:
            try:
                self.shared[key] = self.table(table, **fields)
            except (struct.error, OverflowError, TypeError):
                raise Unsupported(
                    f"a setting is too large for TFLite's {table}: {options}"
                ) from None
        return self.shared[key]

    def opcode(self, names: tuple[str, str | None], index: int) -> int:
        code = enum_values("BuiltinOperator")[names[0]]
        return self.table(
            "OperatorCode",
            deprecated_builtin_code=min(code, fb.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
            custom_code=names[1],
            version=self.versions[index],
            builtin_code=code,
        )

    def signature(self, signature: Signature) -> int:
        inputs, outputs = (
            self.tables([self.table("TensorMap", name=n, tensor_index=i) for n, i in side.items()])
            for side in (signature.inputs, signature.outputs)
        )
        return self.table(
            "SignatureDef",
            inputs=inputs,
            outputs=outputs,
            signature_key=signature.key,
            subgraph_index=signature.subgraph,
        )
