"""The containers that Keras writes, damaged and hostile ones too."""

import sys
import zipfile

import flatlite
import h5py
import numpy as np
import pytest
from flatlite.converter.frontends.keras.reading import read_path
from flatlite.converter.frontends.keras.reference import is_free_of_code
from keras_files import (
    archive_members,
    called,
    entry,
    functional,
    layer,
    sequential,
    write_h5,
    write_zip,
)
from support import assert_close, convert, random, run

X, FIRST, SECOND = random(2, 4), random(4, 4), random(4, 4, seed=1)


def dense(name, **config):
    return layer("Dense", name, units=4, use_bias=False, **config)


MODEL = sequential(entry("x", 4), dense("a"), dense("b"))
MEMBERS = archive_members(MODEL, {"layers/dense": [FIRST], "layers/dense_1": [SECOND]})


def h5(path, model=MODEL, **options):
    return write_h5(path, model, **options, a=[FIRST], b=[SECOND])


def converts(path):
    assert_close(run(convert(path), X), [X @ FIRST @ SECOND])


@pytest.mark.parametrize(
    "first, second",
    [
        ("layers/dense", "layers/dense_1"),
        ("layers\\dense", "layers\\dense_1"),
        ("_layer_checkpoint_dependencies/dense_2", "_layer_checkpoint_dependencies/dense_10"),
    ],
)
def test_paths_of_each_release(tmp_path, first, second):
    members = archive_members(MODEL, {first: [FIRST], second: [SECOND], "optimizer": [X]})
    converts(write_zip(tmp_path / "model.keras", members))


def test_compressed_unzipped_and_misnamed(tmp_path):
    converts(write_zip(tmp_path / "model.keras", MEMBERS, zipfile.ZIP_DEFLATED))
    converts(write_zip(tmp_path / "zip.h5", MEMBERS))
    converts(h5(tmp_path / "hdf5.keras"))
    for name, data in MEMBERS.items():
        (tmp_path / name).write_bytes(data)
    converts(tmp_path)


def test_layer_that_two_models_share_is_filed_once(tmp_path):
    model = sequential(entry("x", 4), sequential(dense("a"), name="inner"), dense("a"), dense("b"))
    weights = {"layers/sequential/layers/dense": [FIRST], "layers/dense_1": [SECOND]}
    path = write_zip(tmp_path / "model.keras", archive_members(model, weights))
    assert_close(run(convert(path), X), [X @ FIRST @ FIRST @ SECOND])


def replace_weight(path, create):
    with h5py.File(h5(path), "a") as file:
        del file["model_weights/a/a/weight_0:0"]
        create(file["model_weights/a/a"], "weight_0:0")
    return path


@pytest.mark.parametrize("storage", [{"compression": "gzip"}, {"dtype": ">f8"}])
def test_weights_stored_otherwise(tmp_path, storage):
    def create(group, name):
        group.create_dataset(name, data=FIRST, **storage)

    converts(replace_weight(tmp_path / "model.h5", create))


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_data_in_other_files_is_not_read(tmp_path, kind):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["secret"] = FIRST

    def create(group, name):
        if kind == "link":
            group[name] = h5py.ExternalLink(other, "secret")
        elif kind == "storage":
            group.create_dataset(name, (4, 4), "f4", external=[(other, 0, 64)])
        else:
            layout = h5py.VirtualLayout((4, 4), "f4")
            layout[:] = h5py.VirtualSource(other, "secret", (4, 4))
            group.create_virtual_dataset(name, layout)

    with pytest.raises(flatlite.InvalidModel, match="link to data elsewhere"):
        convert(replace_weight(tmp_path / "model.h5", create))


def weights_only(path):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [b"a"]
    return path


def written(path, data):
    path.write_bytes(data)
    return path


def doubling(depth):
    """Each level calls the one inside it twice."""
    model = sequential(layer("ReLU", "relu"), name="inner")
    for _ in range(depth):
        twice = called(model, ["x"], ["inner"])
        model = functional(["x"], [["inner", 1, 0]], entry("x", 4), twice, name="inner")
    return model


def zeroed_strings(path):
    before, mark, after = h5(path).read_bytes().partition(b"GCOL")
    return written(path, before + mark + after[:12] + bytes(16) + after[28:])


def flipped(path):
    data = write_zip(path, MEMBERS).read_bytes()
    return written(path, data.replace(FIRST.tobytes(), SECOND.tobytes()))


