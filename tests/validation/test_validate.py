"""`validate` names the layer at fault, and `run` gives a file's outputs."""

import io
import json
from dataclasses import replace

import flatlite
import numpy as np
import pytest
from flatlite.converter.validation.channel_factors import (
    CHANNEL_FACTORS_METADATA,
    EQUALIZED,
    encode_factors,
    recordable,
)
from flatlite.converter.validation.run import run
from flatlite.converter.validation.text import run_lines, validation_lines
from flatlite.runtime.kernels.registry import kernel
from flatlite.schema import ops
from flatlite.schema.constants import Constant
from flatlite.schema.reader import read_model
from flatlite.schema.writer import write_model
from support import convert, onnx_model, random

NETWORK = onnx_model(
    """(float[1,3,9,9] x) => (float[1,5,5,5] y) {
        [first] a = Conv(x, u)  b = Tanh(a)  [second] c = Conv(b, v)  [relu] d = Relu(c)
        [third] y = Conv(d, w) }""",
    u=random(4, 3, 3, 3) / 5,
    v=random(6, 4, 3, 3) / 6,
    w=random(5, 6, 1, 1),
)


def edited(data, change):
    model = read_model(data)
    change(model.subgraphs[0])
    write_model(model, stream := io.BytesIO())
    return stream.getvalue()


def operator_of(subgraph, code, position):
    return [operator for operator in subgraph.operators if operator.code == code][position]


def test_a_right_file_passes_in_the_layout_that_it_records():
    report = flatlite.validate(convert(NETWORK, channels_last=["x", "y"]), NETWORK, per_layer=True)
    json.dumps(report)
    assert report["passed"]
    assert report["source"]["compared_with_source"]
    assert {layer["name"] for layer in report["source"]["layers"]} == {"a", "b", "d", "y"}
    assert validation_lines(report)[0].startswith("ok: ")


def test_a_wrong_weight_is_named():
    def spoil(subgraph):
        weights = subgraph.tensors[operator_of(subgraph, "CONV_2D", 1).inputs[1]]
        array = weights.constant.array.copy()
        array[2, 1, 0, 3] += 0.5
        weights.constant = Constant(array)

    report = flatlite.validate(edited(convert(NETWORK).to_bytes(), spoil), NETWORK, per_layer=True)
    worst, *others = report["source"]["layers"]
    assert (report["passed"], report["interpreter"]["passed"]) == (False, True)
    assert worst["source_nodes"] == ["Conv 'second' (opset 17)", "Relu 'relu' (opset 17)"]
    assert all(layer["within_rounding"] for layer in others)
    assert next(x for x in others if x["name"] == "y")["accumulated"]["snr_db"] < 40
    assert "first diverges at Conv 'second'" in "\n".join(validation_lines(report))


@pytest.mark.parametrize("source", ["pretrainedResnet.tflite", "pretrainedResnet_quant.tflite"])
def test_a_wrong_scale_is_named(mlperf, source):
    spoiled = []

    def spoil(subgraph):
        operator = operator_of(subgraph, "CONV_2D", 3)
        spoiled.append(subgraph.tensors[operator.outputs[0]].name)
        for tensor in (subgraph.tensors[index] for index in operator.inputs[1:]):
            scales = tensor.type.quantization
            tensor.type = tensor.type._replace(quantization=replace(scales, scale=scales.scale * 3))

    right = (mlperf / "pretrainedResnet_quant.tflite").read_bytes()
    assert flatlite.validate(right, mlperf / source)["passed"]
    report = flatlite.validate(edited(right, spoil), mlperf / source, per_layer=True)
    assert not report["passed"]
    assert [report["source"]["layers"][0]["name"]] == spoiled
    assert report["source"]["layers"][0]["own"]["steps"] > 10


def test_a_kernel_that_disagrees_with_the_runtime_is_named(monkeypatch):
    model = convert(NETWORK)
    monkeypatch.setitem(kernel, ops.Tanh, lambda op, x: np.sin(x))
    report = flatlite.validate(model, per_layer=True)
    assert not report["passed"]
    assert report["interpreter"]["layers"][0]["operator"] == "TANH"


def test_a_cut_file_is_compared_with_that_part_of_its_source():
    report = flatlite.validate(convert(NETWORK, outputs=["b"]), NETWORK)
    assert report["passed"]
    assert list(report["source"]["runs"][0]["outputs"]) == ["b"]


