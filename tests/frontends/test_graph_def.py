"""GraphDefs, against NumPy."""

import flatlite
import numpy as np
import pytest
from flatlite.converter.frontends import composites, open_source
from flatlite.converter.frontends.tensorflow import limits
from flatlite.converter.options import Options
from flatlite.schema.reader import read_model
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_close, convert, op_names, operators, random, run
from tensorflow_files import Text, const, func, function, node, placeholder, write_graph

X, IMAGE, KERNEL = random(2, 3, 5), random(2, 9, 8, 4), random(3, 2, 4, 6)
PLANES, STATISTICS = IMAGE.transpose(0, 3, 1, 2), np.abs(random(4, 6)) + 0.1
INT32, FLOAT32 = np.dtype("int32"), np.dtype("float32")


@pytest.fixture
def converted(tmp_path):
    return lambda *nodes, functions=(), name="graph.pbtxt", **options: convert(
        write_graph(tmp_path / name, nodes, functions), **options
    )


def windows(x, size, stride=1, dilation=1, pads=((0, 0), (0, 0)), fill=0):
    """[batch, rows, columns, channels, *size]"""
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in size]
    return sliding_window_view(x, spans, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]


def convolved(x, kernel, **settings):
    return np.einsum("nhwcij,ijco->nhwo", windows(x, kernel.shape[:2], **settings), kernel)


SAME, STRIDED = {"stride": 2, "pads": [(1, 1), (0, 0)]}, {"strides": [1, 2, 2, 1]}
POOL = {"ksize": [1, 3, 2, 1], "padding": "SAME", **STRIDED}
OPERATORS = {  # operator, its input, constant inputs, attributes, result
    "conv": (
        "Conv2D",
        IMAGE,
        [KERNEL],
        {"padding": "SAME", **STRIDED},
        convolved(IMAGE, KERNEL, **SAME),
    ),
    "conv_explicit": (
        "Conv2D",
        IMAGE,
        [KERNEL],
        {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 1, 3, 0, 0], **STRIDED},
        convolved(IMAGE, KERNEL, stride=2, pads=[(2, 0), (1, 3)]),
    ),
    "depthwise": (
        "DepthwiseConv2dNative",
        IMAGE,
        [KERNEL],
        {"padding": "SAME", **STRIDED},
        np.einsum("nhwcij,ijcm->nhwcm", windows(IMAGE, (3, 2), **SAME), KERNEL).reshape(
            2, 5, 4, 24
        ),
    ),
    "max_pool": ("MaxPool", IMAGE, [], POOL, windows(IMAGE, (3, 2), fill=-9, **SAME).max((4, 5))),
    "max_pool_integers": (
        "MaxPool",
        np.int32(IMAGE * 2**28),
        [],
        POOL,
        windows(np.int32(IMAGE * 2**28), (3, 2), fill=-(2**31), **SAME).max((4, 5)),
    ),
    "average_pool_planes": (
        "AvgPool",
        PLANES,
        [],
        {"ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"},
        np.nanmean(windows(IMAGE, (3, 2), fill=np.nan, **SAME), (4, 5)).transpose(0, 3, 1, 2),
    ),
    "matmul": ("MatMul", X[0], [X[1]], {"transpose_b": True}, X[0] @ X[1].T),
    "einsum": ("Einsum", X, [X[0]], {"equation": "abc,dc->dab"}, np.einsum("abc,dc->dab", X, X[0])),
    "every_mask": (
        "StridedSlice",
        IMAGE,
        [[-1, 0, 0, 9, 1], [0, 0, 0, 1, 9], [1, 1, 1, -2, 2]],
        {
            "shrink_axis_mask": 1,
            "new_axis_mask": 2,
            "ellipsis_mask": 4,
            "begin_mask": 8,
            "end_mask": 16,
        },
        IMAGE[-1, None, ..., :1:-2, 1::2],
    ),
    "mean_does_not_overflow": ("Mean", np.int32([2**30] * 3), [0], {}, np.int32(2**30)),
    "floored_quotient": ("FloorDiv", np.float32([1, 6]), [[0.1, 0.2]], {}, np.float32([10, 30])),
    "select_rows": ("Select", np.array([True, False]), [X, -X], {}, np.stack([X[0], -X[1]])),
    "bias_gradient": ("BiasAddGrad", PLANES, [], {"data_format": "NCHW"}, IMAGE.sum((0, 1, 2))),
    "relu_gradient": ("ReluGrad", X, [X[::-1]], {}, X * (X[::-1] > 0)),
    "pool_gradient_goes_to_the_first_maximum": (
        "MaxPoolGrad",
        np.float32([1, 3, 3, 2]).reshape(1, 1, 4, 1),
        [np.full((1, 1, 3, 1), 3.0), np.float32([1, 10, 100]).reshape(1, 1, 3, 1)],
        {"ksize": [1, 1, 2, 1], "strides": [1, 1, 1, 1], "padding": "VALID"},
        np.float32([0, 11, 100, 0]).reshape(1, 1, 4, 1),
    ),
    "fake_quant": (
        "FakeQuantWithMinMaxArgs",
        X,
        [],
        {"min": -1.1, "max": 0.4, "num_bits": 4},
        np.float32(np.clip(np.round(X * 10), -11, 4) / 10),
    ),
    "old_batch_norm": (
        "BatchNormWithGlobalNormalization",
        IMAGE,
        STATISTICS[:, :4],
        {"variance_epsilon": 0.5, "scale_after_normalization": False},
        (IMAGE - STATISTICS[0, :4]) / np.sqrt(STATISTICS[1, :4] + 0.5) + STATISTICS[2, :4],
    ),
}


