"""One row per JAX function, compared with JAX: as a live function, and as the text it lowers to."""

import numpy as np
import pytest
from support import assert_close, convert, op_names, random, run

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

X = random(2, 7, 6, 3)
M = random(5, 4)
INTS = np.array([[7, -7, 3, 0], [-2147483648, 9, -1, 2147483647]], np.int32)
INDICES = np.array([3, -1, 0, 9, 3], np.int32)


def conv(kernel, strides=(1, 1), padding="SAME", layout=("NHWC", "HWIO", "NHWC"), **more):
    return lambda x: lax.conv_general_dilated(
        x, random(*kernel), strides, padding, dimension_numbers=layout, **more
    )


def window(init, combine, size, *more):
    return lambda x: lax.reduce_window(x, init, combine, size, *more)


def larger_with_payload(a, b):
    return jnp.where(a[0] >= b[0], a[0], b[0]), jnp.where(a[0] >= b[0], a[1], b[1])


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def scan(x, **settings):
    def step(h, row):
        h = jnp.tanh(h @ random(4, 4) + row)
        return h, h * 2

    return lax.scan(step, jnp.zeros(4), x, **settings)


CASES = {
    "unary": (each(jnp.abs, jnp.ceil, jnp.cos, jnp.exp, jnp.expm1, jnp.sign, jnp.cbrt), M),
    "rounding": (each(jnp.round, lax.round, jnp.trunc), np.arange(-3, 3, 0.25, dtype="f")),
    "chlo": (each(jnp.arctan, jnp.arcsinh, jnp.cosh, jnp.sinh, lax.erf, lax.erfc, jnp.square), M),
    "chlo_bounded": (each(jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.tan, jnp.log1p), np.tanh(M) / 2),
    "activations": (
        each(jax.nn.softplus, jax.nn.silu, jax.nn.elu, jax.nn.selu, jax.nn.mish, jax.nn.relu6),
        X,
    ),
    "not_finite": (each(jnp.isnan, jnp.isinf, jnp.isfinite), np.array([1, np.inf, np.nan], "f")),
    "binary": (each(jnp.arctan2, jnp.fmod, jnp.mod, jnp.logaddexp, jnp.floor_divide), M, M[0] * 3),
    "integer_division": (each(lax.div, lax.rem, jnp.floor_divide, jnp.mod), INTS, INTS * 0 - 4),
    "division_by_zero": (each(lax.div, lax.rem), INTS, np.int32([[0, 0, -1, 0], [-1, 2, 0, -1]])),
    "unsigned_division": (each(lax.div, lax.rem), np.uint8([7, 200, 0]), np.uint8([0, 255, 0])),
    "bits": (each(jnp.bitwise_and, jnp.bitwise_or, jnp.bitwise_xor), INTS, INTS[::-1].copy()),
    "shifts": (
        each(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
        INTS,
        np.int32([[0, 1, 5, 31], [31, 32, 3, 40]]),
    ),
    "population": (lax.population_count, INTS),
    "casts": (lambda x: (x.astype(int), x.astype(bool), (x > 0).astype(float)), M * 3),
    "cast_of_nan": (lambda x: x.astype(int), np.float32([np.nan, 2.5, -1.5])),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, jnp.int32), M),
    "reduce_precision": (lambda x: lax.reduce_precision(x * 3e4, 5, 10), M),
    "bools": (lambda x: ((x > 0).any(0), (x > -1).all(1), (x > 0) ^ (x < 1), (x > 0).sum()), M),
    "moves": (lambda x: (x[:, 1:6:2, ::-1], x.T, jnp.tile(x, (1, 2, 1, 2)), jnp.roll(x, 2, 1)), X),
    "broadcast_permuted": (lambda x: lax.broadcast_in_dim(x, (5, 2, 4), (0, 2)) + 1, M),
    "pad": (lambda x: lax.pad(x, 1.5, [(1, -2, 2), (-1, 3, 0)]), M),
    "pad_modes": (lambda x: [jnp.pad(x, 2, mode) for mode in ("reflect", "edge", "wrap")], M),
    "iota_mask": (lambda x: jnp.tril(x) + jnp.eye(5, 4), M),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice(x, (i[0], i[3]), (3, 2)), M, INDICES),
    "dynamic_update": (lambda x, i: lax.dynamic_update_slice(x, -x[:2, :3], i[2:4]), M, INDICES),
    "static_update": (lambda x: lax.dynamic_update_slice(x, -x[:2, :3], (1, 1)), M),
    "take": (lambda x, i: (jnp.take(x, i, 1), jnp.take(x, i, 1, mode="clip"), x[:, i]), X, INDICES),
    "index_pairs": (lambda x, i: (x[:, i, :, i % 3], x[i[:, None] % 2, :, i]), X, INDICES),
    "take_along": (lambda x: jnp.take_along_axis(x, jnp.argsort(x, 1)[:, :3], 1), X),
    "sliced_windows": (
        lambda x, i: jax.vmap(lambda k: lax.dynamic_slice(x, (0, k, k, 1), (2, 3, 2, 2)))(i),
        X,
        INDICES,
    ),
    "batched_gather": (jax.vmap(lambda row, i: row[i]), M, INDICES),
    "scatter": (
        lambda x, i: [getattr(x.at[i], how)(-x) for how in ("add", "mul", "min", "max")],
        M,
        INDICES,
    ),
    "scatter_set": (lambda x, i: x.at[:, i[:4], 1:3].set(2.0), X, INDICES),
    "scatter_static": (lambda x: (x.at[1:4, ::2].set(0.5), x.at[2].add(1.0), x.at[:, 1].set(3)), M),
    "scatter_apply": (lambda x, i: x.at[i[:3]].apply(jnp.tanh, unique_indices=True), M, INDICES),
    "batched_scatter": (jax.vmap(lambda row, i: row.at[i].add(1.0)), M, INDICES),
    "segment_sum": (lambda x, i: jax.ops.segment_sum(x, i, 4), M, INDICES),
    "one_hot": (lambda i: jax.nn.one_hot(i, 4), INDICES),
    "reductions": (lambda x: (x.sum((0, 2)), x.prod(3), x.max(), x.min(1), x.var(2), x.mean()), X),
    "reduce_from_initial": (lambda x: (x.max(0, initial=0.7), lax.reduce(x, 2.0, lax.add, [1])), M),
    "reduce_any_function": (lambda x: lax.reduce(x, 0.0, jnp.hypot, (1, 2)), X),
    "reduce_two_inputs": (lambda x: lax.reduce((x, -x), (-9.0, 0.0), larger_with_payload, [1]), X),
    "arg_extrema": (lambda x: (x.argmax(1), x.argmin(2), x.argmax(), (x > 0).argmax(1)), X),
    "arg_ties": (lambda x: (x.argmax(1), x.argmin(1)), np.int32([[1, 3, 3, 1], [2, 2, 2, 2]])),
    "sort": (lambda x: (jnp.sort(x, 1), jnp.argsort(x, 2), jnp.argsort(x, descending=True)), X),
    "sort_two_keys": (lambda x: lax.sort((jnp.round(x), -x, x * 2), 1, num_keys=2), X),
    "top_k": (lambda x: lax.top_k(x, 2), X),
    "running": (
        lambda x: (x.cumsum(1), x.cumprod(3), lax.cummax(x, 2), lax.cumsum(x, 1, reverse=True)),
        X,
    ),
    "running_log_sum": (lambda x: lax.cumlogsumexp(x, 0), M),
    "window_minimum": (window(jnp.inf, lax.min, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"), X),
    "window_sum": (window(0.0, lax.add, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"), X),
    "window_on_all_axes": (window(-jnp.inf, lax.max, (2, 3, 2, 2), (1, 2, 1, 1), "SAME"), X),
    "window_on_a_matrix": (window(-jnp.inf, lax.max, (2, 3), (1, 2), [(1, 0), (2, 2)]), M),
    "window_dilated": (
        window(-jnp.inf, lax.max, (2, 3), (1, 2), [(1, 0), (2, 2)], (2, 1), (2, 2)),
        M,
    ),
    "window_of_integers": (window(0, lax.add, (2, 2), (1, 1), "SAME"), INTS // 8),
    "window_from_zero": (window(0.0, lax.max, (2, 2), (1, 1), "SAME"), M - 1),
    "window_two_inputs": (
        lambda x: lax.reduce_window(
            (x, -x), (-9.0, 0.0), larger_with_payload, (1, 2, 3, 1), (1, 2, 2, 1), "VALID"
        ),
        X,
    ),
    "conv": (conv((3, 2, 3, 4), (2, 1), [(2, 0), (-1, 3)], rhs_dilation=(1, 2)), X),
    "conv_layouts": (conv((4, 2, 3, 7), layout=("NCHW", "OWHI", "HCWN")), X),
    "conv_grouped": (conv((3, 3, 1, 6), feature_group_count=3), X),
    "conv_batch_groups": (conv((3, 3, 3, 4), batch_group_count=2), X),
    "conv_input_dilated": (conv((3, 2, 3, 4), (2, 3), [(1, 2), (0, 3)], lhs_dilation=(3, 2)), X),
    "conv_transposed": (lambda x: lax.conv_transpose(x, random(3, 4, 3, 5), (2, 2), "SAME"), X),
    "conv_1d": (lambda x: jnp.convolve(x[0], x[1, :3], "same"), M),
    "conv_3d": (conv((2, 3, 2, 1, 4), (1, 2, 1), layout=("NDHWC", "DHWIO", "NDHWC")), X[..., None]),
    "dot_general": (lambda x: lax.dot_general(x, -x, (((1, 3), (1, 3)), ((2,), (2,)))), X),
    "products": (lambda x: (x @ x[0], x.T @ x, jnp.outer(x[0], x[1]), x[0] @ x[1]), M),
    "integer_dot": (
        lambda x: jnp.dot(x, x.T, preferred_element_type=jnp.int32),
        np.int8([[100, -128, 7], [127, 3, -90]]),
    ),
    "resize": (lambda x: [jax.image.resize(x, (2, 9, 4, 3), m) for m in ("nearest", "cubic")], X),
    "cond": (lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), M),
    "switch": (
        lambda x, i: [lax.switch(k, [jnp.sin, jnp.cos, jnp.abs], x) for k in i[:3]],
        M,
        INDICES,
    ),
    "while": (lambda x: lax.while_loop(lambda y: jnp.abs(y).sum() < 99, lambda y: y * 1.5, x), M),
    "short_scan": (lambda x: scan(x, reverse=True), M),
    "long_scan": (scan, random(40, 4)),
    "nested_loops": (
        lambda x: lax.fori_loop(0, 50, lambda i, y: lax.fori_loop(0, i, lambda j, z: z + x, y), x),
        M,
    ),
    "fourier": (lambda x: (jnp.abs(jnp.fft.rfft(x)), jnp.fft.fft2(x).imag), M),
    "fourier_and_back": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x, axis=1) * 1j, 7, axis=1), X),
    "log_sum_exp": (lambda x: (jax.nn.logsumexp(x, 1), jax.nn.log_softmax(x, 2)), X),
    "attention": (lambda x: jax.nn.dot_product_attention(x, -x, x * x, is_causal=True), X),
    "unused_input": (lambda x, y: x + 1, M, X),
    "random_bits": (lambda x: x + jax.random.uniform(jax.random.key(3), x.shape), M),
}


