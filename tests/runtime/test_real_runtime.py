"""The real runtimes, in their child process."""

import numpy as np
import pytest
from flatlite.runtime.real import RuntimeCrashed, RuntimeMissing, RuntimeRefused
from flatlite.runtime.workers.process import Worker
from flatlite.schema import ops
from flatlite.schema.tensor_types import F32
from operator_files import Case, add_operator, to_bytes
from support import random, runtime

SERVICE = """
import os

class Service:
    def echo(self, value):
        os.write(1, b"chatter")
        return value

    def abort(self):
        os.write(2, b"last words")
        os.abort()
"""


def test_worker_survives_chatter_and_a_crash(tmp_path, capfd):
    (script := tmp_path / "service.py").write_text(SERVICE)
    message = {"arrays": [random(3, 4).T, np.zeros((0, 2), bool), np.array(5)], "raw": b"\0\n"}
    with Worker("the toy", script) as worker:
        with pytest.raises(RuntimeCrashed, match=r"(?s)the toy crashed \(.*last words"):
            worker.call("abort")
        assert repr(worker.call("echo", message)) == repr(message)
    assert capfd.readouterr() == ("", "")


def test_missing_runtime_is_named(tmp_path):
    (script := tmp_path / "service.py").write_text("import no_such_runtime")
    with (
        Worker("the toy", script) as worker,
        pytest.raises(RuntimeMissing, match="no_such_runtime"),
    ):
        worker.call("anything")


def test_refusal_carries_the_runtimes_reason():
    with pytest.raises(RuntimeRefused, match="'NEG' version '99'"):
        runtime().load(to_bytes(Case(ops.Neg(), random(3)).model(version=99)))


def test_delegated_operators():
    model = Case(ops.Neg(), random(3)).model()
    (subgraph,) = model.subgraphs
    for op in (ops.Abs(), ops.Cumsum(0), ops.Tanh()):
        subgraph.outputs = add_operator(subgraph, op, subgraph.outputs)
    runtime().load(to_bytes(model))
    assert runtime().delegated() == [True, True, False, True]


def test_empty_result():
    runtime().load(to_bytes(Case(ops.Where(), random(2, 3)).model()))
    assert runtime().run([np.zeros((2, 3), F32)])[0].shape == (0, 2)
