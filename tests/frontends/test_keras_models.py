"""Keras graphs and layers, against NumPy. tests/frameworks compares every layer with Keras."""

import base64
import os
from pathlib import Path

import flatlite
import numpy as np
import pytest
from flatlite.converter.frontends import open_source
from flatlite.converter.options import Options
from keras_files import called, entry, functional, layer, sequential, write_h5
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_close, convert, op_names, random, run, runtime

X, W, B = random(2, 5, 4), random(4, 3), random(3)
K, S = random(2, 4, 3), random(4)
FIRST = {"data_format": "channels_first"}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("flatlite.converter.frontends.composites._REGISTERED", {})
    return tmp_path / "model.h5"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def conv(x, kernel):
    return np.einsum("btck,kco->bto", sliding_window_view(x, len(kernel), 1), kernel)


def spread(x, kernel, stride):
    y = np.zeros((len(x), (x.shape[1] - 1) * stride + len(kernel), kernel.shape[1]), np.float32)
    for time in range(x.shape[1]):
        y[:, time * stride :][:, : len(kernel)] += np.einsum("bc,koc->bko", x[:, time], kernel)
    return y


def dense(name, units=3, **config):
    return layer("Dense", name, units=units, use_bias=True, **config)


LAYERS = {  # class, settings, weights, expected result for X
    "dense": ("Dense", {"units": 3, "activation": "softmax"}, [W, B], softmax(X @ W + B)),
    "conv": ("Conv1D", {"filters": 3, "kernel_size": [2]}, [K, B], conv(X, K) + B),
    "causal": (
        "Conv1D",
        {"filters": 3, "kernel_size": [2], "padding": "causal", "use_bias": False},
        [K],
        conv(np.pad(X, [(0, 0), (1, 0), (0, 0)]), K),
    ),
    "channels_first": (
        "Conv1D",
        {"filters": 3, "kernel_size": [2], "use_bias": False, **FIRST},
        [random(2, 5, 3)],
        conv(X.swapaxes(1, 2), random(2, 5, 3)).swapaxes(1, 2),
    ),
    "depthwise": (
        "DepthwiseConv1D",
        {"kernel_size": [2], "depth_multiplier": 3, "use_bias": False},
        [K],
        np.einsum("btck,kcm->btcm", sliding_window_view(X, 2, 1), K).reshape(2, 4, 12),
    ),
    "transposed": (
        "Conv1DTranspose",
        {"filters": 2, "kernel_size": [3], "strides": [2], "padding": "same", "use_bias": False},
        [random(3, 2, 4)],
        spread(X, random(3, 2, 4), 2)[:, :10],
    ),
    "max_pool": ("MaxPooling1D", {"pool_size": [2]}, [], X[:, :4].reshape(2, 2, 2, 4).max(2)),
    "global_pool": ("GlobalAveragePooling1D", FIRST, [], X.mean(2)),
    "batch_norm": (
        "BatchNormalization",
        {"axis": [2], "scale": False},
        [S, S * 2, S**2],
        (X - S * 2) / np.sqrt(S**2 + 1e-3) + S,
    ),
    "layer_norm": (
        "LayerNormalization",
        {"center": False},
        [S],
        (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-3) * S,
    ),
    "adapted": ("Normalization", {}, [S, S**2, np.int64(9)], (X - S) / abs(S)),
    "old_relu6": ("ReLU", {"max_value": {"type": "ndarray", "value": 1.0}}, [], X.clip(0, 1)),
    "prelu": ("PReLU", {"shared_axes": [1]}, [S[None]], np.where(X > 0, X, X * S)),
    "flatten": ("Flatten", FIRST, [], X.swapaxes(1, 2).reshape(2, 20)),
    "reshape": ("Reshape", {"target_shape": [-1, 2]}, [], X.reshape(2, 10, 2)),
    "upsampling": ("UpSampling1D", {"size": 3}, [], X.repeat(3, 1)),
    "cropping": ("Cropping1D", {"cropping": [1, 2]}, [], X[:, 1:3]),
    "rescaling": ("Rescaling", {"scale": 0.5, "offset": -1}, [], X / 2 - 1),
    "wrapped": ("TimeDistributed", {"layer": dense("inner")}, [W, B], X @ W + B),
    "half_weights": (
        "Dense",
        {"units": 3, "use_bias": False},
        [W.astype(np.float16)],
        X @ W.astype(np.float16),
    ),
}


