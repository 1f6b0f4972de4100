"""What follows the finished file on its way to a board: budgets, a last run, and C sources."""

from __future__ import annotations

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..runtime.real import RealRuntime
from ..schema.errors import Unsupported, UsageError
from ..schema.model import Model
from ..schema.tensor_types import Array
from .files import replacing
from .options import Options
from .report.c_source import c_identifier, header_text, source_chunks
from .report.text import byte_size
from .targets.arena import arena_bytes
from .targets.lifetimes import live_bytes

_C_SUFFIXES = (".c", ".cc", ".cpp")


def check_deployment_options(options: Options) -> None:
    if options.target != "micro" and (options.c_array or options.max_arena is not None):
        raise UsageError("--c-array and --max-arena need --target micro")
    if options.c_array and Path(options.c_array).suffix not in _C_SUFFIXES:
        raise UsageError(f"--c-array names a file that ends in {' or '.join(_C_SUFFIXES)}")


def deploy(path: Path, model: Model, options: Options) -> dict[str, Any]:
    """What the report gains. Raises if the model outgrows a budget."""
    size = path.stat().st_size
    if options.max_size is not None and size > options.max_size:
        raise Unsupported(
            f"the file has {size:,} bytes, above the {options.max_size:,} of --max-size",
            hint="use a smaller model"
            if options.quantize
            else "--quantize int8 makes it a quarter",
        )
    if options.target != "micro":
        return {}
    arena = arena_bytes(model)
    if options.max_arena is not None and arena > options.max_arena:
        raise Unsupported(
            f"the arena needs {arena:,} bytes, above the {options.max_arena:,} of --max-arena; "
            + _fullest_moment(model),
            hint="use a smaller input"
            if options.quantize
            else "--quantize int8 makes it a quarter",
        )
    report: dict[str, Any] = {"arena_bytes": arena, "arena_tried": False}
    runs_on_micro = options.check and find_spec("tflite_micro")
    if options.c_array or runs_on_micro:
        inputs, outputs = _test_vectors(path, options)
        if runs_on_micro:
            with RealRuntime("micro") as runtime:
                runtime.load(path, arena_size=arena)
                runtime.run(inputs)
            report["arena_tried"] = True
        if options.c_array:
            report["c_files"] = _write_c(Path(options.c_array), path, model, arena, inputs, outputs)
    return report


def _fullest_moment(model: Model) -> str:
    main = model.subgraphs[0]
    size, operator = max(
        zip(live_bytes(main), main.operators, strict=True), key=lambda pair: pair[0]
    )
    name = main.tensors[operator.outputs[0]].name if operator.outputs else ""
    return f"activations peak at {byte_size(size)} in {operator.code} {name!r}"


def _test_vectors(path: Path, options: Options) -> tuple[list[Array], list[Array]]:
    """An input, and what Micro's arithmetic makes of it."""
    from .validation.file_inputs import cases_for, open_file
    from .validation.own_runtime import OwnRuntime
    from .validation.references import FileReference
    from .validation.running import Runner

    file = open_file(path)
    with closing(
        FileReference(file, "flatlite", Runner(OwnRuntime("micro")), calls=1)
    ) as reference:
        case = cases_for(file, None, next(iter(file.entries)), as_declared=True)[0].answered(
            reference
        )[0]
    return list(case.inputs.values()), list(case.expected.values())


def _write_c(
    source: Path, path: Path, model: Model, arena: int, inputs: list[Array], outputs: list[Array]
) -> list[str]:
    name, header, data = c_identifier(source.stem), source.with_suffix(".h"), path.read_bytes()
    with replacing(source) as source_draft, replacing(header) as header_draft:
        header_draft.write_text(
            header_text(name, model, len(data), arena, inputs, outputs), "ascii"
        )
        with source_draft.open("wb") as file:
            file.writelines(source_chunks(name, data, inputs, outputs))
    return [str(source), str(header)]
