"""Whole models as TensorFlow 1 and 2 and both Keras export them, against TensorFlow."""

import os
from pathlib import Path

import flatlite
import numpy as np
import pytest
from support import assert_close, convert, op_names, random, run

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def matches_saved_model(folder, *inputs, key="serving_default", **options):
    model = convert(folder, **options)
    function = tf.saved_model.load(str(folder)).signatures[key]
    names = sorted(function.structured_input_signature[1])
    results = function(**dict(zip(names, map(tf.constant, inputs), strict=True)))
    assert_close(run(model, *inputs, signature=key), [results[n] for n in sorted(results)], 1e-4)
    return model


# Keras

SEQUENCES, IMAGES = random(3, 6, 5), random(3, 12, 10, 3)
TOKENS = np.int32([[3, 1, 4, 0, 0], [2, 0, 0, 0, 0], [5, 6, 7, 8, 9]])


def attention(L, x):
    return L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))


def unet(L, x):
    y = L.BatchNormalization()(L.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(x))
    up = L.Conv2DTranspose(4, 3, 2, "same", activation="gelu")(L.MaxPooling2D()(y))
    return L.UpSampling2D()(L.Dropout(0.5)(L.Concatenate()([y, up])))


def masked(L, x):
    return L.Bidirectional(L.LSTM(4))(L.Embedding(10, 3, mask_zero=True)(x))


LAYERS = {
    "lstm": (lambda L, x: L.LSTM(4)(L.LSTM(7, return_sequences=True)(x)), SEQUENCES),
    "gru": (lambda L, x: L.GRU(4, return_sequences=True, go_backwards=True)(x), SEQUENCES),
    "rnn": (
        lambda L, x: L.TimeDistributed(L.Dense(2))(L.SimpleRNN(4, return_sequences=True)(x)),
        SEQUENCES,
    ),
    "masked": (masked, TOKENS),
    "conv_lstm": (lambda L, x: L.ConvLSTM1D(2, 3)(x), IMAGES),
    "attention": (attention, SEQUENCES),
    "causal": (lambda L, x: L.Conv1D(4, 3, padding="causal", dilation_rate=2)(x), SEQUENCES),
    "unet": (unet, IMAGES),
    "group_norm": (lambda L, x: L.GroupNormalization(2)(L.Conv2D(4, 1)(x)), IMAGES),
    "preprocessing": (
        lambda L, x: L.Rescaling(0.5, 1)(L.CenterCrop(6, 5)(L.Resizing(8, 9)(x))),
        IMAGES,
    ),
}


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("name", LAYERS)
def test_keras_export(name, package, tmp_path):
    keras, (layers, x) = pytest.importorskip(package), LAYERS[name]
    keras.utils.set_random_seed(0)
    any_length = name in ("gru", "masked", "attention")
    start = keras.Input((None, *x.shape[2:]) if any_length else x.shape[1:], dtype=x.dtype.name)
    network = keras.Model(start, layers(keras.layers, start))
    network.export(tmp_path) if package == "keras" else network.save(tmp_path)
    matches_saved_model(tmp_path, x)
    matches_saved_model(tmp_path, x, shape={start.name: x.shape})


def test_keyword_spotting_model_is_checked_against_tensorflow():
    folder = Path(os.environ.get("FLATLITE_TEST_DATA", "")) / "mlperf-tiny" / "kws_ref_model"
    if not folder.exists():
        pytest.skip("needs FLATLITE_TEST_DATA")
    assert flatlite.convert(folder).report["check"]["reference"].startswith("TensorFlow")
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        (start,), (end,) = (
            x.values()
            for x in (signature["serving_default"].inputs, signature["serving_default"].outputs)
        )
        x = random(3, 49, 10, 1)
        assert_close(run(convert(folder), x), [session.run(end.name, {start.name: x})])


@pytest.mark.parametrize("name", ["gru", "masked"])
def test_keras_model_frozen_with_its_control_flow_lowered(name, tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras, (layers, x) = pytest.importorskip("tf_keras"), LAYERS[name]
    start = keras.Input((None, *x.shape[2:]), dtype=x.dtype.name)
    function = tf.function(keras.Model(start, layers(keras.layers, start)))
    traced = function.get_concrete_function(tf.TensorSpec(start.shape, x.dtype))
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    assert "NextIteration" in {node.op for node in graph.node}
    path = tf.io.write_graph(graph, str(tmp_path), "frozen.pb", as_text=False)
    assert_close(run(convert(path), x), [function(x)], 1e-4)


# tf.function


def test_inputs_keep_the_order_of_the_parameters(tmp_path):
    module, spec = tf.Module(), tf.TensorSpec([2])
    module.subtract = tf.function(lambda z, a: z - a, input_signature=[spec, spec])
    tf.saved_model.save(module, tmp_path, module.subtract)
    z, a = random(2, 2)
    assert_close(run(convert(tmp_path), z, a), [z - a])


class Table(tf.Module):
    def __init__(self):
        self.rows, self.calls = tf.Variable(random(3000, 4)), tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "ids")])
    def embed(self, ids):
        self.calls.assign_add(1)
        size = tf.raw_ops.VariableShape(input=self.rows.handle)
        return {"a": tf.gather(self.rows, ids), "b": self.rows.gather_nd(ids[:, None]), "c": size}

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def score(self, x):
        return tf.matmul(x, self.rows, transpose_b=True)

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def counted(self, x):
        return x * self.calls