@pytest.mark.parametrize("op, x, constants, attributes, y", OPERATORS.values(), ids=list(OPERATORS))
def test_operator(converted, op, x, constants, attributes, y):
    names = [f"k{i}" for i in range(len(constants))]
    nodes = [placeholder("x", x.shape, x.dtype), *map(const, names, constants)]
    model = converted(*nodes, node("y", op, "x", *names, T=x.dtype, **attributes))
    assert_close(run(model, x), [y])


@pytest.mark.parametrize("name", ["graph.pbtxt", "graph.pb"])
def test_channels_first_network_is_one_convolution(converted, name):
    kernel, planes = random(3, 2, 4, 200), {"data_format": "NCHW"}  # large enough to stay mapped
    bias, scale, offset, mean, variance = vectors = np.abs(random(5, 200))
    model = converted(
        placeholder("x", (None, 4, 9, 8)),
        const("w", kernel),
        *map(const, "bsomv", vectors),
        node("conv", "Conv2D", "x", "w", strides=[1, 1, 2, 2], padding="SAME", **planes),
        node("biased", "BiasAdd", "conv:0", "b", **planes),
        node(
            "norm", "FusedBatchNormV3", "biased", *"somv", is_training=False, epsilon=0.1, **planes
        ),
        node("y", "Relu6", "norm"),
        name=name,
        channels_last=["x", "y"],
    )
    y = (convolved(IMAGE, kernel, **SAME) + bias - mean) / np.sqrt(variance + 0.1) * scale + offset
    assert op_names(model) == ["CONV_2D"]
    assert_close(run(model, IMAGE), [y.clip(0, 6)])


def test_dilated_convolution_is_one_operator(converted):
    model = converted(
        placeholder("x", IMAGE.shape),
        *map(
            const,
            ["w", "block", "pads", "crops"],
            [KERNEL, [2, 2], [[2, 3], [1, 1]], [[0, 1], [0, 0]]],
        ),
        node("batched", "SpaceToBatchND", "x", "block", "pads"),
        node("conv", "Conv2D", "batched", "w", strides=[1, 1, 1, 1], padding="VALID"),
        node("y", "BatchToSpaceND", "conv", "block", "crops"),
    )
    assert op_names(model) == ["CONV_2D"]
    assert_close(run(model, IMAGE), [convolved(IMAGE, KERNEL, dilation=2, pads=[(2, 2), (1, 1)])])


def test_fake_quant_ranges_become_int8_scales(converted):
    weights = np.round(KERNEL * 30).clip(-127, 127) / 100
    model = converted(
        placeholder("x", IMAGE.shape),
        const("w", weights),
        node("qx", "FakeQuantWithMinMaxArgs", "x", min=-12.8, max=12.7),
        node("qw", "FakeQuantWithMinMaxArgs", "w", min=-1.27, max=1.27, narrow_range=True),
        node("conv", "Conv2D", "qx", "qw", padding="SAME", **STRIDED),
        node("y", "FakeQuantWithMinMaxArgs", "conv", min=-31.25, max=32.5),
    )
    assert op_names(model) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    tensors = read_model(model.to_bytes()).subgraphs[0].tensors
    result = tensors[operators(model)[1].outputs[0]].type
    assert str(result) == "int8[2,5,4,6] (scale 0.25, zero point -3)"
    y = convolved(np.round(IMAGE * 10) / 10, weights, **SAME)
    np.testing.assert_allclose(run(model, IMAGE)[0], y, atol=0.13)


