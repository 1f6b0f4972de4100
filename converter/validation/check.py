"""The check that ends a conversion: the written file, on the real runtime, against its source."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema.errors import CheckFailed
from ..frontends.source import Reference, Source
from ..ir.graph import Program
from ..options import Options
from ..targets import Target
from .cases import Case, Cases
from .comparison import Comparison
from .given import read_inputs
from .mapping import InterfaceMapping
from .references import UnoptimizedReference, calls_of
from .running import ModelFile, Runner, start_runtime
from .verdict import Verdict, decide, run_report

if TYPE_CHECKING:
    from typing_extensions import Self


class Check:
    """Create it before the source is loaded, `start` it with the program as loaded, and `finish`
    it with the file. Both runtimes start, and the reference runs, while the model is converted."""

    def __init__(self, source: Source, options: Options, target: Target) -> None:
        self.source, self.options = source, options
        self.cases: dict[str, Cases] = {}
        self._answers: dict[str, Future[list[Case]]] = {}
        self._metadata: Mapping[str, bytes] = {}
        self._unoptimized: Reference | None = None
        with ExitStack() as resources:
            self._thread = resources.enter_context(ThreadPoolExecutor(1))
            self.reference = source.reference()
            if self.reference:
                resources.callback(self.reference.close)
            on_micro = target.name == "micro" and find_spec("tflite_micro")
            self.runner = Runner(start_runtime("micro" if on_micro else "default"))
            resources.callback(self.runner.close)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def start(self, program: Program) -> None:
        names = dict.fromkeys(name for g in program.signatures.values() for name in g.inputs)
        given = read_inputs(self.options.input, list(names))
        mapping = InterfaceMapping(self.options.channels_last)
        self._metadata = dict(program.metadata)
        for key, graph in program.signatures.items():
            self.cases[key] = cases = Cases(key, graph, given, mapping, self.options.example_inputs)
            if self.reference:
                self._answers[key] = self._thread.submit(cases.answered, self.reference)

    def finish(self, path: Path) -> dict[str, Any]:
        """What was checked and found, for the report. Raises `CheckFailed`."""
        file = ModelFile(path)
        self.runner.load(file, allocate=True)
        report: dict[str, Any] = {
            "runtime": self.runner.runtime.name,
            "reference": None,
            "compared_with_source": True,
            "reason": None,
            "runs": [],
        }
        for key in self.cases:
            self._check_signature(file, key, report)
        return report

    def answers(self, key: str) -> list[Case]:
        """The cases as the source's own framework answers them."""
        if key not in self._answers:
            raise CheckFailed("there is no independent way to run it here")
        return self._answers[key].result()

    def unoptimized(self) -> Reference:
        if self._unoptimized is None:
            self._unoptimized = UnoptimizedReference(self.source)
            self._resources.callback(self._unoptimized.close)
        return self._unoptimized

    def comparison(self, file: ModelFile, key: str, case: Case, reference: Reference) -> Comparison:
        mapping = InterfaceMapping.recorded(file.model.metadata, self._metadata)
        types = self.cases[key].types
        inputs = {
            name: mapping.to_file(name, case.inputs[name], types[name], type_)
            for name, type_ in file.input_types(key).items()
        }
        return Comparison(
            self.runner,
            file,
            key,
            inputs,
            {name: mapping.arranged(name, array) for name, array in case.expected.items()},
            lambda names: reference.run(key, case.inputs, names),
            calls_of(reference),
        )

    def _check_signature(self, file: ModelFile, key: str, report: dict[str, Any]) -> None:
        try:
            answers = self.answers(key)
        except CheckFailed as refusal:
            reason = refusal.message
        else:
            assert self.reference
            runs = [self._run(file, key, case, self.reference) for case in answers]
            if any(verdict.is_conclusive for _, verdict in runs):
                report["runs"] += [run for run, _ in runs]
                report["reference"] = report["reference"] or self.reference.name
                return
            reason = "its outputs swing with rounding alone, and it does not show its layers"

        reference = self.unoptimized()
        report |= {"reference": reference.name, "compared_with_source": False, "reason": reason}
        try:
            answers = self.cases[key].answered(reference)
        except CheckFailed as refusal:
            if not self.cases[key].may_be_invalid:
                raise
            report["reference"] = None
            report["reason"] = f"no made-up inputs suit it; give --input ({refusal.message})"
            return
        report["runs"] += [self._run(file, key, case, reference)[0] for case in answers]

    def _run(
        self, file: ModelFile, key: str, case: Case, reference: Reference
    ) -> tuple[dict[str, Any], Verdict]:
        comparison, verdict = self._decided(file, key, case, reference)
        if verdict.fault and _has_nan(comparison):
            # Runtimes differ in what they make of NaN, and made-up values may have caused it.
            for other in self.cases[key].others(reference, case):
                if not _has_nan(self.comparison(file, key, other, reference)):
                    comparison, verdict = self._decided(file, key, other, reference)
                    break
        report = run_report(comparison, case.origin, verdict)
        if verdict.fault:
            tried = ", ".join(f"{name!r} {shape}" for name, shape in report["shapes"].items())
            place = f"signature {key!r} of the file" if len(self.cases) > 1 else "the file"
            headline = f"{place} differs from {reference.name} ({case.origin} inputs: {tried})"
            raise CheckFailed(
                "\n  ".join([headline, *verdict.fault.splitlines()]),
                hint="to see each layer, convert with --no-check, then run"
                " `flatlite validate FILE --source SOURCE --per-layer`",
            )
        return report, verdict

    def _decided(
        self, file: ModelFile, key: str, case: Case, reference: Reference
    ) -> tuple[Comparison, Verdict]:
        comparison = self.comparison(file, key, case, reference)
        return comparison, decide(comparison, lambda: self.source.load().signatures[key])


def _has_nan(comparison: Comparison) -> bool:
    values = [*comparison.expected.values(), *comparison.inner_values.values()]
    return any(np.isnan(array).any() for array in values)
