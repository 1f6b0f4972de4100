"""Every layer and op layer against Keras 3 and Keras 2, as .keras, as .h5 and live."""

import json
import warnings

import flatlite
import numpy as np
import pytest
from keras_cases import CASES, FAMILIES
from support import assert_close, convert, run, runtime

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return pytest.importorskip(request.param)


def flat(nest):
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    return [x for item in nest for x in flat(item)] if isinstance(nest, list | tuple) else [nest]


def randomize(model):
    """Fresh biases are 0 and scales 1, which would hide a swap."""
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            low = 0.5 if "variance" in weight.name else -0.7
            weight.assign(rng.uniform(low, low + 1.4, tuple(weight.shape)).astype(np.float32))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def sample(spec, seed):
    """A batch of 3. Integer rows have zeros at the end, in the middle and at the start."""
    shape = (3, *(6 if size is None else size for size in spec.shape[1:]))
    rng = np.random.default_rng(seed)
    if "int" in str(spec.dtype):
        x = rng.integers(1, 7, shape, np.int32)
        x[0, -2:] = x[1, 1 + seed : 2 + seed] = x[2, :1] = 0
        return x
    return rng.normal(0, 1.5, shape).astype(np.float32)


def build(keras, make, *shapes):
    inputs = [
        keras.Input(shape[1:], dtype="int32") if shape[:1] == ("int",) else keras.Input(shape)
        for shape in shapes
    ]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], flat(make(keras, *inputs)))
    randomize(model)
    return model


def results(model, arrays):
    """Keras 2 cannot take arrays in every layer, so they are made tensors."""
    tensors = list(map(pytest.importorskip("tensorflow").constant, arrays))
    outputs = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    return [np.asarray(y) for y in flat(outputs)]


def saved(model, folder):
    for name in ("model.keras", "model.h5"):
        try:
            model.save(folder / name)
        except (TypeError, ValueError) as error:
            warnings.warn(f"Keras cannot write {name}: {error}", stacklevel=1)
        else:
            yield folder / name


def agrees(model, folder, **options):
    arrays = [sample(spec, seed) for seed, spec in enumerate(model.inputs)]
    expected = results(model, arrays)
    sources = list(saved(model, folder))
    assert sources
    for source in (model, *sources):
        assert_close(run(convert(source, **options), *arrays), expected, 2e-5)


ROWS = [(package, name) for name, case in CASES.items() for package in FAMILIES[case.family]]


@pytest.mark.parametrize("package, name", ROWS)
def test_layer(package, name, tmp_path):
    keras = pytest.importorskip(package)
    agrees(build(keras, CASES[name].make, *CASES[name].shapes), tmp_path)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("rnn")])
def test_recurrent_layer_as_a_loop(name, tmp_path):
    keras = pytest.importorskip(FAMILIES[CASES[name].family][0])
    agrees(build(keras, CASES[name].make, *CASES[name].shapes), tmp_path, rnn="loop")


def test_every_importer_has_a_case():
    from flatlite.converter.frontends.keras.architecture import parse_layer
    from flatlite.converter.frontends.keras.lookup import standard_entry
    from flatlite.converter.frontends.keras.registry import LAYERS, OPERATIONS

    used = set()
    for case in CASES.values():
        keras = pytest.importorskip(FAMILIES[case.family][0])
        config = build(keras, case.make, *case.shapes).to_json()
        model = parse_layer(json.loads(config), (int(keras.__version__[0]),))
        used |= {entry.importer for layer in model.walk() if (entry := standard_entry(layer))}
    entries = [*LAYERS.items(), *OPERATIONS.items()]
    # Only TensorFlow 2.3 and older write this layer: the quick suite has it.
    assert [name for name, entry in entries if entry.importer not in used] == ["TensorFlowOpLayer"]


def test_stateful_layers_carry_their_state(keras, tmp_path):
    layers = keras.layers
    x = keras.Input(batch_shape=(3, 4, 2))
    y = layers.Bidirectional(layers.GRU(3, stateful=True, return_sequences=True))(x)
    model = keras.Model(x, layers.LSTM(5, stateful=True)(y))
    randomize(model)
    batches = [sample(x, seed) for seed in range(3)]
    expected = [results(model, [batch]) for batch in batches]
    for source in (model, *saved(model, tmp_path)):
        converted = convert(source, check=source is model)
        runtime().load(converted.path)
        for batch, outputs in zip(batches, expected, strict=True):
            assert_close(runtime().run([batch]), outputs)


def test_mixed_precision_is_computed_in_float32(keras, tmp_path):
    def make(policy):
        layers = [keras.layers.Conv1D(4, 2, dtype=policy), keras.layers.Dense(3, dtype=policy)]
        model = keras.Sequential([keras.Input((5, 2)), *layers])
        randomize(model)
        return model

    for policy in ("mixed_float16", "mixed_bfloat16"):
        model, x = make(policy), sample(keras.Input((5, 2)), 0)
        for source in (model, *saved(model, tmp_path)):
            converted = convert(source, check=source is model)
            (exact,) = results(make("float32"), [x])
            if policy == "mixed_float16":
                assert_close(run(converted, x), [exact.astype(np.float16)], 1e-3)
            else:
                assert_close(run(converted, x), [exact])
            assert policy in converted.report["notes"][0]
        assert model.layers[0].dtype_policy.name == policy


