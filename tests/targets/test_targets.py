"""The tables of what each target takes agree with the runtimes, and conversion obeys them."""

from importlib.util import find_spec

import flatlite
import numpy as np
import pytest
from builtin_cases import CASES, KINDS, build
from flatlite.converter.stages import write
from flatlite.converter.targets import TARGETS
from flatlite.converter.targets.releases import first_release
from flatlite.converter.targets.usage import usages
from flatlite.runtime.real import RuntimeRefused
from flatlite.schema import ops
from flatlite.schema.reader import read_model
from support import assert_close, convert, op_names, random, run, runtime

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")


def declined(model, target):
    subgraph = read_model(model.path).subgraphs[0]
    return [reason for usage in usages(subgraph) if (reason := TARGETS[target].declines(usage))]


def runnable_cases(code, path):
    """Each type on which LiteRT runs the builtin as it is: the program, an input, the result."""
    for kind in KINDS:
        if case := build(code, kind):
            write(case[0], path, TARGETS["cpu"])
            try:
                runtime().load(path)
                result = runtime().run([case[1]])
            except RuntimeRefused:
                continue
            yield kind, *case, result


def test_every_builtin_has_a_release():
    assert all(first_release(code, 1) >= (1, 5, 0) for code in ops.BUILTINS)


@pytest.mark.parametrize("code", CASES)
def test_prediction_of_xnnpack(code, tmp_path):
    tried = 0
    for kind, *_ in runnable_cases(code, path := tmp_path / "case.tflite"):
        predicted = [not TARGETS["cpu"].declines(u) for u in usages(read_model(path).subgraphs[0])]
        assert predicted == runtime().delegated(), kind
        tried += 1
    assert tried


@needs_micro
@pytest.mark.parametrize("code", CASES)
def test_micro_runs_whatever_is_not_refused(code, tmp_path):
    for kind, program, x, expected in list(runnable_cases(code, tmp_path / "case.tflite")):
        try:
            model = convert(program, target="micro")
        except flatlite.Unsupported as error:
            assert "cannot run" in str(error) or "does not take" in str(error)
            assert kind != "float32" or code in ("POW", "ATAN2", "TOPK_V2")
            continue
        runtime("micro").load(model.path, arena_size=model.report["arena_bytes"])
        actual = runtime("micro").run([x.astype(np.int32) if kind == "int64" else x])
        narrowed = [y.astype(np.int32) if y.dtype == np.int64 else y for y in expected]
        # Micro's int16 tables are coarser than LiteRT's.
        assert_close(
            actual, narrowed, steps={"quantized int8": 1, "quantized int16": 16}.get(kind, 0)
        )


@pytest.mark.parametrize("code", CASES)
def test_gpu_forms_are_right(code, tmp_path):
    for kind, program, x, expected in list(runnable_cases(code, tmp_path / "case.tflite")):
        if kind in ("float32", "int32", "bool") and (code, kind) != (
            "RESIZE_NEAREST_NEIGHBOR",
            "int32",
        ):
            model = convert(program, target="gpu")
            assert_close(run(model, x), expected)
            lacking = "ATAN2 ARG_MAX ARG_MIN BITWISE_XOR RIGHT_SHIFT ROUND REVERSE_V2"
            assert not declined(model, "gpu") or code in lacking.split() or kind == "bool"


