"""Writes the standard metadata that MediaPipe, the Task library and Android Studio read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import generated_metadata as fb
from .tables import Tables
from .tensor_types import F32

METADATA_NAME = "TFLITE_METADATA"


class TensorNotes(NamedTuple):
    name: str
    image_channels: int | None = None
    normalization: tuple[Sequence[float], Sequence[float]] | None = None  # of pixels in 0..255
    labels_file: str | None = None  # among the model's attachments


def encode_metadata(inputs: Sequence[TensorNotes], outputs: Sequence[TensorNotes]) -> bytes:
    tables = Tables(fb)
    subgraph = tables.table(
        "SubGraphMetadata",
        input_tensor_metadata=tables.tables([_tensor(tables, notes) for notes in inputs]),
        output_tensor_metadata=tables.tables([_tensor(tables, notes) for notes in outputs]),
    )
    root = tables.table(
        "ModelMetadata", subgraph_metadata=tables.tables([subgraph]), min_parser_version="1.0.0"
    )
    return bytes(tables.finish(root, b"M001"))


def _tensor(tables: Tables, notes: TensorNotes) -> int:
    kind, properties = fb.ContentProperties.FeatureProperties, tables.table("FeatureProperties")
    if notes.image_channels:
        colors = fb.ColorSpaceType.RGB if notes.image_channels == 3 else fb.ColorSpaceType.GRAYSCALE
        kind, properties = (
            fb.ContentProperties.ImageProperties,
            tables.table("ImageProperties", color_space=colors),
        )
    fields = {
        "content": tables.table(
            "Content", content_properties_type=kind, content_properties=properties
        )
    }
    if notes.normalization:
        mean, std = (tables.vector(np.array(numbers, F32)) for numbers in notes.normalization)
        options = tables.table("NormalizationOptions", mean=mean, std=std)
        unit = tables.table(
            "ProcessUnit", options_type=fb.ProcessUnitOptions.NormalizationOptions, options=options
        )
        fields["process_units"] = tables.tables([unit])
    if notes.labels_file:
        file = tables.table(
            "AssociatedFile", name=notes.labels_file, type=fb.AssociatedFileType.TENSOR_AXIS_LABELS
        )
        fields["associated_files"] = tables.tables([file])
    return tables.table("TensorMetadata", name=notes.name, **fields)
