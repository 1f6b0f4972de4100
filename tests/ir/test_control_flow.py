"""Branches, loops and scans on the real runtimes, against plain Python."""

import numpy as np
import pytest
from flatlite import Builder, Error
from flatlite.converter.ir import builder
from flatlite.converter.ir.composites import recurrent
from support import assert_close, convert, op_names, random, run


def test_branches_use_outer_values_and_may_differ_in_size():
    b = Builder()
    x = b.input("x", ("n", 3))
    doubled = x * 2
    (y,) = b.cond(b.sum(x) > 0, lambda: [doubled + 1], lambda: [b.concatenate([x, doubled])])
    model = convert(b.build({"y": y, "rows": b.shape(y)[0]}))
    for x in (abs(random(2, 3)), -abs(random(5, 3))):
        expected = x * 2 + 1 if x.sum() > 0 else np.concatenate([x, x * 2])
        assert_close(run(model, x), [expected, np.int32(len(expected))])


def test_a_branch_may_give_constants_sizes_and_outer_values():
    b = Builder()
    x, flag = b.input("x", ("n",)), b.input("flag", (), bool)
    results = b.cond(
        flag, lambda: [x, x[:2], [7]], lambda: [-x, [1.0, 2.0], b.sizes([x.shape[0] + 1])]
    )
    model = convert(b.build(results))
    for x in (random(2), random(4)):
        assert_close(run(model, x, True), [x, x[:2], np.int32([7])])
        assert_close(run(model, x, False), [-x, np.float32([1, 2]), np.int32([len(x) + 1])])


@pytest.mark.parametrize("start", [0, 2])
def test_state_may_grow_and_swap(start):
    b = Builder()
    x, count = b.input("x", (1, 3)), b.input("count", (), np.int32)

    def body(i, rows, p, q):
        return [i + 1, b.concatenate([rows, p]), q, p]

    rows = np.zeros((start, 3), np.float32)
    model = convert(b.build(b.while_loop(lambda i, *_: i < count, body, [0, rows, x, -x])[1:3]))
    x = random(1, 3)
    for count in (3, 0, 4):
        expected = np.concatenate([rows, *(x * (-1) ** i for i in range(count))])
        assert_close(run(model, x, np.int32(count)), [expected, x * (-1) ** count])


def test_nested_bodies_find_outer_values_and_sizes():
    b = Builder()
    x, other = b.input("x", (3,)), b.input("other", ("n",))

    def body(i, total):
        by_size = b.value(other.shape[0], x.dtype)
        return [
            i + 1,
            *b.cond(i > 0, lambda: [total + x * other.shape[0]], lambda: [total - by_size]),
        ]

    model = convert(b.build(b.while_loop(lambda i, _: i < 3, body, [0, x])[1]))
    x = random(3)
    for n in (2, 5):
        assert_close(run(model, x, random(n)), [x - n + 2 * n * x])


def test_state_that_changes_type_is_refused():
    b = Builder()
    with pytest.raises(Error, match="differ in type or rank"):
        b.while_loop(lambda x: x < 1, lambda x: [b.cast(x, np.int32)], [b.input("x", ())])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape, unroll", [((4, 3), 4), ((4, 3), 0), (("t", "n"), 4)])
def test_scan(shape, unroll, reverse):
    b = Builder()
    x = b.input("x", shape)

    def step(state, elements):
        total = state[0] + elements[0]
        return [total], [total, b.sum(total) > 0]

    zeros = b.broadcast_to(0.0, x.shape[1:])
    state, outputs = recurrent.scan(b, step, [zeros], [x], reverse=reverse, unroll=unroll)
    model = convert(b.build([*state, *outputs]))
    assert ("WHILE" in op_names(model)) == (shape != (4, 3) or not unroll)
    for sizes in [(4, 3)] if shape == (4, 3) else [(4, 3), (1, 2), (7, 5)]:
        x = random(*sizes)
        sums = np.cumsum(x[::-1], 0)[::-1] if reverse else np.cumsum(x, 0)
        assert_close(run(model, x), [x.sum(0), sums, sums.sum(1) > 0])


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("unroll", [0, 8])
def test_masked_steps_keep_the_state(hold, unroll):
    weights, matrix, start = random(4, 3), random(4, 4), random(1, 4)
    b = builder.Builder()  # composites are written for the frontends' builder
    x, mask = b.input("x", ("n", 5, 3)), b.input("mask", ("n", 5), bool)
    cell = recurrent.rnn_cell(b, b.constant(weights), b.constant(matrix))
    y, state = recurrent.run_cell(
        b, cell, x, [b.constant(start)], time_axis=1, mask=mask, hold_output=hold, unroll=unroll
    )
    x, mask = random(2, 5, 3), np.array([[0, 1, 0, 1, 1], [1, 1, 1, 0, 0]], bool)
    h, rows = start, [np.zeros((2, 4), np.float32)]
    for t in range(5):
        h = np.where(mask[:, t, None], np.tanh(x[:, t] @ weights.T + h @ matrix.T), h)
        rows.append(np.where(mask[:, t, None], h, rows[-1] * hold))
    assert_close(run(convert(b.build([y, *state])), x, mask), [np.stack(rows[1:], 1), h])


def test_fused_lstm_equals_the_cell_on_its_first_call():
    b = Builder()
    x = b.input("x", (2, 5, 3))
    weights = [b.constant(random(*shape)) for shape in [(16, 3), (16, 4), (16,)]]
    zeros = [b.constant(np.zeros(4))] * 2
    stepped, _ = recurrent.run_cell(b, recurrent.lstm_cell(b, *weights), x, zeros, time_axis=1)
    model = convert(b.build([recurrent.fused_lstm(b, x, *weights, time_axis=1), stepped]))
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in op_names(model)
    fused, stepped = run(model, random(2, 5, 3))
    assert_close([fused], [stepped])
