"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Generator[Path]:
    """A temporary path beside `path`, which takes its place if the block ends without error."""
    final = Path(path).resolve()
    if final.exists() and not final.is_file() and not final.is_dir():  # a device or a pipe
        raise OSError(f"{path} is not a regular file")
    draft = final.with_name(f".flatlite-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch()
        yield draft
        draft.replace(final)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)
