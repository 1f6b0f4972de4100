"""Makes each entry function a graph: its inputs, its outputs, and any cut between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ....schema.dims import Dim, symbol
from ....schema.errors import Error, InvalidModel, Unsupported, UsageError, require
from ....schema.tensor_types import F32
from ...ir.graph import Graph, Program, Value
from ...ir.labels import Origin
from ...options import Options, expect_names
from ...problems import Problems
from ..input_shapes import Declared, input_shapes
from . import dialects  # noqa: F401 (fills the registry)
from .importer import FAILED, Importer, needed_operations
from .signatures import Signature
from .syntax.elements import Elements, stored_dtype
from .syntax.tree import Variable
from .syntax.types import Type
from .tensors import is_accumulator, quantization_of, scaled_to_steps


def import_program(signatures: Mapping[str, Signature], options: Options) -> Program:
    if len(signatures) > 1 and (options.inputs or options.outputs):
        raise UsageError("only one function can be cut", hint="choose it with --function")
    entries = {key: _Entry(signature, options) for key, signature in signatures.items()}
    declared: dict[str, Declared] = {}
    known_as: dict[tuple[str, str], str] = {}
    for key, entry in entries.items():
        for name, shape in entry.declared_shapes.items():
            clashes = declared.setdefault(name, shape) != shape
            known_as[key, name] = f"{key}/{name}" if clashes else name
            declared[known_as[key, name]] = shape
    shapes, problems, graphs = input_shapes(declared, options), Problems(), {}
    for key, entry in entries.items():
        own = {name: shapes[known_as[key, name]] for name in entry.inputs}
        graphs[key] = entry.graph(Importer(entry.signature.module, options, problems), own)
    problems.raise_if_any()
    return Program(graphs)


class _Entry:
    def __init__(self, signature: Signature, options: Options) -> None:
        self.signature, body = signature, signature.body
        self.outputs = dict(zip(signature.output_names, body.results, strict=True))
        self.output_types = dict(zip(signature.output_names, signature.output_types, strict=True))
        tensors = {f"%{x.name}": x for operation in body.operations for x in operation.results}
        tensors |= self.outputs | signature.inputs

        def named(names: Sequence[str]) -> dict[str, Variable]:
            spelled = {name: f"%{name}" if name not in tensors else name for name in names}
            expect_names((n for n in names if spelled[n] not in tensors), tensors, "tensor")
            return {name: tensors[spelled[name]] for name in names}

        self.outputs, self.inputs = named(options.outputs) or self.outputs, named(options.inputs)
        is_cut = bool(options.inputs or options.outputs)
        self.operations, needed = needed_operations(
            body, self.outputs.values(), not is_cut, set(self.inputs.values())
        )
        self.inputs |= {n: x for n, x in signature.inputs.items() if x in needed or not is_cut}
        self.absent = [x for x in self.inputs.values() if x.type == Type("none")]
        self.inputs = {name: x for name, x in self.inputs.items() if x not in self.absent}
        shapes = signature.input_shapes()
        self.declared_shapes = {
            name: shapes.get(name, x.type and x.type.shape) for name, x in self.inputs.items()
        }

    def graph(self, b: Importer, shapes: Mapping[str, Sequence[int | str]]) -> Graph:
        function = self.signature.function
        place = b.module.text.place(function.offset)
        b.origin = Origin("function", function.attributes["sym_name"], place)
        try:
            require(self.outputs, "it returns nothing, and a model needs an output")
            b.bound.update(dict.fromkeys(self.absent))
            b.bound.update((x, _fixed(b, x, own)) for x, own in self.signature.fixed.items())
            given = {x: _input(b, name, x.type, shapes[name]) for name, x in self.inputs.items()}
            b.bound.update(given)
            for operation in self.operations:
                b.import_operation(operation)
                for result in operation.results:
                    if isinstance(x := b.bound[result], Value) and result not in given:
                        b.label(x, f"%{result.name}")
                    b.bound[result] = given.get(result, x)
            outputs = {}
            for name, result in self.outputs.items():
                declared = self.output_types.get(name, result.type)
                outputs |= _outputs(b, name, b.value_of(result), declared)
            return b.finish(outputs)
        except Error as error:
            b.problems.add(b.origin, error)
            return b.graph


def _input(b: Importer, name: str, type_: Type | None, shape: Sequence[int | str]) -> Value:
    type_ = type_ or Type("i1")
    # JAX's symbolic sizes are never 0, and its shape arithmetic folds only if that is known.
    sizes: list[Dim | str] = [
        symbol(size, low=1) if isinstance(size, str) and ":" not in size else size for size in shape
    ]
    require(all(n < 2**31 for n in shape if isinstance(n, int)), f"{type_} is too large for TFLite")
    x = b.input(name, sizes, stored_dtype(type_), quantization_of(type_))
    return b.cast(x, F32) if x.dtype.kind == "f" else x


def _fixed(b: Importer, argument: Variable, attributes: Mapping[str, Any]) -> Value:
    """A SavedModel's variable, or the index of the platform that a JAX export runs on."""
    if attributes.get("jax.global_constant") == "_platform_index":
        return b.constant(0, stored_dtype(argument.type or Type("i32")))
    holder = b.module.symbols.get(str(attributes.get("tf_saved_model.bound_input")))
    if not holder or not isinstance(value := holder.attributes.get("value"), Elements):
        raise Unsupported(
            f"the text holds no value for %{argument.name}",
            hint="freeze the model's variables, or convert the SavedModel itself",
        )
    return b.tensor(value)


def _outputs(b: Importer, name: str, x: Any, declared: Type | None) -> dict[str, Value]:
    if x is FAILED:
        return {}
    if isinstance(x, tuple):
        parts = (_outputs(b, f"{name}_{index}", part, None) for index, part in enumerate(x))
        return {key: value for part in parts for key, value in part.items()}
    if not isinstance(x, Value):
        raise (Unsupported if x else InvalidModel)(
            f"its result {name!r} is a {declared}, which TFLite cannot give",
            hint="return tensors of real numbers, or choose others with --outputs",
        )
    x = b.as_declared(x, declared, f"its result {name!r}")
    if declared and x.dtype == F32:
        scales = quantization_of(declared) if is_accumulator(declared) else None
        x = b.cast(scaled_to_steps(b, x, scales) if scales else x, stored_dtype(declared))
    return {name: x}
