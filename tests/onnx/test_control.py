"""Branches, loops, sequences and recurrent layers, against onnxruntime."""

import flatlite
import numpy as np
import pytest
from support import (
    assert_close,
    convert,
    matches_onnxruntime,
    onnx_model,
    op_names,
    random,
    run,
    runtime,
)

X = random(4, 3)
CONSTANTS = {"zero": 0, "one": 1, "three": 3, "many": 50, "yes": True, "w": random(3, 3) / 2}
STEP = "(int64 i, bool go, float[4,3] s) => (bool on, float[4,3] t, float[4,3] u)"
CASES = {  # the graph's body, and the control operators left
    "run_time_branch": (
        """t = ReduceSum<keepdims=0>(x)  l = Cast<to=1>(n)  c = Less(t, l)
        y = If(c) <then_branch = a () => (float[4,3] p) { p = MatMul(x, w) },
                   else_branch = b () => (float[8,3] q) { q = Concat<axis=0>(x, x) }>""",
        {"IF"},
    ),
    "constant_branch": (
        """y = If(yes) <then_branch = a () => (float[4,3] p) { p = Neg(x) },
                        else_branch = b () => (float[4,3] q) { q = Sin(x) }>""",
        set(),
    ),
    "short_loop": (
        f"""r, y = Loop(three, yes, x) <body = g {STEP}
            {{ on = Identity(go)  t = MatMul(s, w)  u = Add(t, x) }}>""",
        set(),
    ),
    "counted_at_run_time": (
        f"""y, r = Loop(n, "", x) <body = g {STEP}
            {{ on = Identity(go)  t = MatMul(s, w)  u = Neg(s) }}>""",
        {"WHILE"},
    ),
    "ended_by_the_body": (
        f"""r, y = Loop(many, yes, x) <body = g {STEP}
            {{ on = Less(i, n)  t = Add(s, x)  u = Neg(s) }}>""",
        {"WHILE"},
    ),
    "ended_by_the_body_alone": (
        f"""y, r = Loop(many, "", x) <body = g {STEP}
            {{ on = Less(i, n)  t = Add(s, x)  u = Neg(s) }}>""",
        {"WHILE"},
    ),
    "growing_state": (
        """y = Loop(n, yes, x) <body = g (int64 i, bool go, float[k,3] s) => (bool on, float[m,3] t)
            { on = Identity(go)  t = Concat<axis=0>(s, x) }>""",
        {"WHILE"},
    ),
    "branch_in_a_loop": (
        """y = Loop(n, yes, x) <body = g (int64 i, bool go, float[4,3] s) => (bool on, float[4,3] t)
            { on = Identity(go)  c = Less(i, one)
              t = If(c) <then_branch = a () => (float[4,3] p) { p = MatMul(s, w) },
                         else_branch = b () => (float[4,3] q) { q = Sub(x, s) }> }>""",
        {"WHILE"},
    ),
    "list_of_run_time_length": (
        """e = SequenceEmpty()  m = Add(n, one)
        s = Loop(m, yes, e) <body = g (int64 i, bool go, seq(float) a) => (bool on, seq(float) z)
            { on = Identity(go)  f = Cast<to=1>(i)  v = Mul(x, f)  z = SequenceInsert(a, v) }>
        y = ConcatFromSequence<axis=1>(s)""",
        {"WHILE"},
    ),
    "list_of_different_shapes": (
        """s = SplitToSequence(x, three)  t = SequenceInsert(s, w, zero)  u = SequenceErase(t, one)
        y = ConcatFromSequence<axis=0>(u)""",
        set(),
    ),
    "list_indexed_at_run_time": (
        "s = SplitToSequence<keepdims=0>(x)  k = Sub(one, n)  y = SequenceAt(s, k)",
        set(),
    ),
    "scan": (
        """r = ReduceMax<axes=[1], keepdims=0>(x)
        s, y = Scan(r, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[1], body = g (float[4] a, float[4] e) => (float[4] z, float[4] o)
            { z = Add(a, e)  o = Mul(z, r) }>""",
        set(),
    ),
}


