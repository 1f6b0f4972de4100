"""Keras 2 and 3: .keras and .h5 files, and live models."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from ....schema.errors import Error
from ...ir.graph import DEFAULT_SIGNATURE, Program
from ...options import Options
from ..source import Description, Reference, Source
from .importer import Importer, declared_type
from .lookup import is_known, operator_name
from .plan import Plan
from .reading import KerasModel, as_graph, read_live, read_path


class KerasSource(Source):
    @cached_property
    def model(self) -> KerasModel:
        assert self.path
        return read_path(self.path)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.model.root)

    def load(self) -> Program:
        importer = Importer(self.model.release, self.options)
        graph = importer.main_graph(self.plan)
        return Program({DEFAULT_SIGNATURE: graph}, notes=list(importer.notes))

    def describe(self) -> Description:
        layers = [
            layer
            for layer in self.model.root.walk()
            if not layer.is_model and layer.kind != "InputLayer"
        ]
        try:
            graph = Importer(self.model.release, Options()).main_graph(self.plan)
            outputs = {name: str(value.type) for name, value in graph.outputs.items()}
        except Error:  # a file declares no types for its outputs
            outputs = dict.fromkeys(self.plan.outputs, "unknown")
        return Description(
            f"Keras {self.model.release}",
            {name: self._input_text(ref.layer) for name, ref in self.plan.inputs.items()},
            outputs,
            Counter(map(operator_name, layers)),
            sorted({operator_name(layer) for layer in layers if not is_known(layer)}),
        )

    def _input_text(self, step: str) -> str:
        layer = self.plan.steps[step].layer
        try:
            shape, dtype = declared_type(layer)
        except Error:
            return layer.policy or "unknown"
        sizes = ["..."] if shape is None else ("?" if n is None else str(n) for n in shape)
        return f"{dtype.name}[{','.join(sizes)}]"

    def reference(self) -> Reference | None:
        from .reference import FileReference, package_for

        assert self.path
        package = package_for(self.model)
        return FileReference(self.model, self.plan, self.path, package) if package else None


class LiveSource(KerasSource):
    def __init__(self, live: Any, options: Options) -> None:
        super().__init__(None, options)
        packages = [base.__module__.partition(".")[0] for base in type(live).__mro__]
        self.keras = import_module("tf_keras" if "tf_keras" in packages else "keras")
        self.live = as_graph(self.keras, live, options.example_inputs)

    @cached_property
    def model(self) -> KerasModel:
        return read_live(self.live, self.keras.__version__)

    def reference(self) -> Reference | None:
        from .keras_service import Runner
        from .reference import LiveReference

        return LiveReference(self.model, self.plan, Runner(self.keras, self.live))


def open_source(source: Any, options: Options) -> Source:
    return KerasSource(source, options) if isinstance(source, Path) else LiveSource(source, options)
