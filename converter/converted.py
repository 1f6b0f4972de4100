"""The result of a conversion."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..schema.errors import UsageError
from .files import replacing


class ConvertedModel:
    """A .tflite model. It is kept in a file, `path`, so it no longer depends on its source."""

    def __init__(self, source: Path | None, path: Path) -> None:
        self.path = path
        self.report: dict[str, Any] = {}
        self._source = source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. If that fails, an earlier file at `path` is left as it was."""
        refuse_overwriting(self._source, Path(path))
        with replacing(path) as draft:
            shutil.copyfile(self.path, draft)

    def to_bytes(self) -> bytes:
        return self.path.read_bytes()


@contextmanager
def drafting(
    source: Path | None, output: str | os.PathLike[str] | None
) -> Generator[ConvertedModel]:
    """A model to write. It becomes `output` if all goes well, or lasts as long as the object."""
    if output is not None:
        refuse_overwriting(source, Path(output))
        with replacing(output) as draft:
            yield (converted := ConvertedModel(source, draft))
        converted.path = Path(output).resolve()
        return
    descriptor, name = tempfile.mkstemp(".tflite", "flatlite-")
    os.close(descriptor)
    converted = ConvertedModel(source, Path(name))
    weakref.finalize(converted, _remove, converted.path, os.getpid())
    yield converted


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child does not own it
        path.unlink(missing_ok=True)


def refuse_overwriting(source: Path | None, output: Path) -> None:
    if output.is_dir():
        raise UsageError(f"the output {output} is a folder", hint="name a file")
    if not (source and source.exists() and output.exists()):
        return
    is_part = source.resolve() in output.resolve().parents and output.suffix.lower() != ".tflite"
    if is_part or source.samefile(output):
        raise UsageError(
            f"the output {output} would overwrite the source", hint="choose another name"
        )
