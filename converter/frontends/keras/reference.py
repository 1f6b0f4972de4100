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
from .architecture import Ref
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
# What Keras 3 loads from a Keras 2 file, and then computes differently.
_CHANGED_IN_KERAS_3 = re.compile(
    r'hard_sigmoid|"mask_zero": true|Masking|mask":|RandomCrop|Discretization|UnitNormalization'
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
    if not is_free_of_code(model):
        return None
    if model.version < (3,) and find_spec("tf_keras"):
        return "tf_keras"
    if not find_spec("keras"):
        return None
    from importlib.metadata import version

    is_newer = model.version < (3,) and not version("keras").startswith("2.")
    return None if is_newer and _CHANGED_IN_KERAS_3.search(json.dumps(model.saved)) else "keras"


def is_free_of_code(model: KerasModel) -> bool:
    """Keras's safe mode is not enough: most releases ignore it for .h5, and some have holes."""
    if not all(layer.is_model or is_standard(layer) for layer in model.root.walk()):
        return False
    pending: list[Any] = [model.saved]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and "class_name" in item:
            module = str(item.get("module") or "keras")
            is_activation = module == "builtins" and item.get("config") in list(ACTIVATIONS)
            if item["class_name"] in _RUNS_CODE or not (
                is_activation or _HARMLESS_MODULE.fullmatch(module)
            ):
                return False
        if isinstance(item, dict):
            pending += [
                value
                for key, value in item.items()
                if item is not model.saved or key != "compile_config"
            ]
        elif isinstance(item, list):
            pending += item
    return True
