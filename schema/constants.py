"""Immutable tensor data that stays on disk, or uncomputed, until it is needed."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from .tensor_types import Array, DType

CHUNK_BYTES = 1 << 22
_TILE = 128  # a transposed copy is several times faster in tiles that fit the cache
_MAX_DEFERRED_DEPTH = 16
_SAMPLES = 64

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """A file's bytes, read as they are touched."""
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return memoryview(b"")
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return memoryview(mapping)


def release_mapped_pages() -> None:
    """Touched pages count as this process's memory until they are given back."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


class Constant:
    """An array, or the recipe for one. Compared by identity; see `ConstantPool` for content."""

    __slots__ = ("_depth", "_source", "dtype", "shape")

    def __init__(self, array: Array) -> None:
        self._source: Array | Callable[[], Array] = np.asarray(array)  # not a NumPy scalar
        self._depth = 0
        self.shape: tuple[int, ...] = array.shape
        self.dtype: DType = array.dtype

    @staticmethod
    def deferred(
        dtype: DType, shape: tuple[int, ...], compute: Callable[..., Array], *inputs: Constant
    ) -> Constant:
        """`compute(*input arrays)`, run anew at each use so that the result is never held."""
        constant = Constant(np.broadcast_to(np.zeros((), dtype), shape))
        constant._source = lambda: compute(*(source.array for source in inputs))
        constant._depth = 1 + max((source._depth for source in inputs), default=0)
        if sum(source._depth for source in inputs) > _MAX_DEFERRED_DEPTH:
            return Constant(constant.array)
        return constant

    @property
    def array(self) -> Array:
        """The data. Never write to it."""
        return self._source if isinstance(self._source, np.ndarray) else self._source()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def chunks(self) -> Iterator[Array]:
        """The elements in row-major order, as flat arrays of a few megabytes."""
        return _chunks(self.array)


class ConstantPool:
    """Finds, for each constant, the first one seen with the same elements."""

    def __init__(self) -> None:
        self._first_of_size: dict[Hashable, Constant | None] = {}
        self._by_sample: dict[Hashable, list[Constant]] = {}
        self._resolved: dict[Constant, Constant] = {}

    def intern(self, constant: Constant) -> Constant:
        if constant not in self._resolved:
            self._resolved[constant] = self._find(constant)
        return self._resolved[constant]

    def _find(self, constant: Constant) -> Constant:
        # Data is read only once a second constant of the same size turns up.
        size = constant.dtype, constant.size
        first = self._first_of_size.setdefault(size, constant)
        if first is constant:
            return constant
        if first is not None:
            self._by_sample[size, _sample(first)] = [first]
            self._first_of_size[size] = None
        candidates = self._by_sample.setdefault((size, _sample(constant)), [])
        for candidate in candidates:
            if constant.size <= _SAMPLES or _same_bytes(candidate, constant):
                return candidate
        candidates.append(constant)
        return constant


def _sample(constant: Constant) -> bytes:
    array = constant.array
    if array.size <= _SAMPLES:
        return array.tobytes()
    # An odd multiplier spreads the positions over rows and columns alike.
    sample = array.flat[np.arange(_SAMPLES) * 2654435761 % array.size].tobytes()
    if array.nbytes > _SAMPLES * mmap.PAGESIZE:  # the system maps many pages around each one read
        release_mapped_pages()
    return sample


def _same_bytes(a: Constant, b: Constant) -> bool:
    first = a.array
    second = b.array.reshape(first.shape)
    return all(
        np.array_equal(x.view(np.uint8), y.view(np.uint8))
        for x, y in zip(_chunks(first), _chunks(second), strict=True)
    )


def _chunks(array: Array) -> Iterator[Array]:
    if array.nbytes <= CHUNK_BYTES:
        yield _contiguous(array).reshape(-1)
        return
    rows = CHUNK_BYTES * len(array) // array.nbytes
    for start in range(0, len(array), max(rows, 1)):
        yield from _chunks(array[start : start + rows] if rows else array[start])
        release_mapped_pages()


def _contiguous(array: Array) -> Array:
    if array.ndim != 2 or array.strides[1] <= array.strides[0] or min(array.shape) < _TILE // 4:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for column in range(0, array.shape[1], _TILE):
        result[:, column : column + _TILE] = array[:, column : column + _TILE]
    return result
