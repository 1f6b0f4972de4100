"""The operations of each dialect, against NumPy and the definitions in their specifications."""

import itertools
import re

import flatlite
import numpy as np
import pytest
from flatlite.schema.reader import read_model
from mlir_texts import dense, function, reducer, tensor, type_of, windows
from support import assert_close, convert, op_names, random, run

X, Y = random(3, 4), random(3, 4, seed=1)
IMAGE, KERNEL = random(2, 5, 6, 3), random(4, 2, 3, 3)
INTS, SIGNS = np.int32([7, -7, 1, -1, 0, 2]), np.int32([2, 2, -3, -3, 5, -1])
WITH_NAN = np.float32([1, 2, np.nan, 3])
CONVOLVED = np.einsum(
    "nhwck,okc->nhwo", windows(IMAGE, (1, 2, 3, 1), (1, 1, 2, 1)), KERNEL.reshape(4, 6, 3)
)


def converted(body, expected, *inputs, more=""):
    """In the body, X, Y and Z stand for the inputs' types, and R for the result's."""
    types = dict(zip("XYZ", map(type_of, inputs), strict=False), R=type_of(expected))
    text = function(list(types.values())[:-1], "R", body) + more
    model = convert(re.sub(r"\b[XYZR]\b", lambda name: types[name[0]], text))
    assert_close(run(model, *inputs), [expected])
    return model