@pytest.mark.parametrize("kind, config, weights, expected", LAYERS.values(), ids=list(LAYERS))
def test_layer(path, kind, config, weights, expected):
    write_h5(path, sequential(entry("x", 5, 4), layer(kind, "y", **config)), y=weights)
    assert_close(run(convert(path), X), [expected])


@pytest.mark.parametrize("release, slope", [("2.15.0", 0.2), ("3.3.0", 1 / 6)])
def test_hard_sigmoid_is_that_of_the_release(path, release, slope):
    model = sequential(entry("x", 5, 4), layer("Activation", "y", activation="hard_sigmoid"))
    assert_close(run(convert(write_h5(path, model, release)), X), [(X * slope + 0.5).clip(0, 1)])


def test_mixed_precision_output_keeps_its_type(path):
    policy = {"class_name": "Policy", "config": {"name": "mixed_float16"}}
    converted = convert(
        write_h5(path, sequential(entry("x", 5, 4), dense("y", dtype=policy)), y=[W, B])
    )
    assert_close(run(converted, X), [(X @ W + B).astype(np.float16)], 1e-3)
    assert "mixed_float16 arithmetic is done in float32" in converted.report["notes"][0]


def lstm(x, valid, kernel, again, bias):
    h, c, outputs = *np.zeros((2, len(x), 3), np.float32), []
    for step, keep in zip(x.swapaxes(0, 1), valid.T[:, :, None], strict=True):
        i, f, g, o = np.split(step @ kernel + h @ again + bias, 4, -1)
        c = np.where(keep, sigmoid(f) * c + sigmoid(i) * np.tanh(g), c)
        h = np.where(keep, sigmoid(o) * np.tanh(c), h)
        outputs.append(h * keep)
    return np.stack(outputs, 1)


def lstm_weights(seed=0):
    return [random(4, 12, seed=seed), random(3, 12, seed=seed), random(12, seed=seed)]


@pytest.mark.parametrize("rnn", ["loop", "unrolled"])
def test_masked_bidirectional_lstm(path, rnn):
    tokens, table = np.int32([[3, 1, 0, 0], [0, 2, 0, 4]]), random(5, 4)
    model = sequential(
        entry("x", 4, dtype="int32"),
        layer("Embedding", "table", input_dim=5, output_dim=4, mask_zero=True),
        layer("Bidirectional", "y", layer=layer("LSTM", "lstm", units=3, return_sequences=True)),
    )
    write_h5(path, model, table=[table], y=lstm_weights(0) + lstm_weights(1))
    ahead = lstm(table[tokens], tokens != 0, *lstm_weights(0))
    back = lstm(table[tokens[:, ::-1]], tokens[:, ::-1] != 0, *lstm_weights(1))[:, ::-1]
    assert_close(run(convert(path, rnn=rnn), tokens), [np.concatenate([ahead, back], -1)])


@pytest.mark.parametrize("stateful, rnn", [(True, None), (True, "fused"), (False, None)])
def test_state_outlives_a_call_only_if_stateful(path, stateful, rnn):
    model = sequential(entry("x", 5, 4), layer("LSTM", "y", units=3, stateful=stateful))
    converted = convert(write_h5(path, model, y=lstm_weights()), dim={"batch": 2}, rnn=rnn)
    steps = lstm(np.tile(X, (1, 2, 1)), np.ones((2, 10), bool), *lstm_weights())
    runtime().load(converted.path)
    assert_close(runtime().run([X]), [steps[:, 4]])
    assert_close(runtime().run([X]), [steps[:, 9 if stateful else 4]])


@pytest.mark.parametrize(
    "release, kept", [("2.15.0", [1]), ("3.3.3", [0, 1, 2, 3]), ("3.4.1", [0, 1, 2])]
)
def test_masks_merge_as_in_the_release(path, release, kept):
    first, second, table = np.int32([[1, 2, 0, 0]]), np.int32([[0, 3, 4, 0]]), random(5, 4)
    embedding = layer("Embedding", "table", input_dim=5, output_dim=4, mask_zero=True)
    layers = [
        *(entry(name, 4, dtype="int32") for name in "ab"),
        called(embedding, ["a"], ["b"]),
        called(layer("Add", "sum"), ["table", ["table", 1, 0]]),
        called(layer("GlobalAveragePooling1D", "y"), ["sum"]),
    ]
    write_h5(path, functional(["a", "b"], ["y"], *layers), release, table=[table])
    expected = (table[first] + table[second])[:, kept].mean(1)
    assert_close(run(convert(path), first, second), [expected])


