"""Element types, shapes and tensors, from their messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....schema.constants import Constant
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import BOOL, C64, C128, F16, F32, F64, I64, U16, U32, U64, Array, DType
from ...ir.builder import Builder
from ...ir.graph import Value
from .messages import REFERENCE_OFFSET, TYPE_NAMES

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_NUMERIC = "float16 float32 float64 complex64 complex128 bool".split() + [  # noqa: SIM905
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
_FIELDS = {
    F16: "half_val", F32: "float_val", F64: "double_val", C64: "scomplex_val",
    C128: "dcomplex_val", BOOL: "bool_val", I64: "int64_val", U32: "uint32_val", U64: "uint64_val",
}  # fmt: skip
_HINTS = {
    "string": "start the model at the numbers made from the strings, with --inputs",
    "bfloat16": "export the model in float32",
}
_MAX_RANK = 32
_MAX_ELEMENTS = 2**31 - 1
_MAX_REPEATED = 1 << 22  # elements; more are repeated at run time


def type_name(code: int) -> str:
    name = TYPE_NAMES[code % REFERENCE_OFFSET]
    return _NUMPY_NAMES.get(name, name)


def dtype_of(code: int) -> DType:
    """TensorFlow's quantized types are plain integers, whose ranges are other tensors."""
    if (name := type_name(code).removeprefix("q")) not in _NUMERIC:
        raise Unsupported(f"{name} tensors are not converted", hint=_HINTS.get(name))
    return np.dtype(name)


def shape_of(shape: Any) -> tuple[int, ...] | None:
    """An unknown size is -1."""
    return None if shape.unknown_rank else tuple(max(dim.size, -1) for dim in shape.dim)


def array_from(data: bytes | memoryview, dtype: DType, shape_message: Any) -> Array:
    shape = _static_shape(shape_message)
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise InvalidModel(f"a {dtype} tensor of shape {list(shape)} holds {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)


def tensor_value(b: Builder, tensor: Any, content: memoryview | None = None) -> Value:
    """`content` is the tensor's bytes, if they were left in the file."""
    dtype = dtype_of(tensor.dtype)
    if data := content or tensor.tensor_content:
        return b.constant(Constant(array_from(data, dtype, tensor.tensor_shape)))
    shape, listed = _static_shape(tensor.tensor_shape), _listed(tensor, dtype)
    missing = math.prod(shape) - listed.size
    require(missing >= 0, f"a tensor of shape {list(shape)} lists {listed.size} elements")
    last = listed[-1] if listed.size else dtype.type(0)  # it stands for all that follow
    if missing > _MAX_REPEATED:
        rest = b.broadcast_to(b.constant(last, dtype), [missing])
        return b.reshape(b.concatenate([b.constant(Constant(listed)), rest]), shape)
    if missing:
        listed = np.concatenate([listed, np.full(missing, last)])
    return b.constant(Constant(listed.reshape(shape)))


def _listed(tensor: Any, dtype: DType) -> Array:
    values = getattr(tensor, _FIELDS.get(dtype, "int_val"))[:]
    if dtype.kind == "c":
        require(len(values) % 2 == 0, "a complex number lacks its imaginary part")
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    if dtype.itemsize < 4:  # these are listed as int32
        return np.array(values, I64).astype(U16 if dtype == F16 else dtype).view(dtype)
    return np.array(values, dtype)


def _static_shape(message: Any) -> tuple[int, ...]:
    shape = shape_of(message)
    if shape is None or -1 in shape:
        raise InvalidModel("a stored tensor's shape is unknown")
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise Unsupported(
            f"a tensor is past the limits of {_MAX_RANK} axes and {_MAX_ELEMENTS} elements"
        )
    return shape
