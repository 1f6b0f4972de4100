"""The child's side of `OnnxRuntimeReference`. It needs only NumPy and onnxruntime."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"} | {
    f"tensor({name})": name
    for name in ("float16", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}
_MOST_THREADS = 4


class Service:
    def __init__(self) -> None:
        os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
        self.module = import_module("onnxruntime")
        self.module.disable_telemetry_events()
        self.module.set_default_logger_severity(4)
        self.session: Any = None
        self.widens_weights = False

    def name(self) -> str:
        return f"onnxruntime {self.module.__version__}"

    def widen_weights(self) -> None:
        """On x86 without VNNI, sums of uint8 data times int8 weights saturate. The remedy is an
        optimization, so from now on those are on."""
        self.widens_weights = True

    def load(self, model: str | bytes, folder: str | None = None) -> None:
        """From a path, or from bytes whose external data is in `folder`."""
        self.session = None
        try:
            self.session = self._session(model, folder)
        except Exception as error:
            # `onnx` stamps its newest file version on every model, and is often a release ahead.
            if not (newest := re.search(r"max supported IR version: (\d+)", str(error))):
                raise
            if isinstance(model, str):
                model, folder = Path(model).read_bytes(), os.path.dirname(model)
            version = bytes([8, int(newest[1])])  # field 1 again, which replaces the first
            self.session = self._session(model + version, folder)

    def _session(self, model: str | bytes, folder: str | None) -> Any:
        """Its optimizations stay off: they take longer than one run, and some change results."""
        settings = self.module.SessionOptions()
        levels = self.module.GraphOptimizationLevel
        settings.graph_optimization_level = levels.ORT_DISABLE_ALL
        settings.intra_op_num_threads = min(_MOST_THREADS, (os.cpu_count() or 2) // 2 or 1)
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.disable_prepacking", "1")
        if self.widens_weights:
            settings.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
            settings.add_session_config_entry("session.x64quantprecision", "1")
        if folder:
            key = "session.model_external_initializers_file_folder_path"
            settings.add_session_config_entry(key, folder)
        return self.module.InferenceSession(model, settings, ["CPUExecutionProvider"])

    def run(self, inputs: dict[str, Any], names: list[str]) -> dict[str, Any]:
        """Those of the named tensors that NumPy can hold."""
        if self.session is None:
            raise RuntimeError("it crashed on an earlier run")
        feed = {
            spec.name: np.asarray(inputs[spec.name], _DTYPES.get(spec.type))
            for spec in self.session.get_inputs()
            if spec.name in inputs
        }
        types = {spec.name: spec.type for spec in self.session.get_outputs()}
        names = [name for name in names if types.get(name) in _DTYPES]
        return dict(zip(names, self.session.run(names, feed), strict=True)) if names else {}