def test_causal_attention(path):
    q, k, v, out = (random(4, 2, 3, seed=seed) for seed in range(4))
    attention = layer("MultiHeadAttention", "y", num_heads=2, key_dim=3, use_bias=False)
    call = ["x", 0, 0, {"value": ["x", 0, 0], "use_causal_mask": True}]
    model = functional(["x"], ["y"], entry("x", 5, 4), called(attention, [call]))
    write_h5(path, model, y=[q, k, v, out.transpose(1, 2, 0)])
    scores = np.einsum("bic,chd,bje,ehd->bhij", X, q, X, k) / np.float32(3**0.5)
    weights = softmax(np.where(np.tri(5, dtype=bool), scores, -np.inf))
    assert_close(run(convert(path), X), [np.einsum("bhij,bjc,chd,ohd->bio", weights, X, v, out)])


def test_shared_layer_names_order_and_dynamic_batch(path):
    layers = entry("z", 4), entry("a", 4), called(dense("d"), ["a"], ["z"])
    write_h5(path, functional(["z", "a"], [["d", 1, 0], "d"], *layers), d=[W, B])
    converted = convert(path)
    reader = flatlite.Interpreter(model_path=str(converted.path))
    names = [x["name"] for x in (*reader.get_input_details(), *reader.get_output_details())]
    assert names == ["z", "a", "d", "d_1"]
    for z, a in (X, X[:, :1]):
        assert_close(run(converted, z, a), [z @ W + B, a @ W + B])


@pytest.mark.parametrize("first_call", [0, 1])
@pytest.mark.parametrize("names", ["frozen norm last", "old_1 old_2 old_3"])
def test_nested_model_lists_trainable_weights_first(path, names, first_call):
    frozen, norm, last = names.split()
    settings = {"momentum": 0.9, "center": False, "scale": True, "epsilon": 0}
    layers = dense("frozen", 4, trainable=False), layer("BatchNormalization", "norm", **settings)
    inner = called(sequential(*layers, dense("last"), name="inner"), ["x"])
    weights = {f"{norm}/gamma": S, f"{last}/kernel": W, f"{last}/bias": B}
    weights |= {f"{frozen}/kernel": random(4, 4), f"{frozen}/bias": S * 2}
    weights |= {f"{norm}/moving_mean": S * 3, f"{norm}/moving_variance": S * 0 + 4}
    model = functional(["x"], [["inner", first_call, 0]], entry("x", 5, 4), inner)
    write_h5(path, model, inner=weights)
    assert_close(run(convert(path), X), [(X @ random(4, 4) - S) / 2 * S @ W + B])
    assert_close(run(convert(path, outputs=["inner/frozen"]), X), [X @ random(4, 4) + S * 2])


def test_sequential_of_keras_2_0(path):
    first = dense("d", batch_input_shape=[None, 4], dtype="float32")
    write_h5(path, {"class_name": "Sequential", "config": [first]}, "2.0.8", d=[W, B])
    assert_close(run(convert(path, shape={"d_input": (5, 4)}), X[0]), [X[0] @ W + B])


def test_op_layers_of_keras_2(path):
    def op(kind, name, node, **config):
        return {**layer(kind, name, **config), "name": name, "inbound_nodes": [node]}

    spec = [{"start": None, "stop": None, "step": None}, -1]
    attributes = {"T": {"type": "DT_FLOAT"}, "mode": {"s": base64.b64encode(b"REFLECT").decode()}}
    raw = {
        "node_def": {"op": "MirrorPad", "attr": attributes},
        "constants": {"1": [[0, 0], [1, 2]]},
    }
    layers = [
        op(
            "TFOpLambda",
            "a",
            ["_CONSTANT_VALUE", -1, 2, {"y": ["x", 0, 0]}],
            function="math.subtract",
        ),
        op(
            "SlicingOpLambda",
            "b",
            ["a", 0, 0, {"slice_spec": spec}],
            function="__operators__.getitem",
        ),
        op("TensorFlowOpLayer", "c", [["b", 0, 0, {}]], **raw),
    ]
    write_h5(path, functional(["x"], ["c"], entry("x", 5, 4), *layers))
    assert_close(run(convert(path), X), [np.pad(2 - X[:, -1], [(0, 0), (1, 2)], "reflect")])


