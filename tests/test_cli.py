"""The command, as a user meets it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from flatlite import cli
from support import onnx_model, random

MODEL = onnx_model(
    '(float[N,3,6,8] "in/put:0") => (y) { a = Conv("in/put:0", w) b = Relu(a) y = Flatten(b) }',
    w=random(2, 3, 3, 3),
)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs in a folder that holds model.onnx. Gives the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLATLITE_DEBUG", raising=False)
    onnx.save(MODEL, "model.onnx")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["flatlite", *arguments])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_convert_says_what_it_wrote_and_checked(command):
    Path("model.onnx").rename("Mön modèle.ONNX")
    status, out, err = command(
        "convert", "Mön modèle.ONNX", "-o", "sortie é.tflite", "--channels-last", "in/put:0"
    )
    assert (status, err) == (0, "")
    assert out.startswith("wrote sortie é.tflite") and "float32[?,6,8,3]" in out
    assert "against onnxruntime" in out
    assert sorted(path.name for path in Path().iterdir()) == ["Mön modèle.ONNX", "sortie é.tflite"]


def test_the_same_input_gives_the_same_bytes(command):
    flags = "--shape", "in/put:0=2,3,6,8", "--outputs", "a", "--no-check", "--json"
    _, out, _ = command("convert", "model.onnx", "-o", "first.tflite", *flags)
    script = Path(cli.__file__)
    subprocess.run(
        [sys.executable, script, "convert", "model.onnx", "-o", "second.tflite", *flags], check=True
    )
    assert json.loads(out)["outputs"] == [{"name": "a", "dtype": "float32", "shape": [2, 2, 4, 6]}]
    assert Path("first.tflite").read_bytes() == Path("second.tflite").read_bytes()


def test_run_and_validate(command):
    np.save("x.npy", random(3, 3, 6, 8))
    command("convert", "model.onnx", "-o", "m.tflite", "--no-check")
    assert command("run", "m.tflite", "--input", "in/put:0=x.npy", "-o", "y.npz")[0] == 0
    assert np.load("y.npz")["y"].shape == (3, 48)
    status, out, _ = command("validate", "m.tflite", "--source", "model.onnx", "--json")
    assert status == 0 and json.loads(out)["passed"]


WRONG_USAGE = {
    "--dim N": "NAME=SIZE",
    "--dim M=2": "did you mean 'N'",
    "--dim N=-3": "whole numbers",
    "--shape in/put:0=1,3,6": "has rank 4",
    "--shape in/put:0=1,3,6,9": "it is already 8",
    "--outputs c": "no tensor named 'c'",
    "--channels-last y": "needs rank 3",
    "--target tpu": "--target",
    "--quantize int8": "needs calibration data",
    "--frobnicate": "No such option",
    "-o model.onnx": "would overwrite the source",
    "-o .": "is a folder",
}


@pytest.mark.parametrize("flags, message", WRONG_USAGE.items())
def test_wrong_usage(command, flags, message):
    status, out, err = command(
        "convert", "model.onnx", "-o", "m.tflite", "--no-check", *flags.split()
    )
    assert (status, out) == (2, "") and message in err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


NOT_MODELS = {
    "empty.onnx": (b"", "is empty"),
    "lfs.tflite": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "Git LFS pointer",
    ),
    "page.h5": (b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
    "weights.pth": (b"PK\3\4 archive/data.pkl", "PyTorch checkpoint"),
    "renamed.onnx": (b"\x80\x02\x8a\nl\xfc", "PyTorch checkpoint"),
    "cut.onnx": (MODEL.SerializeToString()[:200], "truncated"),
    "noise.onnx": (b"\xff" * 99, "not an ONNX model"),
    "folder": (None, "not a SavedModel"),
}


@pytest.mark.parametrize("name", NOT_MODELS)
def test_what_is_not_a_model_is_named_and_the_output_survives(command, name):
    content, message = NOT_MODELS[name]
    Path(name).mkdir() if content is None else Path(name).write_bytes(content)
    Path("m.tflite").write_text("earlier")
    status, _, err = command("convert", name, "-o", "m.tflite", "--no-check")
    assert status == 1 and message in err
    assert Path("m.tflite").read_text() == "earlier" and len(list(Path().iterdir())) == 3


def test_all_unsupported_nodes_are_listed_as_plain_text(command):
    model = onnx_model(
        "(float[2] x) => (y) { a = custom.First(x) b = Relu(a) y = custom.Second(b) }"
    )
    model.graph.node[0].name = "evil\x1b[2J"
    onnx.save(model, "model.onnx")
    status, _, err = command("convert", "model.onnx", "-o", "m.tflite", "--no-check")
    assert status == 1 and "2 nodes cannot be converted" in err
    assert "custom.First" in err and "custom.Second" in err and "\x1b" not in err


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_interrupted_write_leaves_the_earlier_output(command, monkeypatch, failure):
    def fail(model, file):
        file.write(b"half")
        raise failure

    monkeypatch.setattr("flatlite.converter.stages.write_model", fail)
    Path("m.tflite").write_text("earlier")
    status, _, err = command("convert", "model.onnx", "-o", "m.tflite", "--no-check")
    assert status == 1 and ("m.tflite: No space left" in err or "Aborted" in err)
    assert Path("m.tflite").read_text() == "earlier" and len(list(Path().iterdir())) == 2


def test_help_imports_no_numerical_library():
    code = "import sys, flatlite.cli; print({'numpy', 'flatbuffers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