def test_gpu_gets_rank_4_and_int32():
    b = flatlite.Builder()
    ids, x = b.input("ids", ("batch", 3), np.int64), b.input("x", ("batch", 2, 3, 4, 5))
    table = random(7, 5)
    rows = b.reshape(b.gather(table, ids * 2), (-1, 1, 3, 1, 5))
    y = b.softmax(b.tanh(b.concatenate([x + rows, x], 3)), 1)
    y = b.reshape(b.mean(b.transpose(y, (0, 4, 2, 1, 3)), (1, 3)), (-1, 24))
    program = b.build({"y": y, "ids2": ids + 1})
    inputs = np.array([[3, 0, 1]]), random(1, 2, 3, 4, 5)

    model = convert(program, target="gpu", outputs=["y"])

    assert [(i["dtype"], i["shape"][0]) for i in model.report["inputs"]] == [
        ("int32", 1),
        ("float32", 1),
    ]
    assert "int64 became int32 in 'ids'" in model.report["notes"]
    subgraph = read_model(model.path).subgraphs[0]
    assert all(tensor.type.dtype != np.int64 for tensor in subgraph.tensors)
    # The input's own rank is the user's; only the reshape that takes it in is left to the CPU.
    assert set(declined(model, "gpu")) == {"its rank is above 4"}
    assert all(u.op.code == "RESHAPE" for u in usages(subgraph) if TARGETS["gpu"].declines(u))
    expected = run(convert(program), *inputs)[:1]
    assert_close(run(model, inputs[0].astype(np.int32), inputs[1]), expected)


def test_narrowing_the_interface_keeps_int64_inside():
    b = flatlite.Builder()
    x = b.input("x", (3,), np.int64)
    model = convert(b.build((x * 2**40) % 1000), narrow_int64=True)
    assert_close(run(model, np.int32([1, 2, 7])), [np.int32([n * 2**40 % 1000 for n in (1, 2, 7)])])


def test_constant_that_does_not_fit_int32_is_refused():
    b = flatlite.Builder()
    with pytest.raises(flatlite.Unsupported, match="does not fit int32"):
        convert(b.build(b.input("x", (3,), np.int64) * 2**40), target="gpu")


def test_old_runtime_gets_older_operators():
    b = flatlite.Builder()
    program, x = b.build(b.sign(b.gelu(b.input("x", (2, 9))) - 0.1)), random(2, 9)
    model = convert(program, runtime_version="2.8")
    assert not {"GELU", "SIGN"} & set(op_names(model))
    assert model.report["min_runtime_version"] == "1.14.0"
    assert_close(run(model, x), run(convert(program), x))


@pytest.mark.parametrize("version", ["2.3", "new", "2", 2.2])
def test_wrong_runtime_version(version):
    b = flatlite.Builder()
    with pytest.raises(flatlite.UsageError, match="runtime version"):
        convert(b.build(b.input("x", (2,))), runtime_version=version)


@pytest.mark.parametrize(
    "target, shape, message",
    [
        ("micro", (1, "length"), "pin the inputs' sizes"),
        ("npu", (1, 4), "--quantize int8"),
    ],
)
def test_refusals_say_what_to_do(target, shape, message):
    b = flatlite.Builder()
    with pytest.raises(flatlite.Unsupported, match=message):
        convert(b.build(b.tanh(b.input("x", shape))), target=target)


def interface_of(model):
    return [(t["dtype"], t["shape"]) for t in model.report["inputs"] + model.report["outputs"]]


def test_npu_is_integer_throughout():
    b = flatlite.Builder()
    x = b.conv_2d(b.input("x", ("batch", 8, 6, 4)), random(6, 3, 3, 2) / 4, padding="SAME")
    y = b.fully_connected(b.mean(b.max_pool_2d(b.hard_swish(x), 2), (1, 2)), random(5, 6))

    model = flatlite.convert(b.build(y), target="npu", calibration=random(40, 8, 6, 4))

    assert not declined(model, "npu")
    assert interface_of(model) == [("int8", [1, 8, 6, 4]), ("int8", [1, 5])]


def test_npu_takes_a_quantized_source_by_its_integers():
    b = flatlite.Builder()
    pooled = b.max_pool_2d(b.quantize(b.input("x", (1, 8, 6, 4)), 0.05, 3), 2)
    model = flatlite.convert(b.build(b.dequantize(pooled)), target="npu")
    assert op_names(model) == ["MAX_POOL_2D"]
    assert interface_of(model) == [("int8", [1, 8, 6, 4]), ("int8", [1, 4, 3, 4])]
