"""Reads calibration data, one sample at a time, into the arrays that a graph takes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...schema.dims import Symbolic
from ...schema.errors import UsageError
from ...schema.tensor_types import U8, Array, TensorType
from ..ir.graph import Graph, Program
from ..options import Options, expect_names
from ..validation.given import as_array, fits, fitted, read_arrays
from ..validation.mapping import InterfaceMapping
from .images import IMAGE_SUFFIXES, read_image

MAX_SAMPLES = 10_000  # so that an endless iterable ends
_ARRAY_SUFFIXES = ".npy", ".npz"
_PLAIN_IMAGES = (
    "the calibration images were scaled to 0..1; if the model takes other values, "
    "give --image-mean and --image-std"
)


class Sample(NamedTuple):
    name: str
    arrays: list[Array]  # in the order of the graph's inputs


def data_by_signature(program: Program, data: Any) -> dict[str, Any]:
    """A dict by signature is taken apart. Other data serves every signature."""
    keys = program.signatures
    if isinstance(data, Mapping) and any(key in keys for key in data):
        expect_names(data, keys, "signature")
        if missing := [key for key, graph in keys.items() if key not in data and graph.inputs]:
            raise UsageError(f"there is no calibration data for the signature {missing[0]!r}")
        return {key: data.get(key) for key in keys}
    return dict.fromkeys(keys, list(data) if len(keys) > 1 and isinstance(data, Iterator) else data)


class SampleReader:
    def __init__(self, graph: Graph, program: Program, options: Options) -> None:
        self.types = {name: value.type for name, value in graph.inputs.items()}
        self.known_names = [name for each in program.signatures.values() for name in each.inputs]
        self.options, self.notes = options, program.notes
        self.mapping = InterfaceMapping.recorded(program.metadata, {})
        self.output_batches = {x.shape[0] for x in graph.outputs.values() if x.rank}

    def samples(self, data: Any) -> Iterator[Sample]:
        if not self.types:
            return iter([Sample("the only run", [])])
        batches = (self._split(*item) for item in self._items(data))
        return itertools.islice(itertools.chain.from_iterable(batches), MAX_SAMPLES)

    def _items(self, data: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(data, str | os.PathLike):
            for path in _files(Path(data)):
                yield str(path), path
        elif isinstance(data, Mapping) or hasattr(data, "shape"):
            yield "the calibration data", data
        else:
            items: Any = data() if callable(data) and not isinstance(data, Iterable) else data
            for index, item in enumerate(items):
                yield f"calibration item {index}", item

    def _split(self, name: str, item: Any) -> Iterator[Sample]:
        place = name
        try:
            columns = [self._rows(*pair) for pair in self._by_input(item).items()]
            counts = {len(column) for column in columns}
            if len(counts - {1}) > 1:
                raise UsageError(f"its inputs have {' and '.join(map(str, counts))} samples")
            for index in range(count := max(counts) * all(counts)):
                place = f"sample {index} of {name}" if count > 1 else name
                rows = (column[index % len(column)] for column in columns)
                yield Sample(place, list(map(self._checked, self.types, rows)))
        except UsageError as error:
            raise UsageError(f"{place}: {error.message}", hint=error.hint) from None

    def _by_input(self, item: Any) -> dict[str, Array]:
        names = list(self.types)
        if isinstance(item, str | os.PathLike):
            item = self._read(Path(item))
        if isinstance(item, Mapping):
            if len(names) == 1 and list(item) == ["arr_0"]:  # numpy.savez without a name
                item = {names[0]: item["arr_0"]}
            expect_names(item, self.known_names, "input")
            if missing := [name for name in names if name not in item]:
                raise UsageError(f"it has no array for the input {missing[0]!r}")
            return {name: as_array(item[name]) for name in names}
        is_several = isinstance(item, list | tuple) and (
            len(names) > 1 or all(getattr(part, "ndim", 0) for part in item[:1])
        )
        arrays = list(item) if is_several else [item]
        if len(arrays) != len(names):
            raise UsageError(
                f"it has {len(arrays)} array(s), and the inputs are {', '.join(map(repr, names))}",
                hint="give each input by name, in a dict or a .npz file, and leave out labels",
            )
        return {name: as_array(array) for name, array in zip(names, arrays, strict=True)}

    def _read(self, path: Path) -> Any:
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            return read_arrays(path, mapped=True)
        if len(self.types) > 1:
            raise UsageError("an image cannot fill several inputs", hint="use .npz files")
        (type_,) = self.types.values()
        as_pixels = type_.dtype == U8
        is_guess = not (as_pixels or self.options.image_mean or self.options.image_std)
        if is_guess and _PLAIN_IMAGES not in self.notes:
            self.notes.append(_PLAIN_IMAGES)
        return read_image(path, type_, self.options)

    def _rows(self, name: str, array: Array) -> Array:
        """The array as a stack of samples for this input, without copying it."""
        type_ = self.types[name]
        for layout in self._layouts(name, type_):
            stack = self._stacked(array, type_.with_shape(tuple(type_.shape[i] for i in layout)))
            if stack is not None:
                return stack.transpose(0, *(np.argsort(layout).astype(int) + 1))
        raise UsageError(
            f"input {name!r} is {type_}, but the array is {array.dtype}{list(array.shape)}",
            hint="put the samples along the first axis, in the source model's layout",
        )

    def _layouts(self, name: str, type_: TensorType) -> list[Sequence[int]]:
        """The input's axes in the source's order, then in the file's."""
        axes = list(range(type_.rank))
        moved = name in self.options.channels_last
        return [[0, axes[-1], *axes[1:-1]], axes] if moved else [axes]

    def _stacked(self, array: Array, type_: TensorType) -> Array | None:
        if array.ndim and not len(array):
            return np.empty((0,) * (type_.rank + 1))
        if array.ndim and fits(array[0, ...], type_):
            return array
        if not type_.rank:
            return None if array.ndim else array[None]
        batch = type_.shape[0]
        if fits(array[None], type_):
            return array[None, None]
        if isinstance(batch, Symbolic):
            is_batch = type_.rank > 2 or (type_.rank == 2 and batch in self.output_batches)
            batch = 1 if is_batch or not array.ndim else len(array)
        if not array.ndim or not batch or not fits(array[:batch], type_):
            return None
        return array[: len(array) // batch * batch].reshape(-1, batch, *array.shape[1:])

    def _checked(self, name: str, row: Array) -> Array:
        type_, array = self.types[name], np.array(row)
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise UsageError(f"input {name!r} holds NaN")
        if array.dtype.kind == "f" and np.isposinf(array).any():  # -inf may be a mask
            raise UsageError(f"input {name!r} holds infinity")
        if array.dtype.kind == "f" and (pixels := self.mapping.pixels.get(name)):
            brightness = pixels.brightness(self.mapping.arranged_back(name, array))
            array = self.mapping.arranged(name, brightness)
        if array.dtype.kind in "biu" and type_.dtype.kind == "f":
            array = array.astype(type_.dtype)
        return fitted(name, array, type_)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    wanted = *_ARRAY_SUFFIXES, *IMAGE_SUFFIXES
    found = [p for p in path.rglob("[!.]*") if p.suffix.lower() in wanted and p.is_file()]
    if not found:
        raise UsageError(f"the folder {path} holds no .npy files, .npz files or images")
    return sorted(found)