def test_listed_values_repeat_the_last(converted):
    shape = "tensor_shape { dim { size: 5 } }"
    listed = Text(f"tensor {{ dtype: DT_FLOAT {shape} float_val: [1, 2] }}")
    model = converted(
        placeholder("x", X.shape), node("k", "Const", value=listed), node("y", "Mul", "x", "k")
    )
    assert_close(run(model, X), [X * np.float32([1, 2, 2, 2, 2])])


@pytest.mark.parametrize(
    "type_, values, dtype",
    [
        ("HALF", "half_val: 49408", np.float16),
        ("BFLOAT16", "half_val: 49184", np.float32),
        ("BFLOAT16", r'tensor_content: "\040\300"', np.float32),
        ("DOUBLE", "double_val: -2.5", np.float64),
    ],
)
def test_other_floats_are_computed_in_float32(converted, type_, values, dtype):
    declared, x = Text(f"type: DT_{type_}"), X.astype(dtype)
    model = converted(
        node("x", "Placeholder", dtype=declared),
        node("k", "Const", value=Text(f"tensor {{ dtype: DT_{type_} {values} }}")),
        node("y", "Mul", "x", "k", T=declared),
        shape={"x": X.shape},
    )
    assert "computed in float32" in model.report["notes"][0]
    assert_close(run(model, x), [x * dtype(-2.5)])


def test_padding_to_a_fixed_length_gives_a_fixed_shape(converted):
    model = converted(
        placeholder("x", [None]),
        *map(const, ["zero", "length", "pairs"], [[0], [7], [1, 2]]),
        node("count", "Shape", "x"),
        node("missing", "Sub", "length", "count"),
        node("both", "Pack", "zero", "missing"),
        node("pads", "Reshape", "both", "pairs"),
        node("y", "Pad", "x", "pads"),
    )
    assert model.report["outputs"][0]["shape"] == [7]
    assert_close(run(model, X[0, 0]), [np.pad(X[0, 0], (0, 2))])


def test_long_chain_in_reverse_order(converted):
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(3000)]
    model = converted(
        node("y", "Neg", "n3000"), *chain[::-1], placeholder("n0", X.shape), name="g.pb"
    )
    assert_close(run(model, X), [-X])


# Control flow

CONDITION = [
    node("switch", "Switch", "x", "flag"),
    node("then", "Exp", "switch:1"),
    node("pivot", "Identity", "switch"),
    node("ones", "Const", "^pivot", value=np.ones_like(X)),
    node("y", "Merge", "ones", "then"),
]


def test_switch_and_merge(converted):
    model = converted(placeholder("x", X.shape), placeholder("flag", (), "bool"), *CONDITION)
    assert_close(run(model, X, np.array(True)), [np.exp(X)])
    assert_close(run(model, X, np.array(False)), [np.ones_like(X)])


def test_default_value_decides_a_branch_unless_it_is_made_an_input(converted):
    flag = const("default", True), node("flag", "PlaceholderWithDefault", "default")
    model = converted(placeholder("x", X.shape), *flag, *CONDITION)
    assert op_names(model) == ["EXP"]
    assert "'flag' keeps its default" in model.report["notes"][0]
    model = converted(placeholder("x", X.shape), *flag, *CONDITION, inputs=["x", "flag"])
    assert_close(run(model, X, np.array(False)), [np.ones_like(X)])


def test_loop_of_frames(converted):
    def variable(name, start, update):
        return [
            node(f"{name}/enter", "Enter", start, frame_name="loop"),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
            node(name, "Switch", f"{name}/merge", "go"),
            node(f"{name}/next", "NextIteration", update),
            node(f"{name}/exit", "Exit", name),
        ]

    model = converted(
        placeholder("x", X.shape),
        placeholder("count", (), "int32"),
        *map(const, ["zero", "one"], [0, 1]),
        *variable("i", "zero", "more"),
        *variable("v", "x", "sine"),
        node("limit", "Enter", "count", frame_name="loop", is_constant=True),
        node("less", "Less", "i/merge", "limit"),
        node("go", "LoopCond", "less"),
        node("more", "AddV2", "i:1", "one"),
        node("sine", "Sin", "v:1"),
        node("y", "Identity", "v/exit"),
    )
    assert_close(run(model, X, np.int32(2)), [np.sin(np.sin(X))])
    assert_close(run(model, X, np.int32(0)), [X])


