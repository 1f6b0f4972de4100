"""What needs JAX installed: its functions and exports, and MLIR bytecode. All become text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....schema.errors import CheckFailed, InvalidModel, Unsupported, UsageError
from ....schema.tensor_types import Array
from ...options import Options
from ..source import Reference

_BYTECODE = b"ML\xefR"


@dataclass
class JaxModel:
    exported: Any  # a jax.export.Exported
    call: Callable[..., Any]

    def text(self) -> str:
        return self.exported.mlir_module()


class JaxReference(Reference):
    def __init__(self, model: JaxModel, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._jax = _import_jax("the check")
        self.name = f"JAX {self._jax.__version__}"
        self._model, self._inputs, self._outputs = model, inputs, outputs

    def run(
        self, signature: str, inputs: Mapping[str, Array], tensors: Sequence[str]
    ) -> dict[str, Array]:
        jax, exported = self._jax, self._model.exported
        names = dict(zip(exported.module_kept_var_idx, self._inputs, strict=True))
        try:
            leaves = [
                np.asarray(inputs[name], spec.dtype)
                if (name := names.get(index, "")) in inputs
                else np.zeros(spec.shape, spec.dtype)
                for index, spec in enumerate(exported.in_avals)
            ]
            arguments, keywords = jax.tree.unflatten(exported.in_tree, leaves)
            # On accelerators the default precision of a product is below float32.
            with jax.default_matmul_precision("float32"):
                results = jax.tree.leaves(self._model.call(*arguments, **keywords))
            arrays = list(map(np.asarray, results))
        except Exception as error:  # the model is the user's code
            raise CheckFailed(f"{self.name} did not run the model: {_cause(error)}") from error
        return dict(zip(self._outputs, arrays, strict=True))


def jax_model(source: Any, options: Options) -> JaxModel | None:
    """None for what is MLIR alone."""
    if isinstance(source, bytes | bytearray | memoryview):
        is_flatbuffer = source[:4] != _BYTECODE and b"\0" in bytes(source[:4])
        return _deserialized(source) if is_flatbuffer and re.search(_BYTECODE, source) else None
    if hasattr(source, "mlir_module"):
        return JaxModel(source, source.call)
    if not callable(source):
        raise UsageError(
            f"cannot convert a {type(source).__name__}",
            hint="give the function with example_inputs, or the result of jax.export.export",
        )
    return _traced(source, options.example_inputs)


def module_text(data: memoryview) -> memoryview:
    if data[:4] != _BYTECODE:
        return data
    _import_jax("MLIR bytecode")
    from jax.extend.mlir import ir  # pyright: ignore[reportMissingImports]
    from jax.extend.mlir.dialects import stablehlo  # pyright: ignore[reportMissingImports]
    from jax.interpreters.mlir import make_ir_context  # pyright: ignore[reportMissingImports]

    try:
        with make_ir_context() as context:
            if b"StableHLO_v" in bytes(data[:32]):  # a portable artifact, in a versioned dialect
                module = stablehlo.deserialize_portable_artifact(context, bytes(data))
            else:
                module = ir.Module.parse(bytes(data))
            return memoryview(module.operation.get_asm(binary=True, enable_debug_info=True))
    except Exception as error:
        raise InvalidModel(
            f"jaxlib cannot read the bytecode ({_cause(error)})",
            hint="print it as text with the tool that wrote it, or upgrade jax",
        ) from error


def _deserialized(data: Any) -> JaxModel:
    jax = _import_jax("a serialized JAX export")
    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:
        raise InvalidModel(
            f"JAX cannot read the export ({_cause(error)})", hint="export it again, or upgrade jax"
        ) from error
    return JaxModel(exported, exported.call)


def _traced(function: Callable[..., Any], examples: Any) -> JaxModel:
    """A tuple or list holds the positional arguments; anything else is the only one."""
    jax = _import_jax("converting a Python function")
    if examples is None:
        raise UsageError(
            "a JAX function needs example inputs",
            hint="pass example_inputs=(x, ...), as arrays or jax.ShapeDtypeStruct",
        )
    arguments = examples if isinstance(examples, tuple | list) else (examples,)
    compiled = jax.jit(function, keep_unused=True)
    try:
        exported = jax.export.export(compiled, platforms=["cpu"])(*arguments)
    except Exception as error:  # the model is the user's code
        raise Unsupported(
            f"JAX cannot export the function: {_cause(error)}",
            hint="it must work under jax.jit; bind settings with functools.partial or a lambda",
        ) from error
    return JaxModel(exported, compiled)


def _import_jax(purpose: str) -> Any:
    try:
        import jax.export  # pyright: ignore[reportMissingImports]
    except ImportError as error:
        raise Unsupported(
            f"{purpose} needs JAX, which is not installed",
            hint="run `pip install jax`, or give the module as MLIR text",
        ) from error
    return jax


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