def test_signatures_share_weights_and_one_that_reads_a_changed_variable_is_refused(tmp_path):
    table = Table()
    tf.saved_model.save(table, tmp_path / "two", {"embed": table.embed, "score": table.score})
    matches_saved_model(tmp_path / "two", np.int32([7, 0]), key="embed")
    model = matches_saved_model(tmp_path / "two", random(3, 4), key="score")
    assert len(model.to_bytes()) < 1.5 * 3000 * 4 * 4

    tf.saved_model.save(table, tmp_path / "state", {"embed": table.embed, "counted": table.counted})
    with pytest.raises(flatlite.Unsupported, match="(?s)AssignAddVariableOp.*--function"):
        convert(tmp_path / "state")


def test_check_runs_no_operator_with_effects(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            tf.exp(x, name="y")
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    check = flatlite.convert(tmp_path / "graph.pb").report["check"]
    assert "WriteFile" in check["reason"]
    assert not (tmp_path / "written").exists()


# TensorFlow 1


def slim(x):
    training = v1.placeholder_with_default(False, [], "is_training")
    x = tf.nn.conv2d(x, v1.Variable(random(3, 3, 3, 4), use_resource=False), 2, "SAME")
    statistics = [v1.Variable(np.abs(random(4, seed=seed))) for seed in range(4)]
    x = tf.cond(
        training,
        lambda: tf.nn.dropout(v1.nn.fused_batch_norm(x, *statistics[:2])[0], 0.5),
        lambda: v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0],
    )
    return tf.nn.relu6(x)


def nested_conditions(x):
    def inner():
        return tf.cond(tf.reduce_sum(x[0]) > 0, lambda: x + 1, lambda: tf.ones_like(x))

    first, second = tf.cond(x[0, 0, 0, 0] > 0, lambda: (inner(), x), lambda: (x * x, -inner()))
    return first * 2 + second


def recurrence(x):
    weights = v1.Variable(random(3, 3))
    return tf.scan(lambda h, row: tf.tanh(h @ weights + row), tf.transpose(x[:, 0], [1, 0, 2]))


def detector(images):
    """The object-detection API: a loop to resize, and one to suppress and pad."""
    resized = tf.map_fn(lambda image: v1.image.resize_bilinear(image[None], [6, 8])[0], images)
    raw = tf.nn.conv2d(resized, v1.Variable(random(1, 1, 3, 5)), 1, "SAME")
    raw = tf.reshape(tf.sigmoid(raw), [-1, 48, 5])

    def detections(rows):
        rows = tf.boolean_mask(rows, rows[:, 4] > 0.7)
        boxes = tf.concat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, rows[:, 4], 20, 0.3))
        count = tf.shape(kept)[0]
        padded = tf.cond(
            count > 5, lambda: kept[:5], lambda: tf.pad(kept, [[0, 5 - count], [0, 0]])
        )
        return tf.reshape(padded, [5, 4])

    return tf.map_fn(detections, raw)


def growing(x):
    def step(i, items):
        return i + 1, items.write(i, items.read(i - 1) * 0.5)

    items = tf.TensorArray(tf.float32, 1, dynamic_size=True, clear_after_read=False).write(0, x)
    return tf.while_loop(lambda i, _: i < 3, step, (1, items))[1].concat()


@pytest.fixture
def session():
    v1.disable_control_flow_v2()
    with v1.Session(graph=tf.Graph()) as opened:
        yield opened
    v1.enable_control_flow_v2()


@pytest.mark.parametrize("batch", [3, None])
@pytest.mark.parametrize("network", [slim, nested_conditions, recurrence, detector, growing])
def test_tensorflow_1(network, batch, session, tmp_path):
    x = v1.placeholder(tf.float32, [batch, *IMAGES.shape[1:]], "x")
    y = tf.identity(network(x), "y")
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
    paths = [tmp_path / "saved"]
    if network is not recurrence:  # TensorFlow cannot freeze a resource that enters a loop
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
        paths += [
            tf.io.write_graph(frozen, str(tmp_path), f"frozen.{s}", s == "pbtxt")
            for s in ("pb", "pbtxt")
        ]
    for path in paths:
        model = convert(path, rnn="loop" if path == paths[0] else None)
        for images in (IMAGES, -IMAGES):
            assert_close(run(model, images), [session.run(y, {x: images})], 1e-4)
        assert network is not slim or op_names(model) == ["CONV_2D"]


def test_training_graph_is_cut_and_checked(session, tmp_path):
    x, labels = (
        v1.placeholder(tf.float32, [None, 5], "x"),
        v1.placeholder(tf.int32, [None], "labels"),
    )
    hidden = tf.nn.relu(x @ v1.Variable(random(5, 4), use_resource=False), "hidden")
    logits = tf.matmul(hidden, v1.Variable(random(4, 3)), name="logits")
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    v1.train.AdamOptimizer().minimize(loss)
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, str(tmp_path), {"x": x, "labels": labels}, {"loss": loss})

    with pytest.raises(flatlite.Unsupported, match="(?s)CrossEntropy.*--outputs logits"):
        convert(tmp_path)
    model = flatlite.convert(tmp_path, inputs=["hidden"], outputs=["logits"])
    assert model.report["check"]["compared_with_source"]
    assert_close(run(model, random(2, 4)), [session.run(logits, {hidden: random(2, 4)})])
