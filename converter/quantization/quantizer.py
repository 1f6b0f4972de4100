"""Quantizes a converted program, writes it, and holds the written file to a threshold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...runtime.real import RealRuntime
from ...schema.constants import Constant
from ...schema.tensor_types import Array
from ..ir.graph import Graph, Program
from ..lowering.export import Export
from ..lowering.legalize import verify
from ..options import Options
from ..passes.driver import Rewriter, rewrite_graph
from ..problems import Problems
from ..stages import legalize, write
from ..targets import Target
from ..validation.channel_factors import CHANNEL_FACTORS_METADATA, encode_factors
from . import forms
from .applying import Corrections, WeightApplier
from .fitting import Fit, Fitter
from .made_up import stand_in_samples
from .planning import Plan, check_pins, plan_weights
from .report import describe, inner_rows, output_rows
from .request import Request, check_request
from .samples import SampleReader, data_by_signature
from .summary import collapse_error
from .tapping import run_signature
from .weights import WeightStore


def quantize(
    program: Program, path: Path, options: Options, target: Target
) -> tuple[dict[str, Any], Export]:
    """`path` holds the program in float, and is replaced. So are the program's graphs."""
    request = check_request(options)
    assert request
    check_pins(program, request)
    with RealRuntime() as runtime:
        _prepare(program, request, options, target)
        store = WeightStore(request)
        bodies, body_plans = _quantize_subgraphs(program, store)
        fitters = {k: Fitter(g, runtime, store, bodies) for k, g in program.signatures.items()}

        fits, shared = {}, _shared_constants(program)
        for key, data in data_by_signature(program, options.calibration).items():
            reader = SampleReader(program.signatures[key], program, options)
            if request.precision.dtype:
                fits[key] = fitters[key].fit_integers(reader.samples(data), shared)
                program.notes += fitters[key].notes
            elif options.calibration is not None:
                fits[key] = fitters[key].fit_weights(reader.samples(data))
            else:
                samples = stand_in_samples(runtime, path, program, key, options)
                fits[key] = fitters[key].fit_weights(samples)

        inner = {key: inner_rows(key, fitters[key], fit) for key, fit in fits.items()}
        wanted = _outputs(runtime, path, program, fitters)
        program.signatures = {key: fitters[key].built(fit).graph for key, fit in fits.items()}
        _record_factors(program, fits.values(), target)
        if target.falls_back:
            verify(program, target)
        else:  # what the device lacks in integers may have another form
            legalize(program, options, target)
        draft = path.with_name(path.name + ".quantized")  # the runtime still has the first open
        try:
            export = write(program, draft, target)
            got = _outputs(runtime, draft, program, fitters)
            runtime.close()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    report = describe(options, request, fitters, fits, body_plans)
    report["outputs"] = [
        row
        for key, fitter in fitters.items()
        for row in (*output_rows(key, fitter.graph, got[key], wanted[key]), *inner[key])
    ]
    if options.check and (error := collapse_error(report)):
        raise error
    return report, export


def _prepare(program: Program, request: Request, options: Options, target: Target) -> None:
    rules = forms.FOR_INTEGERS if request.fallback == "float" else forms.WITHOUT_FLOAT
    problems = Problems()
    for graph in program.graphs():
        in_integers = request.precision.dtype and graph in program.signatures.values()
        rewriter = Rewriter(graph, options, target)
        rewrite_graph(rewriter, rules if in_integers else forms.FLOAT_WEIGHTS, problems)
        graph.drop_unused()
    problems.raise_if_any()


def _quantize_subgraphs(
    program: Program, store: WeightStore
) -> tuple[dict[Graph, Graph], list[Plan]]:
    """Tensors inside loops and branches cannot be observed, so only their weights are quantized."""
    bodies: dict[Graph, Graph] = {}
    plans = []
    pending = [
        inner for g in program.signatures.values() for n in g.nodes() for inner in n.subgraphs
    ]
    while pending:
        graph = pending.pop()
        if waiting := [g for node in graph.nodes() for g in node.subgraphs if g not in bodies]:
            pending += [graph, *waiting]
        elif graph not in bodies:
            plans.append(plan_weights(graph, store.request))
            bodies[graph] = WeightApplier(graph, plans[-1], store, Corrections(), bodies).rebuild()
    return bodies, plans


def _shared_constants(program: Program) -> set[Constant]:
    nodes = (node for graph in program.graphs() for node in graph.nodes())
    uses = Counter(x.constant for node in nodes for x in node.operands if x.constant)
    return {constant for constant, count in uses.items() if count > 1}


def _record_factors(program: Program, fits: Iterable[Fit], target: Target) -> None:
    """So that `validate` can compare equalized layers. A microcontroller has no room for that."""
    named = {str(x.label): factors for fit in fits for x, factors in fit.factors.items() if x.label}
    if named and target.name != "micro":
        program.metadata[CHANNEL_FACTORS_METADATA] = encode_factors(named)


def _outputs(
    runtime: RealRuntime, path: Path, program: Program, fitters: dict[str, Fitter]
) -> dict[str, list[list[Array]]]:
    """By signature and sample, the real values of the file's outputs."""
    runtime.load(path, allocate=False)
    return {
        key: [run_signature(runtime, program, key, sample) for sample in fitter.measuring_samples]
        for key, fitter in fitters.items()
    }
