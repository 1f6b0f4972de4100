"""Turns ONNX tensors into constants, wherever and however their data is stored."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ....schema.constants import Constant, map_file
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import BOOL, F16, F32, F64, I8, U8, U16, U32, Array, DType
from .element_types import BFLOAT16, PACKED, dtype_of, interface_dtype

_LISTS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}
_EXTERNAL = 1
_READ_AT_ONCE = 1 << 14  # bytes
_MAX_RANK = 32
_MAX_DENSE_BYTES = 1 << 30


def read_tensor(tensor: Any, raw: memoryview | None, model_path: Path | None) -> Constant:
    """In the type that it is computed in. Large data is not touched until it is needed."""
    code, shape = tensor.data_type, _shape(tensor.dims, tensor.name)
    bits, dtype = PACKED.get(code) or (0, dtype_of(code))
    stored = U8 if bits else U16 if code == BFLOAT16 else interface_dtype(code)
    count = math.prod(shape)
    size = (count * bits + 7) // 8 if bits else count * stored.itemsize
    if tensor.data_location == _EXTERNAL:
        data = _external(tensor, size, model_path)
    else:
        inline = (tensor.raw_data if raw is None else raw) or _listed(tensor, stored)
        if len(inline) != size:
            raise InvalidModel(
                f"tensor {tensor.name!r} of shape {list(shape)} has {len(inline)} bytes, not {size}"
            )
        data = lambda: inline  # noqa: E731

    def decoded() -> Array:
        array = np.frombuffer(data(), stored)
        return (unpack_bits(array, bits, dtype)[:count] if bits else _cast(array, code)).reshape(
            shape
        )

    if size <= _READ_AT_ONCE or (stored == dtype and not bits and not tensor.data_location):
        return Constant(decoded())
    return Constant.deferred(dtype, shape, decoded)


def read_sparse(sparse: Any, model_path: Path | None) -> Constant:
    name = sparse.values.name
    shape = _shape(sparse.dims, name)
    values, places = (
        read_tensor(t, None, model_path).array for t in (sparse.values, sparse.indices)
    )
    if math.prod(shape) * values.itemsize > _MAX_DENSE_BYTES:
        raise Unsupported(f"sparse tensor {name!r} would take more than 1 GB when dense")
    dense = np.zeros(math.prod(shape), values.dtype)
    try:
        axes = shape if places.ndim == 2 else dense.shape
        dense[np.ravel_multi_index(tuple(np.atleast_2d(places.T)), axes)] = values
    except (ValueError, TypeError):
        raise InvalidModel(f"the indices of sparse tensor {name!r} do not fit it") from None
    return Constant(dense.reshape(shape))


def unpack_bits(packed: Array, bits: int, dtype: DType = U8) -> Array:
    """Each byte of the last axis as several integers, the lowest bits first."""
    shifts = np.arange(8 - bits, -1, -bits, dtype=U8)
    return ((packed[..., None] << shifts).view(dtype) >> (8 - bits)).reshape(*packed.shape[:-1], -1)


def _shape(sizes: Any, name: str) -> tuple[int, ...]:
    shape = tuple(sizes)
    possible = len(shape) <= _MAX_RANK and all(0 <= size < 2**31 for size in shape)
    require(
        possible and math.prod(filter(None, shape)) < 2**48,
        f"tensor {name!r} has the impossible shape {list(shape[:8])}",
    )
    return shape


def _listed(tensor: Any, stored: DType) -> bytes:
    values = np.array(getattr(tensor, _LISTS.get(tensor.data_type, "int32_data")))
    return values.astype(U16 if stored == F16 else stored).tobytes()


def _cast(array: Array, code: int) -> Array:
    if code == BFLOAT16:
        return (array.astype(U32) << 16).view(F32)
    if array.dtype == F64:  # a mask's huge number must not become infinite
        largest = np.finfo(F32).max
        return np.where(np.isinf(array), array, array.clip(-largest, largest)).astype(F32)
    return array.view(I8) != 0 if array.dtype == BOOL else array.astype(dtype_of(code), copy=False)


def _external(tensor: Any, size: int, model_path: Path | None) -> Callable[[], memoryview]:
    """The file is mapped anew at each use: a model may have more files than can be open."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if model_path is None:
        raise Unsupported(
            "the model keeps its weights in other files", hint="convert it by its path"
        )
    path = _data_file(entries.get("location", ""), model_path)
    offset, length = entries.get("offset") or "0", entries.get("length") or str(size)
    if not (offset.isdecimal() and len(offset) < 19 and length in (str(size), "0")):
        raise InvalidModel(f"the external offset or length of {tensor.name!r} does not fit it")
    start = int(offset)
    if start + size > path.stat().st_size:
        raise InvalidModel(
            f"the weights file {entries['location']!r} is too short",
            hint="export or download it again; with Git LFS, run `git lfs pull`",
        )
    return lambda: map_file(path)[start : start + size]


def _data_file(location: str, model_path: Path) -> Path:
    folder = model_path.absolute().parent
    outside = InvalidModel(
        f"the weights file {location!r} lies outside the model's folder",
        hint="put the weights beside the model",
    )
    relative = Path(os.path.normpath(location))
    if "\0" in location or relative.anchor or relative.parts[:1] == ("..",):
        raise outside
    path = Path(os.path.realpath(folder / relative))
    # In a Hugging Face cache, the model and its weights are both links into one other folder.
    if not any(map(path.is_relative_to, (folder.resolve(), model_path.resolve().parent))):
        raise outside
    if not os.path.isfile(path):
        raise InvalidModel(
            f"the weights file {location!r} is missing",
            hint="copy or download it to the model's folder",
        )
    return path
