"""Whole Flax and Keras models, exports and bytecode, with the default check against JAX."""

import os
from collections import Counter

import flatlite
import numpy as np
import pytest
from flatlite.converter.frontends import open_source
from flatlite.converter.ir.neutral import Normalize
from flatlite.converter.options import Options
from flatlite.converter.passes.driver import rewrite
from flatlite.converter.passes.recognize import RECOGNIZE
from flatlite.converter.targets import CPU
from support import assert_close, op_names, random, run

jax = pytest.importorskip("jax")
nn = pytest.importorskip("flax.linen")
jnp = jax.numpy

IMAGES, SEQUENCES = random(2, 16, 12, 3), random(2, 5, 24)
TOKENS = np.int32([[3, 49, 0, 7, 7], [1, 2, 30, 4, 5]])


def checked(source, function, *inputs, **options):
    """The converted model, compared with JAX by the default check and again here."""
    model = flatlite.convert(source, **options)
    assert "JAX" in str(model.report["check"])
    assert_close(run(model, *inputs), jax.tree.leaves(function(*inputs)), 1e-4)
    return model


def traced(function, *inputs):
    return checked(function, function, *inputs, example_inputs=inputs)


def norms_in(function, x):
    program = open_source(function, Options(example_inputs=x)).load()
    rewrite(program, RECOGNIZE, Options(), CPU)
    return sum(isinstance(node.op, Normalize) for node in program.main.nodes())


def shaken(weights):
    """Fresh layers have scales of 1 and biases of 0, which hide mistakes."""
    return jax.tree.map(lambda w: w + abs(random(*w.shape, 1)[..., 0]) / 20, weights)


def applied(layers, x):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers(x)

    weights = shaken(Model().init(jax.random.key(0), x))
    return lambda x: Model().apply(weights, x)


def cnn(x):
    x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(8, (3, 3))(x)))
    x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
    x = x + nn.relu6(nn.Conv(8, (3, 3), feature_group_count=8)(x))
    x = nn.avg_pool(x, (3, 3), (1, 1), "SAME", count_include_pad=False)
    x = nn.avg_pool(nn.hard_swish(nn.Conv(6, (1, 1))(x)), (3, 3), (2, 2))
    x = nn.elu(nn.ConvTranspose(4, (3, 3), (2, 2))(x))
    return nn.softmax(nn.Dense(5)(x.reshape(x.shape[0], -1)))


def transformer(tokens):
    x, mask = nn.Embed(50, 24)(tokens), nn.make_causal_mask(tokens)
    for fast in (True, False):
        x = x + nn.MultiHeadDotProductAttention(3)(nn.LayerNorm()(x), mask=mask)
        hidden = nn.Dense(32)(nn.LayerNorm(use_fast_variance=fast)(x))
        x = x + nn.Dense(24)(nn.gelu(hidden, approximate=fast))
    return nn.Dense(7)(nn.RMSNorm()(x))


def test_flax_cnn_has_one_operator_per_layer():
    assert op_names(traced(applied(cnn, IMAGES), IMAGES)) == [
        "CONV_2D", "MAX_POOL_2D", "DEPTHWISE_CONV_2D", "ADD", "AVERAGE_POOL_2D", "CONV_2D",
        "HARD_SWISH", "AVERAGE_POOL_2D", "TRANSPOSE_CONV", "ELU", "RESHAPE", "FULLY_CONNECTED",
        "SOFTMAX",
    ]  # fmt: skip


def test_flax_transformer():
    function = applied(transformer, TOKENS)
    counts = Counter(op_names(traced(function, TOKENS)))
    assert [counts[name] for name in ("SOFTMAX", "GELU", "EXP", "TANH")] == [2, 2, 0, 0]
    assert norms_in(function, TOKENS) == 4


@pytest.mark.parametrize("steps, has_loop", [(5, False), (50, True)])
def test_scan_rnn(steps, has_loop):
    x = random(2, steps, 4)
    model = traced(applied(lambda x: nn.RNN(nn.OptimizedLSTMCell(6))(x), x), x)
    assert ("WHILE" in op_names(model)) == has_loop


def test_flax_nnx_module():
    from flax import nnx

    rngs = nnx.Rngs(0)
    module = nnx.Sequential(nnx.Conv(3, 6, (3, 3), rngs=rngs), nnx.GroupNorm(6, 2, rngs=rngs))
    traced(module, IMAGES)


