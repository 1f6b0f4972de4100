"""Graphs on which plain min/max quantization goes wrong."""

import flatlite
import numpy as np
import pytest
from quantizing import (
    batches,
    built,
    float_operators,
    least_snr,
    operand_types,
    run_real,
    weights,
)
from support import convert, onnx_model, op_names, random, run

IMAGE = 1, 8, 10, 4
SAMPLES, UNSEEN = batches(IMAGE, count=40), batches(IMAGE, count=3, seed=1000)
FALLBACKS = ["float", "int16", "none"]


def int8(source, samples, **options):
    return convert(source, quantize="int8", calibration=samples, **options)


def detector():
    text = """(float[1,5,8] x) => (y) {
        b = MatMul(x, wb)  s = Sigmoid(b)  boxes = Mul(s, size)
        c = MatMul(x, wc)  scores = Sigmoid(c)  y = Concat<axis=2>(boxes, scores) }"""
    return onnx_model(text, wb=random(8, 4) / 3, wc=random(8, 3) / 3, size=640.0)


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_scores_beside_boxes_in_a_float_output(fallback):
    samples = batches((1, 5, 8))
    model = int8(detector(), samples, fallback=fallback)
    (got,), (want,) = run(model, *samples[0]), run(convert(detector()), *samples[0])
    assert np.abs(got - want)[..., 4:].max() <= 0.01
    assert "scores in y" in [row["name"] for row in model.report["quantization"]["outputs"]]


def test_scores_beside_boxes_in_an_integer_output():
    samples = batches((1, 5, 8))
    with pytest.raises(flatlite.Error, match="--outputs boxes,scores"):
        int8(detector(), samples, io_type="int8")
    assert int8(detector(), samples, io_type="int8", outputs=["boxes", "scores"])


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_a_pad_of_minus_infinity(fallback):
    source = onnx_model("""(float[1,2,6,8] x) => (y) {
        y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x) }""")
    samples = np.random.default_rng(0).uniform(-2, -1, (10, 2, 6, 8)).astype(np.float32)
    model = int8(source, samples, fallback=fallback)
    assert float_operators(model) == []
    (got,), (want,) = run(model, samples[:1]), run(convert(source), samples[:1])
    assert np.abs(got - want).max() <= 2 / 255


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_bias_too_large_for_its_weights(mode):
    tiny = np.float32([1, 1e-9]).reshape(2, 1, 1, 1)
    source, samples = (
        built(lambda b, x: b.conv_2d(x, tiny, [0, 1]), (1, 3, 5, 1)),
        batches((1, 3, 5, 1)),
    )
    model = convert(source, quantize=mode, calibration=samples, fallback="none")
    for kernels in (None, "reference"):
        np.testing.assert_allclose(
            run_real(model, *samples[0], kernels=kernels)[0][..., 1], 1, atol=0.02
        )


HIDDEN = np.float32([0, 0, 1])
MASKINGS = {
    "constant": lambda b, x, mask: x + HIDDEN * -3.4e38,
    "infinite": lambda b, x, mask: x + np.float32([0, 0, -np.inf]),
    "product": lambda b, x, mask: x + mask * -3.4e38,
    "ten_thousand": lambda b, x, mask: x + (1 - (1 - mask)) * -1e4,
    "select": lambda b, x, mask: b.select(HIDDEN > 0, -np.inf, x),
}


@pytest.mark.parametrize("fallback", ["float", "none"])
@pytest.mark.parametrize("masking", MASKINGS.values(), ids=list(MASKINGS))
def test_attention_masks(masking, fallback):
    source = built(lambda b, x, mask: b.softmax(masking(b, x, mask)), (1, 3), (1, 3))
    samples = [[x + np.float32([0, 1, 2]), HIDDEN[None]] for (x,) in batches((1, 3))]
    model = int8(source, samples, fallback=fallback)
    (got,) = run(model, np.float32([[0, 1, 2]]), HIDDEN[None])
    np.testing.assert_allclose(got, [[0.269, 0.731, 0]], atol=0.02)


