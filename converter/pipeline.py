"""The whole conversion, stage by stage."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .converted import ConvertedModel, drafting
from .deployment import check_deployment_options, deploy
from .frontends import Source, open_source
from .interface import change_interface
from .options import Options
from .progress import status
from .quantization.request import check_request
from .report.inspection import fallbacks
from .report.summary import describe_model
from .stages import optimize, write
from .targets import CPU, Target, target_for

if TYPE_CHECKING:
    from .validation.check import Check


def convert(
    source: Any, output: str | os.PathLike[str] | None = None, **keywords: Any
) -> ConvertedModel:
    """Convert a model file, a live model or a built one. `Options` lists the keywords."""
    options = Options.of(keywords)
    check_request(options)
    check_deployment_options(options)
    target = target_for(options)
    opened = open_source(source, options)
    with drafting(opened.path, output) as converted, status("reading") as now:
        report, path = converted.report, converted.path
        with _checking(opened, options, target) as check:
            program = opened.load()
            if check:
                check.start(program)

            now.step = "optimizing"
            change_interface(program, options)
            optimize(program, options, target)

            now.step = "writing"
            export = write(program, path, target)

            now.step = "checking"
            report["check"] = check.finish(path) if check else None

        if options.quantize:
            from .quantization.quantizer import quantize

            now.step = "quantizing"
            report["quantization"], export = quantize(program, path, options, target)

        report |= deploy(path, export.model, options)
        report |= describe_model(export.model) | {"target": target.name, "device": target.device}
        report["fallbacks"] = fallbacks(export.model, target)
        report |= {"output": output and os.fspath(output), "bytes": path.stat().st_size}
        report["notes"] = program.notes
    return converted


def _checking(
    source: Source, options: Options, target: Target
) -> AbstractContextManager[Check | None]:
    if not options.check:
        return nullcontext()
    from .validation.check import Check

    # The float form of a model to be quantized may hold operators that the device lacks.
    return Check(source, options, CPU if options.quantize else target)
