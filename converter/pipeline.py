"""The whole conversion, stage by stage."""

from __future__ import annotations

import os
from typing import Any

from .converted import ConvertedModel, drafting
from .frontends import open_source
from .interface import move_channels_last
from .options import Options
from .progress import status
from .report.summary import describe_model
from .stages import optimize, write
from .targets import target_for


def convert(
    source: Any, output: str | os.PathLike[str] | None = None, **keywords: Any
) -> ConvertedModel:
    """Convert a model file, a live model or a built one. `Options` lists the keywords."""
    options = Options.of(keywords)
    target = target_for(options)
    opened = open_source(source, options)
    with drafting(opened.path, output) as converted, status("reading") as now:
        report, path = converted.report, converted.path
        program = opened.load()
        move_channels_last(program, options.channels_last)
        now.step = "optimizing"
        optimize(program, options, target)
        now.step = "writing"
        model = write(program, path, target).model
        report |= describe_model(model)
        report |= {
            "output": output and os.fspath(output),
            "bytes": path.stat().st_size,
            "notes": program.notes,
        }
    return converted