def test_names_and_order_are_the_models(keras, tmp_path):
    z, a = keras.Input((2,), name="z"), keras.Input((3,), name="a")
    late, early = keras.layers.Dense(4, name="y2")(z), keras.layers.Dense(5, name="y1")(a)
    for model, names in (
        (keras.Model([z, a], [late, early]), (["z", "a"], ["y2", "y1"])),
        (keras.Model({"z": z, "a": a}, {"q": late, "p": early}), (["a", "z"], ["p", "q"])),
    ):
        for source in (model, *saved(model, tmp_path)):
            converted = convert(source, check=source is model)
            reader = flatlite.Interpreter(model_path=str(converted.path))
            sides = reader.get_input_details(), reader.get_output_details()
            assert tuple([x["name"] for x in side] for side in sides) == names
            assert all(x["shape_signature"][0] == -1 for side in sides for x in side)


def test_sequential_built_by_its_first_call(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])
    model.build((None, 5))
    randomize(model)
    agrees(model, tmp_path)


def test_subclassed_model_is_traced_live_and_named_in_a_file(keras, tmp_path):
    class Residual(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4)

        def call(self, x):
            return x + self.dense(x) * 2

    model, x = Residual(), sample(keras.Input((4,)), 0)
    converted = convert(model, example_inputs=(x,), check=True)
    assert_close(run(converted, x), results(model, [x]))
    model.save(tmp_path / "model.keras")
    with pytest.raises(flatlite.Unsupported, match="Residual is a subclassed model"):
        convert(tmp_path / "model.keras")


def test_custom_layers_are_named_and_can_be_defined(keras, tmp_path, monkeypatch):
    monkeypatch.setattr("flatlite.converter.frontends.composites._REGISTERED", {})

    class Gain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(shape[-1],))

        def call(self, x):
            return x * self.gain

    layers = [Gain(name="gain"), keras.layers.Lambda(lambda x: x + 1, name="plus_one")]
    inner = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), *layers])
    model = build(keras, lambda _, x: inner(x), (4,))
    for source in (model, *saved(model, tmp_path)):
        with pytest.raises(flatlite.Unsupported, match="(?s)Gain.*register_op.*plus_one"):
            convert(source)
    flatlite.register_op("Gain", lambda b, x, weights: x * weights[0])
    flatlite.register_op("plus_one", lambda b, x: x + 1)
    agrees(model, tmp_path)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_the_check_of_a_file_runs_keras(keras, suffix, tmp_path):
    model = build(keras, CASES["nested_and_shared"].make, *CASES["nested_and_shared"].shapes)
    model.save(tmp_path / f"model{suffix}")
    report = json.dumps(convert(tmp_path / f"model{suffix}", check=True).report)
    assert f"eras {keras.__version__}" in report


def test_the_check_follows_a_cut(keras):
    layers = [keras.layers.Dense(size, name=f"d{size}") for size in (3, 4, 5, 6)]
    model = keras.Sequential([keras.Input((2,)), *layers])
    converted = convert(model, inputs=["d3"], outputs=["d5"], check=True)
    assert f"eras {keras.__version__}" in json.dumps(converted.report)
    x = sample(keras.Input((3,)), 0)
    assert_close(run(converted, x), [layers[2](layers[1](x))])


def test_the_check_catches_a_wrong_layer(keras, monkeypatch):
    wrong = {"Dense": lambda b, x, weights, **_: x @ weights[0] * 1.01 + weights[1]}
    monkeypatch.setattr("flatlite.converter.frontends.composites._REGISTERED", wrong)
    model = build(keras, lambda keras, x: keras.layers.Dense(3, name="head")(x), (4,))
    with pytest.raises(flatlite.CheckFailed, match="head"):
        convert(model, check=True)


def test_keras_3_folder_and_half_weights(tmp_path):
    keras = pytest.importorskip("keras")
    model = build(keras, lambda keras, x: keras.layers.Dense(3)(x), (4,))
    x = sample(model.inputs[0], 0)
    model.save(tmp_path / "folder", zipped=False)
    assert_close(run(convert(tmp_path / "folder"), x), results(model, [x]))
    model.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(flatlite.InvalidModel, match="weights only"):
        convert(tmp_path / "model.weights.h5")
    for policy in ("float16", "bfloat16"):
        half = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype=policy)])
        half.save(tmp_path / "half.keras")
        for source in (half, tmp_path / "half.keras"):
            (y,) = run(convert(source), x)
            assert y.dtype == policy.replace("bfloat16", "float32")
            exact = x @ half.get_weights()[0].astype(np.float32)
            assert_close([y], [exact.astype(y.dtype)], 1e-3)