SCALAR = "tensor<f32>"
CASES = {  # body, result, inputs
    "power_of_integers": (
        "%r = stablehlo.power %x, %y : R",
        np.int32([49, 49, 1, -1, 0, 0]),
        INTS,
        SIGNS,
    ),
    "truncating_division": (
        "%r = stablehlo.divide %x, %y : R",
        np.int32(INTS / SIGNS),
        INTS,
        SIGNS,
    ),
    "division_by_zero": (
        "%r = stablehlo.divide %x, %y : R",
        np.int32([-1, -(2**31), 3]),
        np.int32([7, -(2**31), 7]),
        np.int32([0, -1, 2]),
    ),
    "remainder": ("%r = mhlo.remainder %x, %y : R", np.fmod(INTS, SIGNS), INTS, SIGNS),
    "clamp": (
        f"%0 = stablehlo.constant dense<-0.5> : {SCALAR}\n"
        f"%r = stablehlo.clamp %0, %x, %y : ({SCALAR}, X, Y) -> R",
        np.minimum(X.clip(-0.5), Y),
        X,
        Y,
    ),
    "old_compare": (
        '%r = "mhlo.compare"(%x,'
        " %y) {comparison_direction = #mhlo<comparison_direction LE>} : (X, Y) -> R",
        X <= Y,
        X,
        Y,
    ),
    "chlo_broadcast": (
        "%r = chlo.broadcast_subtract %x, %y {broadcast_dimensions = array<i64: 0>} : (X, Y) -> R",
        X - Y[:, :1],
        X,
        Y[:, 0],
    ),
    "broadcast_permuted": (
        "%r = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (X) -> R",
        np.stack([X.T] * 2, 1),
        X,
    ),
    "slice": ("%r = stablehlo.slice %x [1:3, 0:4:3] : (X) -> R", X[1:3, ::3], X),
    "pad": (
        "%r = stablehlo.pad %x, %y, low = [1], high = [-2], interior = [1] : (X, Y) -> R",
        np.int32([9, 7, 9, -7, 9, 1, 9, -1, 9, 0]),
        INTS,
        np.array(9, np.int32),
    ),
    "dynamic_slice_clamps": (
        "%r = stablehlo.dynamic_slice %x, %y, %z, sizes = [2, 3] : (X, Y, Z) -> R",
        X[1:, :3],
        X,
        np.array(5),
        np.array(-2),
    ),
    "dynamic_update_clamps": (
        "%r = stablehlo.dynamic_update_slice %x, %y, %z : (X, Y, Z) -> R",
        np.int32([7, -7, 1, -1, 2, 2]),
        INTS,
        SIGNS[:2],
        np.array(5),
    ),
    "dot_general": (
        "%r = stablehlo.dot_general %x, %y, batching_dims = [1] x [1],"
        " contracting_dims = [0] x [0] : (X, Y) -> R",
        (X * Y).sum(0),
        X,
        Y,
    ),
    "convolution_in_any_order": (
        f"%w = stablehlo.constant {dense(KERNEL[:, ::-1].transpose(2, 3, 0, 1))}\n"
        "%r = stablehlo.convolution(%x, %w) dim_numbers = [f, 1, 0, b]x[1, i, o, 0]->[0, b, f, 1],"
        " window = {stride = [1, 2], reverse = [1, 0]} : (X, tensor<3x3x4x2xf32>) -> R",
        CONVOLVED.transpose(1, 0, 3, 2),
        IMAGE.T,
    ),
    "reduce": (
        f"%0 = stablehlo.constant dense<2.0> : {SCALAR}\n"
        f'%r = "stablehlo.reduce"(%x,'
        f" %0) {reducer('add')} {{dimensions = dense<1> : tensor<1xi64>}}"
        f" : (X, {SCALAR}) -> R",
        X.sum(1) + 2,
        X,
    ),
    "reduce_by_xor": (
        "%0 = stablehlo.constant dense<0> : R\n"
        "%r = stablehlo.reduce(%x init: %0) applies stablehlo.xor across dimensions = [0]"
        " : (X, R) -> R",
        np.bitwise_xor.reduce(SIGNS),
        SIGNS,
    ),
    "sort_is_stable": (
        """%r:2 = "stablehlo.sort"(%x, %y) ({
        ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
          %0 = stablehlo.compare LT, %d, %c : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %0 : tensor<i1>
        }) {dimension = 0 : i64, is_stable = true} : (X, Y) -> (X, Y)""",
        INTS[np.argsort(-SIGNS, kind="stable")],
        INTS,
        SIGNS,
    ),
    "top_k": (
        "%0, %r = chlo.top_k(%x, k = 2) : X -> (tensor<3x2xf32>, R)",
        np.int32(np.argsort(-X)[:, :2]),
        X,
    ),
    "case_out_of_range": (
        '%r = "stablehlo.case"(%z) ({stablehlo.return %x : X}, {stablehlo.return %x : X},'
        " {stablehlo.return %y : Y}) : (Z) -> R",
        Y,
        X,
        Y,
        np.array(-1, np.int32),
    ),
    "while": (
        """%r:2 = stablehlo.while(%a = %x, %b = %y) : X, Y cond {
          %0 = stablehlo.compare LT, %a, %b : (X, Y) -> tensor<i1>
          stablehlo.return %0 : tensor<i1>
        } do {
          %0 = stablehlo.add %a, %a : X
          stablehlo.return %0, %b : X, Y
        }""",
        np.float32(24),
        np.array(3, "f"),
        np.array(20, "f"),
    ),
    "arith_unsigned": (
        "%r = arith.cmpi ult, %x, %y : X",
        np.uint32(INTS) < np.uint32(SIGNS),
        INTS,
        SIGNS,
    ),
    "arith_unordered": (
        "%r = arith.cmpf uge, %x, %y : X",
        ~np.less(WITH_NAN, X[0] + 2),
        WITH_NAN,
        X[0] + 2,
    ),
    "arith_ceiling": ("%r = arith.ceildivsi %x, %y : R", -(-INTS // SIGNS), INTS, SIGNS),
    "arith_cast": (
        "%0 = arith.sitofp %x : X to R\n%r = arith.mulf %0, %0 : R",
        np.float32(INTS**2),
        INTS,
    ),
    "tf_types_imply_attributes": (
        '%0 = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>\n'
        '%1:2 = "tf.Split"(%0, %x) : (tensor<i32>, X) -> (tensor<3x2xf32>, tensor<3x2xf32>)\n'
        '%r = "tf.Cast"(%1#1) {Truncate = false} : (tensor<3x2xf32>) -> R',
        np.int32(X[:, 2:] * 9),
        X * 9,
    ),
    "tf_unused_results": (
        '%r:6 = "tf.FusedBatchNormV3"(%x, %y, %y, %y, %y) {epsilon = 0.5 : f32,'
        " is_training = false}"
        " : (X, Y, Y, Y, Y) -> (R, Y, Y, Y, Y, tensor<*xf32>)",
        (IMAGE - 2) / 2.5**0.5 * 2 + 2,
        IMAGE,
        np.full(3, 2, "f"),
    ),
    "tf_regions": (
        '%r = "tf.IfRegion"(%z) ({"tf.Yield"(%x) : (X) -> ()}, {"tf.Yield"(%y) : (Y) -> ()})'
        " {is_stateless = true} : (Z) -> R",
        Y,
        X,
        Y,
        np.array(False),
    ),
    "tfl_pretty": (
        '%r = tfl.sub %x, %y {fused_activation_function = "RELU_N1_TO_1"} : R',
        (X - Y).clip(-1, 1),
        X,
        Y,
    ),
    "tfl_pool": (
        '%r = "tfl.max_pool_2d"(%x) <{filter_height = 2 : i32, filter_width = 3 : i32,'
        ' padding = "VALID",'
        ' stride_h = 1 : i32, stride_w = 2 : i32, fused_activation_function = "RELU"}> : (X) -> R',
        windows(IMAGE, (1, 2, 3, 1), (1, 1, 2, 1)).max(-1).clip(0),
        IMAGE,
    ),
    "tfl_convolution_without_bias": (
        f'%w = "tfl.pseudo_const"() {{value = {dense(KERNEL)}}} : () -> {type_of(KERNEL)}\n'
        '%b = "tfl.no_value"() {value} : () -> none\n'
        '%r = "tfl.conv_2d"(%x, %w, %b) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32,'
        ' fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32,'
        " stride_w = 2 : i32}"
        f" : (X, {type_of(KERNEL)}, none) -> R",
        CONVOLVED,
        IMAGE,
    ),
    "tfl_parameters": (
        "%p = arith.constant dense<[[0, 1], [2, 0]]> : tensor<2x2xi32>\n"
        '%r = "tfl.mirror_pad"(%x, %p) {mode = #tfl<mirror_pad_attr SYMMETRIC>} : (X,'
        " tensor<2x2xi32>) -> R",
        np.pad(X, [(0, 1), (2, 0)], "symmetric"),
        X,
    ),
    "tfl_while": (
        """%r:2 = "tfl.while"(%x, %y) ({
        ^bb0(%a: X, %b: Y):
          %0 = tfl.less(%a, %b) : (X, Y) -> tensor<i1>
          "tfl.yield"(%0) : (tensor<i1>) -> ()
        }, {
        ^bb0(%a: X, %b: Y):
          %0 = tfl.mul %a, %a {fused_activation_function = "NONE"} : X
          "tfl.yield"(%0, %b) : (X, Y) -> ()
        }) {is_stateless = true} : (X, Y) -> (X, Y)""",
        np.float32(81),
        np.array(3, "f"),
        np.array(20, "f"),
    ),
    "tfl_result_type": (
        '%0 = arith.constant dense<-1> : tensor<i32>\n%r = "tfl.arg_max"(%x, %0) : (X,'
        " tensor<i32>) -> R",
        X.argmax(1),
        X,
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_operation(case):
    converted(*case)


@pytest.mark.parametrize(
    "call",
    [
        'stablehlo.composite "my.op" %x {decomposition = @inner, composite_attributes = {a = 1}}',
        '"tf.PartitionedCall"(%x) {config = "", executor_type = "", f = @inner}',
    ],
)
def test_referenced_function(call):
    converted(
        f"%r = {call} : (X) -> R", -X, X, more=function("X", "R", "%r = arith.negf %x : R", "inner")
    )


class Indexing:
    """Random dimension numbers of a gather or scatter, and the specification's index mapping."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.x = random(*rng.permutation([2, 3, 4, 5])[: rng.integers(1, 5)])
        axes = rng.permutation(self.x.ndim).tolist()
        self.paired = axes[: int(self.x.ndim > 1 and rng.random() < 0.4)]
        self.indexed = axes[len(self.paired) :][: rng.integers(1, 4)]
        self.sizes = [
            1 if a in self.paired else rng.choice([1, 2, n]) for a, n in enumerate(self.x.shape)
        ]
        self.collapsed = sorted(
            a for a in axes[len(self.paired) :] if self.sizes[a] == 1 and rng.random() < 0.7
        )
        self.batch = [*rng.integers(1, 4, rng.integers(3)), *(self.x.shape[a] for a in self.paired)]
        self.starts = rng.integers(-1, 5, (*self.batch, len(self.indexed)), np.int32)
        self.vector_axis = int(rng.integers(len(self.batch) + 1))
        self.indices = np.moveaxis(self.starts, -1, self.vector_axis)
        self.paired_indices = [len(self.batch) - (self.vector_axis == len(self.batch))] * len(
            self.paired
        )
        self.kept = [a for a in range(self.x.ndim) if a not in self.collapsed + self.paired]
        self.window_axes = sorted(
            rng.permutation(len(self.batch + self.kept))[: len(self.kept)].tolist()
        )

    def windows(self):
        """Each batch position with its start in the operand."""
        for position in itertools.product(*map(range, self.batch)):
            start = np.zeros(self.x.ndim, int)
            start[self.indexed], start[self.paired] = (
                self.starts[position],
                position[-1:] * len(self.paired),
            )
            yield position, start

    def box(self, start):
        return tuple(slice(at, at + size) for at, size in zip(start, self.sizes, strict=True))

    def arranged(self, cells):
        """[*batch, *sizes] as the result of the gather."""
        cells = cells.reshape((*self.batch, *(self.sizes[axis] for axis in self.kept)))
        return np.moveaxis(cells, range(len(self.batch), cells.ndim), self.window_axes)


@pytest.mark.parametrize("seed", range(30))
def test_gather(seed):
    g = Indexing(seed)
    cells = np.zeros((*g.batch, *g.sizes), "f")
    for position, start in g.windows():
        cells[position] = g.x[g.box(start.clip(0, np.subtract(g.x.shape, g.sizes)))]
    body = f"""%r = "stablehlo.gather"(%x, %y) {{dimension_numbers = #stablehlo.gather<
        offset_dims = {g.window_axes}, collapsed_slice_dims = {g.collapsed},
        operand_batching_dims = {g.paired}, start_indices_batching_dims = {g.paired_indices},
        start_index_map = {g.indexed}, index_vector_dim = {g.vector_axis}>,
        slice_sizes = array<i64: {", ".join(map(str, g.sizes))}>}} : (X, Y) -> R"""
    converted(body, g.arranged(cells), g.x, g.indices)


@pytest.mark.parametrize("seed", range(30))
def test_scatter(seed):
    g, (name, combine) = Indexing(seed), [("add", np.add), ("maximum", np.maximum)][seed % 2]
    cells, expected = random(*g.batch, *g.sizes, seed=1), g.x.copy()
    for position, start in g.windows():
        if (start >= 0).all() and (start + g.sizes <= g.x.shape).all():
            expected[g.box(start)] = combine(expected[g.box(start)], cells[position])
    body = f"""%r = "stablehlo.scatter"(%x, %y, %z) {reducer(name)} {{
        scatter_dimension_numbers = #stablehlo.scatter<
        update_window_dims = {g.window_axes}, inserted_window_dims = {g.collapsed},
        input_batching_dims = {g.paired}, scatter_indices_batching_dims = {g.paired_indices},
        scatter_dims_to_operand_dims = {g.indexed}, index_vector_dim = {g.vector_axis}>}}
        : (X, Y, Z) -> R"""
    converted(body, expected, g.x, g.indices, g.arranged(cells))


Q, OTHER_Q = "!quant.uniform<i8:f32, 0.05:-3>", "!quant.uniform<i8:f32, 0.25:4>"
POOL = 'filter_height = 1, filter_width = 1, padding = "SAME", stride_h = 1, stride_w = 1'


@pytest.mark.parametrize(
    "operand, operation, result, message",
    [
        ("1x2x2xf32", f'max_pool_2d"(%x) {{{POOL}}}', "1x2x2xf32", "must have rank 4"),
        ("1x2x2x1xf32", f'max_pool_2d"(%x) {{{POOL}}}', "1x2x2x1xi32", "int32.*float32"),
        (f"1x2x2x1x{Q}", f'max_pool_2d"(%x) {{{POOL}}}', f"1x2x2x1x{OTHER_Q}", "cannot rescale"),
        ("1x2x2x1xf32", f'max_pool_2d"(%x) {{{POOL[19:]}}}', "1x2x2x1xf32", "lacks.*filter_height"),
        (
            "1x2x2x1xf32",
            f'max_pool_2d"(%x) {{{POOL.replace("SAME", "FULL")}}}',
            "1x2x2x1xf32",
            "one of SAME",
        ),
        (f"2x{Q}", 'logistic"(%x)', f"2x{Q}", "gives scale 0.0039.*, zero point -128, not"),
        (
            "2xf32",
            'add"(%x, %x) {fused_activation_function = "TANH"}',
            "2xf32",
            "ignores a fused TANH",
        ),
        ("2xf32", 'leaky_relu"(%x)', "2xf32", "lacks the attribute 'alpha'"),
        ("2xf32", 'relu"(%x) {alpha = 0.5}', "2xf32", "no attribute 'alpha'"),
        ("2xf32", 'custom"(%x) {custom_code = "Mine"}', "2xf32", "'Mine' is a custom operator"),
    ],
)
def test_tfl_is_verified(operand, operation, result, message):
    operand, result = f"tensor<{operand}>", f"tensor<{result}>"
    types = ", ".join([operand] * operation.count("%x"))
    with pytest.raises(flatlite.Error, match=message):
        convert(function([operand], result, f'%r = "tfl.{operation} : ({types}) -> {result}'))


def steps(x, scale=0.05, zero_point=-3):
    return (np.rint(x / np.float32(scale)) + zero_point).clip(-128, 127).astype(np.int8)


def rounded(x):
    return (steps(x).astype("f") + 3) * np.float32(0.05)


MASK = random(*IMAGE.shape, seed=2) > 0
TALL_POOL = POOL.replace("height = 1", "height = 2").replace("SAME", "VALID")
SCALE_KEEPERS = {
    "MAX_POOL_2D": (
        f'"tfl.max_pool_2d"(%d) {{{TALL_POOL}}} : (X)',
        lambda x: np.maximum(x[:, 1:], x[:, :-1]),
    ),
    "CONCATENATION": (
        "stablehlo.concatenate %d, %d, dim = 1 : (X, X)",
        lambda x: np.concatenate([x, x], 1),
    ),
    "GATHER": ('"tfl.gather"(%d, %i) {axis = 1} : (X, tensor<2xi32>)', lambda x: x[:, [3, 0]]),
    "PAD": (
        "stablehlo.pad %d, %zero, low = [0, 1, 0, 0], high = [0, 0, 0, 0], interior = [0, 0,"
        " 0, 0] : (X, tensor<f32>)",
        lambda x: np.pad(x, [(0, 0), (1, 0), (0, 0), (0, 0)]),
    ),
    "RESHAPE": ("stablehlo.reshape %d : (X)", np.ravel),
    "SELECT_V2": (
        f"stablehlo.select %mask, %d, %d_too : ({type_of(MASK)}, X, X)",
        lambda x: np.where(MASK, x, rounded(-IMAGE)),
    ),
    "SLICE": ("stablehlo.slice %d [0:2, 1:3, 0:6, 0:3] : (X)", lambda x: x[:, 1:3]),
    "TRANSPOSE": ("stablehlo.transpose %d, dims = [3, 2, 1, 0] : (X)", np.transpose),
}


@pytest.mark.parametrize("name", SCALE_KEEPERS)
def test_scale_passes_through(name):
    operation, expected = SCALE_KEEPERS[name]
    body = f"""
      %i = arith.constant dense<[3, 0]> : tensor<2xi32>
      %zero = arith.constant dense<0.0> : tensor<f32>
      %q = "quantfork.qcast"(%x) {{volatile}} : (X) -> {tensor(IMAGE.shape, Q)}
      %d = quant.dcast %q : {tensor(IMAGE.shape, Q)} to X
      %q_too = "quantfork.qcast"(%y) : (Y) -> {tensor(IMAGE.shape, Q)}
      %d_too = "quantfork.dcast"(%q_too) : ({tensor(IMAGE.shape, Q)}) -> Y
      %mask = arith.constant {dense(MASK)}
      %r = {operation} -> R"""
    model = converted(body, expected(rounded(IMAGE)), IMAGE, -IMAGE)
    assert [each for each in op_names(model) if each != "QUANTIZE"] == [name, "DEQUANTIZE"]


def test_quantized_convolution_keeps_its_scales():
    scales = np.float32([0.01, 0.02, 0.03, 0.04])
    weights, bias = (
        steps(KERNEL, scales[:, None, None, None], 0).clip(-127),
        np.int32([5, -900, 0, 70]),
    )
    per_axis = ", ".join(map(str, scales))
    x, y = tensor(IMAGE.shape, Q), tensor(CONVOLVED.shape, OTHER_Q)
    w = tensor(KERNEL.shape, f"!quant.uniform<i8<-127:127>:f32:0, {{{per_axis}}}>")
    sums = f"!quant.uniform<i32:f32:3, {{{', '.join(map(str, scales * 0.05))}}}>"
    b, wide = tensor((1, 1, 1, 4), sums), tensor(CONVOLVED.shape, sums)
    body = f"""
      %w = stablehlo.constant() {{value = {dense(weights)}}} : () -> {w}
      %b = stablehlo.constant() {{value = {dense(bias.reshape(1, 1, 1, 4))}}} : () -> {b}
      %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
          window = {{stride = [1, 2]}} : ({x}, {w}) -> {wide}
      %1 = stablehlo.broadcast_in_dim %b, dims = [0, 1, 2, 3] : ({b}) -> {wide}
      %2 = stablehlo.add %0, %1 : {wide}
      %r = stablehlo.uniform_quantize %2 : ({wide}) -> {y}"""
    model = convert(function([x], y, body))
    cells = windows(steps(IMAGE) + 3.0, (1, 2, 3, 1), (1, 1, 2, 1))
    real = (np.einsum("nhwck,okc->nhwo", cells, weights.reshape(4, 6, 3)) + bias) * scales * 0.05
    assert_close(run(model, steps(IMAGE)), [steps(real, 0.25, 4)], steps=1)
    (subgraph,) = read_model(model.to_bytes()).subgraphs
    (convolution,) = subgraph.operators
    np.testing.assert_array_equal(
        subgraph.tensors[convolution.inputs[1]].type.quantization.scale, scales
    )


def test_narrow_range_is_kept():
    narrow = tensor(X.shape, "!quant.uniform<i8<-7:7>:f32, 0.05:-3>")
    body = f"""%0 = stablehlo.uniform_quantize %x : (X) -> {narrow}
               %r = stablehlo.uniform_dequantize %0 : ({narrow}) -> R"""
    converted(body, rounded(X).clip(-0.2, 0.5), X)
