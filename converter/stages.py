"""From an imported program to builtins that the target runs."""

from __future__ import annotations

from pathlib import Path

from ..schema.writer import write_model
from .interface import drop_float_ends
from .ir.graph import Graph, Program
from .lowering.export import Export
from .lowering.legalize import LEGALIZE, verify
from .lowering.narrowing import NARROW, narrow_interface
from .lowering.neutral_ops import LOWER
from .lowering.scheduling import frugal_order
from .options import Options
from .passes.cpu_forms import CPU_FORMS
from .passes.driver import rewrite
from .passes.fuse import FUSE
from .passes.layout import choose_layouts
from .passes.quantized_pairs import fuse_quantized_pairs
from .passes.recognize import RECOGNIZE
from .passes.sharing import share_equal_constants
from .passes.simplify import SIMPLIFY
from .targets import CPU, Target
from .targets.arena import plan_memory


def optimize(program: Program, options: Options, target: Target) -> None:
    rewrite(program, SIMPLIFY, options, target)
    rewrite(program, RECOGNIZE, options, target)
    fuse_quantized_pairs(program, options, target)
    choose_layouts(program, options, target)
    fuse_quantized_pairs(program, options, target)  # a transpose may have stood between a pair
    rewrite(program, LOWER, options, target)
    if options.narrow_int64 or not target.has_int64:
        _narrow(program, options, target)
    share_equal_constants(program)
    rewrite(program, FUSE, options, target)
    if target.name == "cpu":
        rewrite(program, CPU_FORMS, options, target)
    if target.name == "npu" and not options.quantize:
        drop_float_ends(program)
    legalize(program, options, target.before_quantization() if options.is_integer else target)


def _narrow(program: Program, options: Options, target: Target) -> None:
    if target.has_int64:
        narrow_interface(program, list(program.signatures.values()))
    else:
        narrow_interface(program, program.graphs())
        rewrite(program, NARROW, options, target)


def legalize(program: Program, options: Options, target: Target) -> None:
    rewrite(program, LEGALIZE, options, target)
    verify(program, target)


def lower_only(program: Program, options: Options, target: Target) -> None:
    """No more than makes the program runnable: the reference where the source gives none."""
    fuse_quantized_pairs(program, options, CPU)
    legalize(program, options, CPU)


def write(program: Program, path: Path, target: Target) -> Export:
    export = Export(program, frugal_order if target.name == "micro" else Graph.nodes)
    if target.name == "micro":
        plan_memory(export.model)
    with path.open("wb") as file:
        write_model(export.model, file)
    return export
