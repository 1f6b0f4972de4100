import json

import flatlite
import numpy as np
import pytest
from flatlite.converter.quantization.summary import summary_lines
from flatlite.schema.reader import read_model
from quantizing import (
    CNN_INPUT,
    batches,
    built,
    float_operators,
    least_snr,
    main_graph,
    operand_types,
    small_cnn,
    snr,
    weights,
)
from support import convert, op_names, random, run

SAMPLES = batches(CNN_INPUT, count=20)
UNSEEN = batches(CNN_INPUT, count=3, seed=1000)
MODES = {  # the dense layer's operands, least SNR, largest share of the float size
    "float16": (["float32", "float32", "float32"], 55, 0.7),
    "dynamic": (["float32", "int8", "float32"], 30, 0.6),
    "int4": (["float32", "int4", "float32"], 15, 0.5),
    "int8": (["int8", "int8", "int32"], 27, 0.55),
    "int16x8": (["int16", "int8", "int64"], 33, 0.6),
}


def quantized(source, mode, samples=SAMPLES, **options):
    data = samples if mode in ("int8", "int16x8") else None
    return convert(source, quantize=mode, calibration=data, **options)


@pytest.mark.parametrize("mode", MODES)
def test_modes(mode):
    operands, least, share = MODES[mode]
    source = built(small_cnn, CNN_INPUT)
    model = quantized(source, mode)
    assert operand_types(model, "FULLY_CONNECTED")[-1] == operands
    assert least_snr(model, source, UNSEEN) > least
    assert len(model.to_bytes()) < share * len(convert(source).to_bytes())

    report = json.loads(json.dumps(model.report["quantization"], allow_nan=False))
    assert report["outputs"][0]["snr_db"] > least and report["held_out_samples"]
    assert "SNR" in "\n".join(summary_lines(report))


@pytest.mark.parametrize("mode", MODES)
def test_a_tflite_file_as_the_source(mode, tmp_path):
    source = built(small_cnn, CNN_INPUT)
    convert(source, quantize="float16").save(tmp_path / "half.tflite")
    assert least_snr(quantized(tmp_path / "half.tflite", mode), source, UNSEEN) > MODES[mode][1]


def test_a_dynamic_range_file_becomes_int8(tmp_path):
    source = built(small_cnn, CNN_INPUT)
    convert(source, quantize="dynamic").save(tmp_path / "dynamic.tflite")
    model = quantized(tmp_path / "dynamic.tflite", "int8", fallback="none")
    assert float_operators(model) == [] and least_snr(model, source, UNSEEN) > 25


def test_trained_scales_survive():
    def partly_quantized(b, x):
        y = b.dequantize(b.quantize(x, 0.1))
        y = b.fully_connected(y, b.dequantize(b.quantize(b.constant(weights(5, 6)), 0.02)))
        return b.fully_connected(b.dequantize(b.quantize(y, 0.25, -3)), weights(4, 5))

    source, samples = built(partly_quantized, (1, 6)), batches((1, 6))
    model = quantized(source, "int8", samples, io_type="int8")
    assert op_names(model) == ["FULLY_CONNECTED"] * 2
    graph = main_graph(model)
    inputs = [graph.tensors[op.inputs[0]].type.quantization for op in graph.operators]
    assert [(q.scale.item(), q.zero_point.item()) for q in inputs] == [
        (np.float32(0.1), 0),
        (0.25, -3),
    ]
    assert least_snr(model, source, samples[:4]) > 30


def test_the_same_data_gives_the_same_bytes():
    first, second = (quantized(built(small_cnn, CNN_INPUT), "int8") for _ in range(2))
    assert first.to_bytes() == second.to_bytes()


@pytest.mark.parametrize(
    "mode, io_type",
    [("int8", "int8"), ("int8", "uint8"), ("int16x8", "int16"), ("int16x8", "int8")],
)
def test_integer_inputs_and_outputs(mode, io_type):
    source = built(lambda b, x: b.softmax(small_cnn(b, x)), CNN_INPUT)
    model = quantized(source, mode, io_type=io_type)
    graph = main_graph(model)
    assert {t.dtype.name for t in graph.types(graph.inputs + graph.outputs)} == {io_type}
    assert float_operators(model) == []
    assert least_snr(model, source, UNSEEN, "default") > 22


def test_npu_is_integer_throughout():
    model = quantized(built(small_cnn, CNN_INPUT), "int8", target="npu")
    assert not any(t.type.dtype.kind == "f" for t in main_graph(model).tensors)
    assert least_snr(model, built(small_cnn, CNN_INPUT), UNSEEN) > 25


@pytest.mark.parametrize("mode", MODES)
def test_names_and_order_stay(mode):
    b = flatlite.Builder()
    z, a = b.input("z", (1, 32)), b.input("a", (1, 3))
    y = b.fully_connected(z, weights(40, 32))
    source = b.build({"y2": y, "y1": b.relu(a), "again": y, "same": a})
    model = quantized(source, mode, batches((1, 32), (1, 3)))
    file = read_model(model.to_bytes())
    (graph,), (signature,) = file.subgraphs, file.signatures
    assert [graph.tensors[i].name for i in graph.inputs] == list(signature.inputs) == ["z", "a"]
    names = ["y2", "y1", "again", "same"]
    assert [graph.tensors[i].name for i in graph.outputs] == list(signature.outputs) == names


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8", "int16x8"])
def test_runtime_2_14_gets_versions_that_it_loads(mode):
    def model_of(b, x):
        return b.gelu(b.fully_connected(b.reshape(small_cnn(b, x), (1, 2, 5)), weights(7, 5)))

    source = built(model_of, CNN_INPUT)
    model = quantized(source, mode, runtime_version="2.14")
    assert int(model.report["min_runtime_version"].split(".")[1]) <= 14
    assert least_snr(model, source, UNSEEN) > 23
    graph = main_graph(model)
    for op in graph.operators:
        if op.code == "FULLY_CONNECTED" and mode == "dynamic":
            assert op.version <= 10 and graph.tensors[op.inputs[1]].type.quantization.per_tensor


