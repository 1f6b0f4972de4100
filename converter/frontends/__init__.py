"""One package per source format. Each has an `open_source`, and only calls the builder."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from ...schema.errors import UsageError
from ..ir.graph import Program
from ..options import Options
from .file_kinds import frontend_for_path, holds_stablehlo
from .source import Source

# Live models are told by the package that defines their class or a base of it.
_LIVE_PACKAGES = {
    "keras": "keras",
    "tf_keras": "keras",
    "torch": "pytorch",
    "jax": "mlir",
    "jaxlib": "mlir",
}


def open_source(source: Any, options: Options) -> Source:
    is_mlir_text = isinstance(source, str) and "\n" in source and "func" in source
    if isinstance(source, str | os.PathLike) and not is_mlir_text:
        source = Path(source)
    elif isinstance(source, bytearray):
        source = bytes(source)
    frontend = (
        frontend_for_path(source) if isinstance(source, Path) else _frontend_for_object(source)
    )
    return import_module(f".{frontend}", __name__).open_source(source, options)


def _frontend_for_object(source: Any) -> str:
    if isinstance(source, Program):
        return "built"
    if isinstance(source, str):
        return "mlir"
    if isinstance(source, bytes):
        return "tflite" if source[4:8] == b"TFL3" else "mlir" if holds_stablehlo(source) else "onnx"
    if type(source).__name__ == "ModelProto":
        return "onnx"
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    frontend = next((name for package, name in _LIVE_PACKAGES.items() if package in packages), None)
    if frontend or (callable(source) and "tensorflow" not in packages):
        return frontend or "mlir"  # a plain function is for JAX to trace
    raise UsageError(
        f"cannot convert a {type(source).__name__}",
        hint="give a path, the result of Builder.build(), or a PyTorch, Keras or JAX model",
    )
