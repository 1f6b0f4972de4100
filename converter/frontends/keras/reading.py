"""Reads a model's configuration and weights from a .keras or .h5 file, or from the live object."""

from __future__ import annotations

import atexit
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....schema.errors import Error, InvalidModel, Unsupported, UsageError, require
from ..calling import MALFORMED
from . import weights
from .architecture import Layer, Release, parse_layer
from .hdf5 import check_expansion, open_hdf5

_CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_MAX_CONFIG_BYTES = 1 << 28

EXPORT_HINT = "export a SavedModel with model.export(FOLDER), and convert that"


class KerasModel(NamedTuple):
    root: Layer
    release: Release
    saved: dict[str, Any]  # the configuration, untouched


def read_path(path: Path) -> KerasModel:
    with _errors_naming(str(path)):
        if path.is_dir():
            texts = [path / name for name in (_CONFIG, _METADATA)]
            config, metadata = (text.read_bytes() if text.is_file() else b"{}" for text in texts)
            return _read_archive(config, metadata, path / _WEIGHTS)
        with path.open("rb") as file:  # before 2.13, Keras wrote HDF5 under any name
            is_zip = file.read(2) == b"PK"
        return _read_zip(path) if is_zip else _read_h5(path)


def read_live(live: Any, release: str) -> KerasModel:
    try:
        config = live.to_json()
    except Exception as error:  # the user's own get_config methods run here
        raise Unsupported(
            f"Keras cannot describe this model: {_gist(error)}",
            hint=f"give each custom layer a get_config method, or {EXPORT_HINT}",
        ) from error
    with _errors_naming(repr(live.name)):
        model = _parse(config, release)
        weights.assign_from_live(model.root, live)
        return model


@contextmanager
def _errors_naming(name: str) -> Generator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"cannot read {name}: {error.message}", hint=error.hint) from error
    except (*MALFORMED, OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidModel(
            f"cannot read {name}: it is damaged, or Keras did not write it"
            f" ({type(error).__name__}: {error})",
            hint="save or download it again",
        ) from error


def _read_zip(path: Path) -> KerasModel:
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        for name in (_CONFIG, _METADATA, _WEIGHTS):
            require(name in sizes, f"it is a zip file, but has no {name}")
        check_expansion(sum(sizes.values()), path.stat().st_size)
        text_bytes = sizes[_CONFIG] + sizes[_METADATA]
        require(text_bytes <= _MAX_CONFIG_BYTES, "its configuration is larger than 256 MB")
        # read() without a size would inflate a member whole, whatever size it declares.
        config, metadata = (archive.open(name).read(sizes[name]) for name in (_CONFIG, _METADATA))
        folder = tempfile.mkdtemp(prefix="flatlite-")
        try:
            return _read_archive(config, metadata, Path(archive.extract(_WEIGHTS, folder)))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            atexit.register(shutil.rmtree, folder, True)  # Windows keeps a file while it is mapped


def _read_archive(config: bytes, metadata: bytes, weights_path: Path) -> KerasModel:
    model = _parse(config, json.loads(metadata).get("keras_version", "3"))
    with open_hdf5(weights_path) as file:
        weights.assign_from_archive(model.root, file)
    return model


def _read_h5(path: Path) -> KerasModel:
    with open_hdf5(path) as file:
        file.check_strings()
        config = file.text("model_config")
        if config is None:
            if file.names("layer_names", "/") or any(p.endswith("vars") for p in file.paths):
                raise InvalidModel(
                    "it holds weights only, as save_weights writes them, and no architecture",
                    hint="build the model, call load_weights, then model.save('model.keras')",
                )
            raise InvalidModel("it is an HDF5 file, but not a Keras model")
        if file.text("backend") == "theano":
            raise Unsupported(
                "it was saved from Theano, which flips convolution kernels",
                hint="load it in Keras 2.2 with the TensorFlow backend, and save it again",
            )
        model = _parse(config, file.text("keras_version") or "2")
        weights.assign_from_h5(model.root, file)
        return model


def _parse(config: str | bytes, release_name: str) -> KerasModel:
    release = Release(release_name)
    if release.version < (2,):
        raise Unsupported(
            f"it was saved by Keras {release}, and the oldest supported is 2.0",
            hint="load it in Keras 2.2, and save it again",
        )
    saved = json.loads(config)
    root = parse_layer(saved, release.version)
    if not root.is_model:
        raise Unsupported(
            f"{root.kind} is a subclassed model, whose graph is Python code that is not saved",
            hint=f"convert the live model with example_inputs, or {EXPORT_HINT}",
        )
    return KerasModel(root, release, saved)


def as_graph(keras: Any, live: Any, examples: Any) -> Any:
    """A live model as a Functional or Sequential one. Any other is called on symbolic inputs."""
    is_graph = type(live).__name__ in ("Functional", "Sequential")
    if is_graph and (live.built or examples is None):
        if not live.built:
            raise UsageError("the model is not built", hint="start it with keras.Input(shape)")
        return live
    if examples is None:
        raise UsageError(
            f"{type(live).__name__} is not a Functional or Sequential model, so it must be traced",
            hint="give example_inputs=(x,), with an array for each argument of call()",
        )
    arrays = map(np.asarray, examples if isinstance(examples, tuple | list) else [examples])
    inputs = [
        keras.Input(
            x.shape[1:], dtype="float32" if x.dtype.kind == "f" else x.dtype.name, name=f"input_{i}"
        )
        for i, x in enumerate(arrays)
    ]
    is_opaque = not is_graph and isinstance(live, keras.Model)
    try:
        outputs = live(*inputs)  # which builds it
        return keras.Model(inputs, live.call(*inputs) if is_opaque else outputs)
    except Exception as error:  # the user's own call method runs here
        raise Unsupported(
            f"{type(live).__name__} cannot be called on symbolic inputs: {_gist(error)}",
            hint=EXPORT_HINT,
        ) from error


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
