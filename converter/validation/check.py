"""The check that ends a conversion: the written file, on the real runtime, against its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema.errors import CheckFailed, Error
from ...schema.tensor_types import Array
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
        self._cases: dict[str, Cases] = {}
        self._answers: dict[str, Future[list[Case]]] = {}
        self._spare: dict[str, dict[str, Array]] = {}
        self._metadata: Mapping[str, bytes] = {}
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
        self._metadata = dict(program.metadata)
        for key, graph in program.signatures.items():
            mapping = InterfaceMapping.asked(self.options, graph)
            self._cases[key] = Cases(key, graph, given, mapping, self.options.example_inputs)
        if self.reference:
            for key, cases in self._cases.items():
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
        self._spare = {key: self._spare_outputs(file, key) for key in self._cases}
        wait(self._answers.values())  # a reference serves one thread at a time
        for key in self._cases:
            if reason := self._compare_with_source(file, key, report):
                report |= {"compared_with_source": False, "reason": reason}
                self._compare_with_unoptimized(file, key, report)
        return report

    def _spare_outputs(self, file: ModelFile, key: str) -> dict[str, Array]:
        """The file's outputs for other inputs than those it is compared on."""
        with suppress(CheckFailed):
            if inputs := self._cases[key].spare_inputs():
                return self.runner.run(file, key, self._fed(file, key, inputs))
        return {}

    def _compare_with_source(self, file: ModelFile, key: str, report: dict[str, Any]) -> str | None:
        """Returns why it cannot, if so."""
        if not self.reference:
            return "there is no independent way to run it here"
        try:
            answers = self._answers[key].result()
        except CheckFailed as refusal:
            return refusal.message
        runs = [self._run(file, key, case, self.reference) for case in answers]
        if not any(verdict.is_conclusive for _, verdict in runs):
            return "its outputs swing with rounding alone, and it does not show its layers"
        report["runs"] += [run for run, _ in runs]
        report["reference"] = report["reference"] or self.reference.name
        return None

    def _compare_with_unoptimized(self, file: ModelFile, key: str, report: dict[str, Any]) -> None:
        try:
            answers = self._cases[key].answered(self._unoptimized)
        except Error:
            report["reason"] = f"{self._run_alone(file, key)}; {report['reason']}"
            return
        report["runs"] += [self._run(file, key, case, self._unoptimized)[0] for case in answers]
        report["reference"] = self._unoptimized.name

    @cached_property
    def _unoptimized(self) -> Reference:
        reference = UnoptimizedReference(self.source)
        self._resources.callback(reference.close)
        return reference

    def _run_alone(self, file: ModelFile, key: str) -> str:
        """With nothing to compare it with, the file must at least run. Says how that went."""
        cases = self._cases[key]
        try:
            cases.answered(_Calling(lambda x: self.runner.run(file, key, self._fed(file, key, x))))
        except CheckFailed as refusal:
            if not cases.may_be_invalid:
                raise
            return f"no made-up inputs suit the model, so give --input ({refusal.message})"
        return "the file runs, but the unoptimized graph does not"

    def _run(
        self, file: ModelFile, key: str, case: Case, reference: Reference
    ) -> tuple[dict[str, Any], Verdict]:
        compared = partial(self._comparison, file, key)
        verdict = self._decide(comparison := compared(case, reference))
        if verdict.fault and _has_nan(comparison):
            # Runtimes differ in what they make of NaN, and made-up values may have caused it.
            others = (compared(x, reference) for x in self._cases[key].others(reference, case))
            if other := next((x for x in others if not _has_nan(x)), None):
                verdict = self._decide(comparison := other)
        report = run_report(comparison, case.origin, verdict)
        if not verdict.fault:
            return report, verdict

        tried = ", ".join(f"{name!r} {shape}" for name, shape in report["shapes"].items())
        place = f"signature {key!r} of the file" if len(self._cases) > 1 else "the file"
        lines = [f"{place} differs from {reference.name} ({case.origin} inputs: {tried})"]
        lines += verdict.fault.split("\n")
        if reference is self.reference and not comparison.has_inner_layers:
            with suppress(Error):
                expected = self._unoptimized.run(key, case.inputs, list(case.expected))
                own = self._decide(compared(replace(case, expected=expected), self._unoptimized))
                if own.fault:
                    lines.append(f"against the unoptimized graph, {own.fault.splitlines()[-1]}")
        raise CheckFailed(
            "\n  ".join(lines),
            hint="to see each layer, convert with --no-check, then run"
            " `flatlite validate FILE --source SOURCE --per-layer`",
        )

    def _decide(self, comparison: Comparison) -> Verdict:
        key = comparison.key
        return decide(comparison, lambda: self.source.load().signatures[key], self._spare[key])

    def _comparison(
        self, file: ModelFile, key: str, case: Case, reference: Reference
    ) -> Comparison:
        mapping = InterfaceMapping.recorded(file.model.metadata, self._metadata)

        def arranged(tensors: Mapping[str, Array]) -> dict[str, Array]:
            return {name: mapping.arranged(name, array) for name, array in tensors.items()}

        return Comparison(
            self.runner,
            file,
            key,
            self._fed(file, key, case.inputs),
            arranged(case.expected),
            lambda names: arranged(reference.run(key, case.inputs, names)),
            calls_of(reference),
        )

    def _fed(self, file: ModelFile, key: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The source's inputs as the file takes them."""
        mapping = InterfaceMapping.recorded(file.model.metadata, self._metadata)
        return {
            name: mapping.to_file(name, inputs[name], self._cases[key].types[name], type_)
            for name, type_ in file.input_types(key).items()
        }


class _Calling(Reference):
    name = "the file"

    def __init__(self, function: Callable[[Mapping[str, Array]], dict[str, Array]]) -> None:
        self._function = function

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        return self._function(inputs)


def _has_nan(comparison: Comparison) -> bool:
    values = [*comparison.expected.values(), *comparison.inner_values.values()]
    return any(np.isnan(array).any() for array in values)
