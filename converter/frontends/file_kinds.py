"""Tells which frontend a path is for, and names the files that only look like models."""

from __future__ import annotations

import re
from pathlib import Path

from ...schema.constants import map_file
from ...schema.errors import InvalidModel, Unsupported, UsageError

_FRONTENDS = {
    ".onnx": "onnx",
    ".tflite": "tflite",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
    ".keras": "keras",
    ".h5": "keras",
    ".hdf5": "keras",
    ".mlir": "mlir",
    ".mlirbc": "mlir",
    ".stablehlo": "mlir",
}
_PYTORCH_HINT = """load it yourself, and convert the live object:
    model = torch.load(PATH, weights_only=False)  # or build it and call load_state_dict
    flatlite.convert(model.eval(), example_inputs=(x,)).save("model.tflite")"""
_EXPORTED_HINT = """load it yourself, and convert the live object:
    program = torch.export.load(PATH)
    flatlite.convert(program).save("model.tflite")"""


def frontend_for_path(path: Path) -> str:
    if path.is_dir():
        if (path / "saved_model.pb").is_file() or (path / "saved_model.pbtxt").is_file():
            return "tensorflow"
        if (path / "config.json").is_file() and (path / "model.weights.h5").is_file():
            return "keras"
        raise InvalidModel(
            f"{path} is a folder, but not a SavedModel: it has no saved_model.pb",
            hint="name the model file itself",
        )
    head = check_model_file(path)
    suffix = path.suffix.lower()
    if head[4:8] == b"TFL3":
        return "tflite"
    if suffix in (".pt", ".pth", ".pt2", ".ckpt") or _is_pickled(head):
        raise Unsupported(
            f"{path} is a PyTorch checkpoint or a pickle, and loading one can run code",
            hint=_EXPORTED_HINT if suffix == ".pt2" else _PYTORCH_HINT,
        )
    if suffix == ".safetensors":
        raise Unsupported(f"{path} holds weights alone, with no graph", hint=_PYTORCH_HINT)
    if suffix not in _FRONTENDS and holds_stablehlo(map_file(path)):
        return "mlir"
    if suffix not in _FRONTENDS:
        raise UsageError(
            f"cannot tell the format of {path} from its name",
            hint=f"use one of {' '.join(_FRONTENDS)}, or a SavedModel folder",
        )
    return _FRONTENDS[suffix]


def holds_stablehlo(data: bytes | bytearray | memoryview) -> bool:
    """MLIR bytecode, bare or as `jax.export` wraps it, which has no name or magic of its own."""
    return bool(re.search(rb"^ML\xefR|ML\xefR.StableHLO_v", data, re.DOTALL))


def check_model_file(path: Path) -> bytes:
    """Refuse what a failed download leaves in a model's place. Returns the first bytes."""
    if not path.is_file():
        raise UsageError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise InvalidModel(f"{path} is empty", hint="export or download it again")
    if head.startswith(b"version https://git-lfs"):
        raise InvalidModel(f"{path} is a Git LFS pointer, not the model", hint="run `git lfs pull`")
    if (
        head.removeprefix(b"\xef\xbb\xbf")
        .lstrip()
        .lower()
        .startswith((b"<!doctype html", b"<html"))
    ):
        raise InvalidModel(
            f"{path} is an HTML page, not a model",
            hint="download the raw file, not the page about it",
        )
    return head


def _is_pickled(head: bytes) -> bool:
    is_pickle = head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5"
    return is_pickle or (head.startswith(b"PK\3\4") and b"data.pkl" in head)