def test_a_mask_that_is_an_input():
    source = built(lambda b, x, mask: b.softmax(x + mask), (1, 3), (1, 3))
    mask = np.float32([[0, 0, -np.inf]])
    model = int8(source, [[x, mask] for (x,) in batches((1, 3))], fallback="none")
    (got,) = run(model, np.float32([[0, 1, 2]]), np.maximum(mask, -1e4))
    np.testing.assert_allclose(got, [[0.269, 0.731, 0]], atol=0.02)


GAINS = np.float32(10) ** np.linspace(-1.5, 1.5, 16, dtype=np.float32)


def excited(b, y):
    return y * b.logistic(
        b.conv_2d(b.mean(y, (1, 2), keep_dims=True), weights(16, 1, 1, 16) / GAINS)
    )


BETWEEN = {
    "relu": lambda b, y: b.relu(y),
    "hard_swish": lambda b, y: b.hard_swish(y),
    "silu": lambda b, y: y * b.logistic(y),
    "squeeze_excite": lambda b, y: excited(b, b.relu(y)),
    "residual": lambda b, y: y + b.max_pool_2d(y, 3, 1, "SAME"),
    "split_and_join": lambda b, y: b.concatenate([b.leaky_relu(y[..., :5]), y[..., 5:]], 3),
}


@pytest.mark.parametrize("between", BETWEEN.values(), ids=list(BETWEEN))
def test_channels_of_very_different_sizes(between):
    def block(b, x):
        y = between(b, b.conv_2d(x, weights(16, 1, 1, 4) * GAINS[:, None, None, None]))
        y = b.depthwise_conv_2d(y, random(1, 3, 3, 16) / GAINS, activation="RELU")
        return b.conv_2d(y, weights(6, 1, 1, 16))

    source = built(block, IMAGE)
    model = int8(source, SAMPLES, fallback="none")
    assert model.report["quantization"]["equalized"] and float_operators(model) == []
    assert least_snr(model, source, UNSEEN) > 22


def test_equalizing_keeps_a_clamp_where_it_is():
    def block(b, x):
        y = b.conv_2d(x, weights(16, 1, 1, 4) * GAINS[:, None, None, None], activation="RELU6")
        return b.depthwise_conv_2d(y, random(1, 3, 3, 16) / np.minimum(GAINS, 2))

    source = built(block, IMAGE)
    assert least_snr(int8(source, SAMPLES, fallback="none"), source, UNSEEN) > 28


def test_biases_take_back_the_mean_error_of_rounded_weights():
    matrix = np.full((4, 64), 0.3 / 127, np.float32)  # which round to zero
    matrix[:, 0] = 1
    source = built(lambda b, x: b.fully_connected(x, matrix), (1, 64))
    samples = [[x / 10 + 5] for (x,) in batches((1, 64))]
    model = int8(source, samples, fallback="none")
    assert model.report["quantization"]["biases_corrected"]
    assert least_snr(model, source, samples[:3]) > 40


def outlier_block():
    """One position is a thousand times the others, as in a transformer's residual stream."""
    text = """(float[1,12,32] x) => (y) {
        [first] a = MatMul(x, w0)  [spike] s = Add(a, spike)  [squash] t = Tanh(a)
        [unspike] u = Sub(s, spike)  [sum] v = Add(u, t)  [last] y = MatMul(v, w1) }"""
    spike = np.zeros((12, 32), np.float32)
    spike[0, 0], spike[1, 0] = 1000, -1000
    return onnx_model(text, w0=weights(32, 32), w1=weights(32, 32, seed=1), spike=spike)


ROWS = batches((1, 12, 32))


@pytest.mark.parametrize("fallback, operands", [("float", "float32"), ("int16", "int16")])
def test_only_the_sensitive_nodes_are_raised(fallback, operands):
    model = int8(outlier_block(), ROWS, fallback=fallback)
    assert least_snr(model, outlier_block(), ROWS[:2], "default") > 27
    assert [operands] * 2 in operand_types(model, "ADD")
    assert [types[0] for types in operand_types(model, "FULLY_CONNECTED")] == ["int8"] * 2


def test_a_collapse_is_an_error_that_names_the_layer(tmp_path):
    output = tmp_path / "model.tflite"
    with pytest.raises(flatlite.CheckFailed, match=r"(?s)'y' has an SNR.*\n  spike .*--fallback"):
        flatlite.convert(
            outlier_block(), output, quantize="int8", calibration=ROWS, fallback="none"
        )
    assert not list(tmp_path.iterdir())
    assert int8(outlier_block(), ROWS, fallback="none", min_snr=-20, check=True)


