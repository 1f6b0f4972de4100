"""Symbolic sizes give what Python's integers give, at every size."""

import itertools
import operator
import random

import pytest
from flatlite.schema import dims
from flatlite.schema.ops import resolve_slice

N, H = dims.symbol("n"), dims.symbol("h")
SIZES = list(itertools.product([0, 1, 2, 7, 30], [0, 1, 5, 16]))


def expression(rng, depth):
    """A symbolic size, and the same formula as a function of integers."""
    if not depth:
        number = rng.randint(-4, 9)
        return rng.choice([(N, lambda n, h: n), (H, lambda n, h: h), (number, lambda n, h: number)])
    a, f = expression(rng, depth - 1)
    b, g = expression(rng, rng.randrange(depth))
    ours, plain = rng.choice(
        [
            (op, op)
            for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
        ]
        + [(dims.minimum, min), (dims.maximum, max)]
    )
    if plain in (operator.floordiv, operator.mod):
        k = rng.choice([2, 3, 4, 6, -2])
        b, g = rng.choice([(k, lambda n, h: k)] * 3 + [(H + 1, lambda n, h: h + 1)])
    return ours(a, b), lambda n, h: plain(f(n, h), g(n, h))


@pytest.mark.parametrize("seed", range(10))
def test_random_expressions(seed):
    rng = random.Random(seed)
    for _ in range(30):
        (a, f), (b, g) = expression(rng, 3), expression(rng, 2)
        low, high = dims.bounds(a)
        proven, quotient = dims.at_least(a, b), dims.divide_exactly(a, b)
        for n, h in SIZES:
            assert low <= dims.substitute(a, {N: n, H: h}) == f(n, h) <= high
            assert not proven or f(n, h) >= g(n, h)
            assert quotient is None or dims.substitute(quotient, {N: n, H: h}) * g(n, h) == f(n, h)


def test_equal_formulas_are_equal():
    assert N * H * 384 // (12 * H) == 32 * N
    assert ((H + 1) // 2 + 1) // 2 == (H + 3) // 4
    assert dims.maximum(H, dims.minimum(H, 512)) == H
    assert (2 * H + 1) % 2 == 1


def test_undecidable_questions_say_how_to_pin():
    assert H + 1 > 0
    for question in (lambda: H > 3, lambda: int(H), lambda: range(H)):
        with pytest.raises(dims.DynamicSize, match="--dim"):
            question()


def test_slices_of_a_symbolic_length():
    ends = [None, 0, 2, -1, -3, 40, 2**63 - 1, -(2**63)]
    for part in itertools.starmap(slice, itertools.product(ends, ends, [1, 2, -1, -3])):
        start, count = resolve_slice(part, H)
        for h in (0, 1, 2, 5):
            picked = range(h)[part]
            assert dims.substitute(count, {H: h}) == len(picked)
            assert not picked or dims.substitute(start, {H: h}) == picked[0]
