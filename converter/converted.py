"""The result of a conversion."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ..schema.errors import UsageError
from .files import replacing


class ConvertedModel:
    """A .tflite model. It is kept in a temporary file, so it does not depend on its source."""

    def __init__(self, source: Path | None) -> None:
        self.report: dict[str, Any] = {}
        self._source = source
        descriptor, name = tempfile.mkstemp(".tflite", "flatlite-")
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. If that fails, an earlier file at `path` is left as it was."""
        refuse_overwriting(self._source, path)
        with replacing(path) as draft:
            shutil.copyfile(self.path, draft)

    def to_bytes(self) -> bytes:
        return self.path.read_bytes()


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child does not own it
        path.unlink(missing_ok=True)


def refuse_overwriting(source: Path | None, output: str | os.PathLike[str]) -> None:
    if source and source.exists() and Path(output).exists() and source.samefile(output):
        raise UsageError(
            f"the output {os.fspath(output)} is the source", hint="choose another name"
        )
