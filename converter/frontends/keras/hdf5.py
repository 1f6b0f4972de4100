"""Reads the arrays and text attributes of an HDF5 file, and nothing outside that file."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....schema.constants import CHUNK_BYTES, map_file, release_mapped_pages
from ....schema.errors import InvalidModel, Unsupported, require
from ....schema.tensor_types import Array

# Weights hardly compress, but a pruned model's do. Nothing real comes near this ratio.
_MAX_EXPANSION = 100
_ALWAYS_ALLOWED_BYTES = 1 << 26

_HEAP = re.compile(b"GCOL\x01\0\0\0")
_HEAP_ENTRY = struct.Struct("<H6xQ")  # its index and size


def check_expansion(unpacked: int, stored: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * stored):
        raise InvalidModel(
            f"its {stored} bytes would unpack to {unpacked}, over {_MAX_EXPANSION} times as many",
            hint="if the model is genuine, load it in Keras and save it again, uncompressed",
        )


class Hdf5File:
    def __init__(self, h5py: Any, file: Any, data: memoryview) -> None:
        self._h5py, self._file, self._data = h5py, file, data
        self._unpacked = 0
        links: list[tuple[bytes, int]] = []
        file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
        self.paths = [name.decode() for name, _ in links]
        for name, kind in links:
            require(kind == h5py.h5l.TYPE_HARD, _points_elsewhere(name.decode()))

    def check_strings(self) -> None:
        """HDF5 never returns from a heap of strings in which an entry has no length."""
        data, steps_left = self._data, len(self._data) // 16
        for chunk in range(0, len(data), CHUNK_BYTES):
            for heap in _HEAP.finditer(data, chunk, chunk + CHUNK_BYTES + 7):
                at, end = (
                    heap.start() + 16,
                    heap.start() + int.from_bytes(data[heap.end() :][:8], "little"),
                )
                while at + 16 <= min(end, len(data)):
                    index, size = _HEAP_ENTRY.unpack_from(data, at)
                    length, steps_left = 16 + size + -size % 8 if index else size, steps_left - 1
                    require(0 < length <= end - at and steps_left > 0, "its strings are damaged")
                    at += length
            release_mapped_pages()

    def text(self, name: str, group: str = "/") -> str | None:
        value = self._file[group].attrs.get(name)
        return None if value is None else _text(value)

    def names(self, name: str, group: str) -> list[str]:
        """A list of strings, which Keras cuts into numbered attributes if it is long."""
        attributes = self._file[group].attrs
        keys = [name] if name in attributes else [f"{name}{i}" for i in range(len(attributes))]
        return [_text(item) for key in keys for item in attributes.get(key, ())]

    def array(self, path: str) -> Array:
        """Mapped into memory, unless it is stored in pieces."""
        stored = self._h5py.h5d.open(self._file.id, path.encode())
        dtype, shape, offset = stored.dtype, stored.shape, stored.get_offset()
        if dtype.kind == "V" and dtype.itemsize == 2:  # HDF5 has no name for bfloat16
            return (self._elements(stored, path, offset).view("<u2").astype("<u4") << 16).view("f4")
        if dtype.kind not in "fiub":
            return np.zeros(0)  # a vocabulary: its layer is refused by name
        return self._elements(stored, path, offset).reshape(shape)

    def _elements(self, stored: Any, path: str, offset: int | None) -> Array:
        self._unpacked += math.prod(stored.shape) * stored.dtype.itemsize
        check_expansion(self._unpacked, len(self._data))
        if offset is not None:
            return np.ndarray(stored.shape, stored.dtype, self._data, offset)
        dataset = self._h5py.Dataset(stored)
        require(not dataset.is_virtual and not dataset.external, _points_elsewhere(path))
        check_expansion(math.prod(dataset.chunks or ()) * dataset.dtype.itemsize, len(self._data))
        return np.asarray(dataset[()])


@contextmanager
def open_hdf5(path: Path) -> Generator[Hdf5File]:
    """Its arrays stay valid after the block."""
    try:
        import h5py
    except ImportError:
        raise Unsupported(
            "reading a Keras file needs h5py",
            hint="run `pip install h5py`, or install flatlite with its [keras] extra",
        ) from None
    with h5py.File(path, "r", locking=False) as file:
        yield Hdf5File(h5py, file, map_file(path))


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _points_elsewhere(path: str) -> str:
    return f"{path!r} is a link to data elsewhere, which Keras never writes and we do not follow"
