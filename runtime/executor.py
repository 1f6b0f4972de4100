"""Runs a model's subgraphs, whole or an operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..schema import ops
from ..schema.dims import static
from ..schema.errors import UsageError, require
from ..schema.model import ABSENT, Model, Subgraph, Tensor
from ..schema.tensor_types import BOOL, I32, RESOURCE, Array
from .consistency import check_runnable
from .custom import NumericVerify
from .integer import bind_quantized
from .integer.conversions import dequantize
from .integer.dialects import DIALECTS
from .integer.site import Site
from .kernels import KernelError
from .kernels.registry import bind
from .steps import Call, Operands, Step

MAX_LOOP_TURNS = 1_000_000
_MAX_SHAPE_ELEMENTS = 64  # integer tensors up to this size may take part in shape arithmetic

Observer = Callable[[int, Array], object]


class _Program:
    """A subgraph's steps, and the tensors that outlive a run."""

    def __init__(self, subgraph: Subgraph, bind: Callable[[Site], Call]) -> None:
        self.subgraph = subgraph
        self.steps = [Step(subgraph, index, bind) for index in range(len(subgraph.operators))]
        self.variables = [index for index, t in enumerate(subgraph.tensors) if t.is_variable]
        made = {index for operator in subgraph.operators for index in operator.outputs}
        self.lasting: list[Any] = [
            None if index in made and not tensor.is_variable else initial_value(tensor)
            for index, tensor in enumerate(subgraph.tensors)
        ]
        self.lasting.append(None)  # what ABSENT, being -1, selects
        last_uses = {
            index: at
            for at, operator in enumerate(subgraph.operators)
            for index in operator.inputs + operator.outputs
        }
        self.dying: list[list[int]] = [[] for _ in self.steps]
        for index in last_uses.keys() - set(subgraph.outputs):
            if self.lasting[index] is None:
                self.dying[last_uses[index]].append(index)


def initial_value(tensor: Tensor, shape: Sequence[int] | None = None) -> Array | None:
    """A constant's data, which is nothing if it is empty, or a variable's real zeros."""
    if tensor.constant:
        return np.require(tensor.constant.array, requirements="A")
    if not tensor.is_variable and tensor.type.size:
        return None
    dtype, declared, quantization = tensor.type
    zero = quantization.zero_point.flat[0] if quantization else np.zeros((), dtype)
    return np.broadcast_to(zero.astype(dtype), static(declared) if shape is None else shape)