@pytest.mark.parametrize("form", ["live", "text", "generic"])
@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_agrees_with_jax(case, form, tmp_path):
    function, *inputs = case
    compiled = jax.jit(function, keep_unused=True)
    if form == "live":
        model = convert(function, example_inputs=inputs)
    else:
        module = compiled.lower(*inputs).compiler_ir()
        path = tmp_path / "model.mlir"
        path.write_text(module.operation.get_asm(print_generic_op_form=form == "generic"))
        model = convert(path)
    assert_close(run(model, *inputs), jax.tree.leaves(compiled(*inputs)), 2e-5)


def drawn(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


@pytest.mark.parametrize("seed", range(40))
def test_random_convolution(seed):
    rng = np.random.default_rng(seed)
    spatial, (groups, multiple, inner) = 1 + seed % 3, drawn(rng, 1, 3, 3)
    orders = [tuple(rng.permutation(spatial + 2).tolist()) for _ in range(3)]
    x = random(2, groups * inner, *drawn(rng, 6, 9, spatial)).transpose(np.argsort(orders[0]))
    kernel = random(groups * multiple, inner, *drawn(rng, 1, 3, spatial))
    settings = {
        "window_strides": drawn(rng, 1, 3, spatial),
        "padding": [drawn(rng, -1 + (axis == 0), 3, 2) for axis in range(spatial)],
        "lhs_dilation": drawn(rng, 1, 1 + seed % 2 * 2, spatial),
        "rhs_dilation": drawn(rng, 1, 1 + seed // 2 % 2, spatial),
        "dimension_numbers": lax.ConvDimensionNumbers(*orders),
        "feature_group_count": groups,
    }

    def function(x):
        return lax.conv_general_dilated(x, kernel.transpose(np.argsort(orders[1])), **settings)

    assert_close(run(convert(function, example_inputs=x), x.copy()), [function(x)])


@pytest.mark.parametrize("seed", range(45))
def test_random_window(seed):
    rng = np.random.default_rng(seed)
    x = random(*drawn(rng, 4, 7, rng.integers(1, 5)))
    initial, combine = [(-jnp.inf, lax.max), (jnp.inf, lax.min), (0.0, lax.add)][seed % 3]
    active, most_gap = rng.random(x.ndim) < 0.6, 1 + (seed % 5 == 0)
    size, stride, *gaps = (
        np.where(active, drawn(rng, 1, most, x.ndim), 1).tolist()
        for most in (3, 3, most_gap, most_gap)
    )
    pads = [
        (0, 0) if not on else (int(rng.integers(-1, 3)), int(rng.integers(2, 4))) for on in active
    ]
    function = window(initial, combine, size, stride, pads, *gaps)
    assert_close(run(convert(function, example_inputs=x), x), [function(x)])


SYMBOLIC = {
    "reshape": lambda x: x.reshape(x.shape[0] * 2, -1).mean(0),
    "slices": lambda x: (x[1:], x[:, ::2], x[-1], x[: x.shape[0] // 2], x[::-1]),
    "pad_and_join": lambda x: jnp.concatenate([jnp.pad(x, [(1, x.shape[0]), (0, 0), (0, 0)]), x]),
    "iota": lambda x: x + jnp.arange(x.shape[1])[:, None] / x.shape[0],
    "search": lambda x: (x.argmax(1), jnp.argsort(x, 1), lax.top_k(x, 2), x.cumsum(1)),
    "gather": lambda x: jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    "conv": conv((3, 4, 5), (2,), layout=("NWC", "WIO", "NWC")),
    "pool": window(-jnp.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME"),
    "attention": lambda x: jax.nn.softmax(jnp.einsum("bqc,bkc->bqk", x, x)) @ x,
    "scan": lambda x: scan(x[0]),
}


@pytest.mark.parametrize("function", SYMBOLIC.values(), ids=list(SYMBOLIC))
def test_one_file_serves_every_size(function):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, time, 4"), np.float32)
    exported = jax.export.export(jax.jit(function))(spec)
    model = convert(exported)
    for x in (random(2, 5, 4), random(3, 8, 4)):
        assert_close(run(model, x), jax.tree.leaves(exported.call(x)))

    pinned = convert(exported, dim={"batch": 3, "time": 8})
    assert_close(run(pinned, x), jax.tree.leaves(exported.call(x)))
    assert "SHAPE" not in op_names(pinned)
