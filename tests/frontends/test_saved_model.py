"""SavedModels and their checkpoints, against NumPy."""

from pathlib import Path

import flatlite
import numpy as np
import pytest
from flatlite.schema.reader import read_model
from support import assert_close, convert, op_names, random, run
from tensorflow_files import func, function, node, placeholder, strings, write_saved_model

X, WEIGHTS, BIAS = random(3, 40), random(40, 50), random(50)
VARIABLES = {"layer/bias/VALUE": BIAS, "layer/kernel/VALUE": WEIGHTS, "step": np.array(7)}
FUNCTIONS = [
    function(
        "dense",
        ["x", "w", "b"],
        [
            node("w", "ReadVariableOp", "w"),
            node("b", "ReadVariableOp", "b"),
            node("layer/MatMul", "MatMul", "x", "w:value:0"),
            node("layer/BiasAdd", "BiasAdd", "layer/MatMul:product:0", "b:value:0"),
            node("layer/Relu", "Relu", "layer/BiasAdd:output:0"),
            node("k", "Const", value=np.array(2, np.int32)),
            node("best", "TopKV2", "layer/Relu:activations:0", "k:output:0"),
        ],
        ["layer/Relu:activations:0", "best:indices:0"],
    ),
    function("store", ["x", "b"], [node("put", "AssignVariableOp", "b", "x")], ["x"]),
    function(
        "restore",
        ["file", "b", "w"],
        [
            strings("keys", ["layer/kernel/VALUE", "layer/bias/VALUE"]),
            strings("slices", ["", ""]),
            node("read", "RestoreV2", "file", "keys:output:0", "slices:output:0"),
            node("second", "Identity", "read:tensors:1"),
            node("set_b", "AssignVariableOp", "b", "second:output:0"),
            node("set_w", "AssignVariableOp", "w", "read:tensors:0"),
        ],
        ["file"],
    ),
]
NODES = [
    *(node(name, "VarHandleOp") for name in ("kernel", "bias")),
    placeholder("serve_x", (None, 40)),
    placeholder("one_x", (1, 40)),
    placeholder("new_bias", (50,)),
    placeholder("file", ()),
    node("serve", "StatefulPartitionedCall", "serve_x", "kernel", "bias", f=func("dense")),
    node("again", "StatefulPartitionedCall", "serve_x", "kernel", "bias", f=func("dense")),
    node("one", "StatefulPartitionedCall", "one_x", "kernel", "bias", f=func("dense")),
    node("set", "StatefulPartitionedCall", "new_bias", "bias", f=func("store")),
    node("restore", "StatefulPartitionedCall", "file", "bias", "kernel", f=func("restore")),
]
SERVING = {
    "serving_default": ({"x": "serve_x:0"}, {"output_10": "serve:0", "output_2": "serve:1"}),
    "__saved_model_init_op": ({}, {"init": "NoOp"}),
}
ONE, SET = {"one": ({"x": "one_x:0"}, {"y": "one:0"})}, {"set": ({"b": "new_bias"}, {"b": "set"})}
Y = np.maximum(X @ WEIGHTS + BIAS, 0)
BEST = np.argsort(-Y)[:, :2].astype(np.int32)


@pytest.fixture
def saved(tmp_path):
    return lambda signatures=SERVING, **more: write_saved_model(
        tmp_path / "model", NODES, FUNCTIONS, signatures, VARIABLES, **more
    )


@pytest.mark.parametrize("name", ["saved_model.pb", "saved_model.pbtxt"])
def test_variables_come_from_where_the_saver_restores_them(saved, name):
    folder = saved(name=name)
    for path in folder, folder / name:
        model = convert(path)
        assert [x["name"] for x in model.report["outputs"]] == ["output_2", "output_10"]
        assert_close(run(model, X), [BEST, Y])


def test_variables_without_a_saver_are_found_by_name(tmp_path):
    nodes = [placeholder("x", X.shape), node("w", "VariableV2"), node("y", "MatMul", "x", "w")]
    write_saved_model(tmp_path, nodes, [], {"default": ({"x": "x"}, {"y": "y"})}, {"w": WEIGHTS})
    assert_close(run(convert(tmp_path), X), [X @ WEIGHTS])


def test_signatures_share_their_weights(saved):
    model = convert(saved(ONE | SERVING), shape={"serving_default/x": X.shape})
    assert [s.key for s in read_model(model.to_bytes()).signatures] == ["serving_default", "one"]
    assert len(model.to_bytes()) < 1.5 * WEIGHTS.nbytes
    assert_close(run(model, X[:1], signature="one"), [Y[:1]])
    assert_close(run(model, X, signature="serving_default"), [BEST, Y])


def test_signature_that_repeats_another_is_converted_once(saved):
    twin = {"serve": ({"x": "serve_x"}, {"output_10": "again", "output_2": "again:1"})}
    swapped = {"swapped": ({"x": "serve_x"}, {"output_10": "again:1", "output_2": "again"})}
    model = convert(saved(SERVING | twin | swapped))
    assert len(read_model(model.to_bytes()).subgraphs) == 2
    assert_close(run(model, X, signature="serve"), [BEST, Y])
    assert_close(run(model, X, signature="swapped"), [Y, BEST])


def test_variable_that_another_signature_changes_is_refused(saved):
    folder = saved(ONE | SET)
    with pytest.raises(flatlite.Unsupported, match="(?s)AssignVariableOp 'put'.*--function"):
        convert(folder)
    assert_close(run(convert(folder, function="one"), X[:1]), [Y[:1]])


def test_cut_inside_a_function(saved):
    folder = saved()
    model = convert(folder, inputs=["layer/MatMul"], outputs=["layer/BiasAdd"])
    assert op_names(model) == ["ADD"]
    assert_close(run(model, Y), [Y + BIAS])
    with pytest.raises(flatlite.UsageError, match="did you mean 'layer/Relu'"):
        convert(folder, outputs=["layer/relu"])


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00001-of-00002"])
@pytest.mark.parametrize(
    "damage, message",
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated or damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
    ],
)
def test_damaged_checkpoint(saved, name, damage, message):
    folder = saved()
    damage(folder / "variables" / name)
    with pytest.raises(flatlite.InvalidModel, match=message):
        convert(folder)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index"])
def test_changed_bytes_give_a_model_or_an_error(saved, name):
    folder, generator, refused = saved(), np.random.default_rng(0), 0
    original = np.fromfile(folder / name, np.uint8)
    for _ in range(100):
        data = original.copy()
        data[generator.integers(len(data), size=2)] = generator.integers(256, size=2)
        data.tofile(folder / "changed")
        (folder / "changed").replace(folder / name)
        try:
            convert(folder)
        except flatlite.Error:
            refused += 1
    assert 0 < refused < 100
