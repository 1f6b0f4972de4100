"""Walks a file's subgraphs, emitting each operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....runtime.consistency import MAX_NESTING
from ....runtime.integer.conversions import dequantize
from ....schema import ops
from ....schema.constants import Constant
from ....schema.dims import Dim, Symbolic, symbols_in
from ....schema.errors import Error, Unsupported, require
from ....schema.model import ABSENT, Model, Operator, Subgraph, Tensor
from ....schema.tensor_types import F32, STRING, TensorType
from ...ir.builder import Builder
from ...ir.graph import Graph, Program, Value
from ...ir.labels import Origin
from ...options import Options
from ...problems import Problems
from ...validation.probes import needed_operators
from ...validation.running import ModelFile
from ..calling import call_importer, unknown_operator
from ..composites import registered_op
from ..input_shapes import input_shapes
from .builtins import emit_builtin
from .ends import kept_metadata, selected_entries


def is_known(operator: Operator) -> bool:
    return operator.code in ops.BUILTINS or bool(registered_op(_name_of(operator)))


def import_program(file: ModelFile, options: Options) -> Program:
    model, entries = file.model, selected_entries(file, options)
    declared = {
        name: _declared_sizes(model.subgraphs[entry.subgraph].tensors[index])
        for entry in entries
        for name, index in entry.inputs.items()
    }
    shapes = input_shapes(declared, options)
    program, problems = Program({}, attachments=dict(model.attachments)), Problems()
    program.metadata = kept_metadata(model, options, program.notes)
    shared = _Shared(model, options, problems, {})
    for entry in entries:
        subgraph, b = model.subgraphs[entry.subgraph], Builder()
        given = {}
        for name, index in entry.inputs.items():
            tensor = subgraph.tensors[index]
            own = {name: _declared_sizes(tensor)}
            if own[name] != declared[name]:  # another signature has an input of this name
                pins = {name: options.shape[name]} if name in options.shape else {}
                shape = input_shapes(own, replace(options, shape=pins, dim={}))[name]
            else:
                shape = shapes[name]
            dtype, _, quantization = type_of(tensor)
            given[index] = b.input(name, shape, dtype, quantization)
        importer = _Importer(shared, b, (entry.subgraph,))
        results = importer.values(given, list(entry.outputs.values()))
        if not problems:
            program.signatures[entry.key] = b.finish(dict(zip(entry.outputs, results, strict=True)))
        program.preferred_sizes |= sizes_in_file(file, entry.key, b.graph)
        for name, index in (entry.inputs | entry.outputs).items():
            program.tensor_names[entry.key, name] = subgraph.tensors[index].name or name
    problems.raise_if_any()
    return program


def sizes_in_file(file: ModelFile, key: str, graph: Graph) -> dict[Symbolic, int]:
    """What the file holds for each dynamic size until it is resized."""
    return {
        size: int(stored)
        for name, type_ in file.input_types(key).items()
        if name in graph.inputs
        for size, stored in zip(graph.inputs[name].shape, type_.shape, strict=False)
        if isinstance(size, Symbolic)
    }


class _Shared(NamedTuple):
    model: Model
    options: Options
    problems: Problems
    initializers: dict[int, Graph]  # a copy for each signature would reset the state once each


class _Failed(Exception):
    """A subgraph has operators that cannot be converted, and they have been noted."""


class _Importer:
    """Of one subgraph, the last of `callers`."""

    def __init__(self, shared: _Shared, b: Builder, callers: Sequence[int]) -> None:
        self.shared, self.b, self.callers = shared, b, callers
        self.model, self.options, self.problems, self.initializers = shared
        self.subgraph = self.model.subgraphs[callers[-1]]
        self.known: dict[int, Value | None] = {}  # None where the operator failed

    def values(self, given: Mapping[int, Value], wanted: list[int]) -> list[Any]:
        self.known = dict(given)
        for operator in needed_operators(self.model, self.subgraph.operators, wanted, given):
            tensors = [self.subgraph.tensors[index] for index in operator.outputs]
            name = tensors[0].name if tensors else ""
            with self.b.at(Origin(_name_of(operator), name)):
                results = self._results(operator)
                for index, tensor, result in zip(operator.outputs, tensors, results, strict=True):
                    if result and tensor.name:
                        self.b.label(result, tensor.name)
                    self.known.setdefault(index, result)
        return [self._value(index) for index in wanted]

    def _value(self, index: int) -> Value | None:
        if index not in self.known:
            tensor = self.subgraph.tensors[index]
            type_, constant = type_of(tensor), tensor.constant
            if tensor.is_variable:
                self.known[index] = state = Value(self.b.graph, type_)
                state.is_variable = True
            else:
                require(constant or not type_.size, f"{tensor.name!r} is read before it is written")
                data = constant or Constant(np.zeros(tensor.type.shape, type_.dtype))  # pyright: ignore
                self.known[index] = self.b.constant(data, None, type_.quantization)
            if tensor.name and (value := self.known[index]):
                self.b.label(value, tensor.name)
        return self.known[index]

    def _results(self, operator: Operator) -> Sequence[Value | None]:
        operands: list[Any] = []
        try:
            if not is_known(operator):
                raise unknown_operator(_name_of(operator))
            operands = [
                None if index == ABSENT else self._value(index) for index in operator.inputs
            ]
            if all(self.known[index] for index in operator.inputs if index != ABSENT):
                results = call_importer(lambda _: self._emit(operator, operands), self.b, (), {})
                count = len(operator.outputs)
                require(len(results) == count, f"it gives {len(results)} results, not {count}")
                return list(map(self._with_declared_sizes, results, operator.outputs))
        except Error as error:
            self.problems.add(self.b.origin, error, operands)
        except _Failed:
            pass
        return [None] * len(operator.outputs)

    def _emit(self, operator: Operator, operands: list[Any]) -> Sequence[Value]:
        b, options = self.b, operator.options
        declared = [type_of(self.subgraph.tensors[index]) for index in operator.outputs]
        if defined := registered_op(_name_of(operator)):
            return call_importer(defined, b, operands, _attributes(operator))
        op_type = ops.BUILTINS[operator.code]
        if issubclass(op_type, ops.ControlFlow | ops.CallOnce):
            return self._call(op_type.decode(options, (), (), declared), operands)
        if op_type is ops.Dequantize and self.options.quantize and operands[0].is_stored:
            stored, widen = (
                operands[0].constant,
                partial(dequantize, quantization=operands[0].quantization),
            )
            return [b.constant(Constant.deferred(F32, stored.shape, widen, stored))]
        inner = [self.subgraph.tensors[index].type for index in operator.intermediates]
        return emit_builtin(b, operator.code, options, operands, declared, inner)

    def _call(self, op: ops.Op, operands: list[Value]) -> Sequence[Value]:
        b = self.b
        match op:
            case ops.If():
                branches = (op.then_branch, op.else_branch)
                return b.cond(
                    operands[0], *(partial(self._inline, i, operands[1:]) for i in branches)
                )
            case ops.While():
                return self._loop(op, operands)
            case ops.CallOnce():
                if op.initializer not in self.initializers:
                    self.initializers[op.initializer] = self._graph(op.initializer, [])
                return b.emit_all(ops.CallOnce(self.initializers[op.initializer]), [])
        assert isinstance(op, ops.Composite)
        # A delegate may have a kernel for the whole, so it stays whole unless more is asked for.
        options = self.options
        is_changed = options.quantize or options.runtime_version or options.target != "cpu"
        if is_changed or not all(x.type.is_static for x in operands):
            return self._inline(op.decomposition, operands)
        graph = self._graph(op.decomposition, operands)
        types = tuple(value.type for value in graph.outputs.values())
        return b.emit_all(replace(op, result_types=types, decomposition=graph), operands)

    def _loop(self, op: ops.While, operands: list[Value]) -> list[Value]:
        """What the body hands on unchanged is no state, so weights stay constants inside."""
        body = self._callee(op.body)
        pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
        changing = [position for position, (before, after) in pairs if before != after]

        def whole(state: Sequence[Value]) -> list[Value]:
            changed = dict(zip(changing, state, strict=True))
            return [changed.get(position, value) for position, value in enumerate(operands)]

        return whole(
            self.b.while_loop(
                lambda *state: self._inline(op.condition, whole(state))[0],
                lambda *state: ops.pick(self._inline(op.body, whole(state)), changing),
                ops.pick(operands, changing),
            )
        )

    def _callee(self, index: int) -> Subgraph:
        require(0 <= index < len(self.model.subgraphs), f"there is no subgraph {index}")
        require(index not in self.callers, f"subgraph {index} calls itself")
        if len(self.callers) >= MAX_NESTING:
            raise Unsupported(f"subgraphs are nested more than {MAX_NESTING} deep")
        return self.model.subgraphs[index]

    def _inline(
        self, index: int, arguments: Sequence[Value], b: Builder | None = None
    ) -> list[Value]:
        callee, callers = self._callee(index), (*self.callers, index)
        inner = _Importer(self.shared, b or self.b, callers)
        results = inner.values(dict(zip(callee.inputs, arguments, strict=True)), callee.outputs)
        if None in results:
            raise _Failed
        return results

    def _graph(self, index: int, operands: Sequence[Value]) -> Graph:
        name = self._callee(index).name or f"subgraph_{index}"
        b = Builder(Graph(name))
        inputs = [
            b.input(f"{name}/input_{i}", x.shape, x.dtype, x.quantization)
            for i, x in enumerate(operands)
        ]
        results = self._inline(index, inputs, b)
        return b.finish({f"{name}/output_{i}": value for i, value in enumerate(results)})

    def _with_declared_sizes(self, value: Value, index: int) -> Value:
        """The file may know a size that we can only find at run time, such as a loop's result.

        Files older than signatures write 1 for a size that they do not know.
        """
        sizes = _declared_sizes(self.subgraph.tensors[index])
        if value.type.is_static or len(sizes) != value.rank:
            return value
        least = 1 if self.model.signatures else 2
        shape: list[Dim] = [
            n if n is not None and n >= least and self._depends_on_values(size) else size
            for n, size in zip(sizes, value.shape, strict=True)
        ]
        return self.b.reshape(value, shape)

    def _depends_on_values(self, size: Dim) -> bool:
        return any(symbol in self.b.graph.definitions for symbol in symbols_in([size]))


def _name_of(operator: Operator) -> str:
    return operator.custom_code or operator.code


def _declared_sizes(tensor: Tensor) -> list[Any]:
    return [None if size < 0 else size for size in tensor.shape_signature or tensor.type.shape]


def type_of(tensor: Tensor) -> TensorType:
    """Converters leave scales on floats and indices, where the runtimes ignore them."""
    dtype, shape, quantization = tensor.type
    if dtype == STRING:
        raise Unsupported(f"{tensor.name!r} holds strings")
    is_scaled = dtype.kind in "iu" and (dtype.itemsize < F32.itemsize or tensor.constant)
    if not (is_scaled and quantization and quantization.scale.any()):
        return TensorType(dtype, shape)
    axis = quantization.axis if len(shape) > 1 else 0  # a bias may name its weights' axis
    if not (quantization.per_tensor or quantization.block_size):
        fits = shape[axis : axis + 1] == (quantization.scale.size,)
        require(fits, f"the scales of {tensor.name!r} do not fit its shape")
    return TensorType(
        dtype, shape, replace(quantization, axis=axis * (not quantization.per_tensor))
    )


def _attributes(operator: Operator) -> dict[str, Any]:
    if not operator.custom_options:
        return operator.options
    from flatbuffers import flexbuffers

    try:
        attributes = flexbuffers.Loads(operator.custom_options)
    except Exception:  # the format is the operator's own choice
        attributes = None
    return attributes if isinstance(attributes, dict) else {"options": operator.custom_options}
