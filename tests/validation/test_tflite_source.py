"""A .tflite file as a source keeps its meaning, and whatever else it carries."""

import io

import flatlite
import numpy as np
import pytest
from flatbuffers import flexbuffers
from flatlite.converter.frontends import composites
from flatlite.converter.ir.graph import Graph, Program
from flatlite.converter.lowering.export import Export
from flatlite.runtime.executor import Executor
from flatlite.schema import ops
from flatlite.schema.reader import read_model
from flatlite.schema.tensor_types import F32, Quantization, TensorType
from flatlite.schema.writer import write_model
from support import OLD_PYTHON, assert_close, convert, op_names, random, run, runtime


def written(model):
    write_model(model, stream := io.BytesIO())
    return stream.getvalue()


def as_built(function, *shapes):
    """The model with exactly the operators that `function` emits, as another converter's."""
    b = flatlite.Builder()
    results = function(b, *(b.input(f"x{i}", shape) for i, shape in enumerate(shapes)))
    results = results if isinstance(results, list) else [results]
    graph = b.finish({f"y{i}": value for i, value in enumerate(results)})
    return Export(Program({"serving_default": graph})).model


def run_file(data, *inputs):
    runtime().load(data, allocate=False)
    return runtime().run(inputs)


def in_blocks(b, x, block, pads, crops, layer):
    return b.emit(
        ops.BatchToSpaceNd(block, crops), layer(b.emit(ops.SpaceToBatchNd(block, pads), x))
    )


def dilated_2d(b, x):
    def layer(blocks):
        return b.relu(b.conv_2d(blocks, random(4, 3, 3, 3), padding="VALID") + random(4))

    return in_blocks(b, x, (2, 3), ((2, 3), (3, 4)), ((0, 1), (0, 1)), layer)


def dilated_1d(b, x):
    def layer(blocks):
        image = b.emit(ops.ExpandDims(1), blocks)
        return b.emit(ops.Squeeze((1,)), b.conv_2d(image, random(4, 1, 3, 3), padding="VALID"))

    return in_blocks(b, x, (4,), ((8, 3),), ((0, 3),), layer)


def shifted_in_blocks(b, x):
    """The added term differs from cell to cell of a block, so the blocks must stay."""

    def layer(blocks):
        return b.conv_2d(blocks, random(4, 1, 1, 3), padding="VALID") + random(4, 1, 1, 1)

    return in_blocks(b, x, (2, 2), ((0, 0), (0, 0)), ((0, 0), (0, 0)), layer)


def strided(**masks):
    return lambda b, x: b.emit(ops.StridedSlice((1, -1, 0), (2, 0, 9), (1, -2, 1), **masks), x)


def loop(b, x):
    weights = b.tanh(b.constant(random(3, 3)) + b.sum(x))
    return b.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, b.matmul(y, weights)], [0, x])[1]


def composite(b, x):
    inner = flatlite.Builder(Graph("inner"))
    graph = inner.finish({"r": inner.tanh(inner.input("a", x.shape))})
    return b.emit(ops.Composite((x.type,), graph, "mine.tanh"), x)


def float16_weights(b, x):
    weights = b.emit(ops.Dequantize(F32), b.constant(random(4, 3), np.float16))
    return b.emit(ops.FullyConnected(), x, weights, None)


def hybrid(bits):
    def layer(b, x):
        stored = np.clip(random(6, 8) * 3, -7, 7).astype(np.int8)
        weights = b.constant(stored, None, Quantization.of([0.1, 0.2, 0.3] * 2, bits=bits))
        return b.emit(ops.FullyConnected(asymmetric_inputs=True), x, weights, None)

    return layer


