"""Records labels and image normalization in the model, for an app's libraries to find."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..schema.app_metadata import METADATA_NAME, TensorNotes, encode_metadata
from ..schema.errors import UsageError
from .interface import pixel_statistics
from .ir.graph import Program, Value
from .options import Options

_LABELS_FILE = "labels.txt"


def add_app_notes(program: Program, options: Options) -> None:
    """Call it once the interface is final."""
    graph, labelled = program.main, None
    if options.labels is not None:
        labels = _read_labels(options.labels)
        fitting = (name for name, y in graph.outputs.items() if y.shape[-1:] == (len(labels),))
        if (labelled := next(fitting, None)) is None:
            types = ", ".join(str(value.type) for value in graph.results.inputs)
            raise UsageError(
                f"there are {len(labels)} labels, but no output has that many: {types}"
            )
        program.attachments = program.attachments | {
            _LABELS_FILE: "".join(f"{x}\n" for x in labels).encode()
        }
    elif METADATA_NAME in program.metadata or not any(map(_is_image, graph.inputs.values())):
        return
    inputs = [_input_notes(name, value, options) for name, value in graph.inputs.items()]
    if labelled and not all(map(_suits_mediapipe, inputs)):
        program.notes.append(
            "MediaPipe needs --pixel-input, or one --image-mean and --image-std for all channels"
        )
    program.metadata[METADATA_NAME] = encode_metadata(
        inputs,
        [
            TensorNotes(name, labels_file=_LABELS_FILE if name == labelled else None)
            for name in graph.outputs
        ],
    )


def _suits_mediapipe(notes: TensorNotes) -> bool:
    uniform = notes.normalization and all(len(set(part)) == 1 for part in notes.normalization)
    return not notes.image_channels or bool(uniform)


def _read_labels(labels: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    if not isinstance(labels, str | os.PathLike):
        return [" ".join(str(label).split()) for label in labels]
    try:
        return Path(labels).read_text(encoding="utf-8-sig").rstrip().splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"the labels cannot be read as UTF-8 text, one to a line: {error}"
        ) from None


def _is_image(value: Value) -> bool:
    return value.rank == 4 and value.shape[-1] in (1, 3)


def _input_notes(name: str, value: Value, options: Options) -> TensorNotes:
    if not _is_image(value):
        return TensorNotes(name)
    normalization = None
    if name in options.pixel_input:
        normalization = [0.0], [1.0]
    elif options.image_mean or options.image_std:
        mean, std = pixel_statistics(options)
        normalization = (255 * mean).tolist(), (255 * std).tolist()
    return TensorNotes(name, int(value.shape[-1]), normalization)
