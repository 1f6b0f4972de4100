"""Inputs that the user gives, as arrays or as .npy and .npz files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...schema.errors import UsageError
from ...schema.tensor_types import Array, TensorType
from ..options import expect_names
from .metrics import stored_values

UNNAMED = ""  # the key of `--input FILE`: an archive of inputs, or the model's only input


def read_inputs(given: Mapping[str, Any], names: list[str]) -> dict[str, Array]:
    """Arrays by input name, from arrays and paths."""
    arrays: dict[str, Array] = {}
    for name, item in given.items():
        found = read_arrays(item) if isinstance(item, str | os.PathLike) else as_array(item)
        if name == UNNAMED and isinstance(found, dict) and len(found) * len(names) != 1:
            arrays |= found
            continue
        if name == UNNAMED:
            if len(names) != 1:
                raise UsageError(
                    f"the model's inputs are {', '.join(map(repr, names)) or 'none'}",
                    hint="say which one is meant: --input NAME=FILE",
                )
            name = names[0]
        if isinstance(found, dict):
            if len(found) != 1:
                expect_names([name], found, f"array in {item}")
            found = found[name if name in found else next(iter(found))]
        arrays[name] = found
    expect_names(arrays, names, "input")
    return arrays


def read_arrays(path: str | os.PathLike[str], mapped: bool = False) -> Array | dict[str, Array]:
    """The array in a .npy file, left on disk if `mapped`, or those in a .npz file."""
    from zipfile import BadZipFile

    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded if mapped else np.array(loaded)
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile, MemoryError):
        raise UsageError(
            f"{os.fspath(path)} is not a whole .npy or .npz file of numbers",
            hint="write it with numpy.save",
        ) from None


def as_array(item: Any) -> Array:
    """Also of a framework's tensor."""
    try:
        return np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a {type(item).__name__} cannot be used as an array: {error}") from None


def fits(array: Array, type_: TensorType) -> bool:
    """Whether it has the type's rank and fixed sizes."""
    pairs = zip(type_.shape, array.shape, strict=False)
    return array.ndim == type_.rank and all(n == m for n, m in pairs if isinstance(n, int))


def fitted(name: str, array: Array, type_: TensorType) -> Array:
    """The array with the input's dtype, if that changes no more than a float's last digits.

    Floats for a quantized input are real values, and integers are stored ones.
    """
    mismatch = f"input {name!r} is {type_}, but the given array is {array.dtype}{list(array.shape)}"
    if array.dtype.kind not in "biufc" or not fits(array, type_):
        lacks_batch = array.dtype.kind in "biufc" and fits(array[None], type_)
        raise UsageError(mismatch, hint="add the batch axis: array[None]" if lacks_batch else None)
    kinds = array.dtype.kind + type_.dtype.kind
    if kinds in ("ff", "cc") or (array.dtype.kind == "f" and type_.quantization):
        return stored_values(array, type_)
    if set(kinds) <= set("biu") and np.array_equal(converted := array.astype(type_.dtype), array):
        return converted
    raise UsageError(mismatch, hint=f"save it as {type_.dtype}, scaled as the model expects")
