"""Our schema is the runtime's, and what the writer writes, the runtime's own reader reads."""

import inspect
import io
import re
import zipfile

import flatbuffers
import flatlite
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as official
from flatlite.schema import generated, ops, writer
from flatlite.schema.constants import Constant, ConstantPool
from flatlite.schema.model import Model, Subgraph, Tensor
from flatlite.schema.names import table_fields
from flatlite.schema.ops.fields import Option, storage_of
from flatlite.schema.reader import read_model
from flatlite.schema.tensor_types import I8, Quantization, TensorType
from support import assert_close, convert, random, run


def enums(module):
    classes = (item for item in vars(module).items() if inspect.isclass(item[1]))
    found = {
        name: {k: v for k, v in vars(c).items() if type(v) is int and k[0] != "_"}
        for name, c in classes
    }
    return {name: members for name, members in found.items() if members}


class Recorder:
    def __getattr__(self, method):
        return lambda *arguments: vars(self).setdefault("call", (method, *arguments))


def slots(module):
    """For each field, the builder call that writes it: its type, slot and default."""
    tables = [name for name, item in vars(module).items() if hasattr(item, "GetRootAs")]
    pattern = re.compile(rf"({'|'.join(tables)})(Add\w+|Start|Start\w+Vector)")
    calls = {}
    for name in filter(pattern.fullmatch, vars(module)):
        getattr(module, name)(recorder := Recorder(), *[7] * (not name.endswith("Start")))
        calls[name] = recorder.call
    return calls


def test_every_enum_value():
    assert enums(generated) == enums(official)
    assert generated.BuiltinOperator.MAX_POOL_2D == 17


def test_every_field_slot_type_and_default():
    assert slots(generated) == slots(official)
    assert slots(generated)["Pool2DOptionsAddFilterHeight"] == ("PrependInt32Slot", 4, 7, 0)


@pytest.mark.parametrize("op", ops.BUILTINS.values(), ids=ops.BUILTINS)
def test_options_exist_in_their_table(op):
    names = {
        n for stored in storage_of(op).values() if isinstance(stored, Option) for n in stored.names
    }
    assert hasattr(official.BuiltinOperator, op.code)
    assert names <= set(table_fields(op.table) if op.table else ())


def dense_pair(first, second):
    b = flatlite.Builder()
    x = b.input("x", (2, first.shape[1]))
    return b.build({"a": b.fully_connected(x, first), "b": b.fully_connected(b.tanh(x), second)})


def test_buffers_are_aligned_and_stored_once():
    weights = random(33, 7)
    data = convert(dense_pair(weights, weights.copy())).to_bytes()
    root = official.Model.GetRootAs(data)
    start = np.frombuffer(data, np.uint8).ctypes.data
    buffers = [root.Buffers(i).DataAsNumpy() for i in range(1, root.BuffersLength())]

    assert flatbuffers.util.BufferHasIdentifier(data, 0, b"TFL3") and root.Version() == 3
    assert root.Buffers(0).DataLength() == 0
    assert all((buffer.ctypes.data - start) % 16 == 0 for buffer in buffers)
    assert [buffer.tobytes() for buffer in buffers].count(weights.tobytes()) == 1


def test_weights_that_differ_in_one_element_are_both_kept():
    first = np.zeros((300, 70), np.float32)
    second = first.copy()
    second[123, 45] = 1
    pool = ConstantPool()
    kept = [pool.intern(Constant(array)) for array in (first, second, np.asfortranarray(second))]
    assert kept[0] is not kept[1] and kept[1] is kept[2]


def test_large_strided_weights_are_streamed_in_logical_order():
    weights, x = random(1100, 1300).T, random(2, 1100)
    b = flatlite.Builder()
    model = convert(
        b.build(b.fully_connected(b.input("x", x.shape), b.constant(Constant(weights))))
    )
    assert_close(run(model, x), [x @ weights.T])


def test_offset_buffers_above_the_inline_limit(monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 100)
    first, second, x = random(5, 7), random(3, 7), random(2, 7)
    model = convert(dense_pair(first, second))
    assert official.Model.GetRootAs(model.to_bytes()).Buffers(1).Offset() > 1
    assert read_model(model.path).metadata["buffer_location"] == b"outside flatbuffers"
    assert_close(run(model, x), [x @ first.T, np.tanh(x) @ second.T])


def test_int4_and_attachments_are_packed_as_others_read_them():
    values = np.int8([[-8, 7, -1], [0, 3, -4], [1, 2, 5]])
    tensor = Tensor("w", TensorType(I8, (3, 3), Quantization.of(0.5, bits=4)), Constant(values))
    model = Model([Subgraph("main", [tensor], [], [0])], attachments={"labels.txt": b"cat\n"})
    writer.write_model(model, file := io.BytesIO())

    packed = official.Model.GetRootAs(file.getvalue()).Buffers(1).DataAsNumpy()
    assert packed.tobytes() == bytes([0x78, 0x0F, 0xC3, 0x21, 0x05])
    assert zipfile.ZipFile(file).read("labels.txt") == b"cat\n"
    assert (read_model(file.getvalue()).subgraphs[0].tensors[0].constant.array == values).all()


VERSIONS = {  # what to build on float32[1,6,8,4], its version, the release that has that
    "plain_conv": (lambda b, x: b.conv_2d(x, random(2, 1, 1, 4)), 1, "1.5.0"),
    "grouped_conv": (lambda b, x: b.conv_2d(x, random(6, 1, 1, 2)), 6, "2.9.0"),
    "dilated": (lambda b, x: b.depthwise_conv_2d(x, random(1, 2, 2, 4), dilation=2), 2, "1.12.0"),
    "keeps_rank": (lambda b, x: b.fully_connected(x, random(3, 4)), 5, "2.0.0"),
    "broadcast": (lambda b, x: b.broadcast_to(x, (3, 6, 8, 4)), 2, "2.5.0"),
    "half_pixel": (lambda b, x: b.resize_bilinear(x, (3, 5), half_pixel_centers=True), 3, "2.2.0"),
}


@pytest.mark.parametrize("build, version, release", VERSIONS.values(), ids=VERSIONS)
def test_versions(build, version, release):
    b = flatlite.Builder()
    model = convert(b.build(build(b, b.input("x", (1, 6, 8, 4)))))
    assert official.Model.GetRootAs(model.to_bytes()).OperatorCodes(0).Version() == version
    assert read_model(model.path).metadata["min_runtime_version"] == release.encode().ljust(
        16, b"\0"
    )
