"""ONNX's element types, by their codes."""

from __future__ import annotations

from ....schema.errors import Unsupported
from ....schema.tensor_types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType

DTYPES: dict[int, DType] = {
    1: F32, 2: U8, 3: I8, 4: U16, 5: I16, 6: I32, 7: I64, 9: BOOL,
    10: F16, 11: F64, 12: U32, 13: U64,
}  # fmt: skip
BFLOAT16 = 16
OTHER_FLOATS = {10: "float16", 11: "float64", BFLOAT16: "bfloat16"}
# Packed into bytes; held here as 8-bit integers. The bits of each, and its holder.
PACKED: dict[int, tuple[int, DType]] = {21: (4, U8), 22: (4, I8), 25: (2, U8), 26: (2, I8)}
_NAMES = {
    8: "string", 14: "complex64", 15: "complex128", 21: "uint4", 22: "int4", 23: "float4",
    25: "uint2", 26: "int2", 27: "float6", 28: "float6",
    **dict.fromkeys((17, 18, 19, 20, 24), "float8"), **OTHER_FLOATS,
}  # fmt: skip


def type_name(code: int) -> str:
    return DTYPES[code].name if code in DTYPES else _NAMES.get(code, f"type {code}")


def dtype_of(code: int) -> DType:
    """The type that such a tensor is computed in."""
    if code in OTHER_FLOATS:
        return F32
    if code not in DTYPES:
        raise Unsupported(
            f"TFLite cannot compute with {type_name(code)} tensors",
            hint="export with float32, or cut the model with --inputs or --outputs",
        )
    return DTYPES[code]


def interface_dtype(code: int) -> DType:
    """The type of such an input or output in the file."""
    return DTYPES.get(code) or dtype_of(code)
