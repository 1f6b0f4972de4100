"""Element types, shapes and tensors, from their messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....schema.constants import Constant
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import BOOL, C64, C128, F32, F64, I64, U16, U32, U64, Array, DType
from ...ir.builder import Builder
from ...ir.graph import Value
from .messages import REFERENCE_OFFSET, TYPE_NAMES

OTHER_FLOATS = "float16", "bfloat16", "float64"

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_NUMERIC = "float16 float32 float64 complex64 complex128 bool".split() + [  # noqa: SIM905
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
_FIELDS = {
    F32: "float_val", F64: "double_val", C64: "scomplex_val",
    C128: "dcomplex_val", BOOL: "bool_val", I64: "int64_val", U32: "uint32_val", U64: "uint64_val",
}  # fmt: skip
_MAX_RANK = 32
_MAX_ELEMENTS = 2**31 - 1
_MAX_REPEATED = 1 << 22  # elements; more are repeated at run time


def type_name(code: int) -> str:
    code %= REFERENCE_OFFSET
    name = TYPE_NAMES[code] if code < len(TYPE_NAMES) else "unknown"
    return _NUMPY_NAMES.get(name, name)


def interface_dtype(code: int) -> DType:
    """TensorFlow's quantized types are plain integers, whose ranges are other tensors."""
    name = type_name(code).removeprefix("q").replace("bfloat16", "float32")
    if name not in _NUMERIC:
        hint = "export with float32, or start the model after them with --inputs"
        raise Unsupported(f"{name} tensors are not converted", hint=hint)
    return np.dtype(name)


def computed_dtype(dtype: DType) -> DType:
    """TFLite has few kernels for other floats than float32."""
    return {"f": F32, "c": C64}.get(dtype.kind, dtype)


def shape_of(shape: Any) -> tuple[int, ...] | None:
    """An unknown size is -1."""
    return None if shape.unknown_rank else tuple(max(dim.size, -1) for dim in shape.dim)


def constant_from(data: bytes | memoryview, code: int, shape_message: Any) -> Constant:
    shape, stored = _static_shape(shape_message), _stored_dtype(code)
    if len(data) != math.prod(shape) * stored.itemsize:
        raise InvalidModel(
            f"a {type_name(code)} tensor of shape {list(shape)} holds {len(data)} bytes"
        )
    return _as_computed(np.frombuffer(data, stored).reshape(shape), code)


def tensor_value(b: Builder, tensor: Any, content: memoryview | None = None) -> Value:
    """`content` is the tensor's bytes, if they were left in the file."""
    if data := content or tensor.tensor_content:
        return b.constant(constant_from(data, tensor.dtype, tensor.tensor_shape))
    listed = _as_computed(_listed(tensor), tensor.dtype).array
    shape = _static_shape(tensor.tensor_shape)
    missing = math.prod(shape) - listed.size
    require(missing >= 0, f"a tensor of shape {list(shape)} lists {listed.size} elements")
    last = listed[-1] if listed.size else listed.dtype.type(0)  # it stands for all that follow
    if missing > _MAX_REPEATED:
        rest = b.broadcast_to(b.constant(last, listed.dtype), [missing])
        return b.reshape(b.concatenate([b.constant(Constant(listed)), rest]), shape)
    if missing:
        listed = np.concatenate([listed, np.full(missing, last)])
    return b.constant(Constant(listed.reshape(shape)))


def _stored_dtype(code: int) -> DType:
    return U16 if type_name(code) == "bfloat16" else interface_dtype(code)


def _as_computed(stored: Array, code: int) -> Constant:
    dtype = computed_dtype(interface_dtype(code))
    if stored.dtype == dtype:
        return Constant(stored)

    def converted(array: Array) -> Array:
        with np.errstate(over="ignore"):
            return (
                np.asarray(array.astype(U32) << 16).view(F32)
                if array.dtype == U16
                else array.astype(dtype)
            )

    return Constant.deferred(dtype, stored.shape, converted, Constant(stored))


def _listed(tensor: Any) -> Array:
    dtype = _stored_dtype(tensor.dtype)
    if type_name(tensor.dtype).endswith("float16"):
        return np.array(tensor.half_val[:], I64).astype(U16).view(dtype)
    values = getattr(tensor, _FIELDS.get(dtype, "int_val"))[:]
    if dtype.kind == "c":
        require(len(values) % 2 == 0, "a complex number lacks its imaginary part")
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    return np.array(values, I64 if dtype.itemsize < 4 else dtype).astype(dtype)


def _static_shape(message: Any) -> tuple[int, ...]:
    shape = shape_of(message)
    if shape is None or -1 in shape:
        raise InvalidModel("a stored tensor's shape is unknown")
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise Unsupported(
            f"a tensor is past the limits of {_MAX_RANK} axes and {_MAX_ELEMENTS} elements"
        )
    return shape