class Executor:
    """A model and its state. `kernels` names the integer arithmetic: "litert", "2.14" or "micro".

    Inputs are in the subgraph's order, and may have other sizes than the file declares. They are
    never written to; results may be views of them or of the file, so treat those as read-only.
    """

    def __init__(self, model: Model, kernels: str = "litert") -> None:
        if kernels not in DIALECTS:
            raise UsageError(f"kernels must be one of {', '.join(DIALECTS)}, not {kernels!r}")
        check_runnable(model)
        self.model = model
        self._dialect = DIALECTS[kernels]
        self._programs = [_Program(subgraph, self._bind) for subgraph in model.subgraphs]
        self._handles: dict[ops.VarHandle, int] = {}
        self._resources: dict[int, Array] = {}
        self._initialized: set[int] = set()
        # What each NumericVerify last saw: the largest difference in steps, by the verified tensor.
        self.verified: dict[str, float] = {}

    def run(
        self, inputs: Sequence[Array], subgraph: int = 0, observe: Observer | None = None
    ) -> list[Array]:
        """The subgraph's outputs. `observe(index, array)` sees each operator's results."""
        program = self._programs[subgraph]
        values = self._start(program, inputs)
        with np.errstate(all="ignore"):
            for step, dying in zip(program.steps, program.dying, strict=True):
                operator = step.operator
                results = step([values[index] for index in operator.inputs])
                for index, result in zip(operator.outputs, results, strict=False):
                    values[index] = result
                    if observe:
                        observe(index, result)
                if issubclass(step.op_type, ops.Recurrent):
                    for slot, state in zip(step.op_type.state_slots, results[1:], strict=True):
                        index = operator.inputs[slot]
                        values[index] = state.reshape(values[index].shape)
                elif step.op_type is NumericVerify:
                    self._report(program.subgraph.tensors[operator.inputs[0]], results[0])
                for index in dying:
                    values[index] = None
        for index in program.variables:
            program.lasting[index] = values[index].copy()
        return [values[index] for index in program.subgraph.outputs]

    def trace(self, inputs: Sequence[Array], subgraph: int = 0) -> dict[int, Array]:
        """Run, and return every tensor by index. Variables are as they were before the run."""
        values = enumerate(self._start(self._programs[subgraph], inputs))
        tensors = {index: value for index, value in values if value is not None}
        self.run(inputs, subgraph, tensors.__setitem__)
        return tensors

    def run_operator(self, index: int, operands: Operands, subgraph: int = 0) -> list[Array]:
        """One operator's outputs, given an array for each of its inputs in the file.

        Entries for constants and absent inputs are ignored, and None for a variable tensor means
        its present value. Variable tensors are left as they are.
        """
        program = self._programs[subgraph]
        step, tensors = program.steps[index], program.subgraph.tensors
        arrays = [
            program.lasting[at] if given is None or at == ABSENT or tensors[at].constant else given
            for at, given in zip(step.operator.inputs, operands, strict=True)
        ]
        with np.errstate(all="ignore"):
            return list(step(arrays)[: len(step.operator.outputs)])

    def shapes(
        self, input_shapes: Sequence[Sequence[int]], subgraph: int = 0
    ) -> dict[int, tuple[int, ...]]:
        """The shapes that follow from the inputs' shapes alone. It checks those operators too."""
        program = self._programs[subgraph]
        tensors, values = program.subgraph.tensors, list(program.lasting)
        known = {ABSENT} | {index for index, tensor in enumerate(tensors) if tensor.constant}

        def stand_in(index: int, shape: Any) -> None:
            values[index] = np.broadcast_to(np.zeros((), tensors[index].type.dtype), shape)

        for index, shape in zip(program.subgraph.inputs, input_shapes, strict=True):
            stand_in(index, shape)
        for step in program.steps:
            inputs, outputs = step.operator.inputs, step.operator.outputs
            operands = [values[index] for index in inputs]
            if any(values[index] is None and index != ABSENT for index in inputs):
                continue
            if not known.issuperset(inputs[slot] for slot in step.computed_parameters):
                continue
            op, results, _ = step.plan(operands)
            if isinstance(op, ops.ControlFlow | ops.Stateful):
                continue
            small = all(t.is_static and t.size <= _MAX_SHAPE_ELEMENTS for t in results)
            if isinstance(op, ops.ShapeOf | ops.RankOf) or (small and known.issuperset(inputs)):
                for index, value in zip(
                    outputs, self.run_operator(step.index, operands, subgraph), strict=True
                ):
                    values[index] = value
                known.update(outputs)
                continue
            for index, result in zip(outputs, results, strict=True):
                if result.is_static:
                    stand_in(index, result.shape)
        return {index: value.shape for index, value in enumerate(values) if value is not None}

    def lasting_values(self, subgraph: int = 0) -> list[Array | None]:
        """By index, the constants and variable tensors. A variable's entry may be replaced."""
        return self._programs[subgraph].lasting

    def reset_variables(self) -> None:
        """Set the variable tensors to real zero. As in the runtimes, named variables stay."""
        for program in self._programs:
            for index in program.variables:
                shape = program.lasting[index].shape
                program.lasting[index] = initial_value(program.subgraph.tensors[index], shape)

    def _start(self, program: _Program, inputs: Sequence[Array]) -> list[Any]:
        subgraph, values = program.subgraph, list(program.lasting)
        if len(inputs) != len(subgraph.inputs):
            count = len(subgraph.inputs)
            raise UsageError(f"subgraph {subgraph.name!r} takes {count} inputs, not {len(inputs)}")
        for index, array in zip(subgraph.inputs, inputs, strict=True):
            tensor, values[index] = subgraph.tensors[index], np.asarray(array)
            if array.dtype != tensor.type.dtype:
                raise UsageError(f"input {tensor.name!r} is {tensor.type}, not {array.dtype}")
        return values

    def _report(self, verified: Tensor, difference: Array) -> None:
        step = verified.type.quantization.scale.max() if verified.type.quantization else 1
        self.verified[verified.name] = float(abs(difference).max(initial=0) / step)

    def _bind(self, site: Site) -> Call:
        match site.op:
            case ops.ControlFlow():
                return partial(self._control, site.op)
            case ops.Stateful():
                return partial(self._stateful, site.op)
            case NumericVerify():
                return partial(_verify, site.op, site.inputs[0].quantization)
        call = bind_quantized(site, self._dialect) if site.is_quantized else bind(site.op)
        if isinstance(site.op, ops.Dequantize) and site.constants[0] is not None:
            return _once(call)
        return call

    def _control(self, op: ops.ControlFlow, *inputs: Array) -> Sequence[Array]:
        if isinstance(op, ops.While):
            results = self._loop(op, inputs)
        elif isinstance(op, ops.If):
            results = self.run(inputs[1:], op.then_branch if inputs[0].item() else op.else_branch)
        else:
            assert isinstance(op, ops.Composite)
            results = self.run(inputs, op.decomposition)
        same_types = [array.dtype for array in results] == [t.dtype for t in op.result_types]
        require(same_types, "its subgraph's results are not the ones that it declares")
        return results

    def _loop(self, op: ops.While, values: Sequence[Array]) -> Sequence[Array]:
        for _ in range(MAX_LOOP_TURNS):
            (goes_on,) = self.run(values, op.condition)
            require(goes_on.dtype == BOOL and goes_on.size == 1, "the condition is not one bool")
            if not goes_on.item():
                return values
            values = self.run(values, op.body)
        raise KernelError(f"the loop has not ended after {MAX_LOOP_TURNS} turns")

    def _stateful(self, op: ops.Stateful, *inputs: Array) -> Sequence[Array]:
        if isinstance(op, ops.VarHandle):
            handle = self._handles.setdefault(op, len(self._handles))
            return [np.array(handle, I32).view(RESOURCE)]
        if isinstance(op, ops.CallOnce):
            if op.initializer not in self._initialized:
                self.run([], op.initializer)
                self._initialized.add(op.initializer)
            return []
        handle = inputs[0].view(I32).item()
        if not isinstance(op, ops.ReadVariable):
            self._resources[handle] = inputs[1].copy()
            return []
        if (value := self._resources.get(handle)) is None:
            raise KernelError("the variable is read before it is assigned")
        require(value.dtype == op.result_type.dtype, f"the variable holds {value.dtype}")
        return [value]


def _verify(op: NumericVerify, quantization: Any, x: Array, reference: Array) -> list[Array]:
    difference = dequantize(x, quantization) - reference
    if op.tolerance and quantization:
        steps = abs(difference).max(initial=0) / quantization.scale.max()
        if steps > op.tolerance:
            raise KernelError(f"it finds an error of {steps:.3g} steps, above {op.tolerance:.3g}")
    return [np.asarray(difference)]


def _once(call: Call) -> Call:
    results: list[Array] = []

    def remembered(*arrays: Array) -> list[Array]:
        results[:] = results or call(*arrays)
        return results

    return remembered
