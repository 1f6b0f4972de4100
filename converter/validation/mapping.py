"""How a file's inputs and outputs stand to its source's.

An option that changes the interface is undone here, and nowhere else.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...schema.errors import InvalidModel
from ...schema.tensor_types import F32, U8, Array, TensorType
from ..interface import CHANNELS_LAST_METADATA, PIXELS_METADATA, along_channels, pixel_statistics
from ..ir.graph import Graph
from ..options import Options
from .given import fits, fitted
from .metrics import real_values, stored_values


class Normalization(NamedTuple):
    """Between brightness, from 0 to 1, and the source's values. In the source's layout."""

    mean: Array
    std: Array

    def values(self, brightness: Array) -> Array:
        return np.asarray((brightness - self.mean) / self.std, F32)

    def brightness(self, values: Array) -> Array:
        return values * self.std + self.mean

    def nearest(self, brightness: Array) -> Array:
        """The source's values for the nearest whole pixels."""
        return self.values(np.rint(np.clip(brightness, 0, 1) * 255) / 255)


@dataclass(frozen=True)
class InterfaceMapping:
    channels_last: Collection[str] = ()
    pixels: Mapping[str, Normalization] = field(default_factory=dict)

    @staticmethod
    def asked(options: Options, source: Graph) -> InterfaceMapping:
        """What the options will make of a graph."""
        pixels = {
            name: Normalization(
                *(along_channels(x, name, image, options) for x in pixel_statistics(options))
            )
            for name, image in source.inputs.items()
            if name in options.pixel_input and image.dtype == F32
        }
        return InterfaceMapping(options.channels_last, pixels)

    @staticmethod
    def recorded(file: Mapping[str, bytes], source: Mapping[str, bytes]) -> InterfaceMapping:
        """From the metadata of a file, and of its source, which may be a converted file too."""

        def new(key: str) -> tuple[list[str], Any]:
            ours, earlier = (json.loads(metadata.get(key, b"{}")) for metadata in (file, source))
            return [name for name in ours if name not in earlier], ours

        try:
            names, statistics = new(PIXELS_METADATA)
            pixels = {
                name: Normalization(*(np.array(statistics[name][x], F32) for x in ("mean", "std")))
                for name in names
            }
            return InterfaceMapping(set(new(CHANNELS_LAST_METADATA)[0]), pixels)
        except (ValueError, TypeError, LookupError, RecursionError):
            raise InvalidModel("the metadata that describes its inputs is damaged") from None

    def arranged(self, name: str, array: Array) -> Array:
        """An input or output of the source, with its elements where the file has them."""
        return np.moveaxis(array, 1, -1) if name in self.channels_last else array

    def arranged_back(self, name: str, array: Array) -> Array:
        moved = name in self.channels_last and array.ndim > 2
        return np.moveaxis(array, -1, 1) if moved else array

    def to_file(self, name: str, array: Array, source: TensorType, file: TensorType) -> Array:
        """An input of the source as the file takes it."""
        array = self.pixels[name].brightness(array) if name in self.pixels else array
        return _retyped(self.arranged(name, array), source, file)

    def to_source(self, name: str, array: Array, source: TensorType, file: TensorType) -> Array:
        """An input of the file as the source takes it."""
        array = _retyped(self.arranged_back(name, array), file, source)
        is_image = name in self.pixels and fits(array, source)
        return self.pixels[name].values(array) if is_image else array

    def given(self, name: str, array: Array, source: TensorType) -> Array:
        """The user's array as an input of the source that the file can take too.

        It is taken to be in the file's layout, unless it fits only the source's.
        """
        moved = self.arranged_back(name, array)
        array = moved if fits(moved, source) else array
        if name in self.pixels and array.dtype == U8:
            return self.pixels[name].nearest(fitted(name, array / 255, source))
        return self.expressible(name, fitted(name, array, source))

    def expressible(self, name: str, array: Array) -> Array:
        """The nearest input of the source that the file can take too."""
        pixels = self.pixels.get(name)
        return pixels.nearest(pixels.brightness(array)) if pixels else array

    def made_up(self, name: str, array: Array) -> Array:
        """Values of about unit size, spread over what the file can take."""
        return self.pixels[name].nearest(0.5 + array / 5) if name in self.pixels else array


def _retyped(array: Array, old: TensorType, new: TensorType) -> Array:
    """Plain integers stand for stored ones, as in a source whose next node dequantizes them."""
    is_real = new.dtype.kind == "f" or new.quantization not in (None, old.quantization)
    return stored_values(real_values(array, old) if is_real else array, new)