def test_modes_without_data_are_held_to_the_threshold_too():
    with pytest.raises(flatlite.CheckFailed, match="made-up inputs"):
        flatlite.convert(outlier_block(), quantize="float16", min_snr=100)


def test_a_lossy_layer_is_spared_without_data():
    matrix = weights(64, 64)
    matrix[:, 0] = 1000  # on an input that is always zero

    def two_layers(b, x):
        y = b.fully_connected(x, weights(64, 32) * (np.arange(64) > 0)[:, None], activation="RELU")
        return b.fully_connected(b.fully_connected(y, matrix, activation="RELU"), weights(999, 64))

    source = built(two_layers, (1, 32))
    model = convert(source, quantize="dynamic")
    assert least_snr(model, source, batches((1, 32), count=3)) > 30
    assert [types[1] for types in operand_types(model, "FULLY_CONNECTED")][1:] == [
        "float32",
        "int8",
    ]


PINS = {"float": "float32 float32", "dynamic": "float32 int8", "int16": "int16 int8"}


@pytest.mark.parametrize("pin", PINS)
def test_pinning_a_layer(pin):
    model = int8(outlier_block(), ROWS, precision={"la*": pin})
    found = [" ".join(types[:2]) for types in operand_types(model, "FULLY_CONNECTED")]
    assert found == ["int8 int8", PINS[pin]]


def test_a_selection_is_judged_by_its_scores():
    def ranking(b, x):
        scores = b.fully_connected(x, weights(500, 32))
        _, best = b.top_k(scores, 50)
        return {"found": b.gather(random(500, 3), best), "best": best}

    model = flatlite.convert(built(ranking, (1, 32)), quantize="int8", calibration=batches((1, 32)))
    judged = [row for row in model.report["quantization"]["outputs"] if row["judged"]]
    assert [row["name"].split()[2] for row in judged] == ["TOPK_V2"] and judged[0]["snr_db"] > 25


def test_branches_take_the_scale_of_their_concatenation():
    def branches(b, x):
        parts = [b.conv_2d(x, weights(4, 3, 3, 4, seed=n) * n, padding="SAME") for n in (1, 2, 3)]
        return b.conv_2d(b.max_pool_2d(b.concatenate(parts, 3), 2), weights(5, 1, 1, 12))

    source = built(branches, IMAGE)
    model = int8(source, SAMPLES)
    assert op_names(model).count("QUANTIZE") == 1 and least_snr(model, source, UNSEEN) > 28


def test_dead_tensors_and_zero_weights():
    def dead(b, x):
        nothing = b.fully_connected(x, np.zeros((5, 4), np.float32), -np.ones(5), "RELU")
        return b.fully_connected(nothing, weights(4, 5), random(4)) + x * b.relu(-b.abs(x)) + x

    source = built(dead, IMAGE)
    model = int8(source, SAMPLES, fallback="none")
    assert min(least_snr(model, source, UNSEEN, kernels) for kernels in (None, "reference")) > 30


def test_input_features_in_different_units():
    units = np.float32(10) ** np.linspace(-2, 3, 8, dtype=np.float32)

    def tabular(b, x):
        hidden = b.fully_connected(x, weights(32, 8) / units, activation="RELU")
        return b.fully_connected(hidden, weights(3, 32))

    source, samples = built(tabular, (1, 8)), [[x * units] for (x,) in batches((1, 8), count=100)]
    model = int8(source, samples)
    assert float_operators(model) == ["MUL"] and least_snr(model, source, samples[:10]) > 30


def test_an_offset_common_to_all_logits_hides_no_loss():
    source = built(lambda b, x: b.fully_connected(x, weights(2000, 8) / 9, [-100] * 2000), (1, 8))
    with pytest.raises(flatlite.CheckFailed, match="loses too much"):
        int8(source, batches((1, 8)), fallback="none", check=True)
    (row,) = int8(source, batches((1, 8))).report["quantization"]["outputs"]
    assert row["centred_snr_db"] > 30
