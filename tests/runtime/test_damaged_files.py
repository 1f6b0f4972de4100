"""A file that is damaged, inconsistent or out of scope gets a reason, and nothing else."""

import io
import os
import struct
import zipfile
from dataclasses import replace

import flatlite
import numpy as np
import pytest
from flatlite.schema import generated, ops
from flatlite.schema.model import Operator
from flatlite.schema.reader import read_model
from flatlite.schema.tensor_types import F32, I8, STRING, Quantization
from operator_cases import PLAIN, Draw
from operator_files import Case, to_bytes
from quantized_cases import QUANTIZED


def run(data):
    interpreter = flatlite.Interpreter(model_content=data)
    interpreter.allocate_tensors()
    interpreter.invoke()


def conv():
    draw, dtype = QUANTIZED["CONV_2D-int8"]
    return draw(Draw(1), dtype).model()


def retype(index, **changes):
    def damage(subgraph):
        subgraph.tensors[index].type = subgraph.tensors[index].type._replace(**changes)

    return damage


def rewire(**changes):
    def damage(subgraph):
        subgraph.operators[0] = replace(subgraph.operators[0], **changes)

    return damage


def options(**changes):
    return lambda subgraph: subgraph.operators[0].options.update(changes)


def calls(index):
    options = {"init_subgraph_index": index}
    return lambda g: g.operators.append(Operator("CALL_ONCE", [], [], "CallOnceOptions", options))


DAMAGE = {  # of a convolution whose tensors are input, weights, bias, result
    "index": (rewire(inputs=[0, 1, 99]), "tensor index 99 is out of range"),
    "short_buffer": (retype(2, shape=(9999,), quantization=None), "its buffer has"),
    "negative_size": (retype(0, shape=(1, -4, 4, 3)), "impossible shape"),
    "absurd_shape": (retype(0, shape=(2**30, 2**30, 0, 3)), "impossible shape"),
    "huge_shape": (retype(0, shape=(1, 2**16, 2**16, 3)), "limit of 4 GiB"),
    "many_axes": (retype(0, shape=(1,) * 40), "has 40 axes"),
    "wrong_rank": (retype(0, shape=(4, 4)), "CONV_2D 't3': the input must have rank 4"),
    "scale_count": (retype(1, quantization=Quantization.of([1] * 77)), "77 scales do not fit"),
    "zero_scale": (retype(3, quantization=Quantization.of(0)), "one positive scale"),
    "nan_scale": (retype(0, quantization=Quantization.of(np.nan)), "no valid scale"),
    "zero_point": (retype(0, quantization=Quantization.of(1, 300)), "outside its type"),
    "strings": (retype(0, dtype=STRING), "'t0' holds strings"),
    "no_weights": (rewire(inputs=[0]), "CONV_2D 't3': it cannot take"),
    "no_result": (rewire(outputs=[]), "'t3' is read before it is written"),
    "own_result": (rewire(inputs=[3, 1, 2]), "'t3' is read before it is written"),
    "overwrites": (rewire(outputs=[1]), "overwrites the constant"),
    "zero_stride": (options(stride_w=0), "must be positive"),
    "huge_dilation": (
        options(padding=0, dilation_w_factor=2**30, dilation_h_factor=2**30),
        "too large",
    ),
    "fused_tanh": (options(fused_activation_function=4), "fused TANH"),
    "custom": (rewire(code="CUSTOM", custom_code="Mine"), "the custom operator 'Mine'"),
    "flex": (rewire(code="CUSTOM", custom_code="FlexErf"), "the Flex operator 'FlexErf'"),
    "no_kernel": (rewire(code="LSH_PROJECTION"), "no kernel for LSH_PROJECTION"),
    "recursion": (calls(0), "subgraph 0 calls itself"),
    "no_subgraph": (calls(5), "subgraph index 5 is out of range"),
}


@pytest.mark.parametrize("damage, reason", DAMAGE.values(), ids=list(DAMAGE))
def test_inconsistent_file(damage, reason):
    model = conv()
    damage(model.subgraphs[0])
    with pytest.raises(flatlite.Error, match=reason):
        run(to_bytes(model))


