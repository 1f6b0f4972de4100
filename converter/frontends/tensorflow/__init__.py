"""TensorFlow: GraphDef, binary and text, and SavedModel."""

from __future__ import annotations

from pathlib import Path

from ...options import Options
from ..source import Source


def open_source(path: Path, options: Options) -> Source:
    # Other frontends use the operator table alone, and should not pay for protobuf.
    from .source import TensorFlowSource

    return TensorFlowSource(path, options)