def encoder(b, ids, mask):
    table = random(300, 32) * np.exp(random(300, 1))
    x = b.normalize(b.gather(table, ids))
    q, k, v = (b.fully_connected(x, weights(32, 32, seed=seed)) for seed in range(3))
    hidden = b.expand_dims((1 - b.cast(mask, np.float32)) * -3.4e38, 1)
    attended = b.matmul(b.softmax(b.matmul(q, b.transpose(k, (0, 2, 1))) / 6 + hidden), v)
    return b.fully_connected(b.normalize(x + attended), table)


def sentences(lengths):
    rng = np.random.default_rng(len(lengths))
    ids = [rng.integers(0, 300, (2, n), np.int32) for n in lengths]
    return [[x, np.int32(np.arange(x.shape[1]) < [[x.shape[1]], [3]])] for x in ids]


@pytest.mark.parametrize("mode", MODES)
def test_a_masked_encoder_with_dynamic_shapes_and_tied_weights(mode):
    b = flatlite.Builder()
    source = b.build(encoder(b, *(b.input(n, ("n", "t"), np.int32) for n in ("ids", "mask"))))
    model = quantized(source, mode, sentences(range(4, 24)))
    assert least_snr(model, source, sentences([5, 40]), "default") > (15 if mode == "int4" else 28)
    table_bytes = 300 * 32 * (2 if mode == "float16" else 1)
    large = (t.constant for t in main_graph(model).tensors if t.constant)
    assert len({c.array.tobytes() for c in large if c.nbytes >= table_bytes}) == 1


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_weights_inside_loops_and_branches(mode):
    def looping(b, x):
        def step(count, y):
            return count + 1, b.tanh(b.fully_connected(y, weights(64, 64)))

        start = b.fully_connected(x, weights(64, 8))
        _, y = b.while_loop(lambda count, y: b.less(count, 3), step, [0, start])
        (y,) = b.cond(b.greater(b.sum(x), -99), lambda: [y * 2], lambda: [y])
        return b.fully_connected(y, weights(5, 64))

    source, samples = built(looping, (1, 8)), batches((1, 8))
    model = quantized(source, mode, samples)
    assert least_snr(model, source, samples[:3]) > 27
    assert len(model.to_bytes()) < 0.55 * len(convert(source).to_bytes())


@pytest.mark.parametrize("by_signature", [False, True])
def test_several_signatures(by_signature):
    b, shared = flatlite.Builder(), weights(16, 8)
    x, z = b.input("x", (1, 8)), b.input("z", (2, 8))
    outputs = {
        "one": {"y": b.fully_connected(x, shared)},
        "two": {"y": b.fully_connected(z, shared)},
    }
    xs, zs = random(30, 8), 100 * random(30, 2, 8)
    data = {"one": xs, "two": zs} if by_signature else iter([{"x": xs, "z": zs}])
    model = convert(b.build(signatures=outputs), quantize="int8", calibration=data)
    for key, sample in (("one", xs[:1]), ("two", zs[0])):
        assert snr(run(model, sample, signature=key)[0], sample @ shared.T) > 30
    assert [row["signature"] for row in model.report["quantization"]["outputs"]] == ["one", "two"]


def test_float16_leaves_what_it_cannot_hold():
    huge, tiny = random(20, 20) * 1e6, random(20, 20, seed=1) * 1e-9
    source = built(lambda b, x: [b.fully_connected(x, w) for w in (huge, tiny)], (1, 20))
    assert least_snr(convert(source, quantize="float16"), source, batches((1, 20), count=2)) > 55


REFUSED = {
    "no_data": ({"quantize": "int8"}, "needs calibration data"),
    "data_alone": ({"calibration": SAMPLES}, "--calibration needs --quantize"),
    "io_type": ({"quantize": "dynamic", "io_type": "int8"}, "--io-type needs --quantize int8"),
    "hybrid_on_micro": ({"quantize": "dynamic", "target": "micro"}, "does not run"),
    "int4_on_2_14": ({"quantize": "int4", "runtime_version": "2.14"}, "blockwise"),
    "missing_file": ({"quantize": "int8", "calibration": "absent.npy"}, "does not exist"),
    "unknown_layer": ({"quantize": "dynamic", "precision": {"x*": "float"}}, "no layer named"),
    "unknown_precision": ({"quantize": "dynamic", "precision": {"*": "int3"}}, "must be one of"),
}


@pytest.mark.parametrize("options, message", REFUSED.values(), ids=list(REFUSED))
def test_refused_options(options, message):
    with pytest.raises(flatlite.UsageError, match=message):
        convert(built(small_cnn, CNN_INPUT), **options)