FORMS = {  # what is emitted, the input's shape, the operators afterwards (None for any)
    "squeeze_and_expand": (
        lambda b, x: b.emit(ops.ExpandDims(2), b.emit(ops.Squeeze(()), x)), (2, 1, 3), ["RESHAPE"],
    ),
    "pack": (lambda b, x: b.emit(ops.Pack(1), x, -x), (2, 3), None),
    "unpack": (lambda b, x: b.emit_all(ops.Unpack(3, 1), [x])[1], (2, 3, 5), ["SLICE", "RESHAPE"]),
    "split": (lambda b, x: b.emit_all(ops.Split(2, 1), [x]), (3, 4), ["SLICE", "SLICE"]),
    "split_v": (lambda b, x: b.emit_all(ops.SplitV((1, 3), 1), [x])[1], (3, 4), ["SLICE"]),
    "shrunk_slice": (strided(shrink_axis_mask=1, end_mask=2), (3, 5, 7), None),
    "slice_with_new_axis": (strided(new_axis_mask=1, ellipsis_mask=4), (5, 3, 7), None),
    "select_rows": (
        lambda b, x: b.emit(ops.Select(), b.sum(x, 1) > 0, x, -x), (3, 3), None,
    ),
    "add_zeros": (
        lambda b, x: b.emit(ops.AddN(), x, b.emit(ops.ZerosLike(), x), b.exp(x)),
        (2, 3), ["EXP", "ADD"],
    ),
    "fill": (
        lambda b, x: x * b.emit(ops.Fill((2, 3)), b.cast(b.emit(ops.RankOf(), x), F32)),
        (2, 3), ["MUL"],
    ),
    "activation_on_a_neutral_op": (
        lambda b, x: b.mul(b.fully_connected(x, random(4, 3)), 1.0, "RELU"),
        (2, 3), ["FULLY_CONNECTED"],
    ),
    "dilated_2d": (dilated_2d, (2, 7, 8, 3), ["CONV_2D"]),
    "dilated_1d": (dilated_1d, (2, 9, 3), ["PAD", "RESHAPE", "CONV_2D", "RESHAPE"]),
    "not_dilated": (
        shifted_in_blocks, (1, 4, 6, 3),
        ["SPACE_TO_BATCH_ND", "CONV_2D", "ADD", "BATCH_TO_SPACE_ND"],
    ),
    "branch": (
        lambda b, x: b.cond(b.sum(x) > 0, lambda: [b.exp(x)], lambda: [-x]), (2, 3), None,
    ),
    "loop": (loop, (2, 3), None),
    "composite": (composite, (2, 3), ["STABLEHLO_COMPOSITE"]),
    "float16_weights": (float16_weights, (2, 3), ["DEQUANTIZE", "FULLY_CONNECTED"]),
    "int8_weights": (hybrid(None), (2, 8), ["FULLY_CONNECTED"]),
    "int4_weights": (hybrid(4), (2, 8), ["FULLY_CONNECTED"]),
}  # fmt: skip


@pytest.mark.parametrize("function, shape, names", FORMS.values(), ids=list(FORMS))
def test_other_converters_forms(function, shape, names):
    source, x = written(as_built(function, shape)), random(*shape)
    model = convert(source)
    assert_close(run(model, x), run_file(source, x))
    assert names is None or op_names(model) == names
    assert not {"PACK", "SELECT"} & set(op_names(model))


def test_dynamic_sizes_stay_dynamic_or_are_pinned():
    source = written(
        as_built(lambda b, x: b.reshape(x, (x.shape[1], x.shape[0], 3)), ("n", "m", 3))
    )
    for x in (random(2, 5, 3), random(4, 1, 3)):
        assert_close(run(convert(source), x), run_file(source, x))
    assert op_names(convert(source, shape={"x0": (2, 5, 3)})) == ["RESHAPE"]


def test_signatures_metadata_and_attachments_survive():
    b = flatlite.Builder()
    x, z = b.input("x", (2, 3)), b.input("z", (4,))
    model = Export(b.build(signatures={"b": {"y": b.tanh(x)}, "a": {"y": b.exp(z)}})).model
    model.metadata |= {"TFLITE_METADATA": b"about", "OfflineMemoryAllocation": b"old offsets"}
    model.attachments = {"labels.txt": b"cat\ndog\n"}
    model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]].name = "b_x:0"
    result = read_model(flatlite.convert(written(model)).to_bytes())
    assert {s.key: (list(s.inputs), list(s.outputs)) for s in result.signatures} == {
        "b": (["x"], ["y"]),
        "a": (["z"], ["y"]),
    }
    assert result.subgraphs[0].tensors[result.subgraphs[0].inputs[0]].name == "b_x:0"
    assert result.metadata.keys() == {"TFLITE_METADATA", "min_runtime_version"}
    assert result.attachments == model.attachments