def test_keras_on_jax():
    os.environ.setdefault("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    if keras.backend.backend() != "jax":
        pytest.skip("Keras has another backend")
    layers, images = keras.layers, keras.Input(IMAGES.shape[1:])
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(8, 3)(images)))
    x = layers.Reshape((-1, 8))(layers.AveragePooling2D(3, 2, "same")(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x))
    x = layers.GRU(5)(layers.Dense(6, activation="gelu")(x))
    model = keras.Model(images, layers.Dense(4, activation="softmax")(x))
    model.set_weights(shaken(model.get_weights()))

    def function(images):
        return model(images)

    counts = Counter(op_names(traced(function, IMAGES)))
    assert [counts[name] for name in ("SOFTMAX", "GELU", "AVERAGE_POOL_2D")] == [2, 1, 1]
    assert norms_in(function, IMAGES) == 1


def scores(image, unused, settings):
    return {"scores": jax.nn.gelu(image * settings["gain"], False), "best": image.argmax(-1)}


ARGUMENTS = SEQUENCES, IMAGES, {"gain": random(24)}


def test_names_follow_the_function():
    model = flatlite.convert(scores, example_inputs=ARGUMENTS)
    runner = flatlite.Interpreter(model_content=model.to_bytes()).get_signature_runner()
    results = runner(image=SEQUENCES, unused=IMAGES, **{"settings.gain": random(24)})
    expected = jax.jit(scores)(*ARGUMENTS)
    assert_close([results[name] for name in expected], expected.values())


@pytest.mark.parametrize("form", ["object", "bytes", "file", "several_platforms"])
def test_export(form, tmp_path):
    def function(x, unused):
        return jax.nn.softmax(x @ random(24, 3))

    batch = jax.export.symbolic_shape("batch, 5, 24")
    platforms = ["tpu", "cpu"] if form == "several_platforms" else None
    exported = jax.export.export(jax.jit(function), platforms=platforms)(
        jax.ShapeDtypeStruct(batch, np.float32), IMAGES
    )
    (path := tmp_path / "model.bin").write_bytes(exported.serialize())
    source = {"bytes": exported.serialize(), "file": path}.get(form, exported)
    model = checked(source, function, SEQUENCES, IMAGES)
    assert op_names(model) == ["FULLY_CONNECTED", "SOFTMAX"]


@pytest.mark.parametrize("portable", [True, False])
def test_bytecode(portable, tmp_path):
    function, path = jax.jit(jnp.tanh), tmp_path / "model.mlirbc"
    with path.open("wb") as file:
        if portable:
            file.write(jax.export.export(function)(IMAGES).mlir_module_serialized)
        else:
            function.lower(IMAGES).compiler_ir().operation.write_bytecode(file)
    assert_close(run(flatlite.convert(path), IMAGES), [np.tanh(IMAGES)])

    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(flatlite.InvalidModel, match="cannot read the bytecode"):
        flatlite.convert(path)


def test_lowered_function():
    model = flatlite.convert(jax.jit(jnp.tanh).lower(IMAGES))
    assert_close(run(model, IMAGES), [np.tanh(IMAGES)])


def test_pinned_size_must_meet_the_constraints():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*n"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x.reshape(-1, 2)))(spec)
    checked(exported, exported.call, random(6))
    with pytest.raises(flatlite.Error, match="sizes do not fit the model.*remainder 1"):
        flatlite.convert(exported, shape={"x": [5]})


def test_bfloat16_is_computed_as_float32():
    def function(x):
        return jnp.tanh(x.astype(jnp.bfloat16) @ random(24, 3).astype(jnp.bfloat16)).astype(float)

    model = flatlite.convert(function, example_inputs=SEQUENCES)
    assert model.report["notes"] == ["bf16 is computed as float32"]
    weights = np.float32(random(24, 3).astype(jnp.bfloat16))
    assert_close(run(model, SEQUENCES), [np.tanh(SEQUENCES @ weights)])


def test_errors_name_the_cause():
    with pytest.raises(flatlite.UsageError, match="example_inputs"):
        flatlite.convert(jnp.tanh)
    with pytest.raises(flatlite.Unsupported, match="TracerBoolConversionError"):
        flatlite.convert(lambda x: x if x.sum() > 0 else -x, example_inputs=IMAGES)
    with pytest.raises(flatlite.Unsupported, match="lapack.*code outside the model"):
        flatlite.convert(jnp.linalg.cholesky, example_inputs=random(3, 3))
