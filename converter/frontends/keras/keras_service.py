"""Runs a model with Keras: a file in a worker process, or a live model in this one.

It stands alone, and imports nothing from flatlite.
"""

from __future__ import annotations

import importlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

Place = Sequence[Any]  # of a tensor: a layer of the model, and which of its results


class Runner:
    def __init__(self, keras: Any, model: Any) -> None:
        self.keras, self.model = keras, model
        self._is_keras_3 = hasattr(keras, "ops")

    def name(self) -> str:
        package = "tf_keras" if self.keras.__name__ == "tf_keras" else "Keras"
        return f"{package} {self.keras.__version__}"

    def run(
        self,
        inputs: Sequence[tuple[Place | int, Any]],
        outputs: Mapping[str, Place | int],
        is_whole: bool,
    ) -> dict[str, Any]:
        """A number stands for one of the model's own inputs or outputs."""
        model, given = self.model, [self._as_tensor(array) for _, array in inputs]
        with self._as_converted():
            ends = [self._tensor(place, model.outputs) for place in outputs.values()]
            if is_whole:
                results = self._flatten(model(self._packed(given), training=False))
                found = {name: results[index] for name, index in outputs.items()}  # pyright: ignore
            else:
                starts = [self._tensor(place, model.inputs) for place, _ in inputs]
                part = self.keras.Model(starts, ends)
                found = dict(zip(outputs, self._flatten(part(given, training=False)), strict=True))
        arrays = {name: self._as_array(result) for name, result in found.items()}
        for (name, place), end in zip(outputs.items(), ends, strict=True):
            declared = getattr(end.dtype, "name", end.dtype)
            if isinstance(place, int) and declared in ("float16", "float64"):
                arrays[name] = arrays[name].astype(declared)
        return arrays

    def _flatten(self, nest: Any) -> list[Any]:
        if isinstance(nest, Mapping):
            nest = [nest[key] for key in sorted(nest)]
        if isinstance(nest, list | tuple):
            return [leaf for item in nest for leaf in self._flatten(item)]
        return [nest]

    def _packed(self, tensors: list[Any]) -> Any:
        """In the lists and dicts that the model takes."""
        nest = getattr(self.model, "_inputs_struct", getattr(self.model, "_nested_inputs", None))
        if nest is None:
            return tensors[0]
        tree = self.keras.tree if self._is_keras_3 else importlib.import_module("tensorflow").nest
        return tree.pack_sequence_as(nest, tensors)

    def _as_tensor(self, array: Any) -> Any:
        if self._is_keras_3:
            return self.keras.ops.convert_to_tensor(array)
        return importlib.import_module("tensorflow").constant(array)

    def _as_array(self, result: Any) -> Any:
        array = np.asarray(self.keras.ops.convert_to_numpy(result) if self._is_keras_3 else result)
        return array if array.dtype.kind in "iub" else array.astype(np.float32)

    def _tensor(self, place: Any, own: Sequence[Any]) -> Any:
        if isinstance(place, int):
            return own[place]
        node = self.model.get_layer(place[0])._inbound_nodes[-1]
        return self._flatten(node.output_tensors)[place[1]]

    @contextmanager
    def _as_converted(self) -> Generator[None]:
        """In float32 and from zero state, as the converted model starts. All is put back."""
        policy = self.keras.mixed_precision.Policy("float32")
        with ExitStack() as undo:
            for layer in self.model._flatten_layers():
                if layer.dtype_policy.name.endswith("float16"):
                    undo.callback(self._set_policy, layer, layer.dtype_policy)
                    self._set_policy(layer, policy)
                if getattr(layer, "stateful", False) and hasattr(layer, "cell"):
                    for state in self._flatten(layer.states):
                        undo.callback(state.assign, self._as_array(state).copy())
                        state.assign(np.zeros(tuple(state.shape), np.float32))
            yield

    def _set_policy(self, layer: Any, policy: Any) -> None:
        if self._is_keras_3:
            layer.dtype_policy = policy
        else:
            layer._set_dtype_policy(policy)


class Service(Runner):
    def __init__(self, package: str) -> None:
        super().__init__(importlib.import_module(package), None)

    def load(self, path: str) -> None:
        self.model = self.keras.models.load_model(path, compile=False, safe_mode=True)
