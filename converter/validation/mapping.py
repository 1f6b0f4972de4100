"""How a file's inputs and outputs stand to its source's.

An option that changes the interface is undone here, and nowhere else.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

import numpy as np

from ...schema.errors import InvalidModel
from ...schema.tensor_types import Array, TensorType
from ..interface import CHANNELS_LAST_METADATA
from .metrics import real_values, stored_values


class InterfaceMapping:
    def __init__(self, channels_last: Collection[str] = ()) -> None:
        self.channels_last = channels_last

    @staticmethod
    def recorded(file: Mapping[str, bytes], source: Mapping[str, bytes]) -> InterfaceMapping:
        """From the metadata of a file, and of its source, which may be a converted file too."""
        return InterfaceMapping(_moved(file) - _moved(source))

    def arranged(self, name: str, array: Array) -> Array:
        """An input or output of the source, with its elements where the file has them."""
        return np.moveaxis(array, 1, -1) if name in self.channels_last else array

    def arranged_back(self, name: str, array: Array) -> Array:
        moved = name in self.channels_last and array.ndim > 2
        return np.moveaxis(array, -1, 1) if moved else array

    def to_file(self, name: str, array: Array, source: TensorType, file: TensorType) -> Array:
        """An input of the source as the file takes it."""
        return _retyped(self.arranged(name, array), source, file)

    def to_source(self, name: str, array: Array, source: TensorType, file: TensorType) -> Array:
        """An input of the file as the source takes it."""
        return _retyped(self.arranged_back(name, array), file, source)


def _retyped(array: Array, old: TensorType, new: TensorType) -> Array:
    """Plain integers stand for stored ones, as in a source whose next node dequantizes them."""
    is_real = new.dtype.kind == "f" or new.quantization not in (None, old.quantization)
    return stored_values(real_values(array, old) if is_real else array, new)


def _moved(metadata: Mapping[str, bytes]) -> set[str]:
    try:
        return set(json.loads(metadata.get(CHANNELS_LAST_METADATA, b"[]")))
    except (ValueError, TypeError):
        raise InvalidModel(f"the metadata {CHANNELS_LAST_METADATA} is damaged") from None
