"""The inputs and outputs of an entry function, under the names that its exporter recorded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ....schema.errors import InvalidModel
from ..input_shapes import Declared
from .syntax.tree import Module, Operation, Variable
from .syntax.types import FunctionType, Type

_FIXING_ATTRIBUTES = {"tf_saved_model.bound_input", "jax.global_constant"}
_JAX_PATH_STEP = re.compile(r"""\[['"]?([^]'"]*)['"]?\]|\.(\w+)""")
_JAX_SHAPE = re.compile(r"\.shape = \((.*?)\)(?=,(?:kw)?args|\. )")


class Signature:
    def __init__(self, module: Module, function: Operation) -> None:
        self.module, self.function, self.body = module, function, function.regions[0]
        self.output_types = self._declared_type().results
        self.output_names = _distinct(self._output_names())
        arguments = self.body.arguments
        attributes = dict(zip(arguments, self._per_value("arg_attrs", len(arguments)), strict=True))
        # The arguments that no caller gives, with the attributes that say what they are.
        self.fixed = {x: own for x, own in attributes.items() if own.keys() & _FIXING_ATTRIBUTES}
        named = zip(_distinct(self._input_names(attributes)), arguments, strict=True)
        self.inputs = {name: x for name, x in named if x not in self.fixed}

    def _input_names(self, attributes: Mapping[Variable, Mapping[str, Any]]) -> Iterator[str]:
        listed, located = self._listed("inputs"), self._located_names()
        for index, (argument, own) in enumerate(attributes.items()):
            by_jax = _jax_input(own.get("jax.arg_info") or located[argument])
            yield _index_path(own) or listed.get(index) or by_jax or argument.name

    def _output_names(self) -> Iterator[str]:
        count, listed = len(self.output_types), self._listed("outputs")
        for index, own in enumerate(self._per_value("res_attrs", count)):
            recorded = (
                _index_path(own) or listed.get(index) or _jax_output(own.get("jax.result_info"))
            )
            yield recorded or ("output" if count == 1 else f"output_{index}")

    def input_shapes(self) -> dict[str, Declared]:
        """With the names that JAX gave its symbolic sizes, which its assertions quote."""
        shapes: dict[str, Declared] = {n: x.type and x.type.shape for n, x in self.inputs.items()}
        messages = (str(op.attributes.get("error_message", "")) for op in self.body.operations)
        quoted = next(filter(None, (_JAX_SHAPE.findall(text[:20_000]) for text in messages)), [])
        if len(quoted) == len(shapes):
            for (name, shape), text in zip(shapes.items(), quoted, strict=True):
                sizes = re.findall(r"(?:[^,(]|\(.*?\))+", text.replace(" ", ""))
                if shape is not None and len(sizes) == len(shape):
                    shapes[name] = [
                        s if n is None else n for n, s in zip(shape, sizes, strict=True)
                    ]
        return shapes

    def _declared_type(self) -> FunctionType:
        attributes, body = self.function.attributes, self.body
        declared = attributes.get("function_type") or attributes.get("type")
        place = self.module.text.place(self.function.offset)
        if not isinstance(declared, FunctionType):
            raise InvalidModel(f"{place}: the function has no function_type")
        own = [argument.type or Type("none") for argument in body.arguments]
        if own != declared.inputs:
            raise InvalidModel(f"{place}: the function's type and its arguments' types differ")
        if len(body.results) != len(declared.results):
            counts = f"{len(declared.results)} results, but returns {len(body.results)}"
            raise InvalidModel(f"{place}: the function declares {counts}")
        return declared

    def _per_value(self, key: str, count: int) -> Sequence[Mapping[str, Any]]:
        listed = self.function.attributes.get(key)
        fits = isinstance(listed, tuple) and [type(x) for x in listed] == [dict] * count
        return listed if listed and fits else [{}] * count

    def _listed(self, key: str) -> dict[int, str]:
        entry = self.function.attributes.get("tf.entry_function")
        names = str(entry.get(key, "")) if isinstance(entry, dict) else ""
        return dict(enumerate(name.strip() for name in names.split(",")))

    def _located_names(self) -> dict[Variable, str]:
        """An exported JAX function with symbolic sizes only calls the one that has the names."""
        locations = {argument: argument.location for argument in self.body.arguments}
        for operation in self.body.operations:
            if operation.attributes.get("callee") == "_wrapped_jax_export_main":
                for inner in self.module.functions.get(
                    "_wrapped_jax_export_main", operation
                ).regions:
                    pairs = zip(operation.operands, inner.arguments, strict=False)
                    locations.update((outer, argument.location) for outer, argument in pairs)
        return {argument: self.module.name_at(at) for argument, at in locations.items()}


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for index, name in enumerate(names):
        while name in taken:
            name += f"_{index}"
        taken[name] = None
    return list(taken)


def _index_path(attributes: Mapping[str, Any]) -> str:
    path = attributes.get("tf_saved_model.index_path")
    steps = path if isinstance(path, tuple) else ()
    return ".".join(map(str, steps)) if any(isinstance(step, str) for step in steps) else ""


def _jax_input(path: Any) -> str:
    """`params['dense'][0]` is params.dense.0"""
    return _JAX_PATH_STEP.sub(lambda step: f".{step[1] or step[2]}", str(path or ""))


def _jax_output(path: Any) -> str:
    """`result['logits']` is logits, and `result[1]` is output_1."""
    name = _jax_input(str(path or "").removeprefix("result")).lstrip(".")
    return f"output_{name}" if name[:1].isdigit() else name
