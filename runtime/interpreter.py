"""`Interpreter`: the interface of tflite_runtime's, on NumPy kernels."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..schema.dims import static
from ..schema.errors import Error, UsageError
from ..schema.model import Signature, Tensor
from ..schema.reader import read_model
from ..schema.tensor_types import F32, I32, Array
from .executor import Executor, initial_value
from .signatures import find_signature
from .steps import check_size

Details: TypeAlias = dict[str, Any]


class Refused(Error, RuntimeError, ValueError):
    """A call that the tensors' state rules out. The runtime raises either built-in error there."""


class _Tensors:
    """One subgraph's tensors, as the caller sees them between runs."""

    def __init__(self, executor: Executor, index: int, keep_all: bool) -> None:
        self.executor, self.index, self.keep_all = executor, index, keep_all
        self.subgraph = executor.model.subgraphs[index]
        self.shapes = [static(tensor.type.shape) for tensor in self.subgraph.tensors]
        self.values: dict[int, Array] = {}
        self.allocated = False

    def declared(self, index: int) -> Tensor:
        if not 0 <= index < len(self.shapes):
            raise UsageError(f"tensor index {index} is out of range: there are {len(self.shapes)}")
        return self.subgraph.tensors[index]

    def resize(self, index: int, size: ArrayLike, strict: bool) -> None:
        tensor, shape = self.declared(index), tuple(np.asarray(size, np.int64).ravel().tolist())
        if tensor.constant:
            raise UsageError(f"tensor {tensor.name!r} is a constant, and cannot be resized")
        check_size(tensor.name, tensor.type.with_shape(shape))
        free = tensor.shape_signature or self.shapes[index]
        fits = len(free) == len(shape) and all(
            a in (-1, b) for a, b in zip(free, shape, strict=True)
        )
        if strict and not fits:
            raise Refused(f"only the sizes given as -1 in {list(free)} can change, with strict")
        if shape != self.shapes[index]:
            self.shapes[index], self.allocated = shape, False

    def allocate(self) -> None:
        if self.allocated:
            return
        lasting = self.executor.lasting_values(self.index)
        for index, tensor in enumerate(self.subgraph.tensors):
            if tensor.is_variable:
                lasting[index] = initial_value(tensor, self.shapes[index])
        input_shapes = [self.shapes[index] for index in self.subgraph.inputs]
        for index, shape in self.executor.shapes(input_shapes, self.index).items():
            self.shapes[index] = shape
        self.values, self.allocated = {}, True

    def buffer(self, index: int) -> Array:
        """The tensor's own array. Writing to that of an input or a variable takes effect."""
        tensor, lasting = self.declared(index), self.executor.lasting_values(self.index)
        if (value := lasting[index]) is not None and tensor.constant:
            return value
        self.require_allocated()
        if value is not None and tensor.is_variable:
            lasting[index] = value = np.require(value, requirements="W")
            return value
        if index not in self.values:
            if not (self.keep_all or index in self.subgraph.inputs + self.subgraph.outputs):
                raise UsageError(
                    f"tensor {tensor.name!r} is freed during a run",
                    hint="pass experimental_preserve_all_tensors=True to keep it",
                )
            self.values[index] = np.zeros(self.shapes[index], tensor.type.dtype)
        return self.values[index]

    def set(self, index: int, value: ArrayLike) -> None:
        tensor, array = self.declared(index), np.asarray(value)
        if tensor.constant:
            raise UsageError(f"tensor {tensor.name!r} is a constant, and cannot be set")
        buffer = self.buffer(index)
        if (array.dtype, array.shape) != (buffer.dtype, buffer.shape):
            wanted, given = (f"{a.dtype}{list(a.shape)}" for a in (buffer, array))
            raise UsageError(f"tensor {tensor.name!r} is {wanted}, but the value is {given}")
        buffer[...] = array

    def invoke(self) -> None:
        self.require_allocated()
        inputs = [self.buffer(index) for index in self.subgraph.inputs]
        made: dict[int, Array] = {}
        outputs = self.executor.run(inputs, self.index, made.__setitem__ if self.keep_all else None)
        made.update(zip(self.subgraph.outputs, outputs, strict=True))
        for index in made.keys() - set(self.subgraph.inputs):
            # A copy, since a result may be a view of an input that is about to be set again.
            self.values[index], self.shapes[index] = made[index].copy(), made[index].shape

    def require_allocated(self) -> None:
        if not self.allocated:
            raise Refused("the tensors are not allocated", hint="call allocate_tensors()")

    def details(self, index: int) -> Details:
        tensor, shape = self.declared(index), self.shapes[index]
        quantization = tensor.type.quantization
        if quantization and quantization.block_size:
            quantization = None
        scales = np.array(quantization.scale if quantization else [], F32)
        zero_points = np.array(quantization.zero_point if quantization else [], I32)
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, I32),
            "shape_signature": np.array(tensor.shape_signature or shape, I32),
            "dtype": tensor.type.dtype.type,
            "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": quantization.axis if quantization else 0,
            },
            "sparsity_parameters": {},
        }


