"""Quantizes a converted program, writes it, and holds the written file to a threshold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...runtime.real import RealRuntime
from ...schema.constants import Constant
from ...schema.errors import CheckFailed
from ...schema.tensor_types import Array
from ..ir.graph import Graph, Program
from ..lowering.export import Export
from ..options import Options
from ..passes.driver import Rewriter, rewrite_graph
from ..problems import Problems
from ..stages import legalize, write
from ..targets import Target
from ..validation.given import read_inputs
from ..validation.made_up import STYLES, InputMaker
from ..validation.metrics import real_values, snr_db
from . import forms, roles
from .applying import WeightApplier
from .fitting import Fit, Fitter
from .measuring import scores
from .planning import Plan, check_pins, plan_weights
from .promotion import int8_share
from .request import Request, check_request
from .samples import Sample, SampleReader, data_by_signature
from .summary import collapse_error
from .tapping import run
from .weights import WeightStore

_MADE_UP_SAMPLES = 10


def quantize(
    program: Program, path: Path, options: Options, target: Target
) -> tuple[dict[str, Any], Export]:
    """`path` holds the program in float, and is replaced. So are the program's graphs."""
    request = check_request(options)
    assert request
    check_pins(program, request)
    data = data_by_signature(program, options.calibration)
    with RealRuntime() as runtime:
        _prepare(program, request, options, target)
        store = WeightStore(request)
        bodies, body_plans = _quantize_subgraphs(program, store)
        fitters = {k: Fitter(g, runtime, store, bodies) for k, g in program.signatures.items()}

        fits, shared = {}, _shared_constants(program)
        for key, fitter in fitters.items():
            if options.calibration is not None:
                samples = SampleReader(fitter.graph, program, options).samples(data[key])
            else:
                runtime.load(path, allocate=False)
                samples = _made_up_samples(runtime, program, key, options)
            if request.precision.dtype:
                fits[key] = fitter.fit_integers(samples or (), shared)
            else:
                fits[key] = fitter.fit_weights(samples)

        outputs = [row for key in fits for row in _inner_scores(key, fitters[key], fits[key])]
        wanted = _outputs(runtime, path, program, fitters)
        program.signatures = {key: fitters[key].built(fit).graph for key, fit in fits.items()}
        legalize(program, options, target)
        draft = path.with_name(path.name + ".quantized")  # the runtime still has the first open
        try:
            export = write(program, draft, target)
            got = _outputs(runtime, draft, program, fitters)
            runtime.close()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    for key, fitter in fitters.items():
        _, chosen = roles.selection_inputs(fitter.graph)
        found = zip(fitter.graph.outputs.items(), scores(got[key], wanted[key]), strict=False)
        outputs += [
            {"signature": key, "name": name, **score.as_dict(x not in chosen)}
            for (name, x), score in found
        ]
    report = _report(options, request, fitters, fits, body_plans) | {"outputs": outputs}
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
            bodies[graph] = WeightApplier(graph, plans[-1], store, {}, bodies).rebuild()
    return bodies, plans


def _shared_constants(program: Program) -> set[Constant]:
    nodes = (node for graph in program.graphs() for node in graph.nodes())
    uses = Counter(x.constant for node in nodes for x in node.operands if x.constant)
    return {constant for constant, count in uses.items() if count > 1}


def _made_up_samples(
    runtime: RealRuntime, program: Program, key: str, options: Options
) -> list[Sample] | None:
    """In the first style of values that the loaded float model takes, if it takes any."""
    graph = program.signatures[key]
    if options.input:
        names = [name for each in program.signatures.values() for name in each.inputs]
        given = read_inputs(options.input, names)
        if given.keys() >= graph.inputs.keys():
            return list(SampleReader(graph, program, options).samples(given))
    maker = InputMaker(graph)
    for style in range(len(STYLES)):
        made = (maker.make(None, style, seed) for seed in range(_MADE_UP_SAMPLES))
        samples = [Sample("a made-up input", list(inputs.values())) for inputs in made]
        try:
            results = [run(runtime, graph, x, _signature(program, key)) for x in samples[:1]]
        except CheckFailed:
            continue
        if not any(np.isnan(y).any() for result in results for y in result):
            return samples
    return None


def _signature(program: Program, key: str) -> str | None:
    return key if len(program.signatures) > 1 else None


def _measuring_samples(fitter: Fitter) -> list[Sample]:
    return fitter.split.held_out or fitter.split.fitting


def _outputs(
    runtime: RealRuntime, path: Path, program: Program, fitters: dict[str, Fitter]
) -> dict[str, list[list[Array]]]:
    """By signature and sample, the real values of the file's outputs."""
    runtime.load(path, allocate=False)
    found = {}
    for key, graph in program.signatures.items():
        types = [value.type for value in graph.outputs.values()]
        runs = (
            run(runtime, graph, x, _signature(program, key))
            for x in _measuring_samples(fitters[key])
        )
        found[key] = [list(map(real_values, arrays, types)) for arrays in runs]
    return found


def _inner_scores(key: str, fitter: Fitter, fit: Fit) -> Iterable[dict[str, Any]]:
    """For the judged tensors that are not outputs themselves."""
    inner = [x not in fitter.graph.results.inputs for _, x in fitter.heads]
    if not any(inner) or not (samples := _measuring_samples(fitter)):
        return []
    wanted = fitter.float_head_values(samples)
    found = zip(fitter.heads, scores(fitter.head_values(fit, samples), wanted), inner, strict=True)
    return [
        {"signature": key, "name": name, **score.as_dict(True)}
        for (name, _), score, is_inner in found
        if is_inner
    ]


def _report(
    options: Options,
    request: Request,
    fitters: dict[str, Fitter],
    fits: dict[str, Fit],
    body_plans: list[Plan],
) -> dict[str, Any]:
    plans = [(fits[key].plan, fitter.sizes) for key, fitter in fitters.items()]
    plans += [(plan, {}) for plan in body_plans]
    layers = (plan[node] for plan, _ in plans for node in filter(roles.is_layer, plan))
    errors = sorted(
        ((error, node, fit) for fit in fits.values() for node, error in fit.layer_errors().items()),
        key=lambda row: -row[0],
    )
    splits = [fitter.split for fitter in fitters.values()]
    is_given = options.calibration is not None or any(
        sample.name != "a made-up input" for split in splits for sample in split.fitting
    )
    return {
        "mode": options.quantize,
        "fallback": request.fallback if request.precision.dtype else None,
        "min_snr_db": request.min_snr if options.check else None,
        "data": "given" if is_given else "made up",
        "fitted_samples": sum(split.fitted_count for split in splits),
        "held_out_samples": sum(len(split.held_out) for split in splits),
        "int8_share": int8_share(plans),
        "precisions": {p.value: count for p, count in Counter(layers).most_common()},
        "equalized": any(fit.is_equalized for fit in fits.values()),
        "biases_corrected": any(fit.corrects_biases for fit in fits.values()),
        "layers": [
            {
                "name": roles.name_of(node),
                "op": node.op.name,
                "precision": fit.plan[node].value,
                "snr_db": round(snr_db(1.0, error), 1),
            }
            for error, node, fit in errors
            if error
        ],
    }
