"""Quantize ImageNet classifiers and print the table of docs/quantization.md.

    python benchmarks/quantization_accuracy.py ZOO PHOTOS [MODEL ...] [-- CONVERT FLAGS]

ZOO holds MODEL.onnx, exported from timm with one [1,3,224,224] input. PHOTOS holds the folders
`calibration` and `evaluation`, of 224x224 photos named for their class index. The flags default
to `--quantize int8`. Needs Pillow.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flatlite
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

MODELS = [
    "resnet18", "resnet50", "mobilenetv2", "mobilenetv3_small", "efficientnet_b0",
    "convnext_atto", "vit_tiny",
]  # fmt: skip
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZATIONS = {"vit_tiny": ((0.5,), (0.5,))}
TIMED_RUNS = 25
COLUMNS = (
    "Model", "Float top-1", "Top-1", "Flips %", "SNR dB", "int8 %", "Size", "Float ms", "ms",
    "Converting s",
)  # fmt: skip


def predict(interpreter, photo):
    """The logits, and the processor time that they took."""
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], photo)
    start = time.thread_time()
    interpreter.invoke()
    seconds = time.thread_time() - start
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0], seconds


def quantize(source, output, calibration, normalization, flags):
    """The report, and the seconds that the whole command took."""
    command = [sys.executable, "-m", "flatlite.cli", "convert", source, "-o", output, "--json"]
    if {"int8", "int16x8"}.intersection(flags):
        mean, std = (",".join(map(str, numbers)) for numbers in normalization)
        command += ["--calibration", calibration, "--image-mean", mean, "--image-std", std]
    start = time.perf_counter()
    done = subprocess.run([*command, *flags], stdout=subprocess.PIPE, check=True, cwd=output.parent)
    return json.loads(done.stdout)["quantization"], time.perf_counter() - start


def measure(source, photos, flags, folder):
    mean, std = normalization = NORMALIZATIONS.get(source.stem, IMAGENET)
    paths = folder / "float.tflite", folder / f"{source.stem}.tflite"
    flatlite.convert(source, paths[0], check=False)
    report, seconds = quantize(source, paths[1], photos / "calibration", normalization, flags)

    interpreters = [Interpreter(model_content=path.read_bytes(), num_threads=1) for path in paths]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    files = sorted((photos / "evaluation").glob("*.jpg"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files]) / np.float32(255)
    batch = ((pixels - np.float32(mean)) / np.float32(std)).transpose(0, 3, 1, 2)[:, None]
    if not (cached := folder / f"{source.stem}.npy").exists():
        np.save(cached, [predict(interpreters[0], photo)[0] for photo in batch])
    want, got = np.load(cached), np.array([predict(interpreters[1], photo)[0] for photo in batch])
    # The two models take turns, so that both meet the same load.
    turns = [[predict(each, photo)[1] for each in interpreters] for photo in batch[:TIMED_RUNS]]
    times = 1e3 * np.median(turns, axis=0)
    labels = [int(file.stem) for file in files]
    return (
        source.stem,
        *(f"{100 * np.mean(logits.argmax(1) == labels):.2f}" for logits in (want, got)),
        f"{100 * np.mean(got.argmax(1) != want.argmax(1)):.1f}",
        f"{10 * np.log10(np.square(want).sum() / np.square(got - want).sum()):.1f}",
        f"{100 * report['int8_share']:.1f}",
        f"{paths[1].stat().st_size / paths[0].stat().st_size:.2f}",
        *(f"{each:.1f}" for each in (*times, seconds)),
    )


def main():
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--keep", type=Path, help="a folder for the files, and the float logits")
    args = parser.parse_args(sys.argv[1:split])
    flags = sys.argv[split + 1 :] or ["--quantize", "int8"]

    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        for name in args.models:
            row = measure(args.zoo.resolve() / f"{name}.onnx", args.photos.resolve(), flags, folder)
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