@pytest.mark.parametrize("steps, rnn, loops", [(4, None, 0), (4, "loop", 1), (None, None, 1)])
def test_recurrence_over_lists(converted, steps, rnn, loops):
    x, weights, state = random(4, 2, 3), random(3, 3), ["i", "h", "outputs", "rows", "w", "n"]
    step = [
        *map(const, ["one", "any"], [1, -1]),
        node("row", "TensorListGetItem", "rows", "i", "any:output:0"),
        node("mixed", "MatMul", "h", "w"),
        node("sum", "AddV2", "mixed:product:0", "row:item:0"),
        node("new", "Tanh", "sum:z:0"),
        node("set", "TensorListSetItem", "outputs", "i", "new:y:0"),
        node("next", "AddV2", "i", "one:output:0"),
    ]
    model = converted(
        placeholder("x", (steps, 2, 3)),
        *map(const, ["zero", "any", "start", "w"], [0, -1, np.zeros((2, 3)), weights]),
        node("shape", "ShapeN", "x"),
        node("sizes", "Unpack", "shape", num=3),
        node("rows", "TensorListFromTensor", "x", "any"),
        node("outputs", "TensorListReserve", "any", "sizes", element_dtype=FLOAT32),
        node(
            "loop",
            "While",
            "zero",
            "start",
            "outputs",
            "rows",
            "w",
            "sizes",
            cond=func("go"),
            body=func("step"),
        ),
        node("y", "TensorListStack", "loop:2", "any"),
        functions=[
            function("go", state, [node("less", "Less", "i", "n")], ["less:z:0"]),
            function(
                "step", state, step, ["next:z:0", "new:y:0", "set:output_handle:0", *state[3:]]
            ),
        ],
        rnn=rnn,
    )
    rows = [np.zeros((2, 3), np.float32)]
    for row in x:
        rows.append(np.tanh(rows[-1] @ weights + row))
    assert op_names(model).count("WHILE") == loops
    assert_close(run(model, x), [np.stack(rows[1:])])


def test_unused_result_of_a_branch_may_be_unsupported(converted):
    def branch(op):
        return function(
            op.lower(), ["x"], [node("y", op, "x"), node("z", "Qr", "x")], ["y:y:0", "z:q:0"]
        )

    nodes = [placeholder("x", X.shape), placeholder("flag", (), "int32")]
    nodes.append(node("y", "If", "flag", "x", then_branch=func("sin"), else_branch=func("cos")))
    model = converted(*nodes, functions=map(branch, ["Sin", "Cos"]))
    assert_close(run(model, X, np.int32(0)) + run(model, X, np.int32(5)), [np.cos(X), np.sin(X)])
    with pytest.raises(flatlite.Unsupported, match="no Qr operator"):
        converted(*nodes, functions=map(branch, ["Sin", "Cos"]), outputs=["y:1"])


# Cutting and refusing

TRAINING = [
    node("queue", "OneShotIterator"),
    node("batch", "IteratorGetNext", "queue", output_types=[FLOAT32, INT32]),
    const("w", X[0]),
    node("logits", "MatMul", "batch", "w"),
    node("loss", "SparseSoftmaxCrossEntropyWithLogits", "logits", "batch:1"),
    node("slope", "TanhGrad", "logits", "loss:1"),
    node("train", "ApplyGradientDescent", "w", "slope"),
]


def test_training_graph_is_cut(converted):
    cut = {"inputs": ["batch"], "shape": {"batch": (4, 3)}}
    assert_close(
        run(converted(*TRAINING, **cut, outputs=["logits:0"]), random(4, 3)), [random(4, 3) @ X[0]]
    )
    with pytest.raises(flatlite.Unsupported) as refusal:
        converted(*TRAINING, **cut)
    for text in "TanhGrad 'slope'", "ApplyGradientDescent 'train'", "'loss'", "--outputs logits":
        assert text in str(refusal.value)


def test_inner_tensor_as_input_has_its_inferred_type(converted):
    nodes = (
        placeholder("x", X.shape),
        node("mask", "Cast", "x", DstT=INT32),
        node("y", "Neg", "mask"),
    )
    assert_close(run(converted(*nodes, inputs=["mask"]), np.int32(X)), [-np.int32(X)])


