"""What a tensor is: element type, shape and quantization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .dims import Dim, Shape, is_static, product

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Perm: TypeAlias = tuple[int, ...]

BOOL = np.dtype(np.bool_)
F16 = np.dtype(np.float16)
F32 = np.dtype(np.float32)
F64 = np.dtype(np.float64)
I8 = np.dtype(np.int8)
I16 = np.dtype(np.int16)
I32 = np.dtype(np.int32)
I64 = np.dtype(np.int64)
U8 = np.dtype(np.uint8)
U16 = np.dtype(np.uint16)
U32 = np.dtype(np.uint32)
U64 = np.dtype(np.uint64)
C64 = np.dtype(np.complex64)
C128 = np.dtype(np.complex128)
STRING = np.dtype(np.bytes_)
RESOURCE = np.dtype([("resource", np.int32)])

# By the schema's names. INT4 is held as int8, with `Quantization.bits` set.
DTYPES: dict[str, DType] = {
    "FLOAT32": F32, "FLOAT16": F16, "FLOAT64": F64, "BOOL": BOOL,
    "INT8": I8, "INT16": I16, "INT32": I32, "INT64": I64,
    "UINT8": U8, "UINT16": U16, "UINT32": U32, "UINT64": U64,
    "COMPLEX64": C64, "COMPLEX128": C128, "STRING": STRING, "RESOURCE": RESOURCE,
}  # fmt: skip
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point).

    There is one scale, or one per index of `axis`. With a `block_size`, the tensor is a matrix
    and `scale` is [rows, columns / block_size].
    """

    scale: Array
    zero_point: Array
    axis: int = 0
    bits: int | None = None  # only where fewer than the dtype's
    block_size: int = 0

    @staticmethod
    def of(
        scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0, bits: int | None = None
    ) -> Quantization:
        scales = np.asarray(scale, F32).ravel()
        zero_points = np.broadcast_to(np.asarray(zero_point, I64).ravel(), scales.shape)
        return Quantization(scales, zero_points, axis if scales.size > 1 else 0, bits)

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == 1

    def _key(self) -> tuple[object, ...]:
        arrays = self.scale.tobytes(), self.zero_point.tobytes()
        return *arrays, self.axis, self.bits, self.block_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        if self.per_tensor:
            return f"scale {self.scale.item():g}, zero point {self.zero_point.item()}"
        return f"blocks of {self.block_size}" if self.block_size else f"per axis {self.axis}"


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    @property
    def is_int4(self) -> bool:
        return self.quantization is not None and self.quantization.bits == 4

    @property
    def is_per_axis(self) -> bool:
        return self.quantization is not None and not self.quantization.per_tensor

    @property
    def stored_bytes(self) -> int:
        """The size in a file or an arena, for a static shape."""
        return (int(self.size) + 1) // 2 if self.is_int4 else int(self.size) * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape, self.quantization)

    def with_dim(self, axis: int, dim: Dim) -> TensorType:
        return self.with_shape((*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def __str__(self) -> str:
        text = f"{'int4' if self.is_int4 else self.dtype.name}[{','.join(map(str, self.shape))}]"
        return f"{text} ({self.quantization})" if self.quantization else text


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