def test_signatures_share_variables_that_a_loop_changes():
    handle, read = ops.VarHandle("total"), ops.ReadVariable(TensorType(F32, (3,)))
    start = flatlite.Builder(Graph("start"))
    start.emit_all(ops.AssignVariable(), [start.emit(handle), start.constant([1.0, 2, 3])])

    def signature(turns):
        b = flatlite.Builder()
        x = b.input("x", (3,))
        b.emit_all(ops.CallOnce(start.finish({})), [])
        variable = b.emit(handle)

        def add(turn):
            b.emit_all(ops.AssignVariable(), [variable, b.emit(read, variable) + x])
            return [turn + 1]

        b.while_loop(lambda turn: turn < turns, add, [0])
        return b.finish({"y": b.emit(read, variable) * 2})

    source = written(Export(Program({"once": signature(1), "thrice": signature(3)})).model)
    runtime().load(flatlite.convert(source).to_bytes())
    totals = [runtime().run([np.ones(3, F32)], signature=key)[0] for key in ("once", "thrice")]
    assert np.array_equal(totals, [[4, 6, 8], [10, 12, 14]])


@pytest.fixture
def with_custom_operator():
    model = as_built(lambda b, x: b.tanh(b.label(b.exp(x), "inner")), (2, 3))
    operator = model.subgraphs[0].operators[1]
    operator.code, operator.custom_code = "CUSTOM", "Scale"
    operator.custom_options = bytes(flexbuffers.Dumps({"factor": 3}))
    return written(model)


def test_a_custom_operator_is_named_cut_off_or_defined(with_custom_operator, monkeypatch):
    with pytest.raises(flatlite.Unsupported, match="no Scale operator"):
        convert(with_custom_operator)

    cut = flatlite.convert(with_custom_operator, outputs=["inner"])
    assert op_names(cut) == ["EXP"]
    assert cut.report["check"]["compared_with_source"]

    monkeypatch.setattr(composites, "_REGISTERED", {})
    flatlite.register_op("Scale", lambda b, x, *, factor: x * factor)
    assert_close(run(convert(with_custom_operator), random(2, 3)), [np.exp(random(2, 3)) * 3])


def test_damaged_files_are_refused_cleanly():
    source = np.frombuffer(
        written(
            as_built(lambda b, x: loop(b, b.sum(dilated_2d(b, x), (1, 2))[:, :3]), (2, 7, 8, 3))
        ),
        np.uint8,
    )
    generator, refused = np.random.default_rng(0), 0
    for _ in range(150):
        damaged = source.copy()
        damaged[generator.integers(8, len(source), 3)] = generator.integers(0, 256, 3)
        try:
            convert(damaged.tobytes())
        except flatlite.Error:
            refused += 1
    assert refused > 10


MLPERF = [
    "kws_ref_model",
    "pretrainedResnet_quant",
    "vww_96_int8",
    "pretrainedResnet",
    "vww_96_float",
]


@pytest.mark.parametrize("name", MLPERF)
@pytest.mark.parametrize("dialect", ["litert", "2.14", "micro"])
def test_mlperf_models_give_the_same_results_afterwards(mlperf, name, dialect):
    if dialect == "micro":
        pytest.importorskip("tflite_micro")
    elif dialect == "2.14" and not OLD_PYTHON:
        pytest.skip("tflite-runtime 2.14 is not at hand")
    real = runtime(
        "micro" if dialect == "micro" else "reference", OLD_PYTHON if dialect == "2.14" else None
    )
    before = read_model(mlperf / f"{name}.tflite")
    converted = convert(mlperf / f"{name}.tflite")
    dtype, shape, _ = before.subgraphs[0].tensors[before.subgraphs[0].inputs[0]].type
    x = np.clip(random(*shape) * 20, -128, 127).astype(dtype)

    real.load(mlperf / f"{name}.tflite")
    expected = real.run([x])
    real.load(converted.path)
    assert_close(real.run([x]), expected)
    assert_close(Executor(read_model(converted.path), dialect).run([x]), expected, 1e-4)
    assert op_names(converted) == [operator.code for operator in before.subgraphs[0].operators]
