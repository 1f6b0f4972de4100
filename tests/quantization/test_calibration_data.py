import itertools

import flatlite
import numpy as np
import pytest
from flatlite.converter.ir.graph import Program
from flatlite.converter.options import Options
from flatlite.converter.quantization import samples as reading
from flatlite.converter.quantization.calibration import KEPT_SAMPLES, SampleSplit
from quantizing import built
from support import convert, onnx_model, random


def read(data, *shapes, **options):
    program: Program = built(lambda b, *inputs: list(inputs), *shapes)
    reader = reading.SampleReader(program.main, program, Options.of(options))
    return [sample.arrays for sample in reader.samples(data)]


STACK = random(6, 2, 3)
FORMS = {  # data, the input's shape, the samples
    "stack": (STACK, (1, 2, 3), STACK[:, None]),
    "stack_of_batches": (STACK[:, None], (1, 2, 3), STACK[:, None]),
    "no_batch_axis": (STACK, (2, 3), STACK),
    "fixed_batch": (STACK[:5], (2, 2, 3), STACK[:4].reshape(2, 2, 2, 3)),
    "dynamic_batch": (STACK, ("n", 2, 3), STACK[:, None]),
    "rows": (list(STACK), (1, 2, 3), STACK[:, None]),
    "batches": ([STACK[:4], STACK[4:]], (1, 2, 3), STACK[:, None]),
    "lists_of_inputs": ([[x] for x in STACK], (2, 3), STACK),
    "by_name": ({"x0": STACK.astype(np.float64)}, (2, 3), STACK),
    "generator_function": (lambda: ({"x0": x} for x in STACK), (2, 3), STACK),
    "signals": ([STACK.ravel()[:5], STACK.ravel()], ("t",), [STACK.ravel()[:5], STACK.ravel()]),
    "scalars": (STACK[0, 0], (), STACK[0, 0]),
}


@pytest.mark.parametrize("data, shape, expected", FORMS.values(), ids=list(FORMS))
def test_forms_of_data(data, shape, expected):
    for (got,), want in zip(read(data, shape), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_files_and_folders(tmp_path):
    np.save(tmp_path / "a.npy", STACK[:2])
    np.savez(tmp_path / "b.npz", STACK[2:5])
    np.savez_compressed(tmp_path / "c.npz", x0=STACK[5])
    (tmp_path / "notes.txt").write_text("not data")
    np.testing.assert_array_equal(read(tmp_path, (2, 3)), STACK[:, None])
    np.testing.assert_array_equal(read(str(tmp_path / "a.npy"), (2, 3)), STACK[:2, None])


def test_one_array_serves_every_sample_of_another_input():
    samples = read({"x0": STACK, "x1": np.ones(4)}, (2, 3), (4,))
    assert [[x.shape for x in sample] for sample in samples] == [[(2, 3), (4,)]] * 6


@pytest.mark.parametrize("shape, perm", [((1, 4, 5, 3), (0, 1, 2)), ((1, 3, 4, 5), (2, 0, 1))])
def test_images(shape, perm, tmp_path):
    image = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 9, 3), np.uint8)
    image.fromarray(pixels).save(tmp_path / "wide.png")
    ((got,),) = read(tmp_path, shape, image_mean=(0.1, 0.2, 0.3), image_std=0.5)
    want = (pixels[:, 2:7] / 255 - (0.1, 0.2, 0.3)) / 0.5
    np.testing.assert_allclose(got[0], want.transpose(perm), atol=1e-6)
    assert read(tmp_path, (1, "h", "w", 1), image_size=(6, 7))[0][0].shape == (1, 6, 7, 1)


def test_data_is_in_the_layout_of_the_source():
    source = onnx_model("(float[1,2,3,4] x) => (y) { y = Mul(x, k) }", k=[[[1.0]], [[1e-3]]])
    data = random(20, 2, 3, 4) * np.float32([[[1e-3]], [[1]]])
    model = convert(source, quantize="int8", calibration=data, channels_last="x", io_type="int8")
    assert model.report["outputs"][0]["scale"] < 1e-4


def test_float_samples_for_a_pixel_input_are_the_values_of_the_source():
    source = onnx_model("(float[1,2,3,4] x) => (y) { y = Relu(x) }")
    pixels = np.random.default_rng(0).integers(0, 256, (10, 2, 3, 4), np.uint8)
    mean = np.float32([0.5, 0.1])
    values = (pixels / np.float32(255) - mean[:, None, None]) / 0.1
    options = {
        "pixel_input": "x",
        "channels_last": "x",
        "image_mean": mean.tolist(),
        "image_std": 0.1,
    }
    first, second = (
        convert(source, quantize="int8", calibration=x, **options) for x in (pixels, values)
    )
    assert first.to_bytes() == second.to_bytes()


def test_an_input_that_is_always_zero_is_pointed_out():
    source = built(lambda b, x, state: x + state, (2, 3), (2, 3))
    model = convert(source, quantize="int8", calibration={"x0": STACK, "x1": 0 * STACK})
    assert any("'x1' is zero in all" in note for note in model.report["notes"])


WITH_NAN = STACK.copy()
WITH_NAN[4, 1, 1] = np.nan
BAD = {
    "nan": (WITH_NAN, "sample 4 of the calibration data: input 'x0' holds NaN"),
    "shape": ([STACK[0], STACK[1].T], r"item 1: input 'x0' is float32\[2,3\].*float32\[3, 2\]"),
    "name": ([{"x": STACK}], "item 0: there is no input named 'x'"),
    "labels": ([(STACK, np.arange(6))], "leave out labels"),
    "text": (np.full((1, 2, 3), "a"), "given array is <U1"),
    "zeros": (0 * STACK, "all zeros"),
    "empty": ([], "holds no samples"),
    "no_rows": (STACK[:0], "holds no samples"),
}


@pytest.mark.parametrize("data, message", BAD.values(), ids=list(BAD))
def test_bad_data_is_named(data, message):
    with pytest.raises(flatlite.UsageError, match=message):
        convert(built(lambda b, x: b.relu(x), (2, 3)), quantize="int8", calibration=data)


@pytest.mark.parametrize("name", ["damaged.npy", "damaged.npz", "damaged.jpg"])
def test_damaged_files_are_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"\x93NUMPY and no more")
    with pytest.raises(flatlite.UsageError, match=name):
        read(tmp_path, (1, 4, 5, 3))


def test_an_endless_iterable_ends_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(reading, "MAX_SAMPLES", 500)
    samples = read((np.float32([n]) for n in itertools.count()), (1,))
    split = SampleSplit()
    fitted = {x.item() for (x,) in split.stream(samples)}
    assert len(fitted) == 400 and len(split.fitting) == len(split.held_out) == KEPT_SAMPLES
    assert fitted.isdisjoint(x.item() for (x,) in split.held_out)