def test_a_layout_is_never_guessed():
    model = read_model(convert(NETWORK, channels_last=["x"]).to_bytes())
    write_model(replace(model, metadata={}), stream := io.BytesIO())
    with pytest.raises(flatlite.UsageError, match="--channels-last x"):
        flatlite.validate(stream.getvalue(), NETWORK)
    assert flatlite.validate(stream.getvalue(), NETWORK, channels_last=["x"])["passed"]


def test_a_custom_operator_is_named():
    def make_custom(subgraph):
        operator = operator_of(subgraph, "TANH", 0)
        operator.code, operator.custom_code = "CUSTOM", "FlexErf"

    with pytest.raises(flatlite.Unsupported, match="Flex operator 'FlexErf'"):
        flatlite.validate(edited(convert(NETWORK).to_bytes(), make_custom))


@pytest.fixture(scope="module")
def arithmetic():
    b = flatlite.Builder()
    x, y = b.input("x", ("n", 3)), b.input("y", ("n", 3))
    return convert(b.build({"file": x - y, "a/b\x1b": x * y}))


@pytest.mark.parametrize("runtime", ["default", "flatlite"])
def test_run_writes_every_output_by_name(arithmetic, tmp_path, runtime):
    x, y = random(4, 3), random(4, 3, seed=1)
    np.savez(tmp_path / "in.npz", y=y, x=x)
    report = run(arithmetic, tmp_path / "in.npz", tmp_path / "out.npz", runtime=runtime)
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_array_equal(outputs["file"], x - y)
        np.testing.assert_array_equal(outputs["a/b\x1b"], x * y)
    assert "\x1b" not in "".join(run_lines(report))


def test_run_makes_up_the_inputs_that_are_missing(arithmetic):
    assert run(arithmetic)["inputs"]["x"]["shape"] == [1, 3]
    inputs = run(arithmetic, {"x": random(5, 3)})["inputs"]
    assert inputs["y"] == {"dtype": "float32", "shape": [5, 3], "made_up": True}


def test_run_never_overwrites_its_inputs(arithmetic, tmp_path):
    np.savez(path := tmp_path / "in.npz", x=random(4, 3))
    with pytest.raises(flatlite.UsageError, match="overwrite"):
        run(arithmetic, path, path)


def test_run_times_the_model(arithmetic, monkeypatch):
    monkeypatch.setattr("flatlite.converter.validation.run._TIMED_SECONDS", 0.05)
    report = run(arithmetic, benchmark=True, threads=2)
    timing = report["benchmark"]
    assert 0 < timing["fastest_ms"] <= timing["median_ms"] <= timing["p90_ms"]
    assert run_lines(report)[-1].endswith(" on 2 threads)")


PIXELS = {"pixel_input": "x", "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.1]}


@pytest.mark.parametrize("given", [None, np.full((1, 9, 9, 3), 77, np.uint8), random(1, 3, 9, 9)])
def test_pixels_are_compared_as_closely_as_floats(given):
    inputs = None if given is None else {"x": given}
    model = flatlite.convert(NETWORK, channels_last="x", input=inputs, **PIXELS)
    source = flatlite.validate(model, NETWORK)["source"]
    for (found,) in (model.report["check"]["runs"], source["runs"]):
        assert found["outputs"]["y"]["relative_error"] < 1e-5
    assert source["min_snr_db"] is None


def test_equalized_channels_are_compared_through_their_recorded_factors():
    factors = recordable(np.array([0.1, 3, 1, 20, 0.7, 5]))
    model = read_model(convert(NETWORK).to_bytes())
    (subgraph,) = model.subgraphs
    before, after = (operator_of(subgraph, "CONV_2D", position) for position in (1, 2))
    changes = (1 / factors[:, None, None, None], 1 / factors, factors)
    for index, change in zip([*before.inputs[1:], after.inputs[1]], changes, strict=True):
        tensor = subgraph.tensors[index]
        tensor.constant = Constant(tensor.constant.array * change)
    divided = subgraph.tensors[before.outputs[0]]
    model.metadata[CHANNEL_FACTORS_METADATA] = encode_factors({divided.name: factors})
    divided.name += EQUALIZED
    write_model(model, stream := io.BytesIO())

    layers = flatlite.validate(stream.getvalue(), NETWORK, per_layer=True)["source"]["layers"]
    assert {x["name"]: x["within_rounding"] for x in layers} == dict.fromkeys("abdy", True)