@pytest.mark.parametrize("body, control", CASES.values(), ids=list(CASES))
def test_control_flow(body, control):
    model = onnx_model(f"(float[4,3] x, int64 n) => (y) {{ {body} }}", **CONSTANTS)
    for n in (-9 if "IF" in control else 0, 3):
        converted = matches_onnxruntime(model, X, np.array(n))
    assert {"IF", "WHILE"}.intersection(op_names(converted)) == control


def test_branches_of_different_rank_ask_for_a_pinned_size():
    text = """(float[n,3] x) => (y) { s = Shape(x)  k = Gather(s, zero)  c = Equal(k, one)
        y = If(c) <then_branch = a () => (float[3] p) { p = Squeeze(x, axes) },
                   else_branch = b () => (float[n,3] q) { q = Identity(x) }> }"""
    model = onnx_model(text, axes=[0], **CONSTANTS)
    with pytest.raises(flatlite.Error, match=r"(?s)differ in type or rank.*--dim"):
        convert(model)
    matches_onnxruntime(model, X[:1], dim={"n": 1})


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LAYERS = [
    ("RNN", ""),
    ("RNN", 'activations=["LeakyRelu"], activation_alpha=[0.3], direction="reverse"'),
    ("GRU", 'direction="bidirectional"'),
    ("GRU", "linear_before_reset=1, clip=0.8"),
    ("LSTM", 'direction="bidirectional"'),
    ("LSTM", 'direction="reverse", clip=0.8'),
    ("LSTM", "input_forget=1"),
    ("LSTM", 'activations=["HardSigmoid", "Softsign", "ScaledTanh"],'
             " activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.7]"),
]  # fmt: skip


def recurrent_weights(kind, directions=1):
    rows = GATES[kind] * 4
    shapes = {"w": (rows, 3), "r": (rows, 4), "b": (2 * rows,), "p": (12,)}
    return {name: random(directions, *shape) / 2 for name, shape in shapes.items()}


@pytest.mark.parametrize("sizes", ["5,2", "t,n"])
@pytest.mark.parametrize("kind, attributes", LAYERS)
def test_recurrent_layers_with_lengths_and_state(kind, attributes, sizes):
    directions = 1 + ("bidirectional" in attributes)
    more_in, more_out = (", h, p", ", c") if kind == "LSTM" else ("", "")
    settings = ", ".join(filter(None, ["hidden_size=4", attributes]))
    batch = sizes[-1]
    model = onnx_model(
        f"""(float[{sizes},3] x, int32[{batch}] lengths, float[{directions},{batch},4] h)
        => (y, last{more_out})
        {{ y, last{more_out} = {kind}<{settings}>(x, w, r, b, lengths, h{more_in}) }}""",
        **recurrent_weights(kind, directions),
    )
    lengths = np.int32([5, 3] if sizes == "5,2" else [0, 5, 2])
    inputs = random(5, len(lengths), 3), lengths, random(directions, len(lengths), 4)
    assert ("WHILE" in op_names(matches_onnxruntime(model, *inputs))) == (sizes == "t,n")


LSTM = onnx_model(
    "(float[5,2,3] x) => (y, h) { y, h, c = LSTM<hidden_size=4>(x, w, r, b) }",
    **recurrent_weights("LSTM"),
)


@pytest.mark.parametrize("rnn", [None, "loop", "unrolled"])
def test_no_state_leaks_between_calls(rnn):
    model = matches_onnxruntime(LSTM, rnn=rnn)
    first = run(model, random(5, 2, 3))
    assert_close(runtime().run([random(5, 2, 3)]), first, tolerance=0)
    assert ("WHILE" in op_names(model)) == (rnn == "loop")


def test_the_fused_lstm_is_written_on_request_with_a_note():
    model = convert(LSTM, rnn="fused")
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in op_names(model)
    assert "keeps its state" in model.report["notes"][0]
    assert_close(run(model, random(5, 2, 3)), run(convert(LSTM), random(5, 2, 3)))
