"""Keras as the reference: in a child process for a file, and the object itself for a live model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....runtime.workers.process import Worker
from ....schema.errors import CheckFailed
from ....schema.tensor_types import Array
from ..source import Reference
from .architecture import Ref, Release
from .keras_service import Runner
from .layers.activations import ACTIVATIONS
from .lookup import is_standard
from .plan import Plan
from .reading import KerasModel

# Where Keras keeps what a configuration may name. Elsewhere are functions that fetch or run things.
_HARMLESS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(layers|models|engine|ops|activations|initializers|regularizers"
    r"|constraints|optimizers|losses|metrics|applications|dtype_policies|mixed_precision)[\w.]*)?"
)
_RUNS_CODE = "__lambda__", "Lambda", "TFSMLayer", "TorchModuleWrapper", "TensorFlowOpLayer"
# What one release loads from another's file, and may then compute differently.
_UNSTABLE = re.compile(
    r'hard_sigmoid|"mask_zero": true|Masking|mask": [\[{]|RandomCrop|Discretization'
)


class KerasReference(Reference):
    def __init__(self, model: KerasModel, plan: Plan) -> None:
        self._plan = plan
        called_once = (layer for layer in model.root.layers if len(layer.calls) == 1)
        self._layers = {layer.name for layer in called_once if not layer.is_operation}

    def _call(self, method: str, *args: Any) -> Any:
        raise NotImplementedError

    @cached_property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._call("name")

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        plan = self._plan
        starts = {name: self._place(name, plan.inputs) for name in inputs}
        if None in starts.values():
            raise CheckFailed("Keras cannot start a model at that tensor")
        given = {ref for name in inputs if (ref := plan.find(name))}
        ends = {
            name: place
            for name in tensors
            if (place := self._place(name, plan.outputs)) is not None and self._follows(name, given)
        }
        is_whole = list(inputs) == list(plan.inputs) and ends.keys() <= plan.outputs.keys()
        if not ends:
            raise CheckFailed("Keras cannot end a model at that tensor")
        return self._call("run", [(starts[name], inputs[name]) for name in inputs], ends, is_whole)

    def _place(self, name: str, own: Mapping[str, Ref]) -> Any:
        if name in own:
            return list(own).index(name)
        ref = self._plan.find(name)
        return (ref.layer, ref.result) if ref and ref.layer in self._layers else None

    def _follows(self, name: str, given: set[Ref]) -> bool:
        plan, ref = self._plan, self._plan.find(name)
        lacking = {entry.layer for entry in plan.inputs.values() if entry not in given}
        return ref is not None and not (lacking and lacking & set(plan.needed([ref], given)))


class FileReference(KerasReference):
    def __init__(self, model: KerasModel, plan: Plan, path: Path, package: str) -> None:
        super().__init__(model, plan)
        self._worker = Worker("Keras", Path(__file__).with_name("keras_service.py"), package)
        self._loading = self._worker.submit("load", str(path.absolute()))

    def _call(self, method: str, *args: Any) -> Any:
        if method == "run":
            self._loading.result()
        return self._worker.call(method, *args)

    def close(self) -> None:
        self._worker.close()


class LiveReference(KerasReference):
    def __init__(self, model: KerasModel, plan: Plan, runner: Runner) -> None:
        super().__init__(model, plan)
        self._runner = runner

    def _call(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self._runner, method)(*args)
        except Exception as error:
            raise CheckFailed(f"Keras refused the model: {' '.join(str(error).split())}") from error


def package_for(model: KerasModel) -> str | None:
    """The installed Keras that can be trusted with this file, if there is one."""
    saved = model.release
    packages = ["keras"] if saved.version >= (3,) else ["tf_keras", "keras"]
    package = next(filter(find_spec, packages), None)
    if not package or not is_free_of_code(model):
        return None
    from importlib.metadata import version

    installed, text = Release(version(package)).version, json.dumps(model.saved)
    if saved.is_before_tf_keras:
        return None if _UNSTABLE.search(text) or "bilinear" in text else package
    is_alike = installed == saved.version or max(installed, saved.version) < (3,)
    return package if is_alike or not _UNSTABLE.search(text) else None


def is_free_of_code(model: KerasModel) -> bool:
    """Keras's safe mode is not enough: most releases ignore it for .h5, and some have holes."""
    if not all(layer.is_model or is_standard(layer) for layer in model.root.walk()):
        return False
    pending: list[Any] = [model.saved | {"compile_config": None}]  # which is not loaded
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            if not _is_harmless(item):
                return False
            pending += item.values()
    return True


def _is_harmless(saved: dict[str, Any]) -> bool:
    module = str(saved.get("module") or "keras")
    if module == "builtins":
        return saved.get("config") in list(ACTIVATIONS)
    return saved.get("class_name") not in _RUNS_CODE and bool(_HARMLESS_MODULE.fullmatch(module))