def test_registered_operator(converted, monkeypatch):
    monkeypatch.setattr(composites, "_REGISTERED", {})
    flatlite.register_op("Scale", lambda b, x, *, by: x * by)
    model = converted(placeholder("x", X.shape), node("y", "Scale", "x", by=2.5, T=FLOAT32))
    assert_close(run(model, X), [X * 2.5])


def test_description(tmp_path):
    nodes = [placeholder("x", (None, 3)), node("y", "Qr", "x"), const("unused", 1)]
    found = open_source(write_graph(tmp_path / "g.pb", nodes), Options()).describe()
    assert (found.inputs, list(found.outputs)) == ({"x": "float32[?,3]"}, ["y"])
    assert (found.operators, found.unsupported) == ({"Placeholder": 1, "Qr": 1}, ["Qr"])


def calls(name, *callees):
    nodes = [
        node(f"c{i}", "PartitionedCall", f"c{i - 1}:output:0" if i else "x", f=func(callee))
        for i, callee in enumerate(callees)
    ]
    return function(name, ["x"], nodes, [f"c{len(nodes) - 1}:output:0" if nodes else "x"])


def stored(fields):
    return [node("k", "Const", value=Text(f"tensor {{ {fields} }}")), node("y", "Add", "x", "k")]


CALL, HUGE = [node("y", "PartitionedCall", "x", f=func("f0"))], "dim { size: 2000000000 }"
REFUSED = {  # nodes after the input x, functions, message
    "attribute": ([node("y", "Relu", "x", slope=0.5)], [], "attribute 'slope'"),
    "python": ([node("y", "EagerPyFunc", "x", token="pyfunc_0")], [], "Python code"),
    "complex": (
        [node("z", "Complex", "x", "x"), node("y", "Tanh", "z")],
        [],
        "for complex numbers",
    ),
    "random": ([node("y", "RandomUniform", "x")], [], "random numbers"),
    "variable": ([node("v", "VariableV2"), node("y", "Add", "x", "v")], [], "freeze the graph"),
    "rank": ([node("z", "Placeholder"), node("y", "Add", "x", "z")], [], "--shape z="),
    "string": (stored("dtype: DT_STRING"), [], "string tensors"),
    "short": (stored('dtype: DT_FLOAT tensor_content: "abc"'), [], "holds 3 bytes"),
    "huge": (stored(f"dtype: DT_FLOAT tensor_shape {{ {HUGE} {HUGE} }}"), [], "past the limits"),
    "dangling": ([node("y", "Add", "x", "z")], [], "'z' is used, but no node makes it"),
    "cycle": (
        [node("a", "Add", "x", "b"), node("b", "Neg", "a"), node("y", "Neg", "b")],
        [],
        "own result",
    ),
    "twice": ([node("x", "Neg", "x")], [], "two nodes"),
    "merge": ([node("a", "Neg", "x"), node("y", "Merge", "x", "a")], [], "does not end a branch"),
    "absent": (CALL, [], "does not hold it"),
    "recursion": (CALL, [calls("f0", "f0")], "nest more than"),
    "doubling": (
        CALL,
        [calls(f"f{i}", *[f"f{i + 1}"] * 2 * (i < 28)) for i in range(29)],
        "more than \\d+ nodes",
    ),
}


@pytest.mark.parametrize("nodes, functions, message", REFUSED.values(), ids=list(REFUSED))
def test_refused(converted, monkeypatch, nodes, functions, message):
    monkeypatch.setattr(limits, "MAX_EXTRA_NODES", 0)
    with pytest.raises(flatlite.Error, match=message):
        converted(placeholder("x", X.shape), *nodes, functions=functions)


@pytest.mark.parametrize(
    "name, data, message",
    [
        ("labels.pbtxt", b"item { id: 1 name: 'cat' }", "holds no TensorFlow graph"),
        ("broken.pbtxt", b"node {\n name: }", "2:8"),
        ("deep.pbtxt", b"a { " * 5000, "nests too deeply"),
        ("binary.pbtxt", b"\n\x83\xff", "must be named .pb"),
        ("cut.pb", b"\n\x20\n\x01x", "truncated or damaged"),
    ],
    ids=lambda value: value if str(value).endswith(("pb", "txt")) else "",
)
def test_file_that_is_no_graph(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(flatlite.InvalidModel, match=message):
        convert(tmp_path / name)


def test_text_in_a_file_named_pb(tmp_path):
    (tmp_path / "graph.pb").write_text(placeholder("x", X.shape) + node("y", "Neg", "x"))
    assert_close(run(convert(tmp_path / "graph.pb"), X), [-X])
