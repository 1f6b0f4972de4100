"""`flatlite validate`: any .tflite file against flatlite's interpreter, and against its source."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any

from ...runtime.consistency import check_runnable
from ...runtime.real import RealRuntime
from ...schema.errors import CheckFailed, UsageError
from ..frontends.source import Reference
from ..ir.graph import Graph
from ..quantization.request import DEFAULT_MIN_SNR_DB
from .against_source import SourceReference
from .cases import Case, Cases
from .comparison import Comparison, Layer
from .file_inputs import ModelLike, cases_for, open_file
from .own_runtime import OwnRuntime
from .references import FileReference, calls_of
from .running import ModelFile, Runner
from .verdict import SourceNodes, Verdict, decide, decide_loss, run_report


def validate(
    model: ModelLike,
    source: Any = None,
    input: Any = None,
    per_layer: bool = False,
    *,
    runtime: str = "default",
    function: str | None = None,
    min_snr: float | None = None,
    **source_options: Any,
) -> dict[str, Any]:
    """Run a file on the real runtime, and compare it with flatlite's interpreter and its source.

    `input` holds arrays or paths by name; other inputs are made up. `source_options` are those of
    `convert` that say how the source is read. The report's "passed" says whether all agreed.
    """
    used = [name for name, value in source_options.items() if value]
    if source is None and (used or min_snr is not None):
        raise UsageError(f"{(used or ['min_snr'])[0]} is of use only with a source")
    with ExitStack() as stack:
        runner = stack.enter_context(closing(Runner(RealRuntime(runtime))))
        file = open_file(model)
        check_runnable(file.model)
        signature = function if source is None or function in file.entries else None
        validation = _Validation(runner, file, cases_for(file, input, signature), per_layer)
        report: dict[str, Any] = {"runtime": runner.runtime.name, "source": None}
        if source is not None:
            reference = SourceReference(file, source, {**source_options, "function": function})
            stack.callback(reference.close)
            report["source"] = validation.against_source(reference, min_snr)
        report["interpreter"] = validation.against_interpreter(runtime)
    parts = [report["interpreter"], *filter(None, [report["source"]])]
    return {"passed": all(part["passed"] for part in parts), **report}


class _Validation:
    def __init__(self, runner: Runner, file: ModelFile, cases: list[Cases], layers: bool) -> None:
        self.runner, self.file, self.cases, self.per_layer = runner, file, cases, layers

    def against_interpreter(self, runtime: str) -> dict[str, Any]:
        is_old = self.runner.runtime.name.startswith("tflite-runtime")
        own = OwnRuntime("micro" if runtime == "micro" else "2.14" if is_old else "litert")
        with closing(FileReference(self.file, own.name, Runner(own))) as reference:
            answers = self._answers(reference)
            report = self._compared(reference, answers, decide, layer_steps=1)
        is_integer = any(
            x["steps"] is not None for r in report["runs"] for x in r["outputs"].values()
        )
        exact = (
            self._is_bit_exact(reference, answers) if is_integer and runtime == "default" else None
        )
        return report | {"bit_exact": exact, "numeric_verify": own.verified}

    def against_source(self, reference: SourceReference, min_snr: float | None) -> dict[str, Any]:
        try:
            answers = self._answers(reference)
        except CheckFailed as refusal:
            if reference.reason:
                raise
            reference.fall_back(refusal.message)
            answers = self._answers(reference)
        least = DEFAULT_MIN_SNR_DB if min_snr is None and reference.is_finer() else min_snr
        if least is not None:
            answers = [(key, self._in_range(reference, key, case, least)) for key, case in answers]

        def verdict(comparison: Comparison, graph: Callable[[], Graph] | None) -> Verdict:
            if least is None:
                return decide(comparison, graph)
            is_typical = min_snr is not None or all(cases.is_given for cases in self.cases)
            return decide_loss(comparison, graph, least, is_typical)

        return self._compared(reference, answers, verdict, reference.graph) | {
            "compared_with_source": reference.reason is None,
            "reason": reference.reason,
            "min_snr_db": least,
        }

    def _in_range(self, reference: Reference, key: str, case: Case, least_snr: float) -> Case:
        """Noise may drive inner tensors past their calibrated ranges; gentler values may not."""
        (cases,) = (cases for cases in self.cases if cases.key == key)
        for candidate in itertools.chain([case], cases.others(reference, case)):
            outputs = self._comparison(self.runner, reference, key, candidate).outputs.values()
            is_clear = all(x.agrees or x.difference.snr_db >= least_snr for x in outputs)
            if is_clear and candidate.is_telling and candidate.is_finite:
                return candidate
        return case

    def _answers(self, reference: Reference) -> list[tuple[str, Case]]:
        return [(cases.key, case) for cases in self.cases for case in cases.answered(reference)]

    def _compared(
        self,
        reference: Reference,
        answers: list[tuple[str, Case]],
        verdict_of: Callable[[Comparison, Callable[[], Graph] | None], Verdict],
        graph_of: Callable[[str], Graph] | None = None,
        layer_steps: int = 2,
    ) -> dict[str, Any]:
        runs, layers = [], {}
        for key, case in answers:
            comparison = self._comparison(self.runner, reference, key, case, layer_steps)
            graph = graph_of and (lambda key=key: graph_of(key))
            verdict = verdict_of(comparison, graph)
            runs.append(run_report(comparison, case.origin, verdict) | {"fault": verdict.fault})
            if self.per_layer and (key not in layers or verdict.fault):
                layers[key] = _layer_reports(key, comparison.all_layers, graph and graph())
        rows = sorted((row for rows in layers.values() for row in rows), key=_badness)
        return {
            "passed": not any(run["fault"] for run in runs),
            "reference": reference.name,
            "runs": runs,
            "layers": rows if self.per_layer else None,
        }

    def _comparison(
        self, runner: Runner, reference: Reference, key: str, case: Case, layer_steps: int = 2
    ) -> Comparison:
        return Comparison(
            runner,
            self.file,
            key,
            case.inputs,
            case.expected,
            lambda names: reference.run(key, case.inputs, names),
            calls_of(reference.reference if isinstance(reference, SourceReference) else reference),
            layer_steps,
        )

    def _is_bit_exact(self, reference: Reference, answers: list[tuple[str, Case]]) -> bool | None:
        """Against the reference kernels, the only ones that do not vary with the processor."""
        key, case = answers[0]
        with closing(Runner(RealRuntime("reference"))) as runner:
            try:
                outputs = self._comparison(runner, reference, key, case).outputs.values()
            except CheckFailed:  # they lack some operators
                return None
        return all(output.difference.max_error == 0 for output in outputs)


def _layer_reports(key: str, layers: list[Layer], graph: Graph | None) -> list[dict[str, Any]]:
    nodes = graph and SourceNodes(graph, [layer.name for layer in layers])
    return [
        {
            "name": layer.name,
            "signature": key,
            "operator": layer.operator,
            "source_nodes": nodes.making(layer.name) if nodes else [],
            "within_rounding": layer.own.agrees,
            "own": layer.own.difference._asdict(),
            "accumulated": layer.accumulated.difference._asdict(),
        }
        for layer in layers
    ]


def _badness(row: Mapping[str, Any]) -> tuple[bool, float]:
    return row["within_rounding"], row["own"]["snr_db"]
