"""Pixel inputs, labels and normalization."""

import zipfile

import flatbuffers
import flatlite
import numpy as np
import pytest
from flatlite.schema.reader import read_model
from support import assert_close, convert, onnx_model, random, run, run_onnxruntime

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
STATISTICS = {"image_mean": MEAN.tolist(), "image_std": STD.tolist(), "channels_last": ["x"]}
CLASSIFIER = onnx_model(
    """(float[1,3,6,8] x) => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a)
    y = ReduceMean<axes = [2, 3], keepdims = 0>(b) }""",
    w=random(4, 3, 3, 3),
)
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 6, 8, 3), np.uint8)
NORMALIZED = np.moveaxis((PIXELS / np.float32(255) - MEAN) / STD, -1, 1)


@pytest.mark.parametrize("quantize, tolerance", [(None, 1e-5), ("int8", 0.03)])
def test_pixel_input(quantize, tolerance):
    data = {"calibration": NORMALIZED} if quantize else {}
    model = flatlite.convert(CLASSIFIER, pixel_input="x", quantize=quantize, **STATISTICS, **data)
    assert model.report["check"]["compared_with_source"]
    assert_close(run(model, PIXELS[:1]), run_onnxruntime(CLASSIFIER, NORMALIZED[:1]), tolerance)
    assert flatlite.validate(model.path, source=CLASSIFIER)["passed"]


def field(table, slot):
    """Reads by slot numbers from the published schema, with none of our generated code."""
    return table.Offset(4 + 2 * slot)


def first(table, slot):
    return flatbuffers.table.Table(table.Bytes, table.Indirect(table.Vector(field(table, slot))))


def test_labels_and_normalization_are_standard_metadata(tmp_path):
    (labels := tmp_path / "names.txt").write_bytes(
        "\ufeffcat\r\ndog\r\nélan\r\nemu\r\n\r\n".encode()
    )
    model = convert(CLASSIFIER, labels=labels, **STATISTICS)

    assert zipfile.ZipFile(model.path).read("labels.txt").decode() == "cat\ndog\nélan\nemu\n"
    data = read_model(model.path).metadata["TFLITE_METADATA"]
    assert data[4:8] == b"M001" and "--pixel-input" in model.report["notes"][0]
    subgraph = first(flatbuffers.table.Table(data, int.from_bytes(data[:4], "little")), 3)
    file = first(first(subgraph, 3), 6)
    assert file.String(file.Pos + field(file, 0)) == b"labels.txt"
    unit = first(first(subgraph, 2), 4)
    options = flatbuffers.table.Table(data, unit.Indirect(unit.Pos + field(unit, 1)))
    stored = [
        np.frombuffer(data, "<f4", 3, options.Vector(field(options, slot))) for slot in (0, 1)
    ]
    assert_close(stored, [255 * MEAN, 255 * STD])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"labels": ["cat", "dog"]}, "no output has that many"),
        ({"labels": "absent.txt"}, "cannot be read"),
        ({"pixel_input": ["y"]}, "no input named 'y'"),
        ({"pixel_input": ["x"], "image_mean": [0.5, 0.5]}, "2 channels"),
        ({"pixel_input": ["x"], "image_std": [0]}, "not zero"),
    ],
)
def test_wrong_usage(options, message):
    with pytest.raises(flatlite.UsageError, match=message):
        convert(CLASSIFIER, **options)