class SignatureRunner:
    """Call it with inputs by name, to get outputs by name. It resizes and allocates by itself."""

    def __init__(self, signature: Signature, tensors: _Tensors) -> None:
        self._signature, self._tensors = signature, tensors

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        signature, tensors = self._signature, self._tensors
        if inputs.keys() != signature.inputs.keys():
            wanted = list(signature.inputs)
            raise UsageError(f"signature {signature.key!r} takes {wanted}, not {list(inputs)}")
        for name, value in inputs.items():
            tensors.resize(signature.inputs[name], np.shape(value), strict=False)
        tensors.allocate()
        for name, value in inputs.items():
            tensors.set(signature.inputs[name], value)
        tensors.invoke()
        return {name: tensors.buffer(index).copy() for name, index in signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(at) for name, at in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(at) for name, at in self._signature.outputs.items()}


class Interpreter:
    """Runs a .tflite file, in place of `tflite_runtime.interpreter.Interpreter`.

    `kernels` names the integer arithmetic to reproduce: that of LiteRT's reference kernels
    ("litert"), of tflite-runtime 2.14's ("2.14"), or of TFLite Micro ("micro"). Delegates, the
    thread count and the other `experimental_` arguments are accepted and have no effect.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = None,
        experimental_preserve_all_tensors: bool = False,
        *,
        kernels: str = "litert",
        **experimental: object,
    ) -> None:
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter() got an unexpected keyword argument {unknown[0]!r}")
        if (model_path is None) == (model_content is None):
            raise UsageError("give either model_path or model_content")
        try:
            model = read_model(bytes(model_content or b"") if model_path is None else model_path)
        except OSError as error:
            raise UsageError(f"cannot open {model_path}: {error.strerror}") from None
        self._executor = Executor(model, kernels)
        self._subgraphs = [
            _Tensors(self._executor, index, experimental_preserve_all_tensors)
            for index in range(len(model.subgraphs))
        ]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        """Work out and check the shapes. Needed once, and again after a resize."""
        self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of the tensor."""
        return self._subgraph(subgraph_index).buffer(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's present array, without copying it."""
        return lambda: self._main.buffer(tensor_index)

    def reset_all_variables(self) -> None:
        self._executor.reset_variables()

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.subgraph.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.subgraph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        tensors = self._subgraph(subgraph_index)
        return list(map(tensors.details, range(len(tensors.shapes))))

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            signature.key: {
                "inputs": sorted(signature.inputs),
                "outputs": sorted(signature.outputs),
            }
            for signature in self._executor.model.signatures
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signature = find_signature(self._executor.model, signature_key)
        return SignatureRunner(signature, self._subgraphs[signature.subgraph])

    def get_verified_errors(self) -> dict[str, float]:
        """The largest error that each NumericVerify last found, in steps, by its tensor's name."""
        return dict(self._executor.verified)

    def _subgraph(self, index: int) -> _Tensors:
        if not 0 <= index < len(self._subgraphs):
            raise UsageError(f"subgraph index {index} is out of range")
        return self._subgraphs[index]