def test_huge_result_is_refused_before_it_is_made():
    model = Case(ops.Tile((1, 1)), np.ones((2, 3), F32)).model()
    model.subgraphs[0].tensors[1].constant.array[:] = 2**20
    with pytest.raises(flatlite.Unsupported, match="TILE.*limit of 4 GiB"):
        flatlite.Interpreter(model_content=to_bytes(model)).allocate_tensors()


def repacked(change):
    """The convolution, changed through the runtime's own schema code."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, builder = schema.ModelT.InitFromPackedBuf(to_bytes(conv())), flatbuffers.Builder()
    change(schema, model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("kind", ["VARIANT", "STRING", "BFLOAT16", "sparse"])
def test_unreadable_tensor_is_named_with_the_custom_operators(kind):
    def change(schema, model):
        weights, opcode = model.subgraphs[0].tensors[1], model.operatorCodes[0]
        opcode.builtinCode, opcode.customCode = schema.BuiltinOperator.CUSTOM, "FlexTensorList"
        if kind == "sparse":
            weights.sparsity = schema.SparsityParametersT()
        else:
            weights.type = getattr(schema.TensorType, kind)

    with pytest.raises(flatlite.Unsupported, match=f"'t1' is .*{kind}.*'FlexTensorList'"):
        read_model(repacked(change))


def test_every_truncation_is_refused():
    data = to_bytes(Case(ops.Pad(((1, 1),)), np.ones(2, I8)).model())
    for size in range(len(data) - 16):  # the rest is padding
        with pytest.raises(flatlite.InvalidModel):
            read_model(data[:size])


def test_entries_that_share_one_long_name_are_refused():
    model = Case(ops.AddN(), *np.ones((200, 1), F32)).model()
    model.subgraphs[0].tensors[0].name = "n" * 100_000
    data = bytearray(to_bytes(model))
    subgraph = generated.Model.GetRootAs(data).Subgraphs(0)
    first, start = subgraph.Tensors(0)._tab.Pos, subgraph._tab.Vector(subgraph._tab.Offset(4))
    for at in range(start, start + 4 * 200, 4):
        struct.pack_into("<I", data, at, first - at)
    with pytest.raises(flatlite.InvalidModel, match="more than it can hold"):
        read_model(bytes(data))


def test_attachment_that_claims_a_huge_size_is_refused():
    file = io.BytesIO(to_bytes(conv()))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", b"cat")
        archive.getinfo("labels.txt").file_size = 2**30
    with pytest.raises(flatlite.Unsupported, match="attached files exceed"):
        read_model(file.getvalue())


@pytest.mark.filterwarnings("error")
def test_changed_bytes_give_a_result_or_a_reason(monkeypatch):
    for module in ("steps", "kernels.movement", "kernels.indexing"):
        monkeypatch.setattr(f"flatlite.runtime.{module}.MAX_TENSOR_BYTES", 1 << 20)
    d, outcomes = Draw(7), set()
    cases = [draw(d) for draw in PLAIN.values()] + [draw(d, t) for draw, t in QUANTIZED.values()]
    for case in cases:
        model = case.model()
        model.attachments = {"labels.txt": b"cat"} if d.int(0, 9) == 0 else {}
        intact = to_bytes(model)
        for _ in range(int(os.environ.get("FLATLITE_TEST_SEEDS", "6"))):
            data = bytearray(intact)
            for _ in range(d.int(1, 2)):
                at = d.pick(d.int(8, len(data) - 1), 4 * d.int(2, len(data) // 4 - 1))
                data[at] = d.pick(0, 1, 2, 3, 9, 127, 255, d.int(0, 255))
            try:
                run(bytes(data))
                outcomes.add("ran")
            except flatlite.Error as error:
                outcomes.add(type(error).__name__)
    assert outcomes >= {"ran", "InvalidModel", "Unsupported"}
