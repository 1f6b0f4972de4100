"""A checkpoint bundle: an index in LevelDB's table format, and shards of raw tensors."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ....schema.constants import Constant, map_file
from ....schema.errors import InvalidModel, Unsupported, require
from ..file_kinds import check_model_file
from ..protos import read_varint
from .messages import messages
from .tensors import constant_from

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_MAX_KEY_BYTES = 1 << 12


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        index = prefix.with_name(f"{prefix.name}.index")
        try:
            self._entries = dict(_table(_mapped(index)))
            header = messages.BundleHeader.FromString(self._entries.get(b"", b""))
        except DecodeError:
            raise _damaged(index) from None
        if header.endianness:
            raise Unsupported("the variables were saved on a big-endian machine")
        self._shard_count = header.num_shards
        self._shards: dict[Path, memoryview] = {}

    def constant(self, key: bytes) -> Constant:
        require(
            key in self._entries, f"the checkpoint has no tensor {key.decode(errors='replace')!r}"
        )
        try:
            entry: Any = messages.BundleEntry.FromString(self._entries[key])
        except DecodeError:
            raise _damaged(self.prefix.parent) from None
        if entry.slices:
            raise partitioned_variable()
        shard = f"data-{entry.shard_id:05}-of-{self._shard_count:05}"
        path = self.prefix.with_name(f"{self.prefix.name}.{shard}")
        if path not in self._shards:
            self._shards[path] = _mapped(path)
        if not 0 <= entry.offset <= entry.offset + entry.size <= len(self._shards[path]):
            raise _damaged(path)
        data = self._shards[path][entry.offset : entry.offset + entry.size]
        return constant_from(data, entry.dtype, entry.shape)


def partitioned_variable() -> Unsupported:
    return Unsupported(
        "a variable that is saved in partitions is not read",
        hint="freeze the graph, or export without a partitioner",
    )


def _mapped(path: Path) -> memoryview:
    if not path.is_file():
        raise InvalidModel(
            f"{path} is missing", hint="copy the SavedModel's whole folder, with variables/"
        )
    check_model_file(path)
    return map_file(path)


def _damaged(path: Path) -> InvalidModel:
    return InvalidModel(f"{path} is truncated or damaged", hint="export or download it again")


def _table(data: memoryview) -> Iterator[tuple[bytes, bytes]]:
    """The footer says where a block is that says where the blocks of entries are."""
    footer = data[-_FOOTER_BYTES:]
    if footer[-len(_MAGIC) :] != _MAGIC:
        raise DecodeError
    *_, after_first = _extent(footer, 0)
    index_start, index_end, _ = _extent(footer, after_first)
    reached = 0
    for _, handle in _block(data, index_start, index_end):
        start, end, _ = _extent(memoryview(handle), 0)
        if start < reached:
            raise DecodeError
        reached = end
        yield from _block(data, start, end)


def _extent(data: memoryview, position: int) -> tuple[int, int, int]:
    """A block's start and end, and the position after this record of them."""
    start, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return start, start + size, position


def _block(data: memoryview, start: int, end: int) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to a prefix of the one before."""
    if end - start < 4 or data[end : end + 1] != b"\0":  # bundles are never compressed
        raise DecodeError
    restarts = int.from_bytes(data[end - 4 : end], "little")
    entries, position, key = data[start : max(start, end - 4 - 4 * restarts)], 0, b""
    while position < len(entries):
        shared, position = read_varint(entries, position)
        added, position = read_varint(entries, position)
        size, position = read_varint(entries, position)
        value, following = position + added, position + added + size
        if following > len(entries) or shared + added > _MAX_KEY_BYTES:
            raise DecodeError
        key = key[:shared] + bytes(entries[position:value])
        yield key, bytes(entries[value:following])
        position = following
