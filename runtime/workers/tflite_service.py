"""The child's side of `RealRuntime`. It needs only NumPy and the runtime."""

from __future__ import annotations

import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

_RESOLVERS = {
    "default": "AUTO",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}
_LEAST_ARENA_BYTES = 1 << 24


class Runtime:
    package: str
    interpreter: Any = None
    invoke: Any

    def name(self) -> str:
        version = getattr(import_module(self.package), "__version__", "")
        return f"{self.package.replace('_', '-')} {version}".strip()

    def time(self, seconds: float) -> list[float]:
        """Repeat the last run."""
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self.invoke()
            times.append(time.perf_counter() - start)
        return times


class Lite(Runtime):
    def __init__(self, kernels: str, threads: int) -> None:
        old = not find_spec("ai_edge_litert") and find_spec("tflite_runtime")
        self.package = "tflite_runtime" if old else "ai_edge_litert"
        self.module = import_module(f"{self.package}.interpreter")
        self.resolver = self.module.OpResolverType[_RESOLVERS[kernels]]
        self.threads = threads

    def load(self, model: str | bytes, keep_tensors: bool, allocate: bool, **_: Any) -> None:
        self.interpreter = self.invoke = None
        self.interpreter = self.module.Interpreter(
            **{"model_content" if isinstance(model, bytes) else "model_path": model},
            num_threads=self.threads,
            experimental_op_resolver_type=self.resolver,
            experimental_preserve_all_tensors=keep_tensors,
        )
        self.allocated = allocate
        if allocate:
            self.interpreter.allocate_tensors()

    def run(self, inputs: list[Any], tensors: list[int]) -> list[Any]:
        interpreter = self.interpreter
        details = interpreter.get_input_details()
        for detail, array in zip(details, inputs, strict=True):
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape)
                self.allocated = False
        if not self.allocated:  # allocating resets the variables
            interpreter.allocate_tensors()
            self.allocated = True

        def invoke() -> None:  # a run may overwrite its inputs
            for detail, array in zip(details, inputs, strict=True):
                interpreter.set_tensor(detail["index"], array)
            interpreter.invoke()

        self.invoke = invoke
        invoke()
        outputs = [detail["index"] for detail in interpreter.get_output_details()]
        return [self.tensor(index, 0) for index in outputs + tensors]

    def run_signature(
        self, key: str, inputs: dict[str, Any], subgraph: int, tensors: list[int]
    ) -> list[Any]:
        try:
            self.interpreter.get_signature_runner(key)(**inputs)
        except ValueError as error:
            if "Invalid tensor size" not in str(error):  # it ran, but an output is empty
                raise
        return [self.tensor(index, subgraph) for index in tensors]

    def tensor(self, index: int, subgraph: int) -> Any:
        detail = self.interpreter._get_tensor_details(index, subgraph)
        if 0 in detail["shape"]:  # the binding cannot return an empty tensor
            return np.empty(detail["shape"], detail["dtype"])
        return self.interpreter.get_tensor(index, subgraph)

    def delegated(self) -> list[bool]:
        # Each delegated part is listed as one more operator, with the part's inputs and outputs.
        listed = self.interpreter._get_ops_details()
        operators = [op for op in listed if op["op_name"] != "DELEGATE"]
        producers = {index: op for op in operators for index in op["outputs"]}
        taken = set()
        for part in listed[len(operators) :]:
            pending, seen = list(part["outputs"]), set(part["inputs"])
            while pending:
                if (index := pending.pop()) not in seen and index in producers:
                    seen.add(index)
                    taken.add(producers[index]["index"])
                    pending.extend(producers[index]["inputs"])
        return [op["index"] in taken for op in operators]


class Micro(Runtime):
    package = "tflite_micro"

    def __init__(self) -> None:
        self.module = import_module("tflite_micro.python.tflite_micro.runtime")

    def load(
        self, model: str | bytes, keep_tensors: bool, arena_size: int | None, **_: Any
    ) -> None:
        data = model if isinstance(model, bytes) else Path(model).read_bytes()
        config = "kPreserveAllTensors" if keep_tensors else "kAllocationRecording"
        self.interpreter = None
        self.interpreter = self.module.Interpreter.from_bytes(
            data,
            arena_size=arena_size or max(10 * len(data), _LEAST_ARENA_BYTES),
            intrepreter_config=self.module.InterpreterConfig[config],
        )

    def run(self, inputs: list[Any], tensors: list[int], output_count: int) -> list[Any]:
        def invoke() -> None:
            for position, array in enumerate(inputs):
                self.interpreter.set_input(array, position)
            self.interpreter.invoke()

        self.invoke = invoke
        invoke()
        outputs = map(self.interpreter.get_output, range(output_count))
        return [*outputs, *(self.interpreter.GetTensor(i, 0)["tensor_data"] for i in tensors)]

    def delegated(self) -> list[bool]:
        raise ValueError("it has no delegates")

    def run_signature(self, *_: Any) -> list[Any]:
        raise ValueError("it has no signatures")


def Service(kernels: str, threads: str) -> Runtime:
    return Micro() if kernels == "micro" else Lite(kernels, int(threads))
