"""The whole conversion, stage by stage."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..schema.writer import write_model
from .converted import ConvertedModel
from .frontends import open_source
from .interface import move_channels_last
from .ir.graph import Program
from .lowering.export import Export
from .options import Options
from .stages import optimize
from .targets import target_for


def convert(source: Any, **keywords: Any) -> ConvertedModel:
    """Convert a model file, a live model or a built one. `Options` lists the keywords."""
    options = Options.of(keywords)
    target = target_for(options)
    opened = open_source(source, options)
    converted = ConvertedModel(opened.path)

    program = opened.load()
    move_channels_last(program, options.channels_last)
    optimize(program, options, target)
    write(program, converted.path)
    converted.report["notes"] = program.notes
    return converted


def write(program: Program, path: Path) -> Export:
    export = Export(program)
    with path.open("wb") as file:
        write_model(export.model, file)
    return export