def test_operation_is_told_from_the_layer_of_its_name(path):
    def node(saved, *args):
        return {**saved, "inbound_nodes": [{"args": list(args), "kwargs": {}}]}

    x, a = (
        {"class_name": "__keras_tensor__", "config": {"keras_history": [n, 0, 0]}} for n in "xa"
    )
    constant = {"class_name": "__numpy__", "config": {"value": S.tolist(), "dtype": "float32"}}
    operation = node({"class_name": "Subtract", "config": {"name": "a"}}, constant, x)
    layers = entry("x", 5, 4), operation, node(layer("Subtract", "b"), [a, x])
    write_h5(path, functional(["x"], ["b"], *layers), "3.8.0")
    assert_close(run(convert(path), X), [S - 2 * X])


def with_code(path):
    function = {"class_name": "__lambda__", "config": {"code": "not code"}}
    layers = layer("Lambda", "shift", function=function, arguments={"by": 2}), dense("d")
    model = sequential(entry("x", 5, 4), *layers, layer("Custom>Gain", "g", power=2))
    return write_h5(path, model, d=[W, B], g=[B])


def test_code_is_named_and_can_be_defined_or_cut_off(path):
    with pytest.raises(flatlite.Unsupported, match=r"(?s)2 nodes.*'shift'.*SavedModel.*Gain 'g'"):
        convert(with_code(path))
    cut = convert(path, inputs=["shift"], outputs=["d"], shape={"shift": (2, 5, 4)})
    assert_close(run(cut, X), [X @ W + B])
    flatlite.register_op("shift", lambda b, x, by: x + by)
    flatlite.register_op("Gain", lambda b, x, power, weights: x * weights[0] ** power)
    assert_close(run(convert(path), X), [((X + 2) @ W + B) * B**2])


def test_description(path):
    described = open_source(with_code(path), Options()).describe()
    assert (described.format, described.inputs) == ("Keras 2.15.0", {"x": "float32[batch,5,4]"})
    assert described.operators == {"Lambda": 1, "Dense": 1, "Gain": 1}
    assert described.unsupported == ["Gain", "Lambda"]


REFUSED = {
    "unknown_setting": (dense("y", clip=2), "its setting clip=2 is not supported"),
    "unknown_cell_setting": (layer("GRU", "y", units=1, peep=True), "peep"),
    "custom_activation": (dense("y", activation="mine"), "register_op..mine"),
    "quantized": (dense("y", dtype="int8_from_float32"), "Keras has quantized it"),
    "wrong_shape": (dense("y", 2), r"\[4, 3\] and the \[4, 2\] expected"),
    "extra_weight": (layer("Dense", "y", units=3, use_bias=False), "1 more than expected"),
    "own_class": ({**dense("y"), "module": "mine"}, "Dense is a custom layer"),
    "text": (layer("StringLookup", "y"), "--inputs y"),
}


@pytest.mark.parametrize("saved, message", REFUSED.values(), ids=list(REFUSED))
def test_refused_by_name(path, saved, message):
    with pytest.raises(flatlite.Error, match=f"(?s)'y'.*{message}"):
        convert(write_h5(path, sequential(entry("x", 4), saved), y=[W, B]))


def test_dropout_that_stays_on_is_refused(path):
    inner = sequential(layer("Dropout", "drop", rate=0.5), name="y")
    call = ["x", 0, 0, {"training": True}]
    with pytest.raises(flatlite.Unsupported, match="(?s)'y/drop'.*training=True"):
        convert(write_h5(path, functional(["x"], ["y"], entry("x", 4), called(inner, [call]))))


def test_long_chain_does_not_recurse(path):
    layers = [layer("Dropout", f"d{i}", rate=0.1) for i in range(3000)]
    write_h5(path, sequential(entry("x", 4), *layers, layer("ReLU", "y")))
    assert op_names(convert(path)) == ["RELU"]


@pytest.mark.parametrize(
    "name, twin, side",
    [("pretrainedResnet", "pretrainedResnet", 32), ("vww_96", "vww_96_float", 96)],
)
def test_mlperf_tiny_agrees_with_tensorflows_conversion(name, twin, side):
    folder = Path(os.environ.get("FLATLITE_TEST_DATA", "absent"), "mlperf-tiny")
    if not folder.is_dir():
        pytest.skip("FLATLITE_TEST_DATA has no mlperf-tiny")
    x = abs(random(1, side, side, 3))
    runtime().load(folder / f"{twin}.tflite")
    expected = runtime().run([x])
    assert_close(run(convert(folder / f"{name}.h5"), x), expected, 1e-4)
