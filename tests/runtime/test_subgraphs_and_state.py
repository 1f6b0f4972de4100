"""Operators that call subgraphs or keep state, against the real runtime."""

import flatlite
import numpy as np
import pytest
from flatbuffers import flexbuffers
from flatlite.runtime import executor
from flatlite.runtime.executor import Executor
from flatlite.schema import ops
from flatlite.schema.model import Model, Operator, Signature, Subgraph
from flatlite.schema.reader import read_model
from flatlite.schema.tensor_types import BOOL, F32, I8, I32, Quantization, TensorType
from operator_cases import Draw, lstm
from operator_files import Case, add_operator, add_tensor, to_bytes
from support import assert_close, random, runtime

VECTOR, COUNT, FLAG = TensorType(F32, (3,)), TensorType(I32, ()), TensorType(BOOL, ())


def graph(body, *types):
    """A subgraph from `body(emit, *inputs)`, where `emit(op, *tensors or arrays)` gives a list."""
    subgraph = Subgraph("graph")

    def emit(op, *operands):
        indices = [
            x
            if isinstance(x, int)
            else add_tensor(subgraph, TensorType(x.dtype, x.shape), np.array(x))
            for x in operands
        ]
        return add_operator(subgraph, op, indices)

    subgraph.inputs = [add_tensor(subgraph, type_) for type_ in types]
    subgraph.outputs = body(emit, *subgraph.inputs)
    return subgraph


def matches_runtime(subgraphs, *runs):
    data = to_bytes(Model(subgraphs))
    ours, real = Executor(read_model(data)), runtime("optimized")
    real.load(data)
    results = [ours.run(inputs) for inputs in runs]
    for result, inputs in zip(results, runs, strict=True):
        assert_close(result, real.run(inputs))
    return results


def test_if():
    main = graph(lambda emit, c, x: emit(ops.If((VECTOR,), 1, 2), c, x), FLAG, VECTOR)
    branches = [graph(lambda emit, x, op=op: emit(op, x), VECTOR) for op in (ops.Neg(), ops.Exp())]
    matches_runtime([main, *branches], *([np.array(flag), random(3)] for flag in (True, False)))


def doubling_loop():
    def body(emit, count, x):
        return emit(ops.Sub(), count, np.int32(1)) + emit(ops.Concatenation(0), x, x)

    return [
        graph(lambda emit, *xs: emit(ops.While((COUNT, VECTOR), 1, 2), *xs), COUNT, VECTOR),
        graph(lambda emit, count, x: emit(ops.NotEqual(), count, np.int32(0)), COUNT, VECTOR),
        graph(body, COUNT, VECTOR),
    ]


def test_while_with_a_growing_tensor():
    results = matches_runtime(doubling_loop(), *([np.int32(n), random(3)] for n in (3, 0, 1)))
    assert [len(x) for _, x in results] == [24, 3, 6]


def test_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(executor, "MAX_LOOP_TURNS", 5)
    with pytest.raises(flatlite.Error, match="WHILE.*has not ended after 5 turns"):
        Executor(Model(doubling_loop())).run([np.int32(-1), random(3)])


def test_composite_runs_its_decomposition():
    op = ops.Composite((VECTOR,), 1, "test.square", bytes(flexbuffers.Dumps({})))
    main = graph(lambda emit, x: emit(op, x), VECTOR)
    matches_runtime([main, graph(lambda emit, x: emit(ops.Mul(), x, x), VECTOR)], [random(3)])


def test_named_variable_is_initialized_once():
    handle = ops.VarHandle("total")

    def accumulate(emit, x):
        emit(ops.CallOnce(1))
        total = emit(ops.Add(), x, *emit(ops.ReadVariable(VECTOR), *emit(handle)))
        emit(ops.AssignVariable(), *emit(handle), *total)
        return total

    start = graph(lambda emit: emit(ops.AssignVariable(), *emit(handle), np.ones(3, F32)))
    results = matches_runtime([graph(accumulate, VECTOR), start], *[[np.full(3, 2, F32)]] * 3)
    assert [total[0] for (total,) in results] == [3, 5, 7]


def test_each_signature_runs_its_own_subgraph():
    subgraphs = [graph(lambda emit, x, op=op: emit(op, x), VECTOR) for op in (ops.Neg(), ops.Abs())]
    signatures = [Signature(key, at, {"x": 0}, {"y": 1}) for at, key in enumerate(["neg", "abs"])]
    data, x = to_bytes(Model(subgraphs, signatures)), random(5)
    ours = flatlite.Interpreter(model_content=data)
    runtime().load(data)
    for key in ("abs", "neg"):
        assert_close(
            ours.get_signature_runner(key)(x=x).values(), runtime().run([x], signature=key)
        )


def test_one_operator_can_be_run_again_from_a_trace():
    case = lstm(Draw(1))
    ours = Executor(model := case.model())
    (operator,) = model.subgraphs[0].operators
    ours.run(case.inputs)
    tensors = ours.trace(case.inputs)
    again = ours.run_operator(0, [tensors.get(index) for index in operator.inputs])
    np.testing.assert_array_equal(again[0], tensors[operator.outputs[0]])


def numeric_verify(**options):
    subgraph = Subgraph("main", inputs=[0, 1], outputs=[2])
    for type_ in (TensorType(I8, (3,), Quantization.of(0.5, 1)), VECTOR, VECTOR):
        add_tensor(subgraph, type_)
    settings = bytes(flexbuffers.Dumps(options))
    subgraph.operators = [
        Operator("CUSTOM", [0, 1], [2], custom_code="NumericVerify", custom_options=settings)
    ]
    return [subgraph], [np.int8([1, 3, 5]), np.float32([0, 1.25, 4])]


def test_numeric_verify_reports_its_error():
    subgraphs, inputs = numeric_verify(tolerance=1.0, log_if_failed=False)
    matches_runtime(subgraphs, inputs)
    ours = Executor(Model(subgraphs))
    ours.run(inputs)
    assert ours.verified == {"t0": 4}


def test_numeric_verify_can_end_the_run():
    subgraphs, inputs = numeric_verify(tolerance=1.0, log_if_failed=True)
    with pytest.raises(flatlite.Error, match="an error of 4 steps"):
        Executor(Model(subgraphs)).run(inputs)


RUN_TIME_FAULTS = {
    "index": (Case(ops.Gather(), random(3), np.int32([-1])), "GATHER.*index -1 is out of range"),
    "division": (Case(ops.Div(), np.int32([1]), np.int32([0])), "DIV.*divided by zero"),
    "range": (Case(ops.Range(), *np.int32([0, 5, 0])), "RANGE.*do not lead"),
}


@pytest.mark.parametrize("case, reason", RUN_TIME_FAULTS.values(), ids=list(RUN_TIME_FAULTS))
def test_fault_at_run_time_names_the_operator(case, reason):
    with pytest.raises(RuntimeError, match=reason):
        Executor(case.model()).run(case.inputs)
