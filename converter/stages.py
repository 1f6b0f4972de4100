"""From an imported program to builtins that the target runs."""

from __future__ import annotations

from pathlib import Path

from ..schema.writer import write_model
from .ir.graph import Program
from .lowering.export import Export
from .lowering.legalize import LEGALIZE, verify
from .lowering.neutral_ops import LOWER
from .options import Options
from .passes.driver import rewrite
from .passes.fuse import FUSE
from .passes.layout import choose_layouts
from .passes.recognize import RECOGNIZE
from .passes.sharing import share_equal_constants
from .passes.simplify import SIMPLIFY
from .targets import Target


def optimize(program: Program, options: Options, target: Target) -> None:
    rewrite(program, SIMPLIFY, options, target)
    rewrite(program, RECOGNIZE, options, target)
    choose_layouts(program, options, target)
    rewrite(program, LOWER, options, target)
    share_equal_constants(program)
    rewrite(program, FUSE, options, target)
    legalize(program, options, target)


def legalize(program: Program, options: Options, target: Target) -> None:
    rewrite(program, LEGALIZE, options, target)
    verify(program, target)


def lower_only(program: Program, options: Options, target: Target) -> None:
    """No more than makes the program runnable: the reference where the source gives none."""
    rewrite(program, LOWER, options, target)
    legalize(program, options, target)


def write(program: Program, path: Path, target: Target) -> Export:
    export = Export(program)
    with path.open("wb") as file:
        write_model(export.model, file)
    return export