CYCLE = functional(
    ["x"], ["b"], entry("x", 4), called(dense("a"), ["b"]), called(dense("b"), ["a"])
)
REFUSED = {
    "weights_only": (weights_only, "weights only"),
    "new_weights_only": (lambda p: written(p, MEMBERS["model.weights.h5"]), "weights only"),
    "other_hdf5": (lambda p: h5py.File(p, "w").close(), "not a Keras model"),
    "not_hdf5": (lambda p: written(p, b"text"), "damaged"),
    "cut_short": (lambda p: written(p, h5(p).read_bytes()[:3000]), "truncated"),
    "zip_cut_short": (lambda p: written(p, write_zip(p, MEMBERS).read_bytes()[:3000]), "damaged"),
    "zeroed_strings": (zeroed_strings, "strings are damaged"),
    "changed_weights": (flipped, "CRC"),
    "other_zip": (lambda p: write_zip(p, {"a.txt": b""}), "no config.json"),
    "bad_json": (lambda p: write_zip(p, MEMBERS | {"config.json": b"{"}), "damaged"),
    "deep_json": (lambda p: write_zip(p, MEMBERS | {"config.json": b"[" * 10**5}), "damaged"),
    "zip_bomb": (
        lambda p: write_zip(
            p, MEMBERS | {"model.weights.h5": bytes(70 << 20)}, zipfile.ZIP_DEFLATED
        ),
        "would unpack",
    ),
    "hdf5_bomb": (
        lambda p: replace_weight(
            p, lambda g, name: g.create_dataset(name, (10**6,) * 2, "f4", chunks=True)
        ),
        "would unpack",
    ),
    "call_bomb": (lambda p: write_h5(p, doubling(40)), "more than 1000000 times"),
    "cycle": (lambda p: h5(p, CYCLE), "depends on itself"),
    "missing_weights": (lambda p: write_h5(p, MODEL, a=[FIRST]), "more than the 0 weights"),
    "keras_1": (lambda p: h5(p, release="1.2.2"), "Keras 1.2.2"),
    "subclassed": (lambda p: h5(p, layer("Mine", "mine")), "Mine is a subclassed model"),
    "no_shape": (lambda p: h5(p, sequential(dense("a"), dense("b"))), "--shape a_input"),
}


@pytest.mark.parametrize("write, message", REFUSED.values(), ids=list(REFUSED))
def test_refused_with_its_cause(tmp_path, write, message):
    write(tmp_path / "model.h5")
    with pytest.raises(flatlite.Error, match=message):
        convert(tmp_path / "model.h5")


def test_missing_h5py_says_how_to_get_it(tmp_path, monkeypatch):
    path = h5(tmp_path / "model.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(flatlite.Unsupported, match=r"pip install h5py.*\[keras\] extra"):
        convert(path)


def named(module, kind, config):
    return {"module": module, "class_name": kind, "config": config}


@pytest.mark.parametrize(
    "extra, is_given",
    [
        (dense("c", kernel_initializer=named("keras.initializers", "Zeros", {})), True),
        (dense("c", kernel_initializer=named("keras.utils", "function", "get_file")), False),
        (dense("c", kernel_initializer=named("builtins", "function", "eval")), False),
        (dense("c", kernel_constraint=named("keras.layers", "Lambda", {})), False),
        (layer("Lambda", "c", function=["code"]), False),
        (layer("TFOpLambda", "c", function="io.write_file"), False),
    ],
)
def test_keras_is_never_given_a_file_that_names_code(tmp_path, extra, is_given):
    path = h5(tmp_path / "model.h5", sequential(entry("x", 4), dense("a"), dense("b"), extra))
    assert is_free_of_code(read_path(path)) == is_given


def test_damaged_configurations_raise_only_our_errors(tmp_path):
    rng = np.random.default_rng(0)
    oddities = None, -1, 2**40, "a", [], {}, [[None]], 0.5, True, ["a", 0, 0]

    def damaged(value):
        if rng.random() < 0.03:
            return oddities[rng.integers(len(oddities))]
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    inner = called(sequential(layer("Reshape", "r", target_shape=[2, 2]), name="inner"), ["b"])
    layers = entry("x", 4), called(dense("a"), ["x"]), called(dense("b"), ["a"]), inner
    refused = 0
    for _ in range(150):
        try:
            convert(h5(tmp_path / "model.h5", damaged(functional(["x"], ["inner"], *layers))))
        except flatlite.Error:
            refused += 1
    assert 50 < refused < 150
